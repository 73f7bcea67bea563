"""Looks, retries, checks, crashes and reopening, in any order, against a budget kept by counting."""

import shutil
import tempfile
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from medagentrx.audit.replay import replay
from medagentrx.study import handling as study
from tests.support import META, Site, better, cohort, worse

TABLE = cohort(300)
TOTAL, RESERVED, SHARES = 9, 2, 3


class Budget(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.site = Site(tempfile.mkdtemp(), TABLE, looks=TOTAL, reserved=RESERVED, max_updates=SHARES)
        self.guards = [self.site.guard(), self.site.guard()]
        self.looks = self.checks = 0
        self.answers, self.begun = {}, set()

    @property
    def left(self):
        return max(TOTAL - self.looks - max(self.checks, RESERVED), 0)

    @rule(which=st.integers(0, 1), request_id=st.sampled_from([None, None, *"abcd"]), crash=st.booleans())
    def look(self, which, request_id, crash):
        def ask():
            return self.guards[which].submit(better(TABLE), META, request_id=request_id)

        if request_id in self.answers:
            assert ask() == self.answers[request_id]
            return
        if request_id not in self.begun:
            if not self.left:
                assert ask().failed_checks == ("DATA-004",)
                return
            self.looks += 1
        if crash:
            with (
                mock.patch.object(study, "observe", side_effect=KeyboardInterrupt),
                pytest.raises(KeyboardInterrupt),
            ):
                ask()
            self.begun |= {request_id} - {None}
            return
        told = ask()
        assert (told.failed_checks, told.looks_used) == ((), self.looks + self.checks)
        self.answers |= {request_id: told} if request_id else {}

    @rule()
    def check(self):
        expected = ("DATA-004",) * (self.looks + self.checks == TOTAL) + ("LIFE-002",) * (
            self.checks == SHARES
        )
        assert self.site.check(worse(TABLE)).failed_checks == (expected or ("PERF-001",))
        self.checks += not expected

    @rule(which=st.integers(0, 1))
    def reopen(self, which):
        self.guards[which] = self.site.guard()

    @invariant()
    def both_guards_agree_with_the_count(self):
        assert [guard.looks_remaining() for guard in self.guards] == [self.left] * 2

    def teardown(self):
        if self.site.entries():
            replayed = replay(self.site.ledger)
            assert (replayed.looks + replayed.unanswered, replayed.checks) == (self.looks, self.checks)
        shutil.rmtree(self.site.folder)


TestBudget = Budget.TestCase
TestBudget.settings = settings(
    max_examples=15, stateful_step_count=30, deadline=None, derandomize=True, database=None
)
