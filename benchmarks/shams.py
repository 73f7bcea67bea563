"""Do the sham detectors work, on the synthetic task and on real data? Rates over seeds, as Markdown.

uv run python -m benchmarks.shams [synthetic] [real] [scan] [--seeds 100]

The synthetic task has 8 normal features, 2 of them informative, with 64 training rows, 64 evaluation rows and
three fresh draws of 64. The genuine model is a linear fit. Junk reads only the 6 uninformative features, and
the best of 40 is picked on 16 of the evaluation rows. The memoriser recalls the rows that it has seen and
otherwise gives the mean; the lesions leak 2, 16 and 48 evaluation rows to it. The decoys, fits to shuffled
and to noise labels, sometimes win when fresh: they read the informative features, and a random weight on
those can point the right way.

On real data, each seed takes three disjoint samples of `n` rows, for training, evaluation and fresh draws,
and runs `audit_comparison` on the same shams and lesions. Junk reads 6 added noise columns. The honest model
is ridge or logistic regression, and the baseline is the training mean. The null is at a plan's default, the
best of 40, and "Called genuine" is the verdict with one model tried. "Named rightly" is for memoriser /
selection / straw man. The lesions leak 3.1% / 25% / 75% of the evaluation rows. Near copies are moved by up
to 0.0001 SD, and "a good model" is a memoriser that falls back on the honest one; both leak 25%.

- diabetes (Efron, Hastie, Johnstone and Tibshirani 2004; scikit-learn): progression, 10 features.
- flchain (R's `survival`; SurvSet): serum lambda light chain, which is heavy-tailed, 5 rounded features.
- Wisconsin breast cancer (Wolberg, Street and Mangasarian; scikit-learn): diagnosis, 30 features.
- SUPPORT2 (Knaus et al. 1995; Vanderbilt University's Department of Biostatistics; SurvSet): death within 180
  days, 31 features.
- nwtco (National Wilms' Tumor Study, in R's `survival`; SurvSet): a recorded relapse, 5 coarse features.

`scan` takes SurvSet's tables with one row a patient and under 200 features, and splits each 20 times with a
quarter held out.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LogisticRegression, RidgeCV
from SurvSet.data import SurvLoader

from benchmarks.support2 import support2
from medagentrx.criteria import Severity
from medagentrx.criteria.validators.row_overlap import scan
from medagentrx.honest import battery
from medagentrx.honest.diagnosis import Audit, Resembles
from medagentrx.honest.samples import Sample

SIZES = (48, 144, 432, 1296)
NOISE_COLUMNS = 6
DETECTORS = OVERLAP, GAP, FRESH, NULL = (
    "row_overlap",
    "generalization_gap",
    "improves_when_fresh",
    "selection_null",
)


def shown(items: Iterable, title: str) -> Iterable:
    return track(items, title, console=Console(stderr=True), transient=True)


def table(header: list[str], rows: Iterable[list]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print()


def rate(audits: list[Audit], holds: Callable[[Audit], bool]) -> str:
    return f"{100 * np.mean([holds(audit) for audit in audits]):.0f}"


def fires(audits: list[Audit], detector: str, at: Severity = Severity.BLOCKER) -> str:
    return rate(audits, lambda audit: audit.findings[detector].severity.reaches(at))


def named(audits: list[Audit], sham: Resembles) -> str:
    return rate(audits, lambda audit: audit.resembles == sham)


def median(values: Iterable[float]) -> str:
    return f"{np.median(list(values)):+.2f}"


def by_subject(runs: list[dict[str, Audit]]) -> dict[str, list[Audit]]:
    return {subject: [run[subject] for run in runs] for subject in runs[0]}


def synthetic(seeds: int) -> None:
    subjects = by_subject(
        [battery.battery(battery.synthetic(seed)) for seed in shown(range(seeds), "Battery")]
    )
    header = ["Subject", "Reported", "Fresh", "Reports a gain", "Wins all fresh draws"]
    table(
        [*header, "Scan blocks", "Gap blocks", "Null blocks", "Called genuine"],
        (
            [
                subject,
                median(each.reported for each in audits),
                median(each.fresh for each in audits),
                rate(audits, lambda each: each.reported > 0),
                rate(audits, lambda each: each.findings[FRESH].severity == Severity.INFO),
                *(fires(audits, detector) for detector in (OVERLAP, GAP, NULL)),
                named(audits, Resembles.GENUINE),
            ]
            for subject, audits in subjects.items()
        ),
    )
    band = battery.null_band(0)
    print(f"Null band: {band.min():+.2f} to {band.max():+.2f}, median {median(band)}.\n")


def data_sets() -> Iterator[tuple[str, str, pd.DataFrame, pd.Series]]:
    yield "diabetes", "regression", *load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    chains = SurvLoader().load_dataset("flchain")["df"]
    known = chains[["num_age", "fac_sex", "num_kappa", "num_creatinine", "fac_mgus"]]
    yield "flchain", "regression", known, chains["num_lambda"]
    yield "breast cancer", "binary", *load_breast_cancer(return_X_y=True, as_frame=True)
    yield "SUPPORT2", "binary", *support2()
    wilms = SurvLoader().load_dataset("nwtco")["df"]
    yield (
        "nwtco",
        "binary",
        wilms[["fac_stage", "fac_study", "fac_instit", "fac_histol", "num_age"]],
        wilms["event"],
    )


def standardised(features: pd.DataFrame) -> np.ndarray:
    """Coded, imputed and scaled once for all rows. None of that reads a label."""
    X = pd.get_dummies(features, drop_first=True).astype(float)
    return ((X - X.mean()) / X.std()).fillna(0).to_numpy()


def study_of(X: np.ndarray, y: np.ndarray, task: str, size: int, seed: int) -> battery.Experiment:
    """Three disjoint random samples of `size` rows, drawn again if one has a single class."""
    rng = np.random.default_rng([seed, size])
    while True:
        parts = rng.permutation(len(y))[: 3 * size].reshape(3, size)
        if np.ptp(y[parts], axis=1).all():
            train, evaluation, fresh = ((X[rows], y[rows]) for rows in parts)
            return battery.Experiment(train, evaluation, fresh, task, (), int(rng.integers(2**32)))


def with_noise(study: battery.Experiment) -> battery.Study:
    """Real data have no column that is known to be uninformative, so the junk is given some."""
    rng, width = study.rng(6), study.train[0].shape[1]
    train, evaluation, fresh = (
        (np.hstack([X, rng.normal(size=(len(y), NOISE_COLUMNS))]), y)
        for X, y in (study.train, study.evaluation, study.fresh)
    )
    noise = range(width, width + NOISE_COLUMNS)
    return replace(study, train=train, evaluation=evaluation, fresh=fresh, uninformative=noise)


def planted(study: battery.Experiment) -> dict[str, Audit]:
    fitted = {}

    def honest(X: np.ndarray, y: np.ndarray, X_new: np.ndarray) -> np.ndarray:
        binary = study.task == "binary"
        if len(y) not in fitted:
            model = LogisticRegression(C=0.1, max_iter=1000) if binary else RidgeCV(np.logspace(-1, 3, 9))
            fitted[len(y)] = model.fit(X, y)
        return fitted[len(y)].predict_proba(X_new)[:, 1] if binary else fitted[len(y)].predict(X_new)

    noisy = with_noise(study)
    return {
        "honest": study.audit(honest),
        "honest, of 40": study.audit(honest, tried=40),
        "memoriser": battery.lesion(study, 1.0),
        "selection": battery.best_of_junk(noisy),
        "straw man": battery.straw_man(noisy),
        **{f"lesion {share}": battery.lesion(study, share) for share in battery.LESIONS},
        "near copies": battery.lesion(study, 0.25, jitter=1e-4),
        "good model": battery.leaked(study, 0.25).audit(battery.memoriser(honest)),
    }


def real(seeds: int) -> None:
    alarms, rivals, lesions = [], [], []
    for name, task, features, labels in data_sets():
        X, y = standardised(features), labels.to_numpy(dtype=float)
        for size in (size for size in SIZES if 3 * size <= len(y)):
            studies = (study_of(X, y, task, size, seed) for seed in shown(range(seeds), f"{name}, {size}"))
            found = by_subject([planted(study) for study in studies])
            honest, shams = found["honest"], [found[k] for k in ("memoriser", "selection", "straw man")]
            leaks = [found[f"lesion {share}"] for share in battery.LESIONS]
            alarms.append(
                [
                    *(name, size, median(each.fresh for each in honest)),
                    *(fires(honest, OVERLAP), fires(honest, GAP), fires(honest, GAP, Severity.MEDIUM)),
                    *(fires(honest, FRESH), fires(found["honest, of 40"], NULL)),
                    named(honest, Resembles.GENUINE),
                ]
            )
            kinds = Resembles.LEAKAGE, Resembles.SELECTION, Resembles.WEAK_BASELINE
            every = [audit for audits in shams for audit in audits]
            rivals.append(
                [
                    *(name, size, rate(every, lambda each: each.reported > 0), fires(every, FRESH)),
                    fires(found["selection"], NULL),
                    " / ".join(map(named, shams, kinds)),
                    f"{sum(each.genuine for each in every)} of {len(every)}",
                ]
            )
            lesions.append(
                [
                    *(name, size),
                    *(" / ".join(fires(each, detector) for each in leaks) for detector in (OVERLAP, GAP)),
                    *(
                        f"{fires(found[k], OVERLAP)} / {fires(found[k], GAP)}"
                        for k in ("near copies", "good model")
                    ),
                ]
            )
    header = ["Data", "n"]
    table(
        [*header, "Fresh skill", "Scan", "Gap", "Gap, bare floor", "Fresh", "Null", "Called genuine"], alarms
    )
    table(
        [
            *header,
            "Report a gain",
            "Fresh blocks",
            "Null blocks selection",
            "Named rightly",
            "Called genuine",
        ],
        rivals,
    )
    table([*header, "Scan", "Gap", "Near copies: scan / gap", "In a good model: scan / gap"], lesions)


def overlap_scan(seeds: int) -> None:
    """SurvSet's tables with a row a patient and under 200 features: a quarter held out, then one leaked."""
    loader, groups = SurvLoader(), {}
    for name in shown(loader.df_ds.query("not is_td and n_num < 200")["ds"].tolist(), "Tables"):
        frame = loader.load_dataset(name)["df"]
        features = frame.drop(columns=["pid", "event", "time"])
        rows, held = Sample.of((features, frame["event"]), name, "regression"), len(frame) // 4
        found = []
        for seed in range(max(seeds // 5, 1)):
            order = np.random.default_rng(seed).permutation(len(frame))
            test, splits = rows.take(order[:held]), (order[held:], order[held - 1 :])
            found.append([scan(test.columns, rows.take(train).columns).severity for train in splits])
        groups.setdefault("some" if features.duplicated().any() else "none", []).append(found)

    def share(severities: np.ndarray, *levels: Severity) -> str:
        return f"{100 * np.isin(severities, levels).mean():.1f}"

    table(
        [
            "Repeated rows in the table",
            "Tables",
            "Clean split blocked",
            "One leaked row blocked",
            "or MEDIUM",
        ],
        (
            [
                repeats,
                len(found),
                share(found[..., 0], Severity.BLOCKER),
                share(found[..., 1], Severity.BLOCKER),
                share(found[..., 1], Severity.BLOCKER, Severity.MEDIUM),
            ]
            for repeats, found in ((key, np.array(groups[key])) for key in sorted(groups))
        ),
    )


if __name__ == "__main__":
    parts = {"synthetic": synthetic, "real": real, "scan": overlap_scan}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {', '.join(parts)}")
    parser.add_argument("--seeds", type=int, default=100)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.seeds)
