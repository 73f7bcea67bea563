"""A supervised refit runs apart from the labels."""

import os

import pytest

from medagentrx import InputError
from tests.honest.study import Study, quick
from tests.models.sandboxes import needs_sandbox

NINE = ("refits: 20", "refits: 9")


@needs_sandbox
def test_a_pipeline_cannot_read_the_studys_folder_and_spends_nothing_by_trying(tmp_path):
    study = Study(tmp_path, NINE)
    study.locked.to_csv(labels := tmp_path / "labels.csv")

    def careless(*data):
        labels.read_text()
        return quick(*data)

    with pytest.raises(InputError, match=r"failed on the training data\. FileNotFoundError") as caught:
        study.check(study.controls(careless), pipeline=careless)
    assert "in careless" in caught.value.__notes__[0] and not study.ledger.exists()


@needs_sandbox
def test_a_pipeline_that_crashes_leaves_the_supervisor_standing(tmp_path):
    study = Study(tmp_path, NINE)
    table = study.controls()
    with pytest.raises(InputError, match=r"failed in the sandbox \(crash\).*exit status 3"):
        study.check(table, pipeline=lambda *data: os._exit(3))
    assert study.check(table, pipeline=quick, n_jobs=2).verdict == "ACCEPTED"


def test_without_bubblewrap_the_pipeline_is_not_run(tmp_path, monkeypatch):
    study = Study(tmp_path, NINE)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="apt-get install bubblewrap"):
        study.check(study.controls(), pipeline=lambda *data: os.abort())
