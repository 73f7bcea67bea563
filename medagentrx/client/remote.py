"""A study's methods, over HTTP."""

import os
import uuid
from collections.abc import Iterable
from typing import Any, Literal, Self, cast

from medagentrx.audit.findings import Correlation, FindingRow
from medagentrx.client import parts
from medagentrx.client.connection import Connection
from medagentrx.errors import InputError
from medagentrx.study.acts.base import Act, Reply, Route
from medagentrx.study.acts.looks import CandidateRequest
from medagentrx.study.methods import SupervisorMethods

_PAGE = 1000
"""The most entries that a server gives in one reply."""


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


class RemoteGuard(SupervisorMethods):
    """A guard that `medagentrx serve` runs. It has `Guard`'s methods, and those of a supervisor.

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
        self._mode, self._free_repeats = mode, free_repeats
        self._connection = Connection(url, token, ca_file, timeout, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the connection. A `with` block does this itself."""
        self._connection.close()

    @property
    def findings(self) -> RemoteFindings:
        """What the validators found. That depends on test labels, so an agent's queries raise."""
        return RemoteFindings(self._connection)

    def entries(self, entry: int | None = None, *, open_looks: bool = False) -> list[dict[str, Any]]:
        """For a supervisor or an auditor: all the ledger's entries, or just that one.

        `open_looks` includes the true results of closed looks, and the ledger records that.
        """
        found: list[dict[str, Any]] = []
        while True:
            start, limit = (len(found), _PAGE) if entry is None else (entry, 1)
            query = {"start": start, "limit": limit, "open": open_looks}
            found += (page := self._connection.get(tuple[Any, ...], "entries", query))
            if len(page) < _PAGE:
                return found

    def _send(self, request: Act[Reply]) -> Reply:
        if (route := request.route) is None:
            raise InputError("Only the custodian can do this, in the study's own folder. Open that folder.")
        if request.for_agents and request.for_agents.route:  # only the server knows the token's role
            return cast(
                Reply, self._connection.get(route.reply, route.path, own=request.for_agents.route.reply)
            )
        if route.method == "GET":
            return cast(Reply, self._connection.get(route.reply, route.path))
        small = parts.files_of(request, "metadata", "finding", "json")
        try:
            large = parts.files_of(request, "table", "model")
        except InputError as unreadable:
            if not isinstance(request, CandidateRequest) or request.is_known or request.model is not None:
                raise
            # A refusal by the plan comes before any table is opened, and is recorded. An empty
            # candidate can get that, and nothing else.
            try:
                return cast(Reply, self._post(request, route, small | parts.file_part("candidate", b"")))
            except InputError:
                raise unreadable from unreadable.__cause__
        return self._post(request, route, small | large)

    def _post(self, request: Act[Reply], route: Route, files: parts.FormFiles) -> Reply:
        texts = parts.texts_of(request)
        if isinstance(request, CandidateRequest) and "request_id" in request.parts():
            texts["request_id"] = self._request_id(request, files)
        return cast(Reply, self._connection.post(route.reply, route.path, files, texts))

    def _request_id(self, request: CandidateRequest[Any], files: parts.FormFiles) -> str:
        if (given := vars(request)["request_id"]) is not None:
            # An id that cannot travel as text goes blank, which the guard refuses in its own words.
            return given[:201] if isinstance(given, str) and given.isprintable() else ""
        # The stages of one check may all send the same, and each must still be run.
        if not self._free_repeats or request.continues:
            return str(uuid.uuid4())
        # From the very bytes that are sent, since a file may change between two readings.
        return f"{'better' if vars(request).get('ask') == 'better' else 'content'}-{parts.digest(files)}"
