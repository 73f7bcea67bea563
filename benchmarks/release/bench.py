"""The product's own steps for a look and a formal check, on arrays and with no disk."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.special import expit

from medagentrx.criteria.label_free.screen import LabelFreeResult
from medagentrx.criteria.suite import Rules
from medagentrx.legacy.plans import read_under
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.methods import METHOD
from medagentrx.plan.model_meta import ModelMeta
from medagentrx.protocol import decisions
from medagentrx.protocol.admission import refusals
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.evidence.references import Inputs, SetRef
from medagentrx.protocol.observation import observe
from medagentrx.protocol.records import Request
from medagentrx.protocol.settings import noise_of
from medagentrx.protocol.state import LedgerState

MARGIN, LEVEL, LOOKS, HORIZON = 0.02, 0.025, 20, 5
_LOCKED, _SEALED = "a" * 64, "b" * 64


def _rules(task, design, method=METHOD, **data):
    plan = {
        "pccp_version": "1.0",
        "plan": {"id": "BENCH", "revision": 1},
        "max_updates": 1,
        **task,
        "modifications": [{"id": "M1", "type": "retrain_same_architecture", "automatic": True}],
        "data_management": {
            "locked_test_set": {"sha256": _LOCKED, "max_evaluations": LOOKS + 1},
            **design,
            **data,
        },
        "performance": {
            "alpha_total": LEVEL,
            "criteria": [
                {"metric": "auroc", "test": "non_inferiority", "vs": ["previous"], "margin": MARGIN}
            ],
        },
    }
    return Rules.of(read_under(method, parse_plan(json.dumps(plan).encode(), "the benchmark's plan")))


def _each_rule(task, **design):
    return {
        "unadjusted": _rules(task, design, method=3),  # a plain test, which method 3 still allowed
        "adjusted": _rules(task, design),
        "sealed": _rules(task, design, release_test_set={"sha256": _SEALED, "max_evaluations": 1}),
    }


RULES = _each_rule({})
SURVIVAL_RULES = _each_rule({"task": "survival", "outcome": {"horizons": [HORIZON]}})
SITE_RULES = _each_rule({}, cluster_by="site", clusters_are="sites")


class Patients:
    """Labels, and the previous model's logits. With `follow_up`, the guard has only times and events."""

    def __init__(self, y, previous, follow_up=None, sites=None):
        self.y, self.previous = y, previous
        self.rules, outcomes = (RULES, y.astype(float)) if follow_up is None else (SURVIVAL_RULES, follow_up)
        keys = {}
        if sites is not None:
            self.rules, keys = SITE_RULES, {"site": pa.array(sites).cast(pa.large_string())}
        rows, plan = Rows(pa.nulls(len(y), pa.large_string()), keys), self.rules["unadjusted"].plan
        self.cohort = Cohort(rows, outcomes, plan.outcome, plan.cluster_by)
        self._previous = Scores(expit(previous))

    def __len__(self):
        return len(self.y)

    def trial(self, logits, stands_for=None):
        return Trial(self.cohort, Scores(expit(logits)), self._previous, stands_for=stands_for)


class Bench:
    """One ledger's state. A look is the same under `adjusted` and `sealed`, so one search serves both.

    `true_slack` is that of the last look. The ledger holds it, and no agent is told it.
    """

    def __init__(self, rule, locked, rng, noise_scale=None):
        self.rule, self.locked, self.state = rule, locked, LedgerState()
        self._key, self._noise_scale = NoiseKey(rng.bytes(32)), noise_scale
        self._leader, self.true_slack = None, None

    @property
    def bits(self):
        return self.state.bits(_LOCKED)

    def _evaluate(self, rule, job, mode, trial, validation=None, **asked):
        rules, state = self.locked.rules[rule], self.state
        model, noise = ModelMeta("1", "M1"), noise_of(rules.plan, mode, self._noise_scale)
        request = Request(job, mode, rules.plan.digest, model, "2027-01-01", noise=noise, **asked)
        inputs = Inputs(SetRef(_SEALED if (rule, job) == ("sealed", "check") else _LOCKED))
        if refusals(state, rules.plan, request, inputs):
            return False
        reservation = decisions.reserve(state, rules.plan, request, inputs, LabelFreeResult())
        state.enter(reservation)
        observed = observe(state, rules, reservation, trial, validation)
        result = decisions.conclude(state, rules, reservation, observed, self._key)
        if job == "look":
            state.enter(result)
            self.true_slack = result.slack
        return result.told.allowed

    def look(self, logits, own=None, own_logits=None, mode="thresholdout"):
        validation = None if own is None else own.trial(own_logits, len(self.locked))
        return self._evaluate(self.rule, "look", mode, self.locked.trial(logits), validation)

    def better(self, logits, mode="thresholdout"):
        """The Ladder's question. The best so far starts as the previous model."""
        trial = self.locked.trial(logits)
        trial = replace(trial, leader=self._leader or trial.previous)
        if ahead := self._evaluate(self.rule, "look", mode, trial, ask="better"):
            self._leader = trial.candidate
        return ahead

    def check(self, rule, patients, logits):
        """Its result is not entered, so that checks under two rules do not see each other."""
        return self._evaluate(rule, "check", "exact", patients.trial(np.asarray(logits)))
