"""A certificate is known again by its very bytes, so it has no key that its release did not call for."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from ledger_store.entry import sha256
from medagentrx.protocol import attestation
from medagentrx.protocol.evidence.references import Conditions
from medagentrx.protocol.records import DeclaredChange, KeyChange
from medagentrx.protocol.standing import standings
from medagentrx.protocol.statements import release_statement
from medagentrx.protocol.tallies import THE_SIGNING_KEY
from tests.protocol.books import TODAY
from tests.protocol.journal import Journal


def test_only_a_run_with_a_canary_names_an_endpoint():
    (journal := Journal()).release("scores", model="model")
    plain, prompted = (
        release_statement(journal.state, replace(journal.state.updates[0], conditions=each)).predicate
        for each in (Conditions(), Conditions(canary="digest"))
    )
    assert not plain.keys() & {"endpoint", attestation.RECOVERIES}
    assert [*prompted["endpoint"]] == ["reported", "canary", "binds", "does_not_bind"]


def test_no_certificate_of_a_retired_key_can_stand_for_a_release_of_scores():
    (journal := Journal()).release("scores")
    journal.state.keys = mock.Mock(changes=[1])
    assert [each["statement"] for each in standings(journal.state).values()] == ["none"]


def test_only_a_lost_key_is_recorded_as_a_use_of_the_recovery_key():
    journal = Journal()
    journal.enter(KeyChange("Custodian", "Yearly.", TODAY))
    entry = journal.enter(KeyChange("Custodian", "Lost.", TODAY, recovered=True))
    assert [(each.entry, each.date, each.reason) for each in journal.state.recoveries] == [
        (entry, TODAY, "Lost.")
    ]


def test_a_fingerprint_holds_the_uses_of_the_recovery_key_before_its_release_and_none_after():
    def fingerprint(*entries):
        said = {"entry": {"seq": 5}, "key_handovers": entries, "recovery_key_uses": [*entries]}
        return attestation.fingerprint(SimpleNamespace(name="v2", digest="ab", predicate=said))

    written = b'{"model":"ab","name":"v2","said":{"entry":{"seq":5},"recovery_key_uses":[{"entry":4}]}}'
    assert fingerprint({"entry": 4}) == fingerprint({"entry": 4}, {"entry": 6}) == sha256(written)


def test_a_keys_id_is_that_of_securesystemslib():
    described = b'{"keytype":"ed25519","keyval":{"public":"ab"},"scheme":"ed25519"}'
    assert attestation.key_id("ab") == sha256(described)


def test_a_certificate_names_the_declared_change_and_each_use_of_the_recovery_key():
    (journal := Journal()).release("scores", model="model")
    entry = journal.enter(KeyChange("Custodian", "Lost.", TODAY, recovered=True))
    update = replace(journal.state.updates[0], change=DeclaredChange("M1", "fine_tune", False, ("linear",)))
    said = release_statement(journal.state, update).predicate
    assert said["change"] == {"id": "M1", "declared": "fine_tune", "checked": False, "family": ["linear"]}
    assert said["recovery_key_uses"] == [{"entry": entry, "date": TODAY, "replaced": THE_SIGNING_KEY}]
