"""Each task gets all that yes or no has."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from medagentrx.audit.replay import replay
from medagentrx.guard import Validation
from medagentrx.outcomes.candidates import Assumptions, Resample, imagine
from medagentrx.outcomes.cohort import Cohort, Rows
from medagentrx.outcomes.tasks.multiclass import Multiclass
from medagentrx.power import forecast
from tests.outcomes import WORLDS
from tests.server.servers import in_thread
from tests.support import META, run


@pytest.fixture(params=WORLDS)
def world(request):
    return WORLDS[request.param]


def own_rows(world, blur=0):
    own = world.cohort(1500, seed=9, prefix="v")
    return Validation(world.scores(own, blur), own)


def secrets_in(table):
    return [name for name in table if name in ("time", "event", "weight") or name.startswith("y_")]


def test_from_init_through_two_releases_to_a_replay(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = world.cohort(12_000)
    table.to_csv("cohort.csv", index=False)
    options = ["--task", world.task, *world.options, *["--weight-by", "weight"] * world.weighted]
    options += ["--subgroup", "sex", "--cluster-by", "patient_id", "--max-updates", 3, "--seed", 0]
    options += ["--max-gain", 1]  # the true risks are among the features
    options += ["--max-shift", 1] * (world.task != "regression")  # the first model's risks are too extreme
    ran = run("init", "cohort.csv", *options)
    assert "as a release set" in ran.out, ran
    assert list(pd.read_parquet("agent/features.parquet")) == [
        "row_id",
        "x0",
        "x1",
        "x2",
        "z0",
        "z1",
        "z2",
        "sex",
    ]
    assert secrets_in(pd.read_parquet("release-features.parquet")) == []
    locked = pd.read_parquet("locked.parquet")
    assert run("fingerprint", "locked.parquet", "--task", world.task).out == world.fingerprint(locked) + "\n"
    for name, blur in (("v1", 0.7), ("v2", 0.45), ("v3", 0), ("bad", 2)):
        world.scores(table, blur).sample(frac=1, random_state=0).to_csv(f"{name}.csv", index=False)
    assert [run("submit", "--candidate", f"{n}.csv", "--mode", "exact").code for n in ("v2", "bad")] == [0, 1]
    checks = [run("check", "--candidate", f"{n}.csv", "--json", "--out", n) for n in ("v2", "v3", "v1")]
    assert [(each.code, each.err) for each in checks] == [(0, ""), (0, ""), (1, "")]
    tested = [
        (each["endpoint"], each["subgroup"])
        for each in checks[0].json["criteria"]
        if (each["vs"], each["metric"]) == ("previous", world.criterion["metric"])
    ]
    assert sorted(tested, key=str) == sorted(
        ((name, level) for name in world.endpoints for level in (None, "sex=F", "sex=M")), key=str
    )
    page = Path("v2/report.html").read_text()
    assert page.count("<figure>") >= 2 * len(world.endpoints)
    assert ("Events by risk: by time 5" in page) == (world.task == "survival")
    assert run("ledger", "export", "--out", "bundle.zip").code == 0
    assert (replay("bundle.zip").looks, replay("bundle.zip").checks) == (2, 3)


def test_a_served_agent_hears_nothing_of_times_weights_or_counts(world, tmp_path):
    heard, subgroups = [], {"by": ["sex"], "max_drop": 0.3, "metric": world.criterion["metric"]}
    for name, seed in (("one", 1), ("other", 2)):
        table = world.cohort(outcomes_seed=seed)
        site = world.site(tmp_path / name, table, performance={"subgroups": subgroups})
        good, said = world.scores(table, 0), []
        with in_thread(site, seed=0) as served:
            guard = served.guard()
            for candidate in (
                good,
                world.scores(table, 3),
                good[1:],
                good.iloc[:, :-1],
                good.assign(**{good.columns[1]: "x"}),
            ):
                for call in (guard.preflight, guard.submit):
                    try:
                        told = asdict(call(candidate, META, None, own_rows(world)))
                        said.append({k: v for k, v in told.items() if k != "receipt"})
                    except Exception as error:
                        said.append(repr(error))
        heard.append(said)
        assert replay(site.ledger).looks == 2
        assert [look["chances"] for look in site.entries("look")] == [
            {"allowed": pytest.approx(0.98, abs=0.02)}
        ] * 2
    bits = [[each.pop("allowed"), each.pop("reason")] for said in heard for each in said[1:4:2]]
    assert heard[0] == heard[1]
    assert len({reason for _, reason in bits}) == len({allowed for allowed, _ in bits})


def test_outcomes_and_weights_in_a_candidates_table_are_not_read(world, tmp_path):
    site = world.site(tmp_path)
    candidate = world.scores(site.table, 0)
    forged = candidate.assign(**{name: "?" for name in secrets_in(site.table) if name not in candidate})
    for each in (candidate, forged):
        site.guard(mode="exact").submit(each, META)
    first, second = site.entries("look")
    assert first["observed"] == second["observed"]


def test_a_manifest_is_compared_on_features_alone(world, tmp_path):
    site = world.site(tmp_path, criteria=[world.criterion, {"validator": "honest_eval.row_overlap"}])
    assert site.check(world.scores(site.table, 0), manifest=world.cohort(300, seed=4, prefix="t"))
    inputs = site.entries("check")[0]["inputs"]
    assert secrets_in(inputs["test_set"]["features"]) == secrets_in(inputs["manifest"]["features"]) == []


@pytest.mark.long
@pytest.mark.parametrize("name", ["survival", "multiclass", "weighted multilabel", "weighted regression"])
def test_the_forecast_is_near_the_rate_at_which_equal_models_pass(name, tmp_path):
    """The truth: second models with the previous one's blur, on fresh cohorts."""
    world, rng, passed, alike, trials = WORLDS[name], np.random.default_rng(0), 0, 0.75, 40
    for seed in range(trials):
        table = world.cohort(1000, seed)
        noise = {
            f"z{i}": alike * table[f"z{i}"] + (1 - alike**2) ** 0.5 * rng.normal(size=1000) for i in range(3)
        }
        (folder := tmp_path / str(seed)).mkdir()
        site = world.site(folder, table)
        passed += site.guard(mode="exact").submit(world.scores(table.assign(**noise), 0.7), META).allowed
    # Given the outcome, the shared signal and three quarters of the blur leave the two models this alike.
    alike = {"regression": 0.92, "multiclass": 0.89}.get(world.task, 0.9)
    plans = [tmp_path / str(seed) / "change-plan.yaml" for seed in range(4)]  # each cohort has its own luck
    found = [forecast(plan, draws=30, correlation=alike, target=0.05).outlooks[0] for plan in plans]
    assert [line.endpoint for line in found[0].criteria] == world.endpoints
    powers = [(each.together.equal.power, each.together.better.power) for each in found]
    equal, better = np.mean(powers, axis=0)
    assert equal == pytest.approx(passed / trials, abs=0.25)
    assert better >= equal
    assert (
        json.loads(run("plan", "power", site.plan, "--draws", 20, "--target", 0.05, "--json").out)["rows"]
        == 1000
    )


def test_a_multiclass_twin_is_equal_however_far_its_chances_are_from_normal():
    rng, names = np.random.default_rng(0), ("a", "b", "c")
    y = rng.integers(3, size=4000)
    scores = softmax(
        np.eye(3)[y] * rng.exponential(size=(4000, 1)) ** 3 + 0.3 * rng.normal(size=(4000, 3)), axis=1
    )
    cohort = Cohort(Rows(pa.array(map(str, range(4000)))), y.astype(float), Multiclass(names))
    twins, sample = (
        imagine(cohort, scores, Assumptions([], 0.9, None, rng)),
        Resample(np.arange(4000), None),
    )
    areas = [roc_auc_score(y, twins.equal(sample, rng), multi_class="ovr", average=None) for _ in range(30)]
    assert np.mean(areas, axis=0) == pytest.approx(
        roc_auc_score(y, scores, multi_class="ovr", average=None), abs=0.003
    )
