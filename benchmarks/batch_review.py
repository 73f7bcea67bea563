"""How often the review of a batch stops clean, drifted and faulty ones, and what bias can pass it.

    uv run python -m benchmarks.batch_review [columns outcomes blanks bias follow_up speed]

The study is a random 4,000 of SUPPORT2's patients, and each batch is drawn from the others. The model in
service is a logistic regression on half of the inputs, and the candidate one on all. Follow-up is simulated.
"""

import argparse
from functools import cache, partial
from time import process_time

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from benchmarks.support2 import support2
from medagentrx.criteria.completeness import follow_up_gap, missing_by_score, verified_by_score
from medagentrx.criteria.review import of_columns, of_outcomes, ranks_of
from medagentrx.outcomes.cohort import Cohort, Rows
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.outcomes.tasks.survival import Survival

STUDY, SIZES = 4000, (5, 30, 300, 3000)
SURVIVAL = Survival.of({"horizons": [8]})
rng = np.random.default_rng(0)


@cache
def data():
    """The columns, death within 180 days, and the cross-validated risks of the two models."""
    table, died = support2()
    numbers = [name for name in table if name.startswith("num_")]
    columns = {n: table[n].to_numpy(float) if n in numbers else text(table[n].astype(str)) for n in table}
    x = pd.get_dummies(table.fillna(table[numbers].median())).to_numpy(float)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    fit = partial(cross_val_predict, LogisticRegression(), y=died, method="predict_proba")
    return columns, died.to_numpy(float), fit(x[:, ::2])[:, 1], fit(x)[:, 1]


def text(values):
    return pa.array(list(values), pa.large_string())


def split(n):
    order = rng.permutation(len(data()[1]))
    return order[STUDY : STUDY + n], order[:STUDY]


def table(title, cases, runs, sizes=SIZES):
    print(f"\n| {title} | {' | '.join(f'{n:,} rows' for n in sizes)} |\n|{'---|' * (len(sizes) + 1)}")
    for name, stops in cases.items():
        rates = (np.mean([bool(stops(n)) for _ in range(runs)]) for n in sizes)
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


def doubted(lines):
    return any(line.doubt for line in lines)


def in_part(share, factor):
    return lambda x: x * np.where(rng.random(len(x)) < share, factor, 1)


def columns(runs):
    real = data()[0]
    numbers = [name for name in real if name.startswith("num_")]

    def case(names, change=lambda x: x, held=real):
        def stops(n):
            ours, theirs = split(n)
            batch = {name: change(held[name].take(ours)) for name in names}
            return doubted(of_columns(batch, {name: held[name].take(theirs) for name in names}))

        return stops

    def shifted(n):
        ours, theirs = split(n)
        batch = {c: real[c][ours] + rng.choice([-0.5, 0.5]) * np.nanstd(real[c]) for c in numbers}
        return doubted(of_columns(batch, {c: real[c][theirs] for c in numbers}))

    def chosen(n, rows_for):
        ours, theirs = split(len(data()[1]))
        return doubted(of_columns(*({c: real[c].take(r) for c in real} for r in (rows_for(ours, n), theirs))))

    def sicker(rows, n):
        chances = data()[2][rows] ** 2
        return rng.choice(rows, n, p=chances / chances.sum())

    def fault(name, change):
        # Among 31 columns the bar is higher, so 30 empty ones keep it company.
        def stops(n):
            ours, theirs = split(n)
            sides = change(real[name].take(ours)), real[name].take(theirs)
            empty = ({i: np.full(len(x), np.nan) for i in map(str, range(30))} | {name: x} for x in sides)
            return doubted(of_columns(*empty))

        return stops

    names = [*real] * 7
    wide = {
        f"{name}{i}": real[name].take(rng.permutation(len(real[name]))) for i, name in enumerate(names[:200])
    }
    cases = {
        "Clean, 31 columns": case(real),
        "Clean, 200 columns": case(wide, held=wide),
        "Every number shifted by half an SD": shifted,
        "Sicker patients": partial(chosen, rows_for=sicker),
        "Creatinine blank": fault("num_crea", lambda x: x * np.nan),
        "Creatinine in µmol/L": fault("num_crea", lambda x: x * 88.4),
        "The same in 10% of rows": fault("num_crea", in_part(0.1, 88.4)),
        "The same in 2% of rows": fault("num_crea", in_part(0.02, 88.4)),
        "Bilirubin in µmol/L": fault("num_bili", lambda x: x * 17.1),
        "Glucose in mmol/L": fault("num_glucose", lambda x: x / 18),
        "Urea in mmol/L": fault("num_bun", lambda x: x * 0.357),
        "Fahrenheit": fault("num_temp", lambda x: x * 1.8 + 32),
        "Age times 2.2, as pounds are to kilograms": fault("num_age", lambda x: x * 2.2),
        "The same in 20% of rows": fault("num_age", in_part(0.2, 2.2)),
        "`male` written as `M`": fault("fac_sex", lambda x: text(np.where(np.array(x) == "male", "M", x))),
        "One sex throughout": fault("fac_sex", lambda x: text(["male"] * len(x))),
    }
    table("Columns", cases, runs // 5)


def cohort(y, task=BINARY):
    return Cohort(Rows(pa.nulls(len(y), pa.large_string())), y, task)


def at_rate(rows, n, rate):
    """Rows drawn so that deaths are about that share."""
    died = data()[1][rows]
    chances = np.where(died, rate / died.sum(), (1 - rate) / (1 - died).sum())
    return rng.choice(rows, n, p=chances)


def outcomes(runs):
    real, died, risk, _ = data()

    def case(rate=0.2, labels=lambda y: y, scores=lambda s: s):
        def stops(n):
            ours, theirs = split(len(died))
            ours, theirs = at_rate(ours, n, rate), at_rate(theirs, STUDY, 0.2)
            sets = cohort(labels(died[ours])), cohort(died[theirs])
            return doubted(of_outcomes(*sets, scores(risk[ours]), risk[theirs]))

        return stops

    def continuous(factor, n):
        ours, theirs = (real["num_hrt"][rows] for rows in split(n))
        sets = (cohort(y[~np.isnan(y)], REGRESSION) for y in (ours * factor, theirs))
        return doubted(of_outcomes(*sets, None, None))

    cases = {
        "Clean, with 20% events": case(),
        "Rate halved": case(0.1),
        "Rate tripled": case(0.6),
        "Rate tripled, no scores": case(0.6, scores=lambda s: None),
        "The model has lost all skill": case(scores=rng.permutation),
        "A continuous outcome, clean": partial(continuous, 1),
        "Flipped": case(labels=lambda y: 1 - y),
        "Flipped, no scores": case(labels=lambda y: 1 - y, scores=lambda s: None),
        "No events": case(labels=np.zeros_like),
        "A continuous outcome times 2.2": partial(continuous, 2.2),
    }
    table("Outcomes", cases, runs)


def patients(n, rate=0.2):
    """Outcomes, and both models' risks as recalibrated to 20% events."""
    _, died, *risks = data()
    rows, odds = at_rate(np.arange(len(died)), n, rate), 0.25 * (1 - died.mean()) / died.mean()
    return died[rows], *(odds * each[rows] / (1 + (odds - 1) * each[rows]) for each in risks)


KNOWN = {
    "non-events blank": lambda y, rank, blank: 1 - blank * (1 - y),
    "events blank": lambda y, rank, blank: 1 - blank * y,
    "unflagged blank": lambda y, rank, blank: 1 - blank * (rank < 0.7),
    "middle scores blank": lambda y, rank, blank: 1 - blank * (abs(rank - 0.5) < 0.25),
}
"""Each row's chance of having an outcome, when a share `blank` of one kind of row has none."""


def blanks(runs):
    def case(question, chance, copies=1, rate=0.2):
        def stops(n):
            y, risk, _ = patients(n // copies, rate)
            known, rows = rng.random(len(y)) < chance(y, ranks_of(risk)), np.arange(len(y)).repeat(copies)
            return question(BINARY, np.where(known, y, np.nan)[rows], known[rows], risk[rows], clusters=rows)

        return stops

    for title, question in (("When added", verified_by_score), ("When declared complete", missing_by_score)):
        cases = {
            "30% blank at random": case(question, lambda y, rank: 0.7),
            "The same, and the rate doubled": case(question, lambda y, rank: 0.7, rate=0.4),
            "The same, and a rate just as events-first would give": case(
                question, lambda y, rank: 0.7, rate=0.2 / 0.7
            ),
            "1% blank at random": case(question, lambda y, rank: 0.99),
            "30% of patients blank, five rows each": case(question, lambda y, rank: 0.7, 5),
            **{f"70% of {name}": case(question, partial(each, blank=0.7)) for name, each in KNOWN.items()},
            "All unflagged blank": case(question, partial(KNOWN["unflagged blank"], blank=1)),
        }
        table(title, cases, runs, SIZES[1:])


def bias(runs):
    """The largest bias that passes `missing_by_score` in at least a fifth of batches."""

    def figures(y, risk, better):
        gain = ranks_of(better) - ranks_of(risk)
        return gain[y == 1].mean() - gain[y == 0].mean(), np.log(y.mean() / risk.mean())

    population, sizes = patients(200_000), (300, 3000, 30_000)
    truth, ranks = np.array(figures(*population)), ranks_of(population[1])
    print(f"\nThe AUROC is {0.5 + ranks[population[0] == 1].mean() - ranks[population[0] == 0].mean():.3f}.")
    print(f"The true gain in AUROC is {truth[0]:.3f}. Share blank, and bias in that gain and in O/E:")
    print(f"\n| Bias that can pass | {' | '.join(f'{n:,} rows' for n in sizes)} |\n|---|---|---|---|")
    for name, chance in KNOWN.items():
        cells = []
        for n in sizes:
            low, high = 0.0, 1.0
            for _ in range(7):
                blank, passed = (low + high) / 2, 0
                for rows in rng.integers(len(ranks), size=(runs // 10, n)):
                    y, risk = population[0][rows], population[1][rows]
                    known = rng.random(n) < chance(y, ranks[rows], blank)
                    passed += not missing_by_score(BINARY, np.where(known, y, np.nan), known, risk)
                low, high = (blank, high) if passed >= 0.2 * (runs // 10) else (low, blank)
            known = rng.random(len(ranks)) < chance(population[0], ranks, low)
            gain, ratio = figures(*(each[known] for each in population)) - truth
            cells.append(f"{low:.0%}: {gain:+.3f}, {np.expm1(ratio):+.0%}")
        print(f"| {name.capitalize()} | {' | '.join(cells)} |", flush=True)


def quarter(n, *, lost=0.0, survivors=1.0, hazard=1.0):
    """Outcomes before and after a quarter, and the reference's. The usual hazard is 5% a quarter."""
    start, time = rng.uniform(1, 7, n), rng.exponential(20, n)
    time = np.where(time > start, start + (time - start) / hazard, time)
    before, after = (np.c_[np.minimum(time, end), time <= end] for end in (start, start + 1))
    told = (rng.random(n) >= lost) & ((after[:, 1] == 1) | (rng.random(n) < survivors))
    if survivors < 1 and after[:, 1].sum() == before[:, 1].sum():  # no event has come first
        return quarter(n, survivors=survivors)
    time, end = rng.exponential(20, STUDY), rng.uniform(2, 16, STUDY)
    return before, np.where(told[:, None], after, before), np.c_[np.minimum(time, end), time <= end]


def follow_up(runs):
    worlds = {
        "5% lost": {"lost": 0.05},
        "30% lost": {"lost": 0.3},
        "A late quarter: 80% of open rows were lost": {"lost": 0.8},
        "Hazard doubled, 5% lost": {"lost": 0.05, "hazard": 2},
        "Hazard doubled, 30% lost": {"lost": 0.3, "hazard": 2},
        "Events only": {"survivors": 0},
        "Events and 10% of survivors": {"survivors": 0.1},
        "Events and 50% of survivors": {"survivors": 0.5},
    }
    cases = {name: lambda n, w=w: follow_up_gap(SURVIVAL, *quarter(n, **w)) for name, w in worlds.items()}
    table("Follow-up", cases, runs, SIZES[1:])


def speed(runs):
    """On 1,000,000 rows, as multiples of one `argsort` of as many numbers."""
    n = 1_000_000
    (y, risk, _), rows, known = patients(n), rng.integers(STUDY, size=n), rng.random(n) < 0.7
    wide = {name: column.take(rows) for name, column in data()[0].items()}
    calls = {
        "argsort": partial(np.argsort, rng.random(n)),
        "of_columns, 31 columns": partial(of_columns, wide, wide),
        "of_outcomes": partial(of_outcomes, cohort(y), cohort(y), risk, risk),
        "verified_by_score": partial(verified_by_score, BINARY, y, known, risk),
        "missing_by_score": partial(missing_by_score, BINARY, y, known, risk),
        "follow_up_gap": partial(follow_up_gap, SURVIVAL, *quarter(n, lost=0.3)),
    }
    took = {}
    for name, call in calls.items():
        began = process_time()
        call()
        took[name] = process_time() - began
        print(f"{name}: {took[name]:.2f} s, {took[name] / took['argsort']:.1f} sorts")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (columns, outcomes, blanks, bias, follow_up, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all, unless some are named")
    parser.add_argument("--runs", type=int, default=1000, help="for each cell; a fifth as many for columns")
    options = parser.parse_args()
    for part in options.parts or parts:
        rng = np.random.default_rng(0)
        parts[part](options.runs)
