"""How many patients have had the event as time passes, by the risk that the candidate gave them."""

import numpy as np

from medagentrx.outcomes.trial import Trial
from medagentrx.report import charts
from medagentrx.report.charts import Axis, Chart, Series
from medagentrx.stats.censoring import Censoring

_STEPS = 50
_THIRDS = (("Highest third", charts.MAIN), ("Middle", charts.SECOND), ("Lowest", charts.THIRD))


def incidence_by_risk(trial: Trial) -> Chart:
    """Aalen and Johansen's cumulative incidence up to the horizon, by thirds of the candidate's scores."""
    followed, scores = trial.cohort.follow_up, trial.candidate.values
    assert followed is not None
    sampling = trial.cohort.whole.design.sampling
    cuts = np.quantile(scores, [1 / 3, 2 / 3], weights=sampling, method="inverted_cdf")
    thirds, series = 2 - np.searchsorted(cuts, scores), []
    for third, (label, style) in enumerate(_THIRDS):
        if not (rows := thirds == third).any():
            continue
        time, own = followed.time[rows], sampling[rows]
        end = min(followed.horizon, float(time.max()))
        weights = own * Censoring(time, followed.censored[rows], end, own).inverse_chances
        times = np.linspace(0, end, _STEPS + 1)
        steps = np.bincount(np.searchsorted(times, time), weights * followed.events[rows], _STEPS + 2)
        risks = np.cumsum(steps[:-1]) / own.sum()
        series.append(Series(label, style, [list(zip(times.tolist(), risks.tolist(), strict=True))]))
    return Chart(
        "Events by risk",
        Axis("Time", 0, followed.horizon),
        Axis.from_zero("Share with the event", (each.lines[0][-1][1] for each in series)),
        series,
        "Patients by the candidate's score. Curves far apart mean that it tells high risk from low.",
    )
