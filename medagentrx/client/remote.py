"""`Guard`'s methods, over HTTP."""

import os
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypeVar

from ledger_store.head import read_signing_key
from medagentrx.audit.findings import Correlation, FindingRow
from medagentrx.audit.releases import Release
from medagentrx.client import parts
from medagentrx.client.connection import Connection
from medagentrx.criteria.measurement import Finding
from medagentrx.errors import InputError
from medagentrx.evidence.model_meta import MetaSource, plain_json, read_model_meta
from medagentrx.guard import Decision, Modification, Validation
from medagentrx.life import Added, RolledBack, file_name
from medagentrx.models import Model
from medagentrx.protocol.codec import to_json
from medagentrx.protocol.endings import require_named
from medagentrx.protocol.people import checked_name, checked_reason, statement
from medagentrx.release import CheckResult
from medagentrx.replies import Receipt, Remaining, Waiting
from medagentrx.study.monitoring import MonitorResult
from medagentrx.study.submission import NO_METADATA, Submission, model_of, question_of
from medagentrx.tables.packing import packed
from medagentrx.tables.reader import Source

T = TypeVar("T")
_Texts: TypeAlias = Callable[[parts.Parts], Mapping[str, str]]


class RemoteFindings:
    """The queries of `medagentrx.audit.findings.Findings`, for supervisors and auditors."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._open = connection, dict[str, str]()

    def open(self) -> Self:
        """Include the closed looks from now on. The ledger records that, at each query."""
        self._open = {"open": "true"}
        return self

    def rows(self, validators: Iterable[str] | None = None, severity: str = "info") -> list[FindingRow]:
        """The findings that the server lets this token see, narrowed by validator and severity."""
        query = _query(validators, severity) | self._open
        return list(self._connection.get(tuple[FindingRow, ...], "findings", query))

    def correlations(
        self,
        validators: Iterable[str] | None = None,
        severity: str = "blocker",
        mode: Literal["and", "or"] = "and",
    ) -> list[Correlation]:
        """The candidates that the named validators flagged: all of them or any, as `mode` says."""
        query = _query(validators, severity) | self._open | {"mode": mode}
        return list(self._connection.get(tuple[Correlation, ...], "findings/correlations", query))


def _query(validators: Iterable[str] | None, severity: str) -> dict[str, Any]:
    if validators is None:
        return {"severity": severity}
    if not (names := [validators] if isinstance(validators, str) else list(validators)):
        raise InputError("`validators` is empty. Name at least one, or leave it out for all.")
    return {"validator": names, "severity": severity}


class RemoteGuard:
    """A guard that `medagentrx serve` runs. It has `Guard`'s methods, results and exceptions.

    `token` defaults to MEDAGENTRX_TOKEN. `ca_file` holds the certificates to trust, in place of the
    system's. A request waits `timeout` seconds for its reply. One that fails is tried again for `patience`
    seconds, at no cost in looks, and then raises `LedgerError`. With `free_repeats`, a submission that
    has no `request_id` takes one from its content, so that sending the same again gets the recorded answer.
    Safe to share between threads.

    Files are sent as their own bytes, so `predictions_sha256` holds. Frames, Arrow tables and folders of
    tables go as Parquet, with all their columns. A model's folder goes as a tar archive, and a fitted
    estimator as a pickle. Proxy variables are ignored, and redirects are not followed.

    Each `submit` and `check` carries a `request_id`, made up if you give none. Give your own if your process
    may restart, or to ask again about a check that is PENDING. A preflight or a report is sent again only if
    the guard cannot have acted on it. Bad input, a bad token and too low a role raise `InputError`. A
    `LedgerError` holds the `request_id`.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        mode: str = "thresholdout",
        *,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = 600.0,
        patience: float = 60.0,
        free_repeats: bool = False,
    ) -> None:
        if mode not in ("thresholdout", "exact"):
            raise InputError(f"`mode` is {mode!r:.40}. Choose `thresholdout` or `exact`.")
        self._mode, self._free_repeats = {"mode": mode}, free_repeats
        self._connection = Connection(url, token, ca_file, timeout, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the connection. A `with` block does this itself."""
        self._connection.close()

    def allowed_modifications(self) -> list[Modification]:
        """The kinds of change that the plan lets an agent make without a supervisor."""
        return list(self._connection.get(tuple[Modification, ...], "modifications"))

    def looks_remaining(self) -> int:
        """The plan's looks or the token's quota, whichever has fewer left."""
        return self._connection.get(Remaining, "looks").looks_remaining

    @property
    def findings(self) -> RemoteFindings:
        """What the validators found. That depends on test labels, so an agent's queries raise."""
        return RemoteFindings(self._connection)

    def submit(
        self,
        candidate: Source | None = None,
        model_meta: MetaSource | None = None,
        manifest: Source | None = None,
        validation: Validation | None = None,
        request_id: str | None = None,
        *,
        model: Any = None,
        known_answers: Source | None = None,
        ask: str = "passes",
    ) -> Decision:
        """Spend a look. Without `request_id`, one is made up for this call, unless `free_repeats`."""
        texts = self._texts_of(
            request_id, self._mode | ({"ask": ask} if question_of(ask) == "better" else {})
        )
        return self._send(
            Decision,
            "looks",
            texts,
            Submission(candidate, model_meta, manifest, validation, model=model, known_answers=known_answers),
        )

    def preflight(
        self,
        candidate: Source | None = None,
        model_meta: MetaSource | None = None,
        manifest: Source | None = None,
        validation: Validation | None = None,
        *,
        model: Any = None,
        known_answers: Source | None = None,
    ) -> Decision:
        """Run the label-free checks and spend no look. It is recorded, and the plan limits how often."""
        return self._send(
            Decision,
            "preflights",
            lambda _: self._mode,
            Submission(candidate, model_meta, manifest, validation, model=model, known_answers=known_answers),
        )

    def report(self, finding: Finding, model_meta: MetaSource) -> str:
        """Record a finding from the agent's side, such as the critic's, for free. Returns the receipt."""
        if not isinstance(finding, Finding):
            raise InputError("`finding` must be a `medagentrx.criteria.Finding` that names its `validator`.")
        sent = parts.json_part("finding", plain_json(vars(finding), "The finding")) | _meta(model_meta)
        return self._connection.post(Receipt, "reports", sent, {}).receipt

    def check(
        self,
        candidate: Source | None = None,
        model_meta: MetaSource | None = None,
        manifest: Source | None = None,
        request_id: str | None = None,
        *,
        model: Any = None,
        known_answers: Source | None = None,
        by: str | None = None,
        continues: bool = False,
        end_checks: Collection[int] = (),
    ) -> CheckResult:
        """For a supervisor: `medagentrx.release.check`, on the server's tables."""
        if continues:
            sent = parts.tables(candidate, manifest, None) | (_meta(model_meta) if model_meta else {})
            sent |= parts.of_model(Model.of(model)) if model is not None else {}
            sent |= parts.known(known_answers)
            texts = _identified(request_id) | ({} if by is None else {"by": checked_name(by)})
            return self._connection.post(CheckResult, "checks/continue", sent, texts)
        return self._send(
            CheckResult,
            "checks",
            self._texts_of(
                request_id, _ending(end_checks) | ({} if by is None else {"by": checked_name(by)})
            ),
            Submission(candidate, model_meta, manifest, model=model, known_answers=known_answers),
        )

    def approve(
        self,
        *,
        by: str,
        reason: str,
        key: str | os.PathLike[str] | None = None,
        entry: int | None = None,
        end_checks: Collection[int] = (),
    ) -> CheckResult:
        """For a supervisor: `medagentrx.release.approve`. The key signs here, and is not sent."""
        texts = {"by": checked_name(by), "reason": checked_reason(reason, "why this model may be released")}
        waiting = {each.entry: each for each in self._connection.get(tuple[Waiting, ...], "approvals")}
        if entry is None:
            listed = ", ".join(f"{each.entry} ({each.candidate})" for each in waiting.values()) or "none"
            raise InputError(
                f"Name the check whose report you read, as `entry`. These are waiting: {listed}."
            )
        if key and entry in waiting:  # or the server says what has become of it
            said = statement(waiting[entry].subject, texts["by"], reason)
            texts["signature"] = read_signing_key(Path(key)).sign(said).hex()
        texts |= {"entry": str(entry), **_ending(end_checks)}
        return self._connection.post(CheckResult, "approvals", {}, texts)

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
    ) -> Added:
        """For a supervisor: `medagentrx.life.add_data`."""
        tables = {"table": table, "anchor": anchor, "best": best, "before": before}
        sent: parts.Parts = {}
        for role, source in tables.items():
            sent |= {} if source is None else parts.file_part(role, packed(source, role))
        texts = {
            "to": to,
            "by": by,
            "scored_by": scored_by,
            "name": file_name(table),
            "event_label": event_label,
        }
        return self._connection.post(
            Added, "data", sent, {k: str(v) for k, v in texts.items() if v is not None}
        )

    def roll_back(
        self,
        *,
        by: str,
        reason: str,
        release: int | None = None,
        to: int | None = None,
        end_checks: Collection[int] = (),
    ) -> RolledBack:
        """For a supervisor: `medagentrx.life.roll_back`."""
        texts = {"by": checked_name(by), "reason": checked_reason(reason, "why the model is withdrawn")}
        texts |= {name: str(n) for name, n in {"release": release, "to": to}.items() if n is not None}
        return self._connection.post(RolledBack, "rollbacks", {}, texts | _ending(end_checks))

    def releases(self) -> list[Release]:
        """For a supervisor or an auditor: what `medagentrx releases` lists, oldest first."""
        return list(self._connection.get(tuple[Release, ...], "releases"))

    def monitor(self) -> MonitorResult:
        """For a supervisor: chart the added patients. After a lost reply, call it again for free."""
        return self._connection.post(MonitorResult, "monitor", {}, {})

    def _texts_of(self, request_id: object, others: Mapping[str, str]) -> _Texts:
        """An id comes from the very bytes that are sent, since a file may change between two readings."""
        if request_id is None and self._free_repeats:
            kind = others.get("ask", "content")
            return lambda sent: {**others, "request_id": f"{kind}-{parts.digest(sent)}"}
        return lambda _: {**others, **_identified(request_id)}

    def _send(self, kind: type[T], path: str, texts: _Texts, given: Submission) -> T:
        if given.model_meta is None:
            raise InputError(NO_METADATA)
        read = read_model_meta(given.model_meta)
        meta, model = _meta(to_json(read)), model_of(given, read)
        first = parts.of_model(model) if model else {}
        try:
            tables = first | parts.tables(given.candidate, given.manifest, given.validation)
        except InputError as unreadable:
            if model:
                raise
            # A refusal by the plan comes before any table is opened, and is recorded. An empty
            # candidate can get that, and nothing else.
            sent = meta | parts.file_part("candidate", b"")
            try:
                return self._connection.post(kind, path, sent, texts(sent))
            except InputError:
                raise unreadable from unreadable.__cause__
        return self._connection.post(kind, path, meta | tables, texts(meta | tables))


def _ending(entries: Collection[int]) -> dict[str, str]:
    require_named("", {}, entries)
    return {"end_checks": ",".join(map(str, entries))} if entries else {}


def _meta(source: MetaSource) -> parts.Parts:
    """Read here, so that a message names the caller's own file."""
    return parts.json_part("model_meta", to_json(read_model_meta(source)))


def _identified(request_id: object) -> dict[str, str]:
    """An id that cannot travel as text goes blank, which the guard refuses in its own words."""
    if request_id is None:
        return {"request_id": str(uuid.uuid4())}
    sound = isinstance(request_id, str) and request_id.isprintable()
    return {"request_id": str(request_id)[:201] if sound else ""}
