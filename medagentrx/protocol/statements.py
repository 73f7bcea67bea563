"""What a release's certificate says. It follows from the ledger alone, whichever key signs it."""

from medagentrx.plan.methods import Rule
from medagentrx.protocol import attestation
from medagentrx.protocol.attestation import Statement
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.tallies import Update

BINDS = "The bytes of the prompt or program, with the model names and settings in them, and the plan."
DOES_NOT_BIND = "The weights behind a model's name, the server's own settings, or any later output."


def release_statement(state: LedgerState, update: Update) -> Statement | None:
    """None for a release of scores. An older certificate must keep its very bytes."""
    if update.model is None:
        return None
    predicate: dict[str, object] = {
        "verdict": "ACCEPTED",
        "inputs": list(update.inputs),
        "plan": {"id": update.plan_id, "revision": update.revision, "digest": update.plan},
        "entry": {"seq": update.entry, "hash": update.entry_hash},
        "date": update.date,
        "approved_by": list(update.approvers),
    }
    if Rule.CERTIFICATE_NAMES_ITS_STUDY.applies(update.method):
        predicate["study"] = {"id": state.study}
    if ran := update.conditions:
        predicate["known_answers"] = {
            "checked": ran.known_rows > 0,
            "rows": ran.known_rows,
            "from": ran.known_from,
        }
        predicate |= {"libraries": list(ran.libraries), "outputs": list(ran.outputs)}
    if change := update.change:
        predicate["change"] = {
            "id": change.id,
            "declared": change.type,
            "checked": change.checked,
            "family": list(change.family),
        }
    if ran and ran.canary:
        predicate["endpoint"] = {
            "reported": list(ran.reported),
            "canary": ran.canary,
            "binds": BINDS,
            "does_not_bind": DOES_NOT_BIND,
        }
    if state.recoveries:
        predicate[attestation.RECOVERIES] = [
            {"entry": each.entry, "date": each.date, "replaced": each.replaced} for each in state.recoveries
        ]
    return Statement(attestation.RELEASE, update.version, update.model, predicate)
