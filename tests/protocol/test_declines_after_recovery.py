"""The recovery key can replace an approver, and must not serve to overrule one."""

from dataclasses import replace

import pytest

from medagentrx.protocol import approvals
from medagentrx.protocol.tallies import AN_APPROVER, THE_SIGNING_KEY, RecoveryUse
from tests.protocol.books import TODAY
from tests.protocol.test_after_a_decline import declined

EARLIER = "2025-05-14"


@pytest.mark.parametrize(
    ("uses", "is_barred"),
    [
        ({}, False),
        ({EARLIER: AN_APPROVER}, False),
        ({TODAY: THE_SIGNING_KEY}, False),
        ({TODAY: AN_APPROVER}, True),
        ({TODAY: AN_APPROVER, EARLIER: AN_APPROVER}, True),
    ],
)
def test_a_decline_is_final_once_an_approver_has_been_replaced(uses, is_barred):
    desk, _ = declined()
    held = desk.state.held[desk.passed().look]
    used = tuple(RecoveryUse(9, date, replaced, None, None) for date, replaced in uses.items())
    objection = approvals.objection(replace(desk.state, recoveries=used), held, "Lead")
    assert ("nobody can approve it" in objection) if is_barred else objection is None
