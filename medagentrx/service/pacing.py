"""Making every look take the same time.

How long a measurement takes depends on the labels: a calibration fit can stop sooner the better calibrated
the candidate is. So from the moment that labels are read until the result is on disk, each look uses the
same allowance of processor time, and spins away what it does not need. Sleeping would not do: on a busy
machine work is stretched and sleep is not.
"""

import gc
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from medagentrx.criteria.cohort import Cohort, Scores
from medagentrx.criteria.gate import gate_reached
from medagentrx.criteria.suite import Measured, Suite
from medagentrx.criteria.trial import Training, Trial
from medagentrx.stats.arrays import Floats

_log = logging.getLogger("medagentrx.serve")

_HEADROOM = 1.5
_RECORDING_SECONDS = 0.005
_LEAST_SECONDS = 0.02
"""On a small set, the jitter of writing the result would otherwise overrun the allowance."""


class Pace:
    """One look at a time uses this, in one thread. An allowance of 0 turns it off."""

    def __init__(self) -> None:
        self.allowance = 0.0
        self.hush: Callable[[], AbstractContextManager[object]] = nullcontext
        """Keeps the server from replying to anyone, since a reply's delay would show when work ends."""
        self._open: ExitStack | None = None

    @contextmanager
    def request(self) -> Iterator[None]:
        """If labels are read inside this, it does not end before the allowance is used."""
        try:
            with ExitStack() as self._open:
                yield
        finally:
            self._open = None

    def reading_labels(self) -> None:
        if self._open is not None and self.allowance:
            self._open.enter_context(self._padded())
            self._open = None

    @contextmanager
    def _padded(self) -> Iterator[None]:
        with self.hush():
            gc.disable()  # a full collection would look like a slow measurement
            start = time.thread_time()
            try:
                yield
            finally:
                # Never lowered, so that an agent can learn from an overrun only a few times in all.
                before, used = self.allowance, time.thread_time() - start
                while self.allowance < used:
                    self.allowance *= 2
                while time.thread_time() - start < self.allowance:
                    pass
                gc.enable()
                if self.allowance > before:
                    _log.warning(
                        "A look needed more than its %.3f s, and its caller could tell. Looks now take "
                        "%.3f s. Pass that as --pad at the next start.",
                        before,
                        self.allowance,
                    )


@dataclass(frozen=True)
class PacedSuite(Suite):
    """Starts the clock at the locked set, so that an agent cannot fill the time with validation data."""

    pace: Pace

    def measure(self, trial: Trial, level: float) -> Measured:
        if trial.stands_for is None:
            self.pace.reading_labels()
        return super().measure(trial, level)


def rehearse(suite: Suite, trial: Trial, level: float) -> float:
    """An allowance that fits slow candidates. It is timed on invented labels, so it tells of no real one."""
    rng, real, scores = np.random.default_rng(0), trial.cohort, trial.comparator("previous").values
    noise = rng.normal(size=len(real))
    if real.binary:
        y = (rng.random(len(real)) < scores).astype(np.float64)
        logits = logit(np.clip(scores, 1e-6, 1 - 1e-6)) + 0.1 * noise
        candidates = [expit(logits), expit(3 * logits), expit(0.3 * logits - 2), expit(noise)]
    else:
        y, candidates = scores + scores.std() * rng.normal(size=len(real)), [scores + noise]
    invented = replace(
        trial,
        cohort=Cohort(real.rows, y, real.binary, real.cluster_by),
        previous=Scores(scores),
        anchor=trial.anchor and Scores(trial.anchor.values),
        controls={name: rng.permutation(scores) for name in suite.needs.controls},
        training=Training(len(real), real.rows.keys, real.rows.features, y, scores),
    )

    def seconds(candidate: Floats) -> float:
        start, each = time.thread_time(), replace(invented, candidate=Scores(candidate))
        suite.measure(replace(each, secondary=each), level)
        gate_reached(each)
        return time.thread_time() - start

    # The first time also pays for what a cohort keeps, which a look does not.
    slowest = max(min(seconds(each), seconds(each)) for each in candidates)
    return max(_HEADROOM * slowest + _RECORDING_SECONDS, _LEAST_SECONDS)
