"""An alarm or a withdrawal belongs to the model, and no routine act washes it away."""

import math
from itertools import product

import numpy as np
import pytest
from scipy.special import expit

from medagentrx import InputError, Study
from medagentrx.audit.history import status
from medagentrx.audit.replay import replay
from medagentrx.protocol.monitor import price
from medagentrx.protocol.monitor.charts import Chart
from tests.certifying.clinic import TRUTH, Clinic, patients, scores_of
from tests.support import META, run

WHO = {"by": "Clinical lead", "reason": "Seen on the ward."}


@pytest.fixture
def clinic(tmp_path):
    found = Clinic(tmp_path, "--max-updates", 4, "--max-shift", 1, "--max-gain", 1, "--margin", 0.05)
    assert found.check(found.model("v2"))
    return found


def drifted(clinic):
    new = patients(800, 1, "n")
    risk = expit(new[["age", "lab", "dose"]].clip(upper=3) @ TRUTH + 1)
    Study.open(clinic.plan).add_data(
        new.assign(y_true=(np.random.default_rng(0).random(800) < risk) * 1), to="locked"
    )
    assert Study.open(clinic.plan).monitor().alarms


def gate(clinic):
    out = clinic.folder / f"out-{len(clinic.ledger.read_bytes())}"
    assert run("model", "export", clinic.ledger, "--out", out).code == 0
    return run(
        "model", "verify", out / "model.onnx", "--public-key", clinic.study / "public-key.txt", "--json"
    ).json["state"]


def test_an_alarm_ends_only_with_a_persons_word_and_comes_back_with_its_model(clinic):
    drifted(clinic)
    result = clinic.check(clinic.model("v3", TRUTH * 0.99), model_meta=META | {"version": "3"})
    assert (result.verdict, result.warnings[0], gate(clinic)) == ("PENDING", "LIFE-008", "alarmed")
    assert Study.open(clinic.plan).approve(entry=result.entry, **WHO) and gate(clinic) == "current"
    Study.open(clinic.plan).roll_back(**WHO)
    assert (gate(clinic), len(status(clinic.ledger).alarms)) == ("alarmed", 1)
    assert replay(clinic.ledger).checks == 2


def test_a_withdrawn_model_does_not_return_on_the_rows_that_it_had_passed(clinic):
    Study.open(clinic.plan).roll_back(**WHO)
    result = clinic.check(clinic.model("again"), model_meta=META | {"version": "new name"})
    assert (result.verdict, "was withdrawn on" in result.messages[0]) == ("PENDING", True)


def test_a_model_that_was_released_twice_is_withdrawn_as_a_whole(clinic):
    assert clinic.check(clinic.model("again"))
    Study.open(clinic.plan).roll_back(**WHO)
    assert status(clinic.ledger).in_service == 0
    assert replay(clinic.ledger).checks == 2


def test_a_second_rollback_does_not_bring_back_what_the_first_withdrew(clinic):
    assert clinic.check(clinic.model("v3", TRUTH * 0.99)) and clinic.check(clinic.model("v2 again"))
    study = Study.open(clinic.plan)
    study.roll_back(**WHO)
    study.roll_back(**WHO, release=2)
    assert (study.status().in_service, replay(clinic.ledger).checks) == (0, 3)


def test_a_withdrawn_model_that_is_saved_anew_waits_too(clinic):
    Study.open(clinic.plan).roll_back(**WHO)
    result = clinic.check(clinic.model("saved anew", TRUTH * 1.0001), model_meta=META | {"version": "3"})
    assert (result.verdict, "passed these tests too" in result.messages[0]) == ("PENDING", True)


def test_the_first_model_does_not_return_unseen_after_an_alarm(tmp_path):
    clinic = Clinic(tmp_path, "--checks-a-year", 4, "--max-shift", 1, "--max-gain", 1, "--margin", 0.1)
    study = Study.open(clinic.plan)
    drifted(clinic)
    held = clinic.check(clinic.model("v2", (1.0, 0.26, 0.0)))
    assert study.approve(entry=held.entry, **WHO)
    study.add_data(patients(3000, 2, "later"))  # on which the first model has no scores to be known by
    result = clinic.check(clinic.model("first", Clinic.FIRST), model_meta=META | {"version": "3"})
    assert (result.verdict, "left service under an alarm" in result.messages[0]) == ("PENDING", True)


def test_a_batch_must_give_the_scores_that_it_logs(clinic):
    new = patients(300, 1, "n")
    old, now = (scores_of(new, each)["y_score"] for each in (Clinic.FIRST, TRUTH))
    new["y_score"] = now.where(new.index > 100, old).where(new.index != 5).round(4)
    with pytest.raises(InputError, match="wrong join"):
        Study.open(clinic.plan).add_data(new.assign(lab=new["lab"].to_numpy()[::-1]))
    assert Study.open(clinic.plan).add_data(new).rows == 300


def charts(alarmed):
    keys = product(("above_expected", "below_expected"), (None, "sex=F", "sex=M", "site=a"))
    return [
        Chart(kind, subgroup=name, value=n, alarm_at=at or None)
        for n, ((kind, name), at) in enumerate(zip(keys, alarmed, strict=True))
    ]


def test_one_fault_in_every_subgroup_costs_about_what_one_alarm_does():
    raised, bits = price.told(charts([1] * 4 + [0] * 4), (), gap=False)
    assert (raised, bits < 6) == ((0,), True)
    some = charts([0, 1, 1, 0, 0, 0, 0, 0])
    assert price.told(some, (), gap=False)[0] == (2,)
    assert price.told(some, {some[2].key}, gap=False)[0] == (1,)


def test_the_chances_of_all_that_a_run_can_tell_sum_to_at_most_one():
    found = dict(price.told(charts(each), (), gap=False) for each in product((0, 1), repeat=8))
    assert 0.95 < math.fsum(2**-bits for bits in found.values()) <= 1
