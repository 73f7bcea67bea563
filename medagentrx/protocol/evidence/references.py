"""What an evaluation read, as digests of evidence. These go into the ledger."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

Unscored: TypeAlias = Literal["not run", "unsteady on made-up rows", "failed", "unsteady"]
KnownFrom: TypeAlias = Literal["author", "estimator", "example"]
LIST_OF_FEATURES = "set its list of features"


@dataclass(frozen=True)
class Version:
    """One state of a part's records. A row keeps its place in every version, so scores stay aligned."""

    ids: str
    outcomes: str
    """As tests read them. NaN is unknown."""
    rows: int
    used: int
    """How many of the rows tests read. With none, the part waits for its outcomes."""
    table: str | None = None
    """The part's table, which the study keeps so that a plan can use further columns. It is no evidence."""
    unused: str | None = None
    """The places of the rows that no test reads."""
    erased: str | None = None
    """The places of those of them that are erased."""
    reported: str | None = None
    """The outcomes with all that has arrived since, while that waits for the rest of its period."""

    def digests(self) -> Iterator[str]:
        """All the evidence that it names."""
        yield from filter(None, (self.ids, self.outcomes, self.unused, self.erased, self.reported))


@dataclass(frozen=True)
class SetRef:
    """A set of labelled rows, and those of its columns that were read."""

    labels: str
    """The set's name for life, which is its fingerprint when it was first read."""
    keys: Mapping[str, str] = field(default_factory=dict)
    features: Mapping[str, str] = field(default_factory=dict)
    other_features: Mapping[str, str] = field(default_factory=dict)
    """Read for a warning or a refit, though no criterion uses them. They are not pinned."""
    every_feature: bool = False
    """Whether a criterion reads all features, so that to add or drop one changes the set."""
    from_candidate: tuple[str, ...] = ()
    """The keys and features that the custodian's table lacks, and that a candidate's table supplied."""
    weights: str | None = None
    """The sampling weights."""
    endpoints: tuple[str, ...] = ()
    """The names of the task's endpoints, in the order of the columns of scores."""
    version: Version | None = None
    """Without one, as in format 1 and for validation data, `labels` is the evidence of ids and outcomes."""

    @property
    def pinned(self) -> list[tuple[str, str]]:
        """A digest for each column that the plan uses, under a name that says how it was read.

        Names ignore case, so one can occur twice.
        """
        named = {"text": self.keys, "feature": self.features}
        pins = [(f"{kind} {name.casefold()}", d) for kind, part in named.items() for name, d in part.items()]
        listed = repr(sorted({name.casefold() for name in self.features}))
        pins += [("sampling weights", self.weights)] if self.weights else []
        pins += [("set its endpoints", repr(self.endpoints).casefold())] if self.endpoints else []
        return pins + [(LIST_OF_FEATURES, listed)] * self.every_feature

    def digests(self) -> Iterator[str]:
        """All the evidence that it names."""
        yield from self.version.digests() if self.version else [self.labels]
        yield from filter(None, [self.weights])
        for part in (self.keys, self.features, self.other_features):
            yield from part.values()


@dataclass(frozen=True)
class Conditions:
    """How the guard ran a model, and what showed that it fed the model as its author does."""

    libraries: tuple[str, ...] = ()
    """Each with its version."""
    sandboxed: bool = False
    outputs: tuple[str, ...] = ()
    """The order that was stated for outputs without names."""
    known_answers: str | None = None
    """Evidence: some of the known answers that it gave. Each later run of it must give them again."""
    known_rows: int = 0
    known_from: KnownFrom | None = None
    """Its `author`, by a file or the cohort's logged scores; the `estimator`; or an MLflow `example`."""
    baseline_known_rows: int | None = None
    """For a candidate: the `known_rows` of the model in service, if the guard ran that."""
    reported: tuple[str, ...] = ()
    """What the endpoint said that each of its models is."""
    canary: str | None = None
    """A digest of their answers to made-up cases, which changes when their weights do."""
    family: tuple[str, ...] = ()
    """The kinds of learner that it showed itself to be made of, as it loaded."""
    unread: tuple[str, ...] | None = None
    """Those of its inputs that it does not read. None if it does not show which it reads."""


@dataclass(frozen=True)
class ScoresRef:
    """One model's scores on one set."""

    scores: str
    file: str | None = None
    """The SHA-256 of the file that they came from. That file is not kept."""
    release: int | None = None
    """Which release these are, with 0 for the first model, where their table showed that on other rows."""
    model: str | None = None
    """The model that the guard ran for them, whose bytes are evidence."""
    inputs: tuple[str, ...] = ()
    """The columns that it was given, in order."""
    unscored: Unscored | None = None
    """Why the model has no scores. `scores` is then the model's own digest."""
    unapproved: tuple[str, ...] = ()
    """The other columns that it asked for."""
    conditions: Conditions | None = field(default=None, compare=False)
    outputs: str | None = field(default=None, compare=False)
    """Where the scores are grades: what the model gave for each case. It is the salt of those grades too."""

    @property
    def digest(self) -> str:
        """The one by which people know the model: its own, which a certificate names, or else its scores'."""
        return self.model or self.scores

    @property
    def draw(self) -> tuple[object, ...]:
        """What two runs have in common if the second would only be another draw."""
        return self.model, self.inputs, self.conditions and self.conditions.canary

    def regraded(self, now: Mapping[str, str]) -> "ScoresRef":
        """The same, with the digest that `now` gives for its scores, if any."""
        return replace(self, scores=now.get(self.scores, self.scores))

    def digests(self) -> Iterator[str]:
        """All the evidence that it names."""
        answers = self.conditions and self.conditions.known_answers
        yield from filter(None, (self.scores, self.model, answers, self.outputs))


@dataclass(frozen=True)
class ManifestRef:
    """The training rows."""

    rows: int
    file: str | None = None
    keys: Mapping[str, str] = field(default_factory=dict)
    features: Mapping[str, str] = field(default_factory=dict)
    labels: str | None = None
    scores: str | None = None

    def digests(self) -> Iterator[str]:
        """All the evidence that it names."""
        yield from (*self.keys.values(), *self.features.values())
        yield from filter(None, (self.labels, self.scores))


@dataclass(frozen=True)
class RefitRef:
    """The scores that the supervisor's own run of the pipeline gave."""

    scores: str
    seed: int
    gap: float
    """Their largest difference from the candidate's."""


@dataclass(frozen=True)
class Inputs:
    """A submission that is refused early has only the parts that were read until then."""

    test_set: SetRef
    previous: ScoresRef | None = None
    anchor: ScoresRef | None = None
    candidate: ScoresRef | None = None
    controls: Mapping[str, str] = field(default_factory=dict)
    manifest: ManifestRef | None = None
    refit: RefitRef | None = None
    secondary: "Inputs | None" = None
    validation: "Inputs | None" = None
    best: ScoresRef | None = None
    leader: ScoresRef | None = None
    added: "tuple[Inputs, ...]" = ()
    """The further parts of the rows, each with its own scores. All are measured as one cohort."""
    account: str | None = None
    """The plan's set whose budget is spent, where `test_set` is not that one."""
    elsewhere: Mapping[str, str] = field(default_factory=dict)
    """The candidate's scores on parts that a check does not read. Once it is released, looks use them."""
    retracted: tuple[str, ...] = ()
    """The retracted batches that a check would have read. It still pays for what they have told."""
    uncorrected: "Inputs | None" = None
    """For a check: the parts as they were before any correction, retraction or erasure, with their scores."""
    people: str | None = None
    """For a check: the grades that people gave the candidate and the previous model, on a sample of rows."""

    @property
    def parts(self) -> "tuple[Inputs, ...]":
        """Each part of the rows, with its scores."""
        return (self, *self.added)

    @property
    def fingerprints(self) -> tuple[str, ...]:
        """Those of the parts."""
        return tuple(part.test_set.labels for part in self.parts)

    @property
    def payer(self) -> str:
        """The fingerprint of the set whose budget is spent."""
        return self.account or self.test_set.labels

    def each_part(self, change: "Callable[[Inputs], Inputs]") -> "Inputs":
        """These inputs, with that change made to every part."""
        return replace(change(self), added=tuple(map(change, self.added)))

    def with_scores(self, change: Callable[[ScoresRef], ScoresRef]) -> "Inputs":
        """This part, with that change made to each model's scores."""
        roles = ("previous", "anchor", "candidate", "best", "leader")
        changed: dict[str, Any] = {role: change(ref) for role in roles if (ref := getattr(self, role))}
        return replace(self, **changed)

    @property
    def sets(self) -> tuple[SetRef, ...]:
        """The custodian's sets that are read."""
        return tuple(part.test_set for part in (*self.parts, self.secondary) if part)

    def digests(self) -> Iterator[str]:
        """All the evidence that it names."""
        yield from (*self.controls.values(), *self.elsewhere.values(), *filter(None, [self.people]))
        for scored in filter(None, (self.previous, self.anchor, self.candidate, self.best, self.leader)):
            yield from scored.digests()
        yield from [self.refit.scores] if self.refit else ()
        for part in (
            self.test_set,
            self.manifest,
            self.secondary,
            self.validation,
            self.uncorrected,
            *self.added,
        ):
            yield from part.digests() if part else ()
