"""Bad outcomes, scores, weights and plans get a message with the row and the fix, and cost nothing."""

import io

import numpy as np
import pandas as pd
import pytest

from medagentrx import InputError, PlanError, Study
from medagentrx.audit.replay import replay
from tests.outcomes import WORLDS, World
from tests.support import AUROC, META, Site, better, cohort, run, scored

SURVIVAL, CLASSES, LABELS, WEIGHTED = (
    WORLDS[n] for n in ("survival", "multiclass", "multilabel", "weighted binary")
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO(""))


def init(world, table, *options):
    table.to_csv("cohort.csv", index=False)
    weights = ["--weight-by", "weight"] * world.weighted
    return run("init", "cohort.csv", "--task", world.task, *(options or world.options), *weights)


def with_cell(table, column, value):
    return table.assign(**{column: table[column].astype(object).mask(table.index == 4, value)})


@pytest.mark.parametrize(
    ("world", "column", "value", "message"),
    [
        (SURVIVAL, "time", -1, "`time` is negative"),
        (SURVIVAL, "time", None, "`time` is missing"),
        (SURVIVAL, "event", 0.5, "Write 0 for censored"),
        (SURVIVAL, "event", -1, "Write 0 for censored"),
        (SURVIVAL, "y_score", 3.2, "not a probability"),
        (CLASSES, "y_true", "sevre", "The classes are: mild, moderate, severe"),
        (CLASSES, "y_score_mild", 0.99, "do not sum to 1"),
        (LABELS, "y_true_edema", -1, "Leave a label blank"),
        (WEIGHTED, "weight", 0, "is zero or negative"),
        (WEIGHTED, "weight", None, "one over its chance of being sampled"),
    ],
)
def test_a_bad_cell_is_named_by_init_and_by_a_guard(tmp_path, world, column, value, message):
    good = world.cohort(300)
    ran = init(world, with_cell(good, column, value))
    assert (ran.code, message in ran.err, "row 5 " in ran.err) == (3, True, True), ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["cohort.csv"]
    site = world.site(tmp_path / "site", good)
    with pytest.raises(InputError, match=message):
        site.guard(previous=tmp_path / "cohort.csv").submit(good, META)
    assert not site.ledger.exists()


@pytest.mark.parametrize(("world", "column"), [(SURVIVAL, "event"), (CLASSES, "y_true")])
def test_a_blank_outcome_waits_for_an_update(world, column):
    assert init(world, with_cell(world.cohort(300), column, None)).code == 0
    assert sum(part.waiting for part in Study.open(".").list_data()) == 2  # both of that patient's rows


@pytest.mark.parametrize(
    ("world", "options", "message"),
    [
        (SURVIVAL, ["--horizon", 1825], "follows nobody to the horizon 1825: the longest `time` is"),
        (SURVIVAL, ["--horizon", 5, "--event-of-interest", 3], "no row with `event` 3"),
        (SURVIVAL, ["--seed", 0], "needs `--horizon`"),
        (SURVIVAL, ["--horizon", 0], "`--horizon` cannot be used"),
        (SURVIVAL, ["--horizon", "nan"], "finite"),
        (SURVIVAL, ["--horizon", 5, "--horizon", 5], "twice"),
        (SURVIVAL, ["--horizon", 2, "--horizon", 5], "no column `y_score_2`"),
        (SURVIVAL, ["--horizon", 5, "--y-true", "event"], "`--y-true` has no meaning"),
        (SURVIVAL, ["--horizon", 5, "--subgroup", "event"], "cannot be grouped"),
        (WEIGHTED, ["--horizon", 5], "Add `--task survival`"),
        (WEIGHTED, ["--subgroup", "weight"], "cannot be grouped"),
        (WEIGHTED, ["--task", "multiclass"], "Give each class a column `y_score_<class>`"),
        (WEIGHTED, ["--task", "survivl"], "Did you mean `survival`"),
    ],
)
def test_a_bad_option_leaves_nothing_behind(tmp_path, world, options, message):
    ran = init(world, world.cohort(300), *options)
    assert (ran.code, message in ran.err) == (3, True), ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["cohort.csv"]


def test_init_takes_a_hospitals_names_and_withholds_what_repeats_times_or_weights():
    world = WORLDS["two horizons"]
    table = world.cohort().rename(columns={"time": "years", "event": "how"})
    table = table.assign(days=365 * table["years"], lost=table["how"] == 0, fraction=1 / table["weight"])
    options = [*world.options, "--time", "years", "--event", "how"]
    assert "`years` is negative" in init(world, with_cell(table, "years", -1), *options).err
    told = init(world, table, *options).out
    assert all(f"Withheld `{name}`" in told for name in ("days", "lost", "fraction")), told
    assert f"{((table['how'] == 1) & (table['years'] <= 5)).sum()} rows have event 1" in told
    assert not {"years", "how", "weight", "days"} & set(pd.read_parquet("agent/features.parquet"))


@pytest.mark.parametrize(
    ("world", "plan", "message"),
    [
        (World("survival"), {}, "`outcome` is missing"),
        (World("binary", {"horizons": [5]}), {}, "`outcome` has no meaning"),
        (World("multiclass", {"classes": ["a", "A"]}), {}, "the same but for their case"),
        (SURVIVAL, {"criteria": [AUROC | {"endpoints": [3]}]}, "names `3`, which is none"),
        (CLASSES, {"criteria": [AUROC | {"endpoints": ["sever"]}]}, "Did you mean `severe`"),
        (CLASSES, {"criteria": [AUROC | {"metric": "accuracy", "average": "macro"}]}, "has no endpoints"),
        (CLASSES, {"criteria": [AUROC | {"metric": "c_index"}]}, "when the task is multiclass"),
        (WEIGHTED, {"criteria": [AUROC | {"endpoints": ["a"]}]}, "has no endpoints"),
        (WEIGHTED, {"criteria": [AUROC | {"metric": "ppv_at_rate"}]}, "`ppv_at_rate` needs it"),
        (WEIGHTED, {"criteria": [AUROC | {"rate": 0.1}]}, "has no meaning for `auroc`"),
        (WEIGHTED, {"criteria": [AUROC, {"validator": "multi_calibration"}]}, "sampling weights"),
        (SURVIVAL, {"criteria": [AUROC, {"validator": "multi_calibration"}]}, "when the task is survival"),
        (SURVIVAL, {"performance": {"supervised_refits": True}}, "cannot serve the task survival"),
        (SURVIVAL, {"data": {"forbid_overlap_on": ["Time"]}}, "a follow-up time or the weights"),
        (WEIGHTED, {"data": {"forbid_overlap_on": ["weight"]}}, "a follow-up time or the weights"),
        (LABELS, {"data": {"cluster_by": "y_true_edema"}}, "cannot name"),
    ],
)
def test_a_plan_that_cannot_work_says_so(tmp_path, world, plan, message):
    site = world.site(tmp_path, (world if world.task != "survival" else SURVIVAL).cohort(300), **plan)
    with pytest.raises(PlanError, match=message):
        site.guard().submit(site.table, META)
    assert not site.ledger.exists()


def test_harrells_c_is_refused_under_competing_events_before_a_look_is_spent(tmp_path):
    site = SURVIVAL.site(tmp_path, criteria=[AUROC | {"metric": "c_index"}])
    with pytest.raises(InputError, match=r"competing event.*as_censored"):
        site.guard().submit(site.table, META)
    assert not site.ledger.exists()


def test_weights_are_pinned_and_the_outcome_cannot_be_revised(tmp_path):
    world = WORLDS["two horizons"]
    site = world.site(tmp_path)
    site.guard().submit(site.table, META)
    refused = site.guard(previous=site.table.assign(weight=1.0)).submit(site.table, META)
    assert (refused.failed_checks, "weights" in refused.reason) == (("DATA-001",), True)
    site.write_plan(plan={"id": "TEST", "revision": 2}, outcome={"horizons": [2, 4]})
    assert "cannot change in a revision" in run("plan", "adopt", site.plan).err


def test_a_set_with_a_row_dropped_keeps_its_account_under_every_task(tmp_path):
    for name, world in WORLDS.items():
        site = world.site(tmp_path / name)
        site.guard().submit(site.table, META)
        site.write_plan(site.table[1:], plan={"id": "TEST", "revision": 2})
        assert run("plan", "adopt", site.plan).code == 0
        assert site.guard(previous=site.table[1:]).submit(site.table, META).looks_used == 2
        assert replay(site.ledger).looks == 2


def test_harm_to_one_class_fails_it_alone_and_the_macro_mean_can_hide_it(tmp_path):
    macro, chosen = AUROC | {"average": "macro", "margin": 0.05}, AUROC | {"endpoints": ["Effusion"]}
    site = LABELS.site(tmp_path, criteria=[AUROC, macro, chosen])
    candidate = LABELS.scores(site.table, 0).assign(
        y_score_edema=LABELS.scores(site.table, 1.2)["y_score_edema"]
    )
    edema, effusion, mean, again = site.check(candidate).criteria
    found = [(each.endpoint, each.passed) for each in (edema, effusion, mean, again)]
    assert found == [("edema", False), ("effusion", True), (None, True), ("effusion", True)]
    assert mean.estimate == pytest.approx((edema.estimate + effusion.estimate) / 2)
    assert mean.se == pytest.approx(np.hypot(edema.se, effusion.se) / 2, rel=0.05), "they are independent"


def test_a_blank_label_is_left_out(tmp_path):
    site = LABELS.site(tmp_path / "all", criteria=[AUROC | {"endpoints": ["edema"]}])
    known = site.table.dropna(subset="y_true_edema")
    alone = Site(
        tmp_path / "known",
        known.assign(y_true=known["y_true_edema"].astype(int), y_score=known["y_score_edema"]),
    )
    candidate = LABELS.scores(site.table, 0)
    (ours,), (theirs,) = (
        site.check(candidate).criteria,
        alone.check(scored(candidate, candidate["y_score_edema"])).criteria,
    )
    assert (ours.estimate, ours.se) == (pytest.approx(theirs.estimate), pytest.approx(theirs.se, rel=0.002))


def test_a_fall_in_the_ppv_of_the_top_alerts_is_stopped_though_auroc_holds(tmp_path):
    alerts = AUROC | {"metric": "ppv_at_rate", "rate": 0.02, "margin": 0.1}
    site = Site(tmp_path, cohort(20_000), criteria=[AUROC, alerts], max_updates=2)
    scores = better(site.table)["y_score"]
    assert site.check(scored(site.table, scores.mask(site.table.index < 150, 1.0))).failed_checks == (
        "PERF-007",
    )
    assert site.check(better(site.table))
