"""What a caller hands in, and the steps that turn it into the inputs of an evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from medagentrx.books.accounts import Books, Pins
from medagentrx.books.observation import suite_for
from medagentrx.books.records import Request
from medagentrx.criteria.protocol import Needs
from medagentrx.criteria.suite import Rules
from medagentrx.criteria.trial import Trial
from medagentrx.custody.holdings import Held, Holdings, Role
from medagentrx.custody.supervision import Supervision
from medagentrx.errors import InputError
from medagentrx.inputs import roles
from medagentrx.inputs.evidence import Evidence
from medagentrx.inputs.model_meta import MetaSource
from medagentrx.inputs.reader import Source, read_table
from medagentrx.inputs.references import Inputs, ManifestRef, RefitRef, SetRef
from medagentrx.inputs.table import Table
from medagentrx.inputs.values import feature_of


@dataclass(frozen=True)
class Validation:
    """Scores on the agent's own labelled rows, with `y_true` and any subgroup columns in either table.

    `anchor` matters only once an update has been released, so that it differs from `previous`.
    """

    candidate: Source
    previous: Source
    anchor: Source | None = None


@dataclass(frozen=True)
class Submission:
    candidate: Source
    model_meta: MetaSource
    manifest: Source | None = None
    validation: Validation | None = None
    request_id: str | None = None
    supervision: Supervision | None = None
    in_process: bool = False
    """Only then may the candidate's table supply columns of the set. A served agent could choose its own."""


class Intake:
    """One submission being read. Each table is read once, however often the books are consulted."""

    def __init__(self, rules: Rules, holdings: Holdings, request: Request, submission: Submission) -> None:
        self.evidence = Evidence(holdings.evidence)
        self._rules, self._holdings, self._request, self._submission = rules, holdings, request, submission
        self._needs = suite_for(rules, request).needs
        self._refitted: tuple[RefitRef, dict[str, str]] | None = None
        self._pins: dict[str, Pins] = {}
        self.supervised = submission.supervision is not None
        if self.supervised:
            self._needs = replace(self._needs, controls=(), training_features=True, training_labels=True)

    @cached_property
    def _held(self) -> Held:
        checking, needs = self._request.job == "check", suite_for(self._rules, self._request).needs
        sealed = checking and self._rules.plan.release_test_set is not None
        other_features = checking and self._submission.manifest is not None
        role: Role = "release set" if sealed else "locked set"
        lacking = self._holdings.lacking(role, needs) if self._submission.in_process else ()
        held = self._holdings.held(role, needs.without(lacking), other_features)
        return replace(held, ref=self._completed(held, needs, lacking)) if lacking else held

    def _completed(self, held: Held, needs: Needs, lacking: tuple[str, ...]) -> SetRef:
        """The set with the candidate's columns or, where it has none, those that an earlier one supplied."""
        table, plan, ref = self._candidate, self._rules.plan, held.ref
        pinned = self._pins.get(ref.labels, Pins()).columns

        def digests(kind: str, wanted: tuple[str, ...]) -> Iterator[tuple[str, str]]:
            for name in (name for name in wanted if name in lacking):
                if name in table:
                    column = roles.grouping(table, name, plan) if kind == "text" else feature_of(table, name)
                    yield name, self.evidence.add_column(column.take(held.aligner.rows_in(table)))
                elif digest := pinned.get(f"{kind} {name.casefold()}"):
                    yield name, digest
                else:
                    raise InputError(
                        f"The plan needs `{name}`, and the locked table has no column `{name}`. Add it to "
                        "the previous model's table, or pass a table that has it as `test_set`."
                    )

        keys, features = dict(digests("text", needs.keys)), dict(digests("feature", needs.features))
        return replace(
            ref, keys={**ref.keys, **keys}, features={**ref.features, **features}, from_candidate=lacking
        )

    @cached_property
    def _candidate(self) -> Table:
        return read_table(self._submission.candidate, "candidate")

    def begin(self, books: Books) -> None:
        """Call before anything is read, with the books that the request is judged by."""
        self._pins = books.pins

    @cached_property
    def _secondary(self) -> Held | None:
        return (
            self._holdings.secondary(self._held, self.supervised) if self._needs.secondary_holdout else None
        )

    def stages(self, books: Books) -> Iterator[Inputs | None]:
        """More and more of the inputs, so that a refusal comes before tables that it makes pointless."""
        yield None
        secondary = Inputs(self._secondary.ref) if self._secondary else None
        yield Inputs(self._held.ref, secondary=secondary)
        baseline = self._holdings.baseline(books, self._held)
        yield replace(baseline, secondary=secondary)
        inputs = replace(self.submitted, previous=baseline.previous, anchor=baseline.anchor)
        own = inputs.validation
        if own and not own.anchor and inputs.anchor and inputs.previous:
            unchanged = inputs.anchor.scores == inputs.previous.scores
            inputs = replace(inputs, validation=replace(own, anchor=own.previous if unchanged else None))
        yield (
            replace(inputs, refit=self._refitted[0], controls=self._refitted[1]) if self._refitted else inputs
        )

    @cached_property
    def submitted(self) -> Inputs:
        """The caller's part of the inputs, without the comparators."""
        plan, evidence, held = self._rules.plan, self.evidence, self._held
        table = self._candidate
        rows = held.aligner.rows_in(table)
        secondary = None
        if self._secondary:
            scores = roles.read_scores(table, self._secondary.aligner.rows_in(table), plan, evidence)
            secondary = Inputs(self._secondary.ref, candidate=scores)
        return Inputs(
            held.ref,
            candidate=roles.read_scores(table, rows, plan, evidence),
            controls=roles.read_controls(table, rows, plan, self._needs, evidence),
            manifest=self._manifest(),
            secondary=secondary,
            validation=self._validation(),
        )

    def _manifest(self) -> ManifestRef | None:
        source, needs = self._submission.manifest, self._needs
        if source is None:
            if needs.manifest:
                columns = [*needs.training_keys, *["the features"] * needs.training_features]
                columns += ["y_true"] * needs.training_labels + [
                    "out-of-fold y_score"
                ] * needs.training_scores
                raise InputError(
                    f"Pass `manifest`: a row for each training record, with {', '.join(columns)}."
                )
            return None
        table = read_table(source, "manifest", ("row_id", "y_true", *needs.training_keys))
        return roles.read_manifest(table, self._rules.plan, needs, self._held.ref, self.evidence)

    def _validation(self) -> Inputs | None:
        given = self._submission.validation
        if given is None:
            return None
        if not isinstance(given, Validation):
            raise InputError("`validation` must be a `Validation(candidate=..., previous=...)`.")
        sources = {
            role: source for role, source in vars(given).items() if source is not None or role != "anchor"
        }
        tables = {role: read_table(source, f"validation {role} table") for role, source in sources.items()}
        return roles.read_validation(tables, self._rules.plan, self._needs, self._held.aligner, self.evidence)

    def refit(self, supervision: Supervision, trial: Trial) -> None:
        self._refitted = supervision.run(self._rules, trial, self.evidence)
