"""Patients, checks, stages, crashes, rollbacks and revisions in any order, against rules kept by counting."""

import shutil
import tempfile
from datetime import date, timedelta
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from time_machine import travel

from medagentrx import Study
from medagentrx.study import handling as study
from tests.life.years import FIRST, Hospital, model
from tests.naming import every_check
from tests.support import AUROC

A_YEAR, SEALED = 2, 60
YEARS = {"checks_a_year": A_YEAR, "release_rows": "fresh", "accrual": {"max_events": 90}}


class Years(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.site = Hospital(
            tempfile.mkdtemp(), SEALED, performance=YEARS, criteria=[AUROC | {"margin": 0.15}], max_updates=99
        )
        self.day, self.revision, self.checks = date(2001, 1, 1), 1, []
        self.unread, self.read, self.undecided, self.served = [SEALED], [], None, [FIRST]
        self.add(30, 0)

    @rule(rows=st.integers(30, 150), days=st.sampled_from([0, 100, 365]))
    def add(self, rows, days):
        self.day += timedelta(days)
        with travel(self.day):
            self.site.add(rows, self.served[-1])
        self.unread.append(rows)

    def _ask(self, ask, candidate, crash):
        with travel(self.day):
            if crash:
                with (
                    mock.patch.object(study, "observe", side_effect=KeyboardInterrupt),
                    pytest.raises(KeyboardInterrupt),
                ):
                    ask()
            result = ask()
        self.read, self.unread = self.read + self.unread, []
        assert self.site.rows_read() == self.read, "no row that an ended check read, and no other left out"
        self.undecided = candidate if result.verdict == "UNDECIDED" else None
        self.served += [candidate] * bool(result)

    @rule(blur=st.sampled_from([0.0, 0.9, 6.0]), crash=st.booleans())
    def check(self, blur, crash):
        candidate = model(blur)
        version = str(len(self.site.entries()))

        def ask():
            previous = self.served[-1](self.site.everyone)
            return self.site.check(candidate, version, previous=previous, end_checks=every_check(self.site))

        if refused := ("LIFE-002",) * (self.recent >= A_YEAR) + ("LIFE-005",) * (not self.unread):
            with travel(self.day):
                assert ask().failed_checks == refused
            return
        self.read = []
        self.checks.append(self.day)
        self._ask(ask, candidate, crash)

    @precondition(lambda self: self.undecided and self.unread)
    @rule(crash=st.booleans())
    def go_on(self, crash):
        self.checks[-1] = self.day
        self._ask(lambda: self.site.go_on(self.undecided), self.undecided, crash)

    @precondition(lambda self: len(self.served) > 1)
    @rule()
    def roll_back(self):
        with travel(self.day):
            named = {"release": self.site.status.in_service, "end_checks": every_check(self.site)}
            Study.open(self.site.plan).roll_back(by="Lead", reason="Why not.", **named)
        self.served, self.undecided = self.served[:-1], None

    @rule(what=st.sampled_from(["monitor", "revise"]))
    def other(self, what):
        if what == "monitor":
            with travel(self.day):
                Study.open(self.site.plan).monitor()
            return
        self.revision, self.undecided = self.revision + 1, None
        self.site.revise(self.revision, looks=20 + self.revision)
        with travel(self.day):
            Study.open(self.site.plan).adopt_plan(end_checks=every_check(self.site))

    @property
    def recent(self):
        return sum((self.day - day).days < 365 for day in self.checks)

    @invariant()
    def status_agrees_with_the_count(self):
        with travel(self.day):
            now = self.site.status
        assert (now.checks_used, now.alpha_used) == (
            len(self.checks),
            pytest.approx(self.recent * 0.025 / A_YEAR),
        )
        assert (now.check_rows, bool(now.undecided_check)) == (
            sum(self.unread) + sum(self.read) * bool(self.undecided),
            bool(self.undecided),
        )

    def teardown(self):
        assert self.site.replays()
        shutil.rmtree(self.site.folder)


TestYears = Years.TestCase
TestYears.settings = settings(
    max_examples=4, stateful_step_count=20, deadline=None, derandomize=True, database=None
)
