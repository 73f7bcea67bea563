import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import rankdata

from medagentrx.stats.auroc import Layout, Ranking, placements
from medagentrx.stats.calibration import Recalibration
from medagentrx.stats.likelihood import Likelihood
from medagentrx.stats.sorting import sort_scores

ROWS = 40_000
SCORES = {
    "distinct": lambda rng: rng.random(ROWS),
    "few values": lambda rng: rng.random(ROWS).round(2),
    "a few ties": lambda rng: rng.random(ROWS).round(6),
    "constant": lambda rng: np.full(ROWS, 0.3),
    "apart only in the last bits": lambda rng: 0.5 + rng.integers(ROWS, size=ROWS) * 2.0**-53,
    "negative": lambda rng: rng.normal(size=ROWS).round(3) * (1 + rng.integers(3, size=ROWS) * 2.0**-52),
    "extreme": lambda rng: rng.choice([-np.inf, -1e308, -5e-324, -0.0, 0.0, 5e-324, 1e308, np.inf], ROWS),
    "float32": lambda rng: rng.normal(size=ROWS).astype(np.float32),
    "some missing": lambda rng: rng.choice([np.nan, -np.nan, -1.0, 2.0], ROWS),
}


@pytest.mark.parametrize("kind", SCORES)
def test_the_order_and_the_ties_are_those_of_a_plain_sort(kind):
    scores = SCORES[kind](np.random.default_rng(0))
    given, rising = scores.copy(), np.sort(scores)
    order, tied = sort_scores(given)
    assert np.array_equal(np.sort(order), np.arange(ROWS))
    assert np.array_equal(scores[order], rising, equal_nan=True)
    assert np.array_equal(tied, np.flatnonzero(rising[1:] == rising[:-1]))
    assert given.tobytes() == scores.tobytes()


@pytest.mark.parametrize("levels", [1, 3, 150])
@pytest.mark.parametrize("kind", ["distinct", "few values", "a few ties", "constant", "extreme"])
def test_placements_of_many_rows_are_those_from_midranks(kind, levels):
    rng = np.random.default_rng(1)
    scores, codes = SCORES[kind](rng), rng.integers(levels, size=ROWS)
    events = (rng.random(ROWS) < 0.45) & (codes != 2)  # so that one level has no event
    expected = np.empty(ROWS)
    for level in range(levels):
        rows = codes == level
        expected[rows] = rankdata(scores[rows])
        for own in (rows & events, rows & ~events):
            expected[own] -= rankdata(scores[own])
    layout = Layout.of(events, codes, levels)
    assert np.array_equal(placements(Ranking.of(scores), layout), layout.arrange(2 * expected))


@pytest.mark.parametrize(("slope", "shift"), [(1, 0), (0.3, -2), (3, 1)])
def test_a_fit_that_starts_from_bins_needs_one_pass_and_solves_the_score_equations(slope, shift, monkeypatch):
    rng = np.random.default_rng(2)
    risk = rng.normal(-1, 1.3, ROWS)
    y, x = (rng.random(ROWS) < expit(risk)).astype(float), slope * risk + shift
    passes, at = [], Likelihood._at
    monkeypatch.setattr(Likelihood, "_at", lambda self, a, b: passes.append(len(self.x)) or at(self, a, b))
    fit = Recalibration(y, expit(x))
    found, intercept = fit.slope(), fit.intercept()
    assert passes.count(ROWS) == 2

    design, both = np.column_stack([np.ones(ROWS), x]), np.zeros(2)
    for _ in range(20):
        fitted = expit(design @ both)
        information = design.T @ (design * (fitted * (1 - fitted))[:, None])
        both += np.linalg.solve(information, design.T @ (y - fitted))
    assert found.value == pytest.approx(both[1], rel=1e-11)
    assert found.se == pytest.approx(np.linalg.inv(information)[1, 1] ** 0.5, rel=1e-8)
    assert expit(x + intercept.value).sum() == pytest.approx(y.sum(), rel=1e-11)
