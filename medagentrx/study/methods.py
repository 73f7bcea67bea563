"""The methods that `Study`, `Guard` and `RemoteGuard` share. Each builds a request and sends it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ledger_store.head import read_signing_key
from medagentrx.audit.releases import Release
from medagentrx.criteria.measurement import Finding
from medagentrx.display import DisplayedList
from medagentrx.errors import InputError
from medagentrx.models.own_files import with_files
from medagentrx.plan.model import Modification
from medagentrx.plan.model_meta import MetaSource
from medagentrx.protocol.people import checked_name, statement
from medagentrx.protocol.records import Decision
from medagentrx.store.ledger import PathLike
from medagentrx.study.acts import (
    checks,
    data,
    declines,
    looks,
    monitoring,
    nominations,
    orientation,
    readings,
    rehearsals,
    rollbacks,
)
from medagentrx.study.acts.base import Act, Reply
from medagentrx.study.status import StudyStatus
from medagentrx.study.submission import Validation
from medagentrx.tables.reader import Source

_RELEASE_COLUMNS = ("number", "state", "version", "released_at", "asked_by", "entry", "model_sha256")
PART_COLUMNS = ("number", "name", "added", "use", "rows", "waiting", "erased")


def _own(rows: Source) -> Source:
    """With the bytes of any files that they name, so that the guard opens no path."""
    return with_files(rows, "table of your own rows", "data")


def _tables_of(validation: Validation | Source | None) -> dict[str, Any]:
    if validation is None:
        return {}
    if not isinstance(validation, Validation):
        if isinstance(validation, tuple | list | Mapping):
            raise InputError(
                "`validation` must be a `Validation(candidate=..., previous=...)`, or one table."
            )
        return {"validation": _own(validation)}
    if validation.candidate is None or validation.previous is None:
        raise InputError("A `Validation`'s `candidate` and `previous` must each be a table, not NoneType.")
    return {f"validation_{role}": table for role, table in vars(validation).items()}


class AgentMethods(ABC):
    """What an agent may ask."""

    _mode: str

    @abstractmethod
    def _send(self, request: Act[Reply]) -> Reply:
        """Run the request in this process, or have a server run it."""

    def allowed_modifications(self) -> list[Modification]:
        """The kinds of change that the plan lets an agent make without a supervisor."""
        return list(self._send(looks.ModificationsRequest()))

    def looks_remaining(self) -> int:
        """How many more looks the plan's budget, and any token's quota, allow. Asking spends none."""
        return self._send(looks.RemainingRequest()).looks_remaining

    def submit(
        self,
        candidate: Source | None = None,
        model_meta: MetaSource | None = None,
        manifest: Source | None = None,
        validation: Validation | Source | None = None,
        request_id: str | None = None,
        *,
        model: Any = None,
        known_answers: Source | None = None,
        ask: str = "passes",
    ) -> Decision:
        """Spend a look. A refusal and bad input cost none, and nor does a repeat of a `request_id`.

        Give `candidate`, a table of scores, or `model`: a path, or a fitted scikit-learn estimator.
        `known_answers` is a table of a few of your own rows, with the scores that the model gives you.
        With a `model`, `validation` may be just a table of your own labelled rows, which the guard scores.
        With `ask="better"` the answer is whether it beats your best so far, not whether it meets the plan.
        """
        return self._send(
            looks.LookRequest(
                candidate=candidate,
                model=model,
                known_answers=known_answers,
                model_meta=model_meta,
                manifest=manifest,
                mode=self._mode,
                request_id=request_id,
                ask=ask,
                **_tables_of(validation),
            )
        )

    def preflight(
        self,
        candidate: Source | None = None,
        model_meta: MetaSource | None = None,
        manifest: Source | None = None,
        validation: Validation | Source | None = None,
        *,
        model: Any = None,
        known_answers: Source | None = None,
    ) -> Decision:
        """Run the label-free checks and spend no look. It is recorded, and the plan limits how often."""
        return self._send(
            looks.PreflightRequest(
                candidate=candidate,
                model=model,
                known_answers=known_answers,
                model_meta=model_meta,
                manifest=manifest,
                mode=self._mode,
                **_tables_of(validation),
            )
        )

    def readme(self) -> str:
        """The text of `agent/README.md`, for the plan in force."""
        return self._send(orientation.ReadmeRequest()).text

    def own_status(self) -> orientation.AgentStatus:
        """Your looks and preflights left, your best so far, your own past answers and your nominees."""
        return self._send(orientation.AgentStatusRequest())

    def baseline(self, rows: Source) -> rehearsals.BaselineScores:
        """Score your own rows with the model in service, for no look. They need `row_id` and its inputs."""
        return self._send(rehearsals.BaselineRequest(rows=_own(rows)))

    def rehearse(
        self,
        rows: Source,
        *,
        model: Any = None,
        known_answers: Source | None = None,
        candidate: Source | None = None,
        model_meta: MetaSource | None = None,
        previous: Source | None = None,
        anchor: Source | None = None,
    ) -> rehearsals.Rehearsal:
        """Run the plan's tests on your own labelled rows, and give the chance of passing the formal check.

        It is free, and reads no test label. Give a `model`, its scores on those rows as `candidate`, or
        `model_meta` with a `recalibration`. Where `baseline` is off, give the scores of the model in service
        as `previous`, and those of the first model as `anchor` once that differs.
        """
        return self._send(
            rehearsals.RehearsalRequest(
                rows=_own(rows),
                model=model,
                known_answers=known_answers,
                candidate=candidate,
                model_meta=model_meta,
                previous=previous,
                anchor=anchor,
            )
        )

    def nominate(
        self,
        model: Any = None,
        model_meta: MetaSource | None = None,
        *,
        note: str,
        known_answers: Source | None = None,
        manifest: Source | None = None,
    ) -> nominations.Nominated:
        """Hand a model over, for a supervisor's `check(nominee=...)`. It costs no look, and releases nothing.

        `note` tells the supervisor what you changed. A recalibration needs only its `model_meta`.
        """
        return self._send(
            nominations.NominationRequest(
                model=model, model_meta=model_meta, note=note, known_answers=known_answers, manifest=manifest
            )
        )

    def report(self, finding: Finding, model_meta: MetaSource) -> str:
        """Record a finding from the agent's side, such as the critic's, for free. Returns the receipt."""
        return self._send(looks.ReportRequest(finding=finding, model_meta=model_meta)).receipt


class SupervisorMethods(AgentMethods):
    """What a supervisor may ask besides. An auditor's token allows `status`, `releases` and `list_data`."""

    def check(
        self,
        candidate: Source | None = None,
        model_meta: MetaSource | None = None,
        manifest: Source | None = None,
        request_id: str | None = None,
        *,
        model: Any = None,
        known_answers: Source | None = None,
        grades: Source | None = None,
        by: str | None = None,
        continues: bool = False,
        nominee: int | None = None,
        end_checks: Collection[int] = (),
    ) -> checks.CheckResult:
        """Test a candidate against every criterion, spend its share of alpha, and record the verdict.

        The candidate is given as to `submit`, and `by` is your name. Under a plan with a release set only
        that set is read, and a table must score its rows. For text outputs, `grades` are those that people
        gave a random sample of the cases: `row_id`, `candidate` and `previous`. They add a test.

        `nominee` is the number of a model that an agent has handed over, and stands for the candidate.

        `continues` runs the next stage of the check that is UNDECIDED, on the patients added since. It needs
        only a `candidate`, and not even that if the guard holds the model. If a new check would end an open
        one, it stops first, unless `end_checks` holds that one's entry.
        """
        return self._send(
            checks.request_type(continues, nominee)(
                candidate=candidate,
                model=model,
                known_answers=known_answers,
                model_meta=model_meta,
                manifest=manifest,
                request_id=request_id,
                grades=grades,
                by=by,
                end_checks=end_checks,
            )
        )

    def approve(
        self,
        *,
        by: str,
        reason: str,
        key: PathLike | None = None,
        entry: int | None = None,
        end_checks: Collection[int] = (),
    ) -> checks.CheckResult:
        """Approve the PENDING check of that `entry`, which must be given, and return its result.

        `key` is the approver's own, where the plan names approvers. It signs here, and is never sent. A
        release ends every other open check, so `end_checks` must hold their entries. A repeat by the same
        person gives the certificate again.
        """
        request = checks.ApprovalRequest(by=by, reason=reason, entry=entry, end_checks=end_checks)
        if key is not None:
            own = read_signing_key(Path(key))
            # If that check is not waiting, the unsigned request is told what has become of it.
            for each in self._send(checks.WaitingRequest()):
                if each.entry == entry:
                    signature = own.sign(statement(each.subject, checked_name(by), reason))
                    request = replace(request, signature=signature.hex())
        return self._send(request)

    def decline(
        self, *, by: str, reason: str, key: PathLike | None = None, entry: int | None = None
    ) -> declines.TurnedDown:
        """Decline the PENDING check of that `entry`, which must be given. `key` is as for `approve`.

        The check ends, and its alpha stays spent. If the same model passes a later check, it waits for the
        approval of the same person.
        """
        request = declines.DeclineRequest(by=by, reason=reason, entry=entry)
        if key is not None:
            own = read_signing_key(Path(key))
            for each in self._send(checks.WaitingRequest()):
                if each.entry == entry:
                    said = statement((*each.subject, each.hash), checked_name(by), reason, "decline")
                    request = replace(request, signature=own.sign(said).hex())
        return self._send(request)

    def add_data(
        self,
        table: Source,
        *,
        to: str = "release",
        by: str | None = None,
        scored_by: int | None = None,
        anchor: Source | None = None,
        best: Source | None = None,
        before: Source | None = None,
        event_label: str | None = None,
        rename: Mapping[str, str] | None = None,
        reason: str | None = None,
        accept: bool = False,
        complete: bool = False,
        dry_run: bool = False,
    ) -> data.Added:
        """Add new patients, with the cohort's columns and in their order of arrival.

        They are sealed for formal checks. With `to="locked"` they answer looks instead.

        The guard scores them itself with the models that it holds. Otherwise the table's scores count as
        those of the model in service. After a release or a rollback, say so once with `scored_by`, a
        release's number. `anchor`, `best` and `before` are tables of the scores of the first model, the best
        so far, and the one that the model in service replaced. The same patients may be given again, to mend
        any of these. `event_label` names the event in a table that is not coded as the study is.

        The table is looked over, and stopped if it is unlike the study's rows. `accept`, with a `reason`,
        says that it is really so, and `dry_run` only shows the review. `rename` gives the study's name for a
        column, and is remembered. A batch with blank outcomes waits for `update_data`, unless `complete`.
        """
        return self._send(
            data.AdditionRequest(
                **data.described(table),
                to=to,
                by=by,
                scored_by=scored_by,
                event_label=event_label,
                anchor=anchor,
                best=best,
                before=before,
                rename=rename,
                reason=reason,
                accept=accept,
                complete=complete,
                dry_run=dry_run,
            )
        )

    def update_data(
        self,
        table: Source,
        *,
        by: str | None = None,
        reason: str | None = None,
        rename: Mapping[str, str] | None = None,
        event_label: str | None = None,
        accept: bool = False,
        complete: bool = False,
        dry_run: bool = False,
        end_checks: Collection[int] = (),
    ) -> data.Changed:
        """Update records, from a table with `row_id` and the outcomes or inputs that are new or were wrong.

        A blank cell changes nothing. Longer follow-up and filled blanks need no `reason`, but a correction
        does. New outcomes wait until their period has no blank left, or you say that it is `complete`. The
        other options are those of `add_data`. No look, bit or alpha is given back.
        """
        return self._send(
            data.UpdateRequest(
                **data.described(table),
                by=by,
                reason=reason,
                rename=rename,
                event_label=event_label,
                accept=accept,
                complete=complete,
                dry_run=dry_run,
                end_checks=end_checks,
            )
        )

    def retract_data(
        self,
        batch: str | int | PathLike,
        *,
        by: str | None = None,
        reason: str,
        end_checks: Collection[int] = (),
    ) -> data.Changed:
        """Take a batch out of every later test and chart, by its name or its number in `list_data`."""
        return self._send(
            data.RetractionRequest(batch=str(batch), by=by, reason=reason, end_checks=end_checks)
        )

    def erase_data(
        self,
        ids: str | int | Iterable[str | int],
        *,
        by: str | None = None,
        reason: str,
        column: str | None = None,
        end_checks: Collection[int] = (),
    ) -> data.Changed:
        """Destroy the ids and inputs of all these patients' rows, in every file of the study, for good.

        An id is a patient's or a row's, and `column` can say which. The result says what stays.
        """
        listed = [
            str(id) for id in (ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids])
        ]
        return self._send(
            data.ErasureRequest(ids=listed, column=column, by=by, reason=reason, end_checks=end_checks)
        )

    def list_data(self) -> list[data.ListedPart]:
        """The plan's sets and each batch: its rows, what it is used for, and what has changed in it."""
        return DisplayedList(self._send(data.ListingRequest()), PART_COLUMNS)

    def monitor(
        self, *, by: str | None = None, progress: Callable[[int, int], object] = lambda done, total: None
    ) -> monitoring.MonitorResult:
        """Chart the patients who were added since the last run, and return the alarms that stand.

        A repeat is free. On a folder, `progress` is called with how much is done, and of how much.
        """
        return self._send(monitoring.MonitorRequest(by=by, progress=progress))

    def roll_back(
        self,
        *,
        by: str,
        reason: str,
        release: int | None = None,
        to: int | None = None,
        end_checks: Collection[int] = (),
    ) -> rollbacks.RolledBack:
        """Withdraw the model in service, for the one that it replaced or the earlier release `to`.

        The first model is 0. `release` is the number of the one to withdraw, and a second rollback in a row
        needs it. A rollback ends every open check, so it stops first, unless `end_checks` names them all.
        """
        return self._send(
            rollbacks.RollbackRequest(by=by, reason=reason, release=release, to=to, end_checks=end_checks)
        )

    def status(self) -> StudyStatus | orientation.AgentStatus:
        """The looks, checks, alpha and bits that are used and left, and what the next check needs.

        That is a `StudyStatus`. An agent's token gets the `AgentStatus` of `own_status` in its place.
        """
        return self._send(readings.StatusRequest())

    def releases(self) -> list[Release]:
        """Each release, oldest first: which is current, who signed it, and any rollback."""
        return DisplayedList(self._send(readings.ReleasesRequest()), _RELEASE_COLUMNS)
