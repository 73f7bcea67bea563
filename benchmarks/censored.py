"""Two models' censored AUROC and Brier score: here, in scikit-survival and in R's `riskRegression::Score`.

scikit-survival is under the GPL, so it gets an environment of its own. `Rscript` is looked for on the PATH.

    uv venv ../sksurv && uv pip install --python ../sksurv scikit-survival
    uv run python -m benchmarks.censored --python ../sksurv/bin/python

Each is timed in CPU time, from arrays in memory to the two differences, with nothing kept between runs.
Ours and R's include the paired SEs. scikit-survival gives none.

At 5,000 rows R's SE for AUROC is within 0.1% of ours, but at 100,000 it is a seventh of ours. Over 100 fresh
cohorts of that size the difference had an SD of 0.00139, against our mean SE of 0.00155 and R's 0.00022.
"""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa

from benchmarks.looks import timed
from medagentrx.criteria.metrics import METRICS
from medagentrx.outcomes.cohort import Cohort, Rows, Scores
from medagentrx.outcomes.task import stacked
from medagentrx.outcomes.tasks.survival import Survival

HORIZON = 5

SKSURV = """
import statistics, sys, time
import numpy as np, sksurv
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.util import Surv

(times, event, *models), horizon = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T, float(sys.argv[2])
taken = []
for _ in range(int(sys.argv[3])):
    began, y = time.process_time(), Surv.from_arrays(event == 1, times)
    auroc = [cumulative_dynamic_auc(y, y, risk, horizon)[0][0] for risk in models]
    brier = [brier_score(y, y, 1 - risk, horizon)[1][0] for risk in models]
    taken.append(time.process_time() - began)
print(sksurv.__version__, statistics.median(taken), auroc[1] - auroc[0], "nan", brier[1] - brier[0], "nan")
"""

R = """
suppressMessages({library(riskRegression); library(prodlim); library(survival)})
data.table::setDTthreads(1)
given <- commandArgs(TRUE); d <- read.csv(given[1]); taken <- c()
for (i in seq_len(as.integer(given[3]))) taken[i] <- sum(system.time(
  s <- Score(list(previous = d$previous, candidate = d$candidate), Hist(time, event) ~ 1, data = d,
             times = as.numeric(given[2]), null.model = FALSE, cens.model = "km"))[1:2])
a <- s$AUC$contrasts; b <- s$Brier$contrasts
cat(format(packageVersion("riskRegression")),
    sprintf("%.17g", c(median(taken), a$delta.AUC, a$se, b$delta.Brier, b$se)))
"""


def cohort(rows, tied, seed=0):
    """Times, events and two models' risks. Follow-up ends at twice the horizon."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    time, lost = rng.exponential(10 * np.exp(-x)), rng.exponential(8, rows).clip(max=2 * HORIZON)
    ends = np.minimum(time, lost)
    risks = (-np.expm1(-0.1 * HORIZON * np.exp(0.8 * (x + rng.normal(0, sd, rows)))) for sd in (0.7, 0.4))
    event = (time <= lost) * 1.0
    return (np.floor(ends * 365) + 0.5) / 365 if tied else ends, event, *risks


def ours(time, event, previous, candidate):
    rows, task = Rows(pa.nulls(len(time), pa.large_string())), Survival.of({"horizons": [HORIZON]})
    (endpoint,), models = Cohort(rows, stacked([time, event]), task).endpoints, (candidate, previous)
    models = [Scores(each) for each in models]
    found = [METRICS[name]().estimate(endpoint.whole, *models) for name in ("auroc", "brier")]
    return [figure for each in found for figure in (each.value, each.se)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--python", help="an interpreter that has scikit-survival")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    peers = {"scikit-survival": (options.python, SKSURV), "riskRegression": (shutil.which("Rscript"), R)}
    print("| Times | Peer | Its CPU ms | Ours | Times as fast | Gap in estimates | Its SEs over ours |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for tied in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            columns, table, script = (
                cohort(options.rows, tied),
                Path(folder, "rows.csv"),
                Path(folder, "script"),
            )
            header = "time,event,previous,candidate"
            np.savetxt(table, np.transpose(columns), "%.17g", ",", header=header, comments="")
            for name, (program, source) in peers.items():
                start = f"| {'in days' if tied else 'no ties'} | {name}"
                if program is None:
                    print(f"{start} | not found | | | | |")
                    continue
                script.write_text(source)
                command = [program, script, table, str(HORIZON), str(options.repeats)]
                version, *figures = subprocess.check_output(command, text=True).split()
                (theirs, *expected), found = map(float, figures), np.array(ours(*columns))
                taken = median(timed(ours, *columns) for _ in range(3 * options.repeats))
                gap, ses = np.abs(found - expected)[::2].max(), (expected / found)[1::2]
                times = f"{1000 * theirs:,.0f} | {1000 * taken:.1f} | {theirs / taken:.1f}"
                gaps = f"{gap:.0e} | {'none' if np.isnan(ses[0]) else '{:.3f}, {:.3f}'.format(*ses)}"
                print(f"{start} {version} | {times} | {gaps} |", flush=True)
    # Where the SEs disagree, fresh cohorts show which is right.
    fresh = np.array([ours(*cohort(options.rows, False, seed))[:2] for seed in range(100)])
    spread, se = fresh[:, 0].std(ddof=1), fresh[:, 1].mean()
    print(f"\nOver 100 cohorts the difference in AUROC has SD {spread:.5f}, and our mean SE is {se:.5f}.")


if __name__ == "__main__":
    main()
