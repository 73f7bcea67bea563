"""Against scores that run the wrong way any candidate passes, however the plan was written."""

import pytest

from medagentrx import InputError, Study
from tests.certifying.clinic import Clinic, patients
from tests.life.years import Hospital
from tests.support import Site, better, cohort, worse


def test_a_plan_by_hand_stops_for_free_and_goes_on_once_they_are_mended(tmp_path):
    table = cohort()
    site = Site(tmp_path, table.assign(y_score=1 - table["y_score"]))
    with pytest.raises(InputError, match="worse than chance"):
        site.check(worse(table))
    assert site.entries("reservation", "pin") == []
    assert site.check(better(table), previous=table).level == 0.025


def test_a_batch_of_them_is_not_added(tmp_path):
    site = Hospital(tmp_path)
    new = site.patients(200)
    with pytest.raises(InputError, match="worse than chance"):
        site.add(new.assign(y_score=1 - new["y_score"]))
    assert site.add(new).rows == 200


def test_a_batch_that_would_stop_every_later_check_is_not_added(tmp_path):
    clinic, new = Clinic(tmp_path), patients(400, 1, "n")
    with pytest.raises(InputError, match="worse than chance"):
        Study.open(clinic.plan).add_data(new.assign(y_true=1 - new["y_true"]))
    assert clinic.check(clinic.model("v2")).level == 0.025
