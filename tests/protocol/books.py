"""Accounts kept without files or tables. Sets and scores are names, and measurements are given."""

import json
from dataclasses import replace
from functools import cache

import pandas as pd

from medagentrx.criteria import Measurement
from medagentrx.criteria.label_free.screen import LabelFreeResult
from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.criteria.suite import Rules
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model import SetSpec
from medagentrx.plan.model_meta import ModelMeta
from medagentrx.protocol import admission, decisions
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.records import Adoption, Observed, Pin, Request
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import status_of
from tests.support import plan_for

LOCKED, SEALED, SECOND, OTHER = (letter * 64 for letter in "abcd")
KEY, TODAY = NoiseKey.new(0), "2025-05-15"
CLEAN, OVERLAPPING = LabelFreeResult(), LabelFreeResult((Reason("DATA-002", "Rows overlap."),))
RELEASE_SET = {"release_test_set": SetSpec(SEALED, 10), "adjusted": False}
INVESTING = {"alpha_spending": "alpha_investing"}


@cache
def _rules():
    mapping = plan_for(pd.DataFrame({"row_id": ["a"], "y_true": [1]}))
    return Rules.of(parse_plan(json.dumps(mapping).encode(), "plan"))


def plan(looks=20, reserved=0, **changes):
    """Four updates share an alpha of 0.1, on one adjusted set."""
    usual = {"locked_test_set": SetSpec(LOCKED, looks, reserved), "max_updates": 4, "alpha_total": 0.1}
    return replace(_rules().plan, **usual | {"adjusted": True, "alpha_spending": "bonferroni"} | changes)


def inputs(labels=LOCKED, previous="v0", candidate="new", **more):
    previous = ScoresRef(previous) if isinstance(previous, str) else previous
    candidate = ScoresRef(candidate) if isinstance(candidate, str) else candidate
    return Inputs(
        SetRef(labels) if isinstance(labels, str) else labels, previous, candidate=candidate, **more
    )


def measurement(slack, **more):
    return Measurement("auroc", **{"se": 1.0, "distance": slack, "check": "PERF-001"} | more)


def checks(reasons):
    return [reason.check for reason in reasons]


class Books:
    def __init__(self, **changes):
        self.plan, self.state = plan(**changes), LedgerState()
        self.state.enter(adopt(self.state, self.plan, KEY.commitment))

    def revise(self, **changes):
        self.plan = plan(digest=f"after {self.plan.digest}", **changes)
        self.state.enter(Adoption("TEST", 2, self.plan.digest, self.plan.source.decode()))

    def request(self, job="look", *, model=(), date=TODAY, noise=None, **more):
        meta = ModelMeta(**{"version": "2", "modification_id": "M1"} | dict(model))
        mode = "thresholdout" if noise else "exact"
        return Request(job, mode, self.plan.digest, meta, date, noise=noise, **more)

    def pin(self, read=None, *inherits_from):
        self.state.enter(Pin(read or inputs(), inherits_from))

    def preflight(self, read=None, screened=CLEAN):
        record = decisions.preflight(
            self.state, self.plan, self.request("preflight"), read or inputs(), screened
        )
        self.state.enter(record)
        return record

    def reserve(self, job="check", read=None, screened=CLEAN, **request):
        read = read or inputs(self.plan.checked_set.sha256 if job == "check" else LOCKED)
        record = decisions.reserve(self.state, self.plan, self.request(job, **request), read, screened)
        self.state.enter(record)
        return record

    def conclude(self, reservation, slack=-1.0, **observed):
        rules = replace(_rules(), plan=self.plan)
        seen = Observed(**{"measurements": (measurement(slack),)} | observed)
        result = decisions.conclude(self.state, rules, reservation, seen, KEY)
        self.state.enter(result)
        return result

    def look(self, slack=-1.0, read=None, **request):
        return self.conclude(self.reserve("look", read, **request), slack)

    def check(self, slack=-1.0, read=None, **request):
        return self.conclude(self.reserve("check", read, **request), slack)

    def tell(self, bits, read=None):
        """A look that hears a yes at that price."""
        return self.conclude(self.reserve("look", read), 1.0, chances={"PERF-001": 2.0**-bits})

    def refusals(self, job="look", read=None, resumed=None, **request):
        return admission.refusals(self.state, self.plan, self.request(job, **request), read, resumed)

    def refused(self, *arguments, **request):
        return checks(self.refusals(*arguments, **request))

    def status(self, *names):
        found = status_of(self.state, self.plan, TODAY)
        values = tuple(getattr(found, name) for name in names)
        return values if names[1:] else values[0]
