"""A renewal puts the sealed set aside. Its patients' records can still change, and be erased."""

import pytest

from medagentrx import InputError
from tests.records.ward import GOOD, SAID, Ward, hurting, patients, traces


def with_patients(table):
    return table.assign(patient_id=[f"P{int(id[3:]) // 2}" for id in table["row_id"]])


@pytest.fixture
def renewed(tmp_path):
    ward = Ward(tmp_path / "study", with_patients(patients(3000, 0)), max_updates=1)
    assert ward.check(GOOD).verdict == "ACCEPTED"
    ward.study.add_data(with_patients(ward.arrivals()), scored_by=0)
    assert "inputs.yaml" not in " ".join(ward.study.renew_plan().messages)
    return ward


@pytest.mark.parametrize("column", ["row_id", "patient_id"])
def test_all_of_a_patients_rows_are_erased_from_it(renewed, column):
    theirs = renewed.sealed[:2]
    assert renewed.study.erase_data(theirs[column].iloc[0], **SAID).erased == 2
    assert traces(renewed.folder, *theirs["row_id"], theirs["patient_id"].iloc[0]) == []
    assert renewed.replays()


def test_a_correction_to_it_still_reaches_the_release_that_rests_on_it(renewed):
    sealed = renewed.sealed
    turned = hurting(sealed.assign(y_score=GOOD(sealed)["y_score"]), lambda _: sealed, 200)
    export = renewed.everyone.set_index("row_id")["y_true"]
    export.update(turned.set_index("row_id")["y_true"])
    done = renewed.study.update_data(export.reset_index(), **SAID)
    assert done.corrected == 200 and "release 1" in done.messages[-1]
    (listed,) = (each for each in renewed.study.list_data() if each.changes)
    assert (listed.name, listed.use) == ("release set of revision 1", "none")
    with pytest.raises(InputError, match="not in the study"):
        renewed.study.update_data(patients(5, 7)[["row_id", "y_true"]])
    assert renewed.replays()
