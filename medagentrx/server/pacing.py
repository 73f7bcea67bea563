"""Making every look take the same time.

How long a measurement takes depends on the labels: a calibration fit can stop sooner the better calibrated
the candidate is. So each look measures for the same allowance of processor time, and spins away what it does
not need. Sleeping would not do: on a busy machine work is stretched and sleep is not.

What a caller can make large stays outside that time. Validation data and the manifest are worked through
before it. The result, which repeats the model card, is written after it, in a padded time of its own.

Grading comes earlier, and is mostly a wait for other processes, so it is padded by the clock.
"""

import gc
import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from medagentrx.criteria.foretelling import foretell
from medagentrx.criteria.gate import gate_reached
from medagentrx.criteria.suite import Measured, Suite
from medagentrx.criteria.validators.dist_shift import MAX_ROWS
from medagentrx.outcomes.cohort import Cohort, Scores
from medagentrx.outcomes.trial import Training, Trial
from medagentrx.protocol.codec import to_json
from medagentrx.protocol.records import Result
from medagentrx.stats.arrays import Floats

_log = logging.getLogger("medagentrx.serve")

_HEADROOM = 1.5
_RECORDING_SECONDS = 0.005
_LEAST_SECONDS = 0.02
"""On a small set, jitter would otherwise overrun the allowance."""


def _spin(start: float, seconds: float) -> None:
    while time.thread_time() - start < seconds:
        pass


def _seconds_to_record(value: object) -> float:
    """Ample time for the ledger to write `value`, read it back and hash it."""
    start = time.thread_time()
    json.loads(json.dumps(to_json(value)))
    return 2 * (time.thread_time() - start)


class Pace:
    """One look at a time uses this, in one thread. An allowance of 0 turns it off."""

    def __init__(self) -> None:
        self.allowance = 0.0
        self.recording = _RECORDING_SECONDS
        """The time for writing a result, but for what the caller sent."""
        self.hush: Callable[[], AbstractContextManager[object]] = nullcontext
        """Keeps the server from replying to anyone, since a reply's delay would show when work ends."""
        self._raised: dict[str | None, float] = {}
        self._grading: dict[str | None, float] = {}
        self._caller: str | None = None
        self._looking = False
        self._open: ExitStack | None = None
        self._measuring = False

    @contextmanager
    def request(self, caller: str | None = None, looking: bool = True) -> Iterator[None]:
        """If labels are read inside this, it does not end before the caller's allowance is used."""
        self._caller, self._looking = caller, looking
        try:
            with ExitStack() as self._open:
                yield
        finally:
            self._open, self._measuring = None, False

    @contextmanager
    def grading(self) -> Iterator[None]:
        """Last as long as the slowest grading of that caller's looks so far, rounded up by doubling.

        Outputs can be made slow to grade for some references only. This time never falls, so it can tell of
        them only a few times in all. The request gives up the lock to grade, so this lies outside `request`.
        """
        start = time.monotonic()
        try:
            yield
        finally:
            if self.allowance and self._looking:
                allowed = self._grading.get(self._caller, self.allowance)
                while allowed < time.monotonic() - start:
                    allowed *= 2
                self._grading[self._caller] = allowed
                time.sleep(max(0, start + allowed - time.monotonic()))

    def next_caller(self) -> None:
        """What is graded before a look begins, such as added patients, is not padded."""
        self._looking = False

    def reading_labels(self) -> None:
        """Start the clock, unless it is running."""
        if self._open is not None and self.allowance and not self._measuring:
            self._open.enter_context(self._padded())
            self._measuring = True

    def writing(self, result: Result) -> None:
        """Use up the allowance. The rest of the request then takes a time that is set without the labels."""
        if self._open is not None and self._measuring:
            self._open.close()
            self._measuring = False
            seconds = self.recording + _seconds_to_record((result.request, result.inputs, result.screened))
            self._open.callback(_spin, time.thread_time(), seconds)

    @contextmanager
    def _padded(self) -> Iterator[None]:
        before = allowed = self._raised.get(self._caller, self.allowance)
        with self.hush():
            gc.disable()  # a full collection would look like a slow measurement
            start = time.thread_time()
            try:
                yield
            finally:
                used = time.thread_time() - start
                while allowed < used:
                    allowed *= 2
                _spin(start, allowed)
                gc.enable()
                if allowed > before:
                    # Never lowered, so that an agent can learn from an overrun only a few times in all.
                    # And its own, so that no agent can slow another's looks.
                    self._raised[self._caller] = allowed
                    _log.warning(
                        "A look by %s needed more than its %.3f s, and could tell. That caller's looks now "
                        "take %.3f s. If its candidate was an ordinary one, pass that as --pad at the next "
                        "start.",
                        self._caller,
                        before,
                        allowed,
                    )


@dataclass(frozen=True)
class PacedSuite(Suite):
    """Starts the clock at the locked set, so that an agent cannot fill the time with tables of its own."""

    pace: Pace

    def measure(self, trial: Trial, level: float) -> Measured:
        """As `Suite.measure`. On the locked set, the look's padded time starts here."""
        if trial.stands_for is None:
            self.prepare(trial)
            for scores in trial.comparator("previous").endpoints:
                scores.ranking  # noqa: B018  (new after a release, and free of labels)
            self.pace.reading_labels()
            return super().measure(trial, level)
        measured = super().measure(trial, level)
        # The caller names its own subgroups, which are looked up in the padded time. Text keeps its hash.
        hash(tuple(each.subgroup for each in measured.measurements))
        return measured


def _invented(suite: Suite, trial: Trial) -> tuple[Trial, list[Floats]]:
    """The trial with labels that tell of no real one, and candidates that are slow to measure."""
    rng, real, scores = np.random.default_rng(0), trial.cohort, trial.comparator("previous").values
    task, noise = real.task, rng.normal(size=scores.shape)
    y = task.invent(scores, rng)
    shapes = ((1, 0, 0.1), (3, 0, 0.3), (0.3, -2, 0.03), (0, 0, 1))
    candidates = [task.distort(scores, slope, shift, blur * noise) for slope, shift, blur in shapes]
    weights = None if real.weights is None else rng.uniform(1, 5, len(real))  # real ones tell the cases
    # No built-in validator takes more of a manifest than this into the padded time.
    rows = np.arange(max(len(real), MAX_ROWS)) % len(real)
    keys, features = (
        {name: column.take(rows) for name, column in columns.items()}
        for columns in (real.rows.keys, real.rows.features)
    )
    invented = replace(
        trial,
        cohort=Cohort(real.rows, y, task, real.cluster_by, weights),
        previous=Scores(scores),
        anchor=trial.anchor and Scores(trial.anchor.values),
        controls={name: rng.permutation(scores) for name in suite.needs.controls},
        training=Training(len(rows), keys, features, y[rows], scores[rows]),
    )
    return invented, candidates


def rehearse(suite: Suite, trial: Trial, level: float) -> tuple[float, float]:
    """The seconds that slow candidates need to be measured, and to be recorded, on invented labels."""
    invented, candidates = _invented(suite, trial)

    def seconds(candidate: Floats) -> tuple[float, float]:
        start, each = time.thread_time(), replace(invented, candidate=Scores(candidate))
        measured = suite.measure(replace(each, secondary=each), level)
        if suite.plan.release_test_set:
            foretell(suite, each, level, 2 * len(each.cohort), measured)
        gate_reached(each)
        return time.thread_time() - start, _seconds_to_record((measured.measurements, measured.findings))

    # The first time also pays for what a cohort and a manifest keep, which a look's padded time does not.
    measuring, recording = np.min([[seconds(each), seconds(each)] for each in candidates], axis=1).max(axis=0)
    return max(_HEADROOM * float(measuring), _LEAST_SECONDS), _RECORDING_SECONDS + 2 * float(recording)
