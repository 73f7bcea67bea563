"""Which entries need the authority's stamp."""

from types import SimpleNamespace

import pytest

from medagentrx.protocol.records import Approval, Run
from medagentrx.protocol.state import LedgerState
from medagentrx.store import stamps
from tests.protocol.books import LOCKED, TODAY, Books


@pytest.fixture(autouse=True)
def _authority(monkeypatch):
    monkeypatch.setattr(stamps, "plan_of", lambda _: SimpleNamespace(timestamps="the plan's"))


@pytest.mark.parametrize("slack", [-1, 1])
@pytest.mark.parametrize(("job", "authority"), [("check", "the plan's"), ("look", None)])
def test_each_step_of_a_check_is_stamped_whatever_its_verdict(job, authority, slack):
    books = Books()
    reservation = books.reserve(job)
    steps = Run(books.request(job), LOCKED), reservation, books.conclude(reservation, slack)
    assert [stamps.authority_for(books.state, each) for each in steps] == [authority] * 3


def test_only_the_approval_that_releases_is_stamped():
    state, (first, last) = Books().state, (Approval(1, "Lead", "Read.", TODAY, it) for it in (False, True))
    assert [stamps.authority_for(state, each) for each in (first, last)] == [None, "the plan's"]
    assert [stamps.authority_for(state, state.adoption), stamps.authority_for(LedgerState(), last)] == [
        None
    ] * 2
