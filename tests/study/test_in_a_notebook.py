"""A study that is made from frames, and kept open while other things happen."""

import shutil

import pytest

from medagentrx import InputError, LedgerError, Study
from tests.certifying.clinic import INPUTS, Clinic, onnx_model, patients, scores_of
from tests.support import META, Site, better


def test_a_study_that_is_kept_open_goes_on_after_another_process_recovers_it(tmp_path):
    clinic = Clinic(tmp_path)
    study, model = Study.open(clinic.plan), clinic.model("v3")
    backup = shutil.copytree(clinic.study, tmp_path / "backup")
    study.submit(model=model, model_meta=META)
    shutil.rmtree(clinic.study)
    shutil.copytree(backup, clinic.study)
    with pytest.raises(LedgerError):
        study.looks_remaining()
    Study.open(clinic.plan).recover(by="Custodian", reason="The disk failed.")
    assert study.looks_remaining() == 19


def test_known_answers_may_be_a_frame(tmp_path):
    own = patients(20, 3, "own")
    answers = own.assign(y_score=scores_of(own, Clinic.FIRST)["y_score"])
    first = onnx_model(tmp_path / "v1.onnx", list(Clinic.FIRST))
    options = {"current_model": first, "inputs": list(INPUTS), "quiet": True}
    with pytest.raises(InputError, match="known answers"):
        Study.create(patients(), out=tmp_path / "a", known_answers=answers.assign(lab=0.0), **options)
    assert (
        Study.create(patients(), out=tmp_path / "b", known_answers=answers, **options).looks_remaining() == 20
    )


def test_a_table_is_found_after_a_change_of_folder(tmp_path, monkeypatch):
    site = Site(tmp_path / "study")
    monkeypatch.chdir(site.folder)
    study = Study.open(".", previous="previous.parquet")
    monkeypatch.chdir(tmp_path)
    assert study.submit(better(site.table), META).looks_used == 1
