"""The product's own steps for a look and a formal check, on arrays and with no disk."""

import json

import numpy as np
import pyarrow as pa
from scipy.special import expit

from medagentrx.accounting import decisions
from medagentrx.accounting.admission import refusals
from medagentrx.accounting.observation import observe
from medagentrx.accounting.records import Request
from medagentrx.accounting.settings import noise_of
from medagentrx.accounting.state import LedgerState
from medagentrx.answers.noise import NoiseKey
from medagentrx.criteria.cohort import Cohort, Rows, Scores
from medagentrx.criteria.suite import Rules
from medagentrx.data.trial import Trial
from medagentrx.inputs.references import Inputs, SetRef
from medagentrx.label_free.model_meta import ModelMeta
from medagentrx.label_free.screen import LabelFreeResult
from medagentrx.plan.loader import parse_plan

MARGIN, LEVEL, LOOKS = 0.02, 0.025, 20
_LOCKED, _SEALED = "a" * 64, "b" * 64


def _rules(**data):
    plan = {
        "pccp_version": "1.0",
        "plan": {"id": "BENCH", "revision": 1},
        "max_updates": 1,
        "modifications": [{"id": "M1", "type": "retrain_same_architecture", "automatic": True}],
        "data_management": {"locked_test_set": {"sha256": _LOCKED, "max_evaluations": LOOKS + 1}, **data},
        "performance": {
            "alpha_total": LEVEL,
            "criteria": [
                {"metric": "auroc", "test": "non_inferiority", "vs": ["previous"], "margin": MARGIN}
            ],
        },
    }
    return Rules.of(parse_plan(json.dumps(plan).encode(), "the benchmark's plan"))


RULES = {
    "unadjusted": _rules(),
    "adjusted": _rules(reuse="adjusted"),
    "sealed": _rules(release_test_set={"sha256": _SEALED, "max_evaluations": 1}),
}


class Patients:
    """Labels, and the previous model's logits."""

    def __init__(self, y, previous):
        self.y, self.previous = y, previous
        self._cohort = Cohort(Rows(pa.nulls(len(y), pa.large_string())), y.astype(float))
        self._previous = Scores(expit(previous))

    def __len__(self):
        return len(self.y)

    def trial(self, logits, stands_for=None):
        return Trial(self._cohort, Scores(expit(logits)), self._previous, stands_for=stands_for)


class Bench:
    """One ledger's state. A look is the same under `adjusted` and `sealed`, so one search serves both."""

    def __init__(self, rule, locked, rng):
        self.rule, self.locked, self.state = rule, locked, LedgerState()
        self._key = NoiseKey(rng.bytes(32))

    @property
    def bits(self):
        return self.state.bits(_LOCKED)

    def _evaluate(self, rule, job, mode, trial, validation=None):
        rules, state = RULES[rule], self.state
        model, noise = ModelMeta("1", "M1"), noise_of(rules.plan, mode)
        request = Request(job, mode, rules.plan.digest, model, "2027-01-01", noise=noise)
        inputs = Inputs(SetRef(_SEALED if (rule, job) == ("sealed", "check") else _LOCKED))
        if refusals(state, rules.plan, request, inputs):
            return False
        reservation = decisions.reserve(state, rules.plan, request, inputs, LabelFreeResult())
        state.enter(reservation)
        observed = observe(state, rules, reservation, trial, validation)
        result = decisions.conclude(state, rules, reservation, observed, self._key)
        if job == "look":
            state.enter(result)
        return result.told.allowed

    def look(self, logits, own=None, own_logits=None, mode="thresholdout"):
        validation = None if own is None else own.trial(own_logits, len(self.locked))
        return self._evaluate(self.rule, "look", mode, self.locked.trial(logits), validation)

    def check(self, rule, patients, logits):
        """Its result is not entered, so that checks under two rules do not see each other."""
        return self._evaluate(rule, "check", "exact", patients.trial(np.asarray(logits)))
