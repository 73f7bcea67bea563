"""A faulty batch is stopped with its figures, and one that has only drifted is not."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import spearmanr

from medagentrx import InputError
from medagentrx.criteria.review import correlation, of_columns, of_outcomes, ranks_of, require_not_backwards
from medagentrx.outcomes.cohort import Cohort, Rows
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.outcomes.tasks.multiclass import Multiclass
from medagentrx.outcomes.tasks.multilabel import Multilabel
from medagentrx.outcomes.tasks.regression import REGRESSION
from medagentrx.outcomes.tasks.survival import Survival

TASKS = [
    BINARY,
    REGRESSION,
    Survival.of({"horizons": [5, 10]}),
    Multiclass(("a", "b", "c")),
    Multilabel(("a", "b")),
]
every_task = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)


def text(values):
    return pa.array(list(values), pa.large_string())


def columns(n, seed):
    rng = np.random.default_rng(seed)
    return {
        "creatinine": rng.lognormal(0.2, 0.6, n),
        "weight": rng.normal(80, 16, n),
        "temperature": rng.normal(37, 0.8, n),
        "fraction": rng.beta(5, 4, n),
        "flag": (rng.random(n) < 0.3) * 1.0,
        "admitted": rng.integers(2019, 2024, n) * 1.0,
        "serial": np.arange(n) + 3000.0 * bool(seed),
        "sex": text(rng.choice(["F", "M"], n)),
        "seen": text(rng.choice(["2023-Q3", "2023-Q4"], n)),
    }


def scored(task, n, seed, lift=0.0):
    rng = np.random.default_rng(seed)
    scores = 1 / (1 + np.exp(2.2 - lift - 1.3 * rng.normal(size=(n, len(task.names) or 1))))
    scores = scores / scores.sum(axis=1, keepdims=True) if task.name == "multiclass" else scores
    scores = np.sort(scores, axis=1) if task.times else scores
    scores = scores if task.names else scores[:, 0]
    return task.invent(scores, rng), scores


def cohort(y, task=BINARY, patients=None, weights=None):
    keys = {} if patients is None else {"patient": text(map(str, patients))}
    return Cohort(Rows(text(map(str, range(len(y)))), keys), y, task, "patient", weights)


def doubts(lines):
    return " ".join(line.doubt for line in lines if line.doubt)


STUDY, BATCH = columns(3000, 0), columns(400, 1)
PART = np.arange(400) < 60


@pytest.mark.parametrize(
    ("name", "values", "said"),
    [
        ("creatinine", BATCH["creatinine"] * np.nan, "blank in 100% of the batch's rows, and in 0%"),
        ("sex", text([None] * 395 + ["F"] * 5), "blank in 99%"),
        ("creatinine", BATCH["creatinine"] * 88.4, "another unit"),
        ("creatinine", BATCH["creatinine"] / 88.4, "another unit"),
        ("creatinine", BATCH["creatinine"] * np.where(PART, 88.4, 1), "another unit"),
        ("creatinine", BATCH["creatinine"] / np.where(PART, 88.4, 1), "15% of the batch's values"),
        ("weight", BATCH["weight"] * 2.2, "another unit"),
        ("weight", BATCH["weight"] / 2.2, "another unit"),
        ("weight", BATCH["weight"] * np.where(PART, 2.2, 1), "another unit"),
        ("temperature", BATCH["temperature"] * 1.8 + 32, "another unit"),
        ("fraction", BATCH["fraction"] * 100, "another unit"),
        ("flag", BATCH["flag"] + 1, "coded otherwise"),
        ("weight", text(["heavy"] * 400), "holds text"),
        ("sex", BATCH["flag"] + 1, "`sex` holds '1', '2', and the study's rows 'F', 'M'"),
        ("sex", text(["F", "Male"] * 200), "holds 'Male', and"),
        ("sex", text(["F"] * 400), "one value"),
        ("flag", np.zeros(400), "one value"),
    ],
)
def test_a_faulty_column_is_stopped(name, values, said):
    stopped = [line for line in of_columns({**BATCH, name: values}, STUDY) if line.doubt]
    assert [line.column for line in stopped] == [name]
    assert said in stopped[0].doubt


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, BATCH[name] + by * STUDY[name].std()) for name in list(STUDY)[:4] for by in (-0.5, 0.5)),
        ("admitted", np.full(400, 2023.0)),
        ("admitted", np.full(400, 2025.0)),
        ("serial", np.arange(3000.0, 3400)),
        ("serial", np.linspace(3500, 12000, 400)),
        ("seen", text(["2024-Q1", "2024-Q2"] * 200)),
        ("sex", text(["F"] * 340 + ["M"] * 58 + ["X"] * 2)),
        ("weight", text(map(str, BATCH["weight"]))),
    ],
)
def test_drift_passes(name, values):
    assert not doubts(of_columns({name: values}, STUDY))


def test_small_batches_pass():
    assert not any(doubts(of_columns(columns(n, n), STUDY)) for n in range(31))
    assert not doubts(of_columns({"weight": np.array([np.nan]), "sex": text("X")}, STUDY))


def test_new_sites_and_codes_are_normal():
    batch = {"sex": text("AB" * 200)}
    assert doubts(of_columns(batch, STUDY))
    assert not doubts(of_columns(batch, STUDY, sites="sex") + of_columns(batch, STUDY, codes=["sex"]))


def test_one_patients_rows_count_once():
    batch = {"sex": text("F" * 200), "weight": np.full(200, 190.0)}
    assert all(line.doubt for line in of_columns(batch, STUDY))
    assert not doubts(of_columns(batch, STUDY, clusters=(np.zeros(200, dtype=int), None)))


def test_nothing_personal_or_rare_is_quoted():
    batch = {"sex": text(["Secret"] * 200 + ["Rare"] * 9 + ["F"] * 191), "weight": np.full(400, 777.0)}
    told = str(of_columns(batch, STUDY))
    assert "Secret" in told and "777" in told and "Rare" not in told
    lines = of_columns(batch, STUDY, personal=list(batch))
    assert all(line.doubt for line in lines)
    assert "Secret" not in str(lines) and "777" not in str(lines)


def test_the_figures():
    batch = {"weight": np.append(np.arange(1.0, 50), np.nan), "sex": text("F" * 20 + "M" * 30)}
    said = [line.batch for line in of_columns(batch, STUDY)]
    assert said == ["median 25 (quartiles 13 to 37), 2% blank", "F 40%, M 60%"]
    y = cohort((np.arange(1000) < 212) * 1.0)
    assert of_outcomes(y, y, None, None)[0].batch == "212 events in 1,000 rows (21%)"


def test_the_correlation_is_spearmans():
    y, scores = scored(BINARY, 300, 0)
    r, z = correlation(ranks_of(y), ranks_of(scores))
    assert r == pytest.approx(spearmanr(y, scores)[0])
    assert z == pytest.approx(r * 299**0.5)


@every_task
def test_drift_in_risk_and_lost_skill_pass_and_backwards_scores_do_not(task):
    (y, usual), (drifted, scores) = scored(task, 2000, 0), scored(task, 600, 1, lift=1)
    batch, study = cohort(drifted, task), cohort(y, task)
    for own in (scores, scores[::-1], None):
        assert not doubts(of_outcomes(batch, study, own, usual))
    assert "worse than chance" in doubts(of_outcomes(batch, study, 1 - scores, usual))
    with pytest.raises(InputError, match="scores of the model are worse than chance"):
        require_not_backwards(batch, 1 - scores, "the model")


def test_labels_that_are_flipped_or_all_one_value_are_stopped_without_scores():
    study, y = cohort(scored(BINARY, 2000, 0)[0]), scored(BINARY, 400, 1)[0]
    assert "look flipped" in doubts(of_outcomes(cohort(1 - y), study, None, None))
    for value in (0.0, 1.0):
        assert "one value" in doubts(of_outcomes(cohort(np.full(400, value)), study, None, None))
        assert not doubts(of_outcomes(cohort(np.full(5, value)), study, None, None))
        few = cohort(np.full(400, value), patients=np.arange(400) % 5)
        assert not doubts(of_outcomes(few, study, None, None))


def test_a_sample_rich_in_events_passes_with_its_weights():
    study, y = cohort(scored(BINARY, 2000, 0)[0]), (np.arange(400) < 340) * 1.0
    assert doubts(of_outcomes(cohort(y), study, None, None))
    assert not doubts(of_outcomes(cohort(y, weights=np.where(y, 1.0, 30)), study, None, None))


def test_a_flipped_status_is_stopped():
    rng, task = np.random.default_rng(0), Survival.of({"horizons": [1]})
    risk = rng.normal(size=600)
    time, lost = rng.exponential(3 * np.exp(-risk)), rng.uniform(0, 3, 600)
    right, wrong = (np.c_[np.minimum(time, lost), each] for each in (time <= lost, time > lost))
    assert "worse than chance" in doubts(of_outcomes(cohort(wrong, task), cohort(right, task), risk, risk))


def test_a_continuous_outcome_in_another_unit_is_stopped():
    study, batch = (cohort(y, REGRESSION) for y in (STUDY["creatinine"], BATCH["creatinine"] * 24))
    assert "The outcome seems to be in another unit" in doubts(of_outcomes(batch, study, None, None))
