"""A ledger's life in memory: the product's own rules for rows, stages, alpha and bits, with no disk."""

import json
import math
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
from scipy.special import expit

from benchmarks.release.world import AUROC, separation
from medagentrx.criteria.label_free.screen import LabelFreeResult
from medagentrx.criteria.suite import Rules
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model_meta import ModelMeta
from medagentrx.protocol import decisions, stages
from medagentrx.protocol.admission import refusals
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.evidence.references import Inputs, ScoresRef, SetRef
from medagentrx.protocol.jobs import job_of
from medagentrx.protocol.observation import observe
from medagentrx.protocol.records import Addition, Request
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.state import LedgerState

MARGIN, ALPHA, CORRELATION, ROWS_AN_EVENT = 0.02, 0.025, 0.9, 5
_FIRST, _OTHER, _KEY = "a" * 64, "b" * 64, NoiseKey.new(0)

stages.stage_of = cache(stages.stage_of)  # the same few boundaries are asked for in every trial


def rules(vs=("previous",), sealed=True, **performance):
    first, other = ({"sha256": each, "max_evaluations": 10_000} for each in (_FIRST, _OTHER))
    sets = {"locked_test_set": other, "release_test_set": first} if sealed else {"locked_test_set": first}
    criterion = {"metric": "auroc", "test": "non_inferiority", "vs": list(vs), "margin": MARGIN}
    usual = {"alpha_total": ALPHA, "checks_a_year": 1, "criteria": [criterion]}
    plan = {
        "pccp_version": "1.0",
        "plan": {"id": "BENCH", "revision": 1},
        "modifications": [{"id": "M1", "type": "retrain_same_architecture", "automatic": True}],
        "data_management": sets,
        "performance": usual | performance,
    }
    return Rules.of(parse_plan(json.dumps(plan).encode(), "the benchmark's plan"))


class Batch:
    """Patients, and the part of every model's error that all models share."""

    def __init__(self, rng, events):
        self.y = np.arange(events * ROWS_AN_EVENT) < events
        self.shared, self.logits = rng.normal(size=len(self.y)), {}

    def __len__(self):
        return len(self.y)


class Model:
    """Its true AUROC is `auroc`, and its logits correlate at 0.9 with any other's, within a class."""

    def __init__(self, auroc):
        self.auroc = auroc

    def on(self, batch, rng):
        if self not in batch.logits:
            batch.logits[self] = self._drawn(batch, rng)
        return batch.logits[self]

    def _drawn(self, batch, rng):
        own = math.sqrt(1 - CORRELATION) * rng.normal(size=len(batch))
        return separation(self.auroc) * batch.y + math.sqrt(CORRELATION) * batch.shared + own


class Harmful(Model):
    """`first`, changed by one of `benchmarks.release.world`'s harms, so that it truly loses the margin."""

    def __init__(self, first, harm):
        self.auroc, self._first, self._harm = first.auroc - MARGIN, first, harm

    def _drawn(self, batch, rng):
        batch.previous = self._first.on(batch, rng)
        return self._harm(batch, rng)


class Life:
    def __init__(self, rules, rng, events, first=AUROC):
        self.rules, self.rng, self.state = rules, rng, LedgerState()
        self.batches, self.released, self.day = {_FIRST: Batch(rng, events)}, [Model(first)], 0
        self.state.enter(adopt(self.state, rules.plan, _KEY.commitment))

    @property
    def serving(self):
        return self.released[self.state.in_service]

    @property
    def date(self):
        return str(np.datetime64("2027-01-01") + self.day)

    def add(self, events, days=0, sealed=True):
        self.day += days
        self.batches[name := str(len(self.batches))] = batch = Batch(self.rng, events)
        self.state.enter(Addition(Inputs(SetRef(name)), sealed, self.date, len(batch), events, ""))

    def ask(self, candidate, job="check", continues=False):
        """The result, or None if the request is refused."""
        state, plan = self.state, self.rules.plan
        request = Request(job, "exact", plan.digest, ModelMeta("1", "M1"), self.date, continues=continues)
        if refusals(state, plan, request, None):
            return None
        parts = job_of(request).parts(state, plan, request)
        first, *rest = (Inputs(SetRef(part), candidate=ScoresRef(str(id(candidate)))) for part in parts)
        inputs = replace(first, added=tuple(rest), account=None if parts[0] == _FIRST else _FIRST)
        reservation = decisions.reserve(state, plan, request, inputs, LabelFreeResult())
        state.enter(reservation)
        observed = observe(state, self.rules, reservation, self._trial(candidate, parts))
        state.enter(result := decisions.conclude(state, self.rules, reservation, observed, _KEY))
        if len(state.updates) == len(self.released):
            self.released.append(candidate)
        return result

    def _trial(self, candidate, parts):
        batches = [self.batches[part] for part in parts]

        def scores(model):
            return Scores(expit(np.concatenate([model.on(batch, self.rng) for batch in batches])))

        y = np.concatenate([batch.y for batch in batches]).astype(float)
        best = scores(self.released[self.state.best]) if self.rules.plan.against_best else None
        cohort = Cohort(Rows(pa.nulls(len(y), pa.large_string())), y)
        return Trial(cohort, scores(candidate), scores(self.serving), best=best)
