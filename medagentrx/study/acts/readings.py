"""Acts that only read the ledger. A server runs them outside its turns, and so also during a look."""

from medagentrx.audit import history
from medagentrx.audit.releases import Release, releases_in, releases_of
from medagentrx.study.acts.base import EVERY_ROLE, READERS, Act, Route
from medagentrx.study.acts.orientation import AgentStatusRequest
from medagentrx.study.handling import Caller, Handler
from medagentrx.study.status import StudyStatus, with_protections


class StatusRequest(Act[StudyStatus]):
    """Looks, alpha and bits, used and left. An agent gets only what `/v1/status/own` gives."""

    route = Route("status", "GET", "status", StudyStatus, EVERY_ROLE)
    for_agents = AgentStatusRequest

    def run(self, study: Handler, caller: Caller) -> StudyStatus:
        """A ledger that is behind, or has an entry from the future, is reported under `faults`."""
        ledger = study.ledger.path
        if state := study.state_before_running():
            now = study.status_at(state)
        else:
            now = history.status(ledger, state := history.state_of(ledger))
        return with_protections(now, ledger, state, study.sources.folder)


class ReleasesRequest(Act[tuple[Release, ...]]):
    """Each release, oldest first: which is current, who signed it, and any rollback."""

    route = Route("releases", "GET", "releases", tuple[Release, ...], READERS)

    def run(self, study: Handler, caller: Caller) -> tuple[Release, ...]:
        """A ledger that has not been started has none."""
        if state := study.state_before_running():
            return releases_in(state)
        return releases_of(study.ledger.path) if study.ledger.exists() else ()
