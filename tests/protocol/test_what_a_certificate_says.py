"""A certificate is known again by its very bytes, so it has no key that its release did not call for."""

from dataclasses import replace
from unittest import mock

from medagentrx.protocol import attestation
from medagentrx.protocol.evidence.references import Conditions
from medagentrx.protocol.standing import standings
from medagentrx.protocol.statements import release_statement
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
