import pytest

from medagentrx.criteria.label_free.overlap import overlaps
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.trial import Training
from tests.criteria.trials import text


def overlap(locked, trained):
    rows = Rows(text(range(len(locked))), {"patient": text(locked)})
    return overlaps(("patient",), Training(len(trained), {"patient": text(trained)}), rows)


@pytest.mark.parametrize(
    "spellings",
    [
        ("000123", "123"),
        ("000123", "123.0"),
        ("123", " 123 "),
        ("ab-7", "AB-7"),
        ("0", "0.0"),
        ("1005", "1005,0"),
        ("1000", "1,000"),
        ("1200000000000000", "1.2E+15"),
        ("P-0123", "p123"),
        ("123-45-6789", "123456789"),
    ],
)
def test_doubt_counts_as_a_match(spellings):
    for locked, trained in (spellings, spellings[::-1]):
        (reason,) = overlap([locked, "x"], ["y", trained, "1e+20"])
        assert reason.check == "DATA-002"


@pytest.mark.parametrize(
    ("locked", "trained"),
    [("123", "1230"), ("100", "1"), ("1.5", "15"), ("0", None), ("9007199254740993", "9007199254740992")],
)
def test_other_patients_do_not_match(locked, trained):
    assert not overlap([locked], [trained])


def test_numbers_that_are_parted_otherwise_are_other_patients():
    assert not overlap(["1-23"], ["12-3"])


def test_blind_spot_ids_that_were_dealt_anew_in_the_same_form_do_not_match():
    assert not overlap(["P-1", "P-2"], ["Q-1", "P-7"])


def test_the_message_counts_rows_and_names_no_patient():
    (reason,) = overlap(["secret", "other"], ["secret", "secret", "new"])
    assert "2 of 3 training rows" in reason.message
    assert "secret" not in reason.message


def test_a_suffix_counts_only_after_a_separator():
    assert overlap(["P7", "P8"], ["P7_v2", "P9_v2"])
    assert not overlap(["P7", "P8"], ["P7x", "P9x"])
