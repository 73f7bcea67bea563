"""What the ledger says of one release."""

import os
from dataclasses import dataclass, replace
from typing import Any

from ledger_store.head import Head
from ledger_store.reader import Reader, reading
from medagentrx.audit.data_changes import DataChange, data_changes
from medagentrx.audit.history import Event, Line, events
from medagentrx.audit.releases import Release, releases_in
from medagentrx.errors import InputError
from medagentrx.plan.model import person
from medagentrx.protocol.records import Adoption, Approval, Refusal, Result
from medagentrx.protocol.state import LedgerState
from medagentrx.report.dossier.withholding import FEWEST, without_small_groups
from medagentrx.report.evaluation import Evaluation
from medagentrx.report.timeline import Moment, Timeline


@dataclass(frozen=True)
class Signature:
    """One approval, with what an auditor needs to find it in the ledger."""

    by: str
    reason: str
    recorded_at: str
    entry: int
    signature: str | None
    public_key: str | None


@dataclass(frozen=True)
class Looks:
    """One asker's looks before the check: what they were told, and never what was true."""

    by: str | None
    asked: int
    told_yes: int
    bits: float
    first: str
    last: str


@dataclass(frozen=True)
class Attempt:
    """An earlier formal check that released nothing."""

    entry: int
    time: str
    version: str | None
    by: str | None
    verdict: str | None
    why: str | None


@dataclass(frozen=True)
class Contents:
    """All that a dossier says."""

    release: Release
    run: Evaluation
    """The check, without the figures of small groups and without curves."""
    plans: tuple[Event, ...]
    """Each adoption up to the check."""
    looks: tuple[Looks, ...]
    attempts: tuple[Attempt, ...]
    signatures: tuple[Signature, ...]
    releases: tuple[Release, ...]
    head: Head
    as_of: str
    monitoring: tuple[Line, ...]
    """The monitor's runs while the release was in service. They hold only what was priced."""
    alarms: tuple[str, ...]
    """Those that stand, if it is in service."""
    changes: tuple[DataChange, ...]
    """To the records, before the check and since."""

    @property
    def authorisation(self) -> dict[str, Any]:
        """When the plan in force was authorised, and under what reference, as far as it says."""
        values = self.run.event.plan.values
        rules = values.get("regulatory_map") or {}
        eu = rules.get("eu") or []
        return {
            "date": values["plan"].get("authorised"),
            "fda": rules.get("fda"),
            "eu": eu if isinstance(eu, list) else [eu],
        }

    @property
    def outcomes(self) -> list[tuple[str, str]]:
        """The events of each endpoint, and any censoring, with no count of only a few patients."""
        counts = self.run.sample.counts if self.run.sample else ()
        return [(what, f"fewer than {FEWEST}" if 0 < n < FEWEST else f"{n:,}") for what, n in counts]

    @property
    def sets(self) -> list[tuple[str, str]]:
        """The fingerprint of each of the plan's sets, and of each added table that the check read."""
        event = self.run.event
        added = ((each.name or "an added table", each.inputs.test_set.labels) for each in event.past.batches)
        named = (*((f"the {name}", each) for name, each in event.plan.sets.items()), *added)
        return [(f"Fingerprint of {name}", fingerprint) for name, fingerprint in named]


def contents_of(ledger: str | os.PathLike[str], number: int | None) -> Contents:
    """Read the ledger to its signed end. A `number` of None is the release in service, or else the last."""
    timeline, kept, checks = Timeline(), dict[int, Event](), set[int]()
    with reading(ledger) as reader:
        for event in events(reader, state := LedgerState()):
            timeline.add(event)
            record = event.record
            if isinstance(record, Result | Refusal) and record.request.job == "check":
                checks.add(event.seq)
            if event.seq in checks or isinstance(record, Adoption | Approval):
                kept[event.seq] = event
        releases = releases_in(state)
        release = _chosen(releases, number)
        run, head = _check(kept[release.check_entry], reader), reader.snapshot()[0]
    before = [each for each in timeline.moments if each.line.entry < release.check_entry]
    watched = (
        (each.line, each.status.in_service) for each in timeline.moments if each.line.kind == "monitor"
    )
    released = {each.check_entry for each in releases}
    return Contents(
        release,
        replace(run, hold=state.hold_at(release.check_entry)).as_of(state),
        tuple(e for e in kept.values() if isinstance(e.record, Adoption) and e.seq < release.check_entry),
        _looks(before),
        tuple(_attempt(each) for each in before if each.line.entry in checks - released),
        tuple(_signature(kept[each.entry]) for each in release.approvals),
        releases,
        head,
        timeline.moments[-1].line.time,
        tuple(line for line, serving in watched if serving == release.number),
        timeline.moments[-1].status.alarms if release.state == "current" else (),
        data_changes(state),
    )


def _chosen(releases: tuple[Release, ...], number: int | None) -> Release:
    if not releases:
        raise InputError(
            "No model has been released, so there is no dossier. For a check that released nothing, "
            "`medagentrx ledger report --entry N` writes its report."
        )
    if number is not None and not 0 < number <= len(releases):
        raise InputError(
            f"There is no release {number}: the last is {len(releases)}. See `medagentrx releases`."
        )
    if number is None:
        return next((each for each in releases if each.state == "current"), releases[-1])
    return releases[number - 1]


def _check(event: Event, reader: Reader) -> Evaluation:
    assert isinstance(event.record, Result)
    run = Evaluation.of(replace(event, record=without_small_groups(event.record, event.plan)), reader)
    assert run is not None
    return replace(run, sample=run.sample and replace(run.sample, charts=(), outcomes=None))


def _looks(moments: list[Moment]) -> tuple[Looks, ...]:
    lines = [each.line for each in moments if each.line.kind == "look"]
    by_asker = {
        by: [line for line in lines if line.caller == by] for by in {line.caller: 0 for line in lines}
    }
    return tuple(
        Looks(
            by,
            len(own),
            sum(line.told == "yes" for line in own),
            sum(line.bits or 0.0 for line in own),
            own[0].time,
            own[-1].time,
        )
        for by, own in by_asker.items()
    )


def _attempt(moment: Moment) -> Attempt:
    line = moment.line
    return Attempt(line.entry, line.time, line.version, line.caller, line.true, moment.detail)


def _signature(event: Event) -> Signature:
    approval = event.record
    assert isinstance(approval, Approval)
    keys = {person(name): key for name, key in event.plan.approvals.approvers.items()}
    key = keys.get(person(approval.by))
    return Signature(approval.by, approval.reason, event.recorded_at, event.seq, approval.signature, key)
