"""What each SE floor costs an equal model, and what harm it stops. For `benchmarks.hard_cases`."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy.special import expit, ndtri

from benchmarks.levels.cells import LEVEL
from benchmarks.release.world import AUROC, BOTTOM, separation
from medagentrx.criteria.hypotheses import Hypothesis
from medagentrx.criteria.metrics.ranks import Auroc
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.trial import Trial
from medagentrx.plan.model import MetricSpec

_FREQUENT = 10


def _visits(rng, patients):
    return np.ceil(rng.lognormal(-0.15, 1.15, patients)).clip(max=100).astype(int)


_MANY = _visits(np.random.default_rng(0), 1_000_000)
_SHARE_FREQUENT = _MANY[_MANY >= _FREQUENT].sum() / _MANY.sum()


@dataclass(frozen=True)
class Case:
    """`count` rows, patients with visits, or sites of 300. `harm` names whose events go to the bottom."""

    count: int
    of: str = "rows"
    correlation: float = 0.9
    harm: str | None = None
    gain: float = 0.0
    """In AUROC, for the unharmed."""
    margin: float = 0.02

    def draw(self, rng):
        """One test set with 15% events. With `harm`, the candidate's true loss is just the margin."""
        sizes = _visits(rng, self.count) if self.of == "patients" else np.full(self.count, 1)
        cluster = np.repeat(np.arange(self.count), 300 if self.of == "sites" else sizes)
        shared = {"rows": 0.0, "sites": 0.02, "patients": 0.3}[self.of]

        def normal():
            own = rng.normal(size=len(cluster))
            return shared**0.5 * rng.normal(size=self.count)[cluster] + (1 - shared) ** 0.5 * own

        y, noise = normal() < ndtri(0.15), normal()
        alike = self.correlation * noise + (1 - self.correlation**2) ** 0.5 * normal()
        lots = rng.random(len(y)) if self.harm == "rows" else rng.random(self.count)[cluster]
        chance = (self.gain + self.margin) / (AUROC + self.gain) if self.harm else 0.0
        if self.harm == "frequent visitors":
            chance = chance / _SHARE_FREQUENT * (sizes >= _FREQUENT)[cluster]
        candidate = alike + y * (separation(AUROC + self.gain) + BOTTOM * (lots < chance))
        keys = {} if self.of == "rows" else {"cluster": pa.array(cluster).cast(pa.large_string())}
        cohort = Cohort(Rows(pa.nulls(len(y), pa.large_string()), keys), y * 1.0, cluster_by="cluster")
        return Trial(cohort, Scores(expit(candidate)), Scores(expit(noise + y * separation(AUROC))))

    def passes(self, trials, rng):
        """The share that pass with no floor, with `se_floor: true`, and with the keys that `init` writes."""
        spec = MetricSpec((), "auroc", "non_inferiority", ("previous",), self.margin)
        plain = Hypothesis(Auroc(), spec, "previous")
        floored = replace(plain, se_floor=True)
        tests = plain, floored, replace(floored, adaptive=True, sites=self.of == "sites")
        drawn = (self.draw(rng) for _ in range(trials))
        passed = [[test.measure(each, each.cohort.whole, LEVEL).passed for test in tests] for each in drawn]
        return np.mean(passed, axis=0)


EQUAL = {
    "1,500 rows": Case(1500),
    "2,400 rows": Case(2400),
    "20 sites": Case(20, "sites"),
    "16 sites": Case(16, "sites"),
    "10 sites": Case(10, "sites"),
    "2,000 patients with visits": Case(2000, "patients"),
    "1,600 patients with visits": Case(1600, "patients"),
    "a near copy, 600 rows": Case(600, correlation=0.99),
    "a near copy, 600 rows, margin 0.045": Case(600, correlation=0.99, margin=0.045),
    "a near copy, 1,300 rows": Case(1300, correlation=0.99),
}
HARMFUL = {
    "2.5% of events, of 1,500 rows": Case(1500, harm="rows"),
    "2.5% of events, of a near copy's 600 rows": Case(600, correlation=0.99, harm="rows"),
    "2.5% of events, at 20 sites": Case(20, "sites", harm="rows"),
    "2.5% of 2,000 patients with visits": Case(2000, "patients", harm="clusters"),
    "6% of 2,000 patients with visits, and the rest gain": Case(2000, "patients", harm="clusters", gain=0.03),
}
BLIND_SPOTS = {
    "only patients with 10 visits or more, of 2,000": Case(2000, "patients", harm="frequent visitors"),
    "all events at one site in 40, with 20 sites": Case(20, "sites", harm="clusters"),
}
