from datetime import date

import numpy as np
import pytest

from medagentrx import InputError
from medagentrx.plan.model_meta import read_model_meta


def saved(tmp_path, text, encoding="utf-8"):
    (tmp_path / "model.yaml").write_bytes(text.encode(encoding))
    return read_model_meta(tmp_path / "model.yaml")


def test_values_stay_as_they_were_written(tmp_path):
    text = "\ufeffversion: 1.10\r\nmodification_id: no\r\ntrained_at: 2026-01-31\r\nprevious_version: 010\r\n"
    meta = saved(
        tmp_path, text + f"predictions_sha256: {'1' * 61}E10\r\ncard: {{rate: 1e-3, flags: [no, on]}}\r\n"
    )
    assert (meta.version, meta.modification_id, meta.previous_version) == ("1.10", "no", "010")
    assert (meta.trained_at, meta.predictions_sha256) == ("2026-01-31", "1" * 61 + "e10")
    assert meta.card == {"rate": 0.001, "flags": ["no", "on"]}


def test_a_mapping_may_hold_what_python_code_has_at_hand():
    given = {
        "version": 3,
        "modification_id": "M1",
        "trained_at": date(2026, 1, 31),
        "card": {"auc": np.float32(0.5)},
    }
    meta = read_model_meta(given)
    assert (meta.version, meta.trained_at, meta.card) == ("3", "2026-01-31", {"auc": 0.5})


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (
            "version: a\nmodification_id: M1\nversion: b\n",
            "utf-8",
            "line 3: `version` is already set on line 1",
        ),
        ("version: é\nmodification_id: M1\n", "cp1252", "Save it again with the encoding UTF-8"),
        (
            "version: a\nmodification_id: M1\ntrained_at: May\n",
            "utf-8",
            "line 3: `trained_at` must be a date",
        ),
        ("- a\n", "utf-8", "must be a mapping"),
    ],
)
def test_a_fault_is_given_with_its_line(tmp_path, text, encoding, message):
    with pytest.raises(InputError, match=message):
        saved(tmp_path, text, encoding)
