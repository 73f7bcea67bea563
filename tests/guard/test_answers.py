import hashlib

import pandas as pd
import pyarrow as pa
import pytest

from medagentrx import InputError, LedgerError
from medagentrx.criteria import Finding, Severity
from medagentrx.guard import Validation
from tests.support import AUROC, META, Site, better, cohort, scored, validation, worse


def test_exact_mode_tells_the_verdict_and_the_failed_checks(tmp_path):
    site = Site(
        tmp_path, criteria=[AUROC, {"metric": "calibration_slope", "test": "within", "bounds": [0.8, 1.25]}]
    )
    guard = site.guard(mode="exact")
    answers = [
        guard.submit(c, META) for c in (better(site.table), worse(site.table), scored(site.table, 0.3))
    ]
    assert [(d.verdict, d.failed_checks) for d in answers] == [
        ("ACCEPTED", ()),
        *[("FAILED", ("PERF-001", "PERF-003"))] * 2,
    ]
    assert {entry["answer"]["source"] for entry in site.entries("look")} == {"exact"}


def test_validation_data_answer_when_they_agree_and_are_overruled_when_they_do_not(tmp_path):
    site = Site(tmp_path)
    guard = site.guard(noise_scale=0.01, threshold=4)
    calls = [(better, better), (worse, better), (better, better)]
    assert [guard.submit(m(site.table), META, validation=validation(v)).allowed for m, v in calls] == [
        True,
        False,
        True,
    ]
    looks = site.entries("look")
    assert [look["answer"]["source"] for look in looks] == ["validation", "holdout", "validation"]
    first, second, third = (look["draws"]["gamma"] for look in looks)
    assert first == second != third, "gamma is drawn anew once validation data are overruled"
    assert looks[0]["bits"] < 0.1 < 5 < looks[1]["bits"]


def test_a_restart_neither_repeats_a_draw_nor_loses_gamma(tmp_path):
    def draws(site, restart):
        guard = site.guard(seed=3)
        for model in (better, worse, better, worse):
            guard = site.guard() if restart and site.entries() else guard
            guard.submit(model(site.table), META, validation=validation(better))
        return [look["draws"] for look in site.entries("look")]

    running = draws(Site(tmp_path / "running"), restart=False)
    assert running == draws(Site(tmp_path / "restarted"), restart=True)
    assert len({each["comparison"] for each in running}) == 4


def test_validation_labels_and_subgroups_may_be_in_either_table(tmp_path):
    site = Site(tmp_path, performance={"subgroups": {"by": ["sex"], "max_drop": 0.01}})
    own, guard = cohort(seed=4, prefix="v"), site.guard()
    rich, bare = better(own).assign(y_true=own["y_true"], sex=own["sex"]), own[["row_id", "y_score"]]
    for given in (Validation(better(own), own[::-1]), Validation(rich[::-1], bare)):
        guard.submit(better(site.table), META, validation=given)
    first, second = site.entries("look")
    assert first["inputs"]["validation"] == second["inputs"]["validation"]
    assert first["inputs"]["validation"]["test_set"]["keys"].keys() == {"sex"}


def test_a_label_free_failure_is_told_exactly_and_costs_a_look_but_no_bits(tmp_path):
    table = cohort().assign(patient_id=[f"{n:06d}" for n in range(1500)])
    site = Site(tmp_path, table, data={"forbid_overlap_on": ["patient_id"]})
    for used, patient in enumerate((123, 123.0, "123"), 1):
        told = site.guard().submit(better(table), META, pd.DataFrame({"patient_id": [patient]}))
        assert (told.allowed, told.verdict, told.failed_checks, told.looks_used) == (
            False,
            "FAILED",
            ("DATA-002",),
            used,
        )
        assert "123" not in told.reason
    look = site.entries("look")[0]
    assert (look["bits"], look["draws"], look["observed"]["measurements"]) == (0, None, [])


def test_a_training_row_outside_the_rule_and_a_bare_card_are_named(tmp_path):
    site = Site(
        tmp_path,
        data={"training_inclusion": {"field": "age", "op": "ge", "value": 18}},
        update_procedures={"require_model_card_update": True},
    )
    told = site.guard().submit(better(site.table), META, pd.DataFrame({"age": [40, 17]}))
    assert (told.verdict, told.failed_checks) == ("OUTSIDE_PLAN", ("DATA-003", "DOC-001"))


def test_what_differs_from_the_plan_or_the_pins_is_refused_for_free(tmp_path):
    options = {"performance": {"subgroups": {"by": ["sex"], "max_drop": 0.1}}}
    site = Site(tmp_path, plan={"id": "P", "revision": 1, "intended_use_sha256": "a" * 64}, **options)
    table, candidate = site.table, better(site.table)
    candidate.to_parquet(tmp_path / "c.parquet")
    digest = hashlib.sha256((tmp_path / "c.parquet").read_bytes()).hexdigest()
    assert site.guard().submit(tmp_path / "c.parquet", META | {"predictions_sha256": digest}).looks_used == 1
    refusals = [
        ("PLAN-003", {}, {"intended_use_sha256": "b" * 64}),
        ("DATA-001", {"test_set": table[1:]}, {}),
        ("DATA-001", {"test_set": pd.concat([table, cohort(5, prefix="x")])}, {}),
        ("DATA-001", {"test_set": table.assign(sex="F")}, {}),
        ("DATA-006", {"test_set": table, "previous": worse(table)}, {}),
        ("DATA-006", {}, {"predictions_sha256": "c" * 64}),
    ]
    for check, arguments, meta in refusals:
        told = site.guard(**arguments).submit(tmp_path / "c.parquet", META | meta)
        assert (told.verdict, told.failed_checks, told.looks_used) == ("OUTSIDE_PLAN", (check,), 1)
    site.write_plan(looks=500, **options)
    told = site.guard().submit(candidate, META)
    assert (told.failed_checks, told.looks_remaining) == (("PLAN-001",), 19)


def test_comments_and_line_ends_do_not_make_another_plan(tmp_path):
    site = Site(tmp_path)
    site.guard().submit(better(site.table), META)
    site.plan.write_bytes(b"# approved\r\n" + site.plan.read_bytes().replace(b"\n", b"\r\n"))
    assert site.guard().submit(better(site.table), META).looks_used == 2


def test_every_kind_of_table_gives_one_result_and_is_stored_once(tmp_path):
    site = Site(tmp_path)
    candidate = better(site.table).sample(frac=1, random_state=0)
    candidate.to_csv(tmp_path / "c.csv", float_format="%.17g")
    candidate.to_parquet(tmp_path / "c.parquet")
    sources = (
        candidate.set_index("row_id"),
        pa.table(candidate),
        str(tmp_path / "c.csv"),
        tmp_path / "c.parquet",
    )
    for source in sources:
        site.guard().submit(source, META)
    assert len({str(look["observed"]) for look in site.entries("look")}) == 1
    assert len(list((tmp_path / "ledger.jsonl.evidence").iterdir())) == 4  # ids, labels and two models


def test_a_frame_that_changes_between_looks_is_read_afresh(tmp_path):
    site = Site(tmp_path, cohort().assign(row_id=range(1500)))
    guard, candidate = site.guard(mode="exact"), better(site.table)
    assert guard.submit(candidate, META).allowed
    candidate.loc[:, "row_id"] = candidate["row_id"].to_numpy()[::-1].copy()
    assert not guard.submit(candidate, META).allowed


BAD = {
    "lacks 1 of the 1,500 row ids.*r000000": lambda t: {"candidate": better(t)[1:]},
    "1 row whose `row_id` repeats": lambda t: {"candidate": pd.concat([better(t), better(t)[:1]])},
    "is not a probability.*40": lambda t: {"candidate": scored(t, 40)},
    "1,500 rows whose `y_score` is missing": lambda t: {"candidate": scored(t, float("nan"))},
    "cannot be read.*Check the path": lambda t: {"candidate": "absent.parquet"},
    "not ndarray": lambda t: {"candidate": t["y_score"].to_numpy()},
    "`modification_id` is missing": lambda t: {"model_meta": {"version": "1"}},
    "Did you mean `version`": lambda t: {"model_meta": META | {"verison": "1"}},
    "cannot be recorded": lambda t: {"model_meta": META | {"card": {"auc": float("nan")}}},
    "shares 1,500 row ids with the locked set": lambda t: {"validation": Validation(better(t), t)},
    "Neither validation table": lambda t: {"validation": Validation(*[better(cohort(prefix="v"))] * 2)},
    "disagree on `y_true`": lambda t: {
        "validation": Validation(cohort(prefix="v"), cohort(seed=1, prefix="v"))
    },
    "`request_id` must be": lambda t: {"request_id": 7},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause_and_changes_nothing_on_disk(tmp_path, message):
    site = Site(tmp_path)
    guard = site.guard()
    for used in (1, 2):  # without a ledger, then with one
        before = site.snapshot()
        with pytest.raises(InputError, match=message):
            guard.submit(**{"candidate": better(site.table), "model_meta": META} | BAD[message](site.table))
        assert site.snapshot() == before
        assert guard.submit(better(site.table), META).looks_used == used


def test_a_needed_manifest_is_asked_for_by_its_columns(tmp_path):
    site = Site(tmp_path, data={"forbid_overlap_on": ["patient_id"]})
    with pytest.raises(InputError, match=r"Pass `manifest`.*patient_id"):
        site.guard().submit(better(site.table), META)


@pytest.mark.parametrize(
    "options",
    [{"mode": "exact"}, {"mode": "loud"}, {"noise_scale": 0.1}, {"threshold": -1}, {"threshold": "2"}],
)
def test_a_caller_cannot_choose_what_the_plan_fixes_or_what_makes_no_sense(tmp_path, options):
    site = Site(tmp_path, guard={"modes": ["thresholdout"], "noise_scale": 1})
    with pytest.raises(InputError):
        site.guard(**options)


def test_keys_that_are_not_the_ledgers_stop_the_guard_before_a_look_is_spent(tmp_path):
    site = Site(tmp_path)
    site.guard().submit(better(site.table), META)
    with pytest.raises(InputError, match="Leave `seed` out"):
        site.guard(seed=1).submit(better(site.table), META)
    (tmp_path / "ledger.jsonl.noise-key").write_text("00" * 32)
    with pytest.raises(LedgerError, match=r"Restore ledger\.jsonl\.noise-key"):
        site.guard().submit(better(site.table), META)
    assert len(site.entries("reservation")) == 1


def test_all_that_the_guard_writes_is_for_its_owner_alone(tmp_path):
    site = Site(tmp_path)
    site.guard().submit(better(site.table), META)
    written = [path for path in tmp_path.rglob("*") if path not in (site.plan, site.previous)]
    assert len(written) > 5
    assert all(path.stat().st_mode & 0o077 == 0 for path in written)
    assert all(path.relative_to(tmp_path).parts[0].startswith("ledger.jsonl") for path in written)


def test_a_finding_from_the_agents_side_is_recorded_as_such_for_free(tmp_path):
    site = Site(tmp_path)
    guard = site.guard()
    guard.report(Finding(Severity.BLOCKER, "It reads the test labels.", validator="llm_critic"), META)
    (entry,) = site.entries("report")
    assert (entry["reported_by"], entry["outcome"], guard.looks_remaining()) == (
        "agent",
        "blocked_before_running",
        20,
    )
