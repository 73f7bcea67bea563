"""The evidence that an erasure may destroy: ids and inputs, and nothing that an answer was judged by."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from medagentrx.plan.model import Plan
from medagentrx.protocol.evidence.references import Inputs, ManifestRef, ScoresRef, SetRef
from medagentrx.protocol.evidence.roles import is_personal
from medagentrx.protocol.records import (
    Addition,
    Change,
    Nomination,
    Pin,
    Preflight,
    Record,
    Reservation,
    evidence_of,
)


@dataclass
class Holding:
    """The personal evidence of one table: a set, a batch, a manifest or an agent's validation data."""

    labels: str | None = None
    """In format 1, and for validation data: the text of its ids and outcomes."""
    endpoints: tuple[str, ...] = ()
    ids: dict[str, str] = field(default_factory=dict)
    """The name of each column of ids, by its digest. There is one for each version."""
    values: dict[str, str] = field(default_factory=dict)
    """The same for its inputs."""

    @property
    def digests(self) -> set[str]:
        """All of them."""
        return {*filter(None, [self.labels]), *self.ids, *self.values}


@dataclass
class Inventory:
    """Built up by being shown a ledger's records in order. Digests are as their entries name them."""

    tables: dict[str, Holding] = field(default_factory=dict)
    """A set or a batch is under its fingerprint."""
    known_answers: set[str] = field(default_factory=set)
    """These may be rows of the cohort, without their ids."""
    named: set[str] = field(default_factory=set)
    lasting: set[str] = field(default_factory=set)
    """Outcomes, scores, subgroups and models. An input with the very same bytes stays too."""

    def take(self, record: Record, plan: Plan) -> None:
        """Take in the next record. A result names nothing that its reservation did not."""
        named, personal = Counter(evidence_of(record)), Counter[str]()
        self.named.update(named)
        if isinstance(record, Change):
            personal.update(record.replaces.values())
            for part in record.parts:
                personal.update(self._of_set(part.records, plan))
                personal.update([part.uncorrected.ids] if part.uncorrected else [])
        elif isinstance(record, Pin | Addition | Preflight | Reservation):
            personal.update(self._of_inputs(record.inputs, plan))
            others = record.others if isinstance(record, Addition) else ()
            personal.update(self._of_runs(record.inputs.test_set, others))
        elif isinstance(record, Nomination):
            personal.update(self._of_runs(SetRef(""), filter(None, [record.candidate])))
            personal.update(self._of_manifest(record.manifest, plan))
        else:
            return
        self.lasting.update(named - personal)

    def _of_inputs(self, inputs: Inputs, plan: Plan) -> Iterator[str]:
        yield from self._of_set(inputs.test_set, plan)
        scored = (inputs.previous, inputs.anchor, inputs.candidate, inputs.best, inputs.leader)
        yield from self._of_runs(inputs.test_set, filter(None, scored))
        yield from self._of_manifest(inputs.manifest, plan)
        for part in filter(None, (inputs.secondary, inputs.validation, inputs.uncorrected, *inputs.added)):
            yield from self._of_inputs(part, plan)

    def _of_manifest(self, manifest: ManifestRef | None, plan: Plan) -> Iterator[str]:
        if manifest:
            held = self.tables.setdefault(repr((manifest.keys, manifest.features)), Holding())
            for name, digest in manifest.keys.items():
                (held.ids if name in plan.identifiers else held.values)[digest] = name
            held.values |= {digest: name for name, digest in manifest.features.items()}
            yield from (*manifest.keys.values(), *manifest.features.values())

    def _of_runs(self, ref: SetRef, runs: Iterable[ScoresRef]) -> Iterator[str]:
        """What a model wrote for a case, such as a mask, is as personal as what it read."""
        for each in runs:
            if each.conditions and each.conditions.known_answers:
                self.known_answers.add(each.conditions.known_answers)
                yield each.conditions.known_answers
            if each.outputs:
                self.tables[ref.labels].values[each.outputs] = "output"
                yield each.outputs

    def _of_set(self, ref: SetRef, plan: Plan) -> Iterator[str]:
        held = self.tables.setdefault(ref.labels, Holding(endpoints=ref.endpoints))
        ids = [(digest, name) for name, digest in ref.keys.items() if is_personal(plan, "text", name)]
        ids += [(ref.version.ids, "row_id")] if ref.version else []
        values = [
            (digest, name) for part in (ref.features, ref.other_features) for name, digest in part.items()
        ]
        held.ids.update(ids)
        held.values.update(values)
        if ref.version is None:
            held.labels = ref.labels
            yield ref.labels
        yield from (digest for digest, _ in (*ids, *values))

    @property
    def erasable(self) -> set[str]:
        """All that an erasure may replace."""
        return self.named - self.lasting
