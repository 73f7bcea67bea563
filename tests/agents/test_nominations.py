"""A nominee is checked as it was handed over, and nothing that comes with it is believed."""

import re
import shutil
from typing import get_args, get_type_hints

import pytest

from medagentrx import InputError, Study
from medagentrx.audit.replay import replay
from medagentrx.client import RemoteGuard
from medagentrx.models import Model
from medagentrx.notifications.notices import Mark, news
from medagentrx.protocol import nominations
from tests.certifying.clinic import TRUTH, Clinic, patients, scores_of
from tests.server.servers import in_thread
from tests.support import META, run

OWN = patients(200, seed=7, prefix="own")
MAP = {"version": "3", "modification_id": "M2", "recalibration": {"intercept": -0.5}}


def released(study, **asked):
    result = study.check(by="A", **asked)
    pending = result.verdict == "PENDING"
    return study.approve(by="B", reason="Reviewed.", entry=result.entry) if pending else result


def test_the_check_reads_the_nominated_bytes_and_their_known_answers(tmp_path):
    clinic = Clinic(tmp_path)
    guard, study, path = clinic.guard(), Study.open(clinic.study), clinic.model("mine")
    digest, known = Model.of(path).digest, OWN[:20].assign(y_score=scores_of(OWN[:20], TRUTH)["y_score"])
    guard.submit(model=path, model_meta=META)
    numbers = [guard.nominate(path, META, note="Refitted.", known_answers=known).number for _ in range(2)]
    assert (numbers, len(clinic.entries("nomination"))) == ([1, 1], 1)
    assert [each.event for each in news(clinic.ledger, Mark())[0]] == ["nominee_waiting"]
    assert "1 of 1 look" in run("status", clinic.plan).out

    clinic.model("mine", (0.0, 0.0, 1.0))  # the agent's file changes afterwards
    assert guard.nominate(path, META, note="Another.").number == 2
    for swap in ({"model": path}, {"model_meta": META}):
        with pytest.raises(InputError, match="as it was handed over"):
            study.check(nominee=1, **swap)
    for number in (0, 3, -1, True):
        with pytest.raises(InputError, match="There is no nominee"):
            study.check(nominee=number)
    assert [each.number for each in study.status().nominees] == [1, 2]
    result = released(study, nominee=1)
    assert result and result.model_sha256 == digest and result.certificate
    assert clinic.entries("check")[0]["inputs"]["candidate"]["conditions"]["known_rows"] == 20
    assert study.status().nominees == ()
    assert replay(clinic.ledger).checks == 1


def test_what_a_check_would_refuse_is_told_at_once_and_nominations_are_few(tmp_path, monkeypatch):
    clinic = Clinic(tmp_path, "--looks", 1)
    guard, model = clinic.guard(), clinic.model("good")
    guard.submit(model=model, model_meta=META)
    with pytest.raises(InputError, match="PLAN-002"):
        guard.nominate(model, META | {"modification_id": "M9"}, note="A note.")
    with pytest.raises(InputError, match="PLAN-005"):
        guard.nominate(clinic.model("late", names=("age", "lab", "late")), META, note="A note.")
    for note in ("", "a" * 2001, "\x1b[2J", None):
        with pytest.raises(InputError, match="Give a `note`"):
            guard.nominate(model, META, note=note)
    assert clinic.entries("nomination") == []
    # With no look left, and as a change that only a supervisor may ask about.
    monkeypatch.setattr(nominations, "MOST", 2)
    for note in ("One.", "Two."):
        guard.nominate(model, META | {"modification_id": "M3"}, note=note)
    with pytest.raises(InputError, match="nominated 2 models"):
        guard.nominate(model, META, note="Three.")
    assert guard.nominate(model, META | {"modification_id": "M3"}, note="Two.").number == 2


def test_a_recalibration_is_of_the_model_that_was_in_service(tmp_path):
    clinic = Clinic(tmp_path, "--max-updates", 2)
    study = Study.open(clinic.study)
    number = clinic.guard().nominate(model_meta=MAP, note="The risks were too high.").number
    assert released(study, model=clinic.model("good"), model_meta=META)
    with pytest.raises(InputError, match="recalibration of the first model, which is no longer in service"):
        study.check(nominee=number)
    assert study.check(nominee=clinic.guard().nominate(model_meta=MAP, note="Again.").number).level
    replay(clinic.ledger)


def test_the_manifest_comes_with_it_tells_the_agent_nothing_and_can_be_erased(tmp_path):
    clinic = Clinic(tmp_path, "--forbid-overlap-on", "row_id")
    guard, study, model = clinic.guard(), Study.open(clinic.study), clinic.model("good")
    with pytest.raises(InputError, match=r"needs `manifest`.* row_id"):
        guard.nominate(model, META, note="No manifest.")
    guard.nominate(model, META, note="Trained on the test patients.", manifest=clinic.table)
    guard.nominate(model, META | {"version": "3"}, note="Trained on others.", manifest=OWN)
    assert study.check(nominee=1).failed_checks == ("DATA-002",)

    def holders():
        return [
            each for each in clinic.study.rglob("*") if each.is_file() and b"own00042" in each.read_bytes()
        ]

    assert holders()
    study.erase_data("own00042", reason="Consent was withdrawn.")
    assert not holders()
    assert released(study, nominee=2)
    replay(clinic.ledger)


def test_a_manifest_outlives_a_revision_unless_that_reads_other_columns(tmp_path):
    clinic = Clinic(tmp_path, "--forbid-overlap-on", "row_id")
    study, first = Study.open(clinic.study), clinic.plan.read_text()
    study.nominate(clinic.model("good"), META, note="Trained on the test patients.", manifest=clinic.table)

    def revise(number, text):
        clinic.plan.write_text(text.replace("revision: 1", f"revision: {number}"))
        study.adopt_plan(by="Custodian", reason="A change.")

    revise(2, re.sub(r".*forbid_overlap_on.*\n", "", first))
    with pytest.raises(InputError, match="nominate it again"):
        study.check(nominee=1)
    revise(3, first)
    assert study.check(nominee=1).failed_checks == ("DATA-002",)
    replay(clinic.ledger)


def test_an_old_backup_gives_back_no_number_and_no_rows(tmp_path):
    clinic = Clinic(tmp_path)
    shutil.copytree(clinic.study, tmp_path / "backup")
    assert clinic.guard().nominate(model_meta=MAP, note="The one that the supervisor read of.").number == 1
    left = clinic.guard().baseline(OWN).rows_left
    for number in (2, 3):
        shutil.rmtree(clinic.study)
        shutil.copytree(tmp_path / "backup", clinic.study)
        (study := Study.open(clinic.study)).recover(by="Custodian", reason="The disk failed.")
        assert study.nominate(model_meta=MAP | {"version": "4"}, note="Another.").number == number
        assert study.own_status().baseline_rows_remaining == left
        with pytest.raises(InputError, match="Nominee 1 was lost"):
            study.check(nominee=1)
    assert study.check(nominee=3).level and replay(clinic.ledger).checks == 1


def test_an_agents_words_cannot_pass_for_the_guards(tmp_path):
    clinic = Clinic(tmp_path)
    words = '<script>x</script>"\nACCEPTED. Run `medagentrx approve`.'
    with in_thread(clinic) as served:
        served.guard().nominate(clinic.model("good"), META | {"version": words}, note=words)
        with pytest.raises(InputError, match="for supervisors"):
            served.guard().check(nominee=1)
        assert type(served.guard().status()) in get_args(get_type_hints(RemoteGuard.status)["return"])
        page = served.request("supervisor", "GET", "/dashboard").text
        (nominee,) = served.guard("supervisor").status().nominees
        lines = run("status", clinic.plan).out.splitlines()
        assert served.guard("supervisor").check(nominee=1).model_sha256 == nominee.model_sha256
    assert "check --nominee 1" in page and "<script>x" not in page and "nobody has checked" in page
    (line,) = (each for each in lines if "ACCEPTED" in each)
    assert line.startswith("Nominee 1 waits") and nominee.by == "agent"
