"""The ledger's format, written down: the kinds of entry, and the keys of all that an entry holds.

Nothing here is derived from a class. To rename an attribute, write `key=attribute` below. A new key needs a
default, and a stored one never changes its meaning. `records.py` describes each.
"""

from dataclasses import fields, replace
from typing import Any

from ledger_store import VerificationError
from ledger_store.entry import Entry
from medagentrx.criteria.label_free.screen import LabelFreeResult
from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.criteria.measurement import Capped, Finding, Measurement
from medagentrx.criteria.shift import MeanRisk, Shift
from medagentrx.plan.methods import METHOD, is_known
from medagentrx.plan.model_meta import ModelMeta
from medagentrx.protocol import records
from medagentrx.protocol.answers.thresholdout import Answer, Draws, Noise
from medagentrx.protocol.codec import Layouts, from_json, to_json
from medagentrx.protocol.evidence.references import (
    Conditions,
    Inputs,
    ManifestRef,
    RefitRef,
    ScoresRef,
    SetRef,
    Version,
)
from medagentrx.protocol.monitor.charts import Chart
from medagentrx.protocol.records import Record

KINDS: dict[str, type[Record]] = {
    "open": records.Adoption,
    "plan": records.Adoption,
    "proposal": records.Proposal,
    "addition": records.Addition,
    "update": records.Change,
    "retraction": records.Change,
    "erasure": records.Change,
    "rollback": records.Rollback,
    "disclosure": records.Disclosure,
    "monitor": records.Reading,
    "pin": records.Pin,
    "refusal": records.Refusal,
    "preflight": records.Preflight,
    "run": records.Run,
    "reservation": records.Reservation,
    "look": records.Result,
    "check": records.Result,
    "approval": records.Approval,
    "decline": records.Decline,
    "report": records.Report,
    "baseline": records.Baseline,
    "nomination": records.Nomination,
    "key": records.KeyChange,
    "recovery": records.Recovery,
    "restoration": records.Restoration,
}

KEYS: dict[type, str] = {
    records.Adoption: "plan_id revision plan_digest plan_text noise_commitment caller by reason approvals "
    "recovery_signature",
    records.Endorsement: "by reason date signature caller",
    records.Proposal: "revision",
    records.Addition: "inputs sealed date rows events arrival others name by caller encoding "
    "inherits_from reason query renames accepted bits monitored",
    records.Doubt: "column message of_outcomes",
    records.Change: "action by reason date parts retracted caller name query renames accepted replaces "
    "refused retests bits",
    records.PartChange: "records complete overwritten columns uncorrected filled extended corrected erased "
    "events moves_charts regraded partial",
    records.Retest: "look failed_checks",
    records.Rollback: "to withdrawn by reason date caller",
    records.Disclosure: "sets date caller of",
    records.Reading: "release batches rows charts traces raised bits date by caller",
    records.Trace: "batch kind endpoint patients peaks limits observed expected subgroup",
    Chart: "kind endpoint information value alarm_at patients weight errors differences subgroup",
    records.Stage: "events max_events overall level revised",
    records.Pin: "inputs kin=inherits_from alters query",
    records.Refusal: "request inputs failures told outcome resumes",
    records.Preflight: "request inputs screened told outcome",
    records.Run: "request payer",
    records.Reservation: "request inputs screened look alpha",
    records.Result: "request inputs screened look alpha level surprise_bits refits observed slack "
    "failed_checks warnings verdict outcome answer draws chances bits told resumed_by change",
    records.Approval: "look by reason date releases signature caller",
    records.Decline: "by reason date check revision signature caller model_version model_sha256 scores",
    records.Report: "model finding outcome caller reported_by",
    records.Baseline: "rows release date caller",
    records.Nomination: "model note plan release date by caller candidate manifest",
    records.KeyChange: "by reason date recovered set_aside",
    records.Recovery: "unsigned fragment",
    records.Restoration: "lost by reason date",
    records.Cost: "entry hash note date spent payer caller look sets alpha plan bits releases rollback "
    "adoption disclosure reading decline key_change overturns baseline nominates",
    records.Request: "job mode plan model date caller request_id quota noise model_sha256 by ask continues",
    records.Observed: "measurements findings validation_slack forecasts=chances imbalances "
    "failed_if_adjusted gate gain carriers lead stage beats_best mean_risks shifts censoring_by uncorrected "
    "foretold",
    records.DeclaredChange: "id type checked family",
    records.Foretold: "rows slack failed_checks",
    MeanRisk: "endpoint candidate previous event_rate",
    Shift: "vs endpoint subgroup threshold before after both",
    Answer: "mode allowed source",
    Draws: "gamma comparison answer",
    Noise: "scale threshold",
    Inputs: "test_set previous anchor candidate controls manifest refit secondary validation best leader "
    "added account elsewhere retracted uncorrected people",
    SetRef: "labels keys features other_features every_feature from_candidate weights endpoints version",
    Version: "ids outcomes rows used table unused erased reported",
    ScoresRef: "scores file release model inputs unscored unapproved conditions outputs",
    Conditions: "libraries sandboxed outputs known_answers known_rows known_from baseline_known_rows "
    "reported canary family unread",
    ManifestRef: "rows file keys features labels scores",
    RefitRef: "scores seed gap",
    ModelMeta: "version modification_id previous_version trained_at architecture_sha256 intended_use_sha256 "
    "predictions_sha256 training_manifest_sha256 card recalibration",
    LabelFreeResult: "failures findings",
    Reason: "check message",
    Finding: "severity summary advice figures validator",
    Measurement: "metric estimate se boundary distance critical test_se df check test vs comparator subgroup "
    "threshold bounds binding note endpoint average rate specificity capped",
    Capped: "key cap rows estimate se comparator",
    records.Decision: "allowed reason looks_remaining looks_used failed_checks verdict",
}
_FOR_READERS: dict[type, tuple[str, ...]] = {Measurement: ("slack", "passed")}
"""Worked out from the rest, stored, and passed over when an entry is read."""
_NOT_STORED = {(records.Decision, "receipt"), (records.Adoption, "method")}
"""A receipt signs the entry, so it cannot be in it. Every entry has a `method` of its own."""


def _layout(kind: type) -> dict[str, str]:
    pairs = (word.partition("=") for word in KEYS[kind].split())
    layout = {key: attribute or key for key, _, attribute in pairs}
    if {each.name for each in fields(kind) if (kind, each.name) not in _NOT_STORED} != set(layout.values()):
        raise TypeError(f"The fields of {kind.__name__} are not those that the stored format lists.")
    return layout


_FORMAT = Layouts({kind: _layout(kind) for kind in KEYS}, _FOR_READERS)


def stored(value: Any) -> Any:
    """A record, or a part of one, as the JSON that an entry holds."""
    return to_json(value, _FORMAT)


def cost_in(value: Any) -> records.Cost:
    """A cost, from what `stored` gave."""
    return from_json(records.Cost, value, _FORMAT)


def kind_of(record: Record) -> str:
    """The `kind` of the entry that holds `record`."""
    if isinstance(record, records.Adoption):
        return "open" if record.noise_commitment else "plan"
    if isinstance(record, records.Result):
        return record.request.job
    if isinstance(record, records.Change):
        return record.action
    return next(name for name, kind in KINDS.items() if isinstance(record, kind))


def body_of(record: Record) -> dict[str, Any]:
    """All of an entry but its envelope."""
    return {"method": METHOD, **stored(record)}


def method_of(entry: Entry) -> int:
    """The rules that decided an entry, or today's if it names none that this release knows."""
    method = entry.fields.get("method")
    return method if is_known(method) else METHOD


def record_of(entry: Entry) -> Record:
    """What an entry holds. Raises `VerificationError` if it does not fit the format."""
    if entry.kind not in KINDS:
        raise VerificationError(
            f"entry {entry.seq} is of a kind, {entry.kind!r:.40}, that this release does not know", entry.seq
        )
    try:
        record = from_json(KINDS[entry.kind], entry.fields, _FORMAT)
    except (ValueError, RecursionError) as error:
        raise VerificationError(f"entry {entry.seq}: its field {error}", entry.seq) from None
    return replace(record, method=method_of(entry)) if isinstance(record, records.Adoption) else record
