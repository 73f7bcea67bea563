"""The files of a formal check, made when they are asked for. None is written to the server's disk."""

from pathlib import Path

from fastapi.responses import Response

from medagentrx.audit.history import state_of
from medagentrx.report.check import CARD, JSON, PAGE, check_files, whole_card
from medagentrx.report.dossier import dossier_bytes
from medagentrx.report.evaluation import Evaluation
from medagentrx.server.dashboard.faults import Faults
from medagentrx.server.dashboard.replies import attachment
from medagentrx.server.dashboard.visitor_view import VisitorView
from medagentrx.store.certification import CERTIFICATE, certificate_of
from medagentrx.store.ledger import Ledger

_DOSSIER = "dossier.zip"
_TYPES = {
    ".zip": "application/zip",
    ".html": "text/html",
    ".json": "application/json",
    ".md": "text/markdown",
}


class Downloads:
    """`signer` is the ledger as the guard holds it, with its key."""

    def __init__(self, ledger: Path, signer: Ledger | None, faults: Faults) -> None:
        self._ledger, self._signer, self._faults = ledger, signer, faults

    def offered(self, visible: VisitorView, run: Evaluation) -> dict[str, str]:
        """The name of each file that this entry has, and what to call it."""
        if not run.is_check:
            return {}
        files = {PAGE: "Report", JSON: "Report as JSON", CARD: "Model card as Markdown"}
        if self._signer and (release := visible.view.release_by(run.event.seq)):
            files |= {CERTIFICATE: "Certificate"} if release.model_sha256 else {}
            files[_DOSSIER] = "Dossier"
        return files

    def file(self, visible: VisitorView, run: Evaluation, name: str) -> Response | None:
        """One that is offered. None while a fault is known, since a file leaves the page's warning behind."""
        if self._faults.known:
            return None
        return attachment(name, _TYPES[Path(name).suffix], self._content(visible, run, name))

    def _content(self, visible: VisitorView, run: Evaluation, name: str) -> str | bytes:
        if name == CARD:
            return whole_card(run.as_of(state_of(self._ledger)))
        if name in (PAGE, JSON):
            return check_files(self._ledger, run.event.seq, visible.opened_for, cases=visible.sees_cases)[
                name
            ]
        release = visible.view.release_by(run.event.seq)
        assert self._signer and release
        if name == _DOSSIER:
            return dossier_bytes(self._signer, release.number)
        with self._signer.peek() as state:
            return certificate_of(self._signer, state.updates[release.number - 1]) or ""
