import io

import numpy as np
import pandas as pd
import pytest

from medagentrx import cli
from medagentrx.plan.loader import load_plan
from medagentrx.plan.model import Accrual
from tests.support import better, cohort, fingerprint, run


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO(""))


def init(table, *options):
    table.to_csv("cohort.csv", index=False)
    return run("init", "cohort.csv", "--seed", 0, *options)


def test_two_commands_lead_from_a_csv_to_an_answer_and_two_more_to_an_audited_release(tmp_path):
    table = cohort(3000)
    assert "of the cohort as a release set" in init(table).out
    better(table).to_csv("scores.csv")
    assert run("submit", "--candidate", "scores.csv", "--json").json["looks_remaining"] == 19
    assert run("check", "--candidate", "scores.csv").code == 0
    assert run("ledger", "replay").code == 0
    plan, locked, release = (
        load_plan("change-plan.yaml"),
        *map(pd.read_parquet, ("locked.parquet", "release.parquet")),
    )
    assert (plan.locked_test_set.sha256, plan.release_test_set.sha256) == (
        fingerprint(locked),
        fingerprint(release),
    )
    assert run("fingerprint", "locked.parquet").out == fingerprint(locked) + "\n"
    assert sorted([*locked["row_id"], *release["row_id"]]) == table["row_id"].tolist()
    private = [path for path in tmp_path.iterdir() if path.suffix != ".csv" and path.name != "agent"]
    assert all(path.stat().st_mode & 0o077 == 0 for path in private)


def test_the_agents_folder_is_the_same_whatever_the_labels_and_the_order_of_rows(tmp_path):
    table = cohort(3000)
    others = table.sample(frac=1, random_state=1)
    shuffled = table.assign(y_true=others["y_true"].to_numpy(), y_score=others["y_score"].to_numpy())
    folders = []
    for name, each in (("a", table), ("b", shuffled.sort_values("y_true"))):
        assert init(each, "--out", name).code == 0
        files = {path.name: path.read_bytes() for path in (tmp_path / name / "agent").iterdir()}
        plan = load_plan(tmp_path / name / "agent/change-plan.yaml")
        key, recovery = plan.ledger_signing_key_sha256.encode(), plan.recovery_key.encode()
        folders.append({name: data.replace(key, b"").replace(recovery, b"") for name, data in files.items()})
    assert folders[0] == folders[1]
    assert list(pd.read_parquet("a/agent/features.parquet")) == [
        "row_id",
        "sex",
        "risk",
        "blur",
    ]


def test_a_small_cohort_is_not_split_and_reserves_its_checks():
    told = init(cohort(300), "--max-updates", 2, "--looks", 10).out
    assert "too small to split" in told
    plan = load_plan("change-plan.yaml")
    assert (plan.adjusted, plan.release_test_set, plan.uses_anchor) == (True, None, True)
    assert (plan.locked_test_set.max_evaluations, plan.locked_test_set.reserved_for_checks) == (12, 2)


def sealed_share(folder="."):
    locked, release = (len(pd.read_parquet(f"{folder}/{name}.parquet")) for name in ("locked", "release"))
    return release / (locked + release)


def test_the_smaller_the_cohort_the_more_is_sealed_unless_the_share_is_given():
    options = {"large": (6000,), "middle": (1500,), "small": (800,), "given": (800, "--seal", 0.7)}
    for name, (rows, *more) in options.items():
        assert init(cohort(rows), "--out", name, *more).code == 0
    assert list(map(sealed_share, options)) == pytest.approx([0.5, 0.8, 0.9, 0.7])


def test_a_plan_that_accrues_seals_all_that_the_looks_can_spare():
    table = cohort(300)
    assert init(table, "--accrue-to", 600).code == 0
    plan = load_plan("change-plan.yaml")
    assert (plan.accrual, plan.max_updates, plan.fresh_rows) == (Accrual(600, "quadratic"), 1, False)
    assert (1 - sealed_share()) * table["y_true"].sum() == pytest.approx(25.5, abs=1)
    assert "too small to split" in init(cohort(300)[:6], "--accrue-to", 600, "--out", "few").err


def test_a_plan_for_years_has_budgets_for_ten_and_no_limit_on_updates():
    assert init(cohort(400), "--checks-a-year", 4).code == 0
    plan = load_plan("change-plan.yaml")
    assert (plan.checks_a_year, plan.fresh_rows, plan.max_updates, plan.drift) == (4, True, None, None)
    assert plan.criteria[0].vs == ("previous", "best")
    assert (plan.locked_test_set.max_evaluations, plan.release_test_set.max_evaluations) == (800, 80)
    init(cohort(400), "--checks-a-year", 2, "--max-updates", 7, "--looks", 9, "--out", "given")
    plan = load_plan("given/change-plan.yaml")
    assert (plan.shares, plan.max_updates, plan.locked_test_set.max_evaluations) == (2, 7, 9)


def test_an_approver_signs_a_release_with_no_edit_of_the_plan():
    table, name = cohort(), 'Clinical lead: "A=B"'
    assert init(table, "--approver", f"{name}={run('key', 'new', 'lead.key').out}").code == 0
    assert load_plan("change-plan.yaml").approvals.loosening == 1
    better(table).to_csv("scores.csv")
    assert run("check", "--candidate", "scores.csv", "--by", "Analyst", "--out", "release").code == 4
    assert (
        run("approve", "--out", "release", "--by", name, "--reason", "Reviewed", "--key", "lead.key").code
        == 0
    )


def test_a_patient_is_never_split_across_sets_nor_named_to_the_agent():
    table = cohort(6000).assign(patient_id=np.random.default_rng(0).integers(2000, size=6000))
    assert init(table, "--cluster-by", "patient_id", "--reuse", "sealed").code == 0
    locked, release = (
        set(pd.read_parquet(f"{name}.parquet")["patient_id"]) for name in ("locked", "release")
    )
    assert not locked & release
    assert abs(len(locked) - len(release)) <= 1
    assert "patient_id" not in pd.read_parquet("agent/features.parquet")


def test_sites_are_named_by_the_custodian_and_never_guessed():
    table = cohort(2000).assign(hospital=lambda t: t.index % 20)
    assert "--sites hospital" in init(table, "--cluster-by", "hospital", "--out", "a").out
    assert "names 20 sites" in init(table, "--sites", "hospital", "--out", "b").out
    plans = [load_plan(f"{name}/change-plan.yaml") for name in "ab"]
    assert [(plan.clusters_are, plan.adaptive_floor) for plan in plans] == [
        ("patients", True),
        ("sites", True),
    ]
    assert pd.read_parquet("b/locked.parquet")["hospital"].nunique() == 4
    recurring = table.assign(patient_id=table.index // 2)
    assert "repeat a value of `patient_id`" in init(recurring, "--sites", "hospital", "--out", "c").err


def test_a_column_that_gives_the_label_away_is_withheld_and_missing_levels_are_explained():
    table = cohort()
    table = table.assign(died=table["y_true"].map({0: "alive", 1: "dead"}), days=200 - 100 * table["y_true"])
    told = init(
        table.assign(sex=table["sex"].mask(table.index < 7)), "--subgroup", "Sex", "--drop", "blur"
    ).out
    assert all(text in told for text in ("Withheld `died`", "Withheld `days`", "in 7 rows", "(missing)"))
    assert list(pd.read_parquet("agent/features.parquet")) == ["row_id", "Sex", "risk"]


def test_a_date_that_only_events_have_is_withheld_and_so_is_free_text():
    table = cohort().assign(note=lambda t: "seen " + t["row_id"])
    dates = pd.Series(pd.date_range("2020-01-01", periods=len(table)).strftime("%d/%m/%Y"))
    told = init(table.assign(died_on=dates.where(table["y_true"] == 1))).out
    assert "Withheld `died_on`: alone it foretells" in told
    assert "Withheld `note`: it may name a person" in told


def test_patients_who_recur_are_clustered_unless_that_is_declined():
    table = cohort().assign(patient_id=lambda t: t.index // 3)
    assert "`patient_id` is taken to name 500 patients" in init(table, "--out", "a").out
    assert "as you said" in init(table, "--out", "b", "--independent-rows").out
    assert "no column shows otherwise" in init(cohort(), "--out", "c").out
    assert [load_plan(f"{name}/change-plan.yaml").cluster_by for name in "abc"] == ["patient_id", None, None]


def test_a_plan_that_was_shared_can_be_shared_again():
    init(cohort())
    assert "f" * 63 in run("plan", "share", "agent/change-plan.yaml").out


def test_without_a_seed_each_split_is_another():
    cohort()[["row_id", "y_true", "y_score"]].to_csv("cohort.csv", index=False)
    for folder in "ab":
        assert cli.run(["init", "cohort.csv", "--reuse", "sealed", "--out", folder]) == 0
    first, second = (set(pd.read_parquet(f"{folder}/locked.parquet")["row_id"]) for folder in "ab")
    assert len(first) == len(second) and 0.4 < len(first & second) / len(first) < 0.6


def test_a_typed_table_keeps_its_types_for_the_agent():
    table = cohort().assign(grade=lambda t: t["sex"].map({"F": "1", "M": "0"}), visits=3)
    table.to_parquet("cohort.parquet")
    assert run("init", "cohort.parquet").code == 0
    shared = pd.read_parquet("agent/features.parquet")
    assert (set(shared["grade"]), shared["visits"].dtype) == ({"0", "1"}, np.int64)


def test_columns_are_guessed_asked_for_or_named(monkeypatch, tmp_path):
    table = cohort()[["row_id", "y_true", "y_score"]].set_axis(["ID", "died", "Score"], axis=1)
    unanswered = init(table)
    assert (unanswered.code, "Name it with --y-true" in unanswered.err) == (3, True)
    assert [path.name for path in tmp_path.iterdir()] == ["cohort.csv"]
    assert init(table, "--y-true", "died", "--out", "flag").code == 0
    monkeypatch.setattr("sys.stdin", io.StringIO("died\n"))
    assert "Ids are `ID`, labels `died` and scores `Score`" in init(table, "--out", "asked").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--subgroup", "age"], "no column `age`"),
        (["--subgroup", "risk"], "over 200 levels"),
        (["--subgroup", "y_true"], "cannot be grouped"),
        (["--drop", "age"], "no column `age`"),
        (["--y-score", "y_true"], "three different columns"),
        (["--margin", "2"], "such as 0.02"),
        (["--plan-id", "a b"], "`plan.id` must be"),
        (["--independent-rows", "--cluster-by", "patient_id"], "`--independent-rows`"),
        (["--seal", "80"], "such as 0.8"),
        (["--reuse", "adjusted", "--accrue-to", "600"], "Leave `--reuse` out"),
        (["--reuse", "adjusted", "--checks-a-year", "4"], "Leave `--reuse` out"),
        (["--approver", "lead.key"], "NAME=PUBLIC_KEY"),
        (["--approver", f"Lead={'a' * 64}", "--approver", f"Lead={'b' * 64}"], "one person twice"),
        (["--approver", f"Lead={'a' * 64}", "--approver", f"Deputy={'A' * 64}"], "one key twice"),
    ],
)
def test_a_bad_option_leaves_nothing_behind(tmp_path, options, message):
    ran = init(cohort(), *options)
    assert (ran.code, message in ran.err) == (3, True), ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["cohort.csv"]


def test_nothing_is_overwritten_and_a_mistyped_ledger_starts_no_fresh_budget(tmp_path):
    init(cohort())
    better(cohort()).to_csv("scores.csv")
    assert "overwrites nothing" in init(cohort()).err
    assert "pins another key" in run("submit", "--candidate", "scores.csv", "--ledger", "leger.jsonl").err
    keyed = ("--ledger", "leger.jsonl", "--signing-key", "ledger.jsonl.signing-key")
    assert "this plan has one" in run("submit", "--candidate", "scores.csv", *keyed).err
    assert not list(tmp_path.glob("leger*"))


def test_the_plan_may_be_edited_before_its_first_use_and_is_found_from_elsewhere(tmp_path):
    init(cohort(), "--out", "site")
    plan = tmp_path / "site/change-plan.yaml"
    plan.write_text(plan.read_text().replace("# - {metric", "- {metric"))
    better(cohort()).to_csv("scores.csv")
    assert run("submit", plan, "--candidate", "scores.csv", "--json").json["failed_checks"] == ["PLAN-001"]
    assert run("plan", "adopt", plan).code == 0
    assert run("submit", plan, "--candidate", "scores.csv", "--json").json["looks_used"] == 1
