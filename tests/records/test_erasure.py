"""An erased patient leaves no trace, every answer still replays, and a kill leaves it done or undone."""

import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

from medagentrx import InputError, Study
from medagentrx.audit.export import export
from medagentrx.audit.history import state_of
from medagentrx.audit.replay import replay
from medagentrx.guard import Guard, Validation
from medagentrx.protocol.evidence.loader import records_in
from medagentrx.protocol.plans import plan_of
from medagentrx.tables.id_lists import ids_in
from tests.certifying.clinic import onnx_model
from tests.certifying.clinic import patients as with_inputs
from tests.records.ward import BAD, GOOD, SAID, Ward, blurred, hurting, patients, traces
from tests.support import META, run

MARKER, NOTE = 1.2345678912345, "zebra-crossing"
STORED = Path(__file__).parents[1] / "stored"


class Crash(BaseException):
    """Stands for the process dying: nothing in the product may catch it."""


def marked(table, rows):
    table = table.assign(note="none")
    table.loc[rows, ["creatinine", "note"]] = MARKER, NOTE
    return table


@pytest.fixture
def ward(tmp_path, monkeypatch):
    """One marked patient in each set and in a batch. All have been read, corrected and charted."""
    monkeypatch.setattr("medagentrx.store.cache.LEAST_ROWS", 100)
    ward = Ward(tmp_path / "study", marked(patients(1500, 0), range(8)))
    ward.study.add_data(batch := marked(ward.arrivals(300), [5]))
    ward.gone = [*ward.everyone["row_id"][:8], batch["row_id"][5]]
    GOOD(ward.everyone).to_parquet(tmp_path / "candidate.parquet")
    own = pd.concat([patients(400, 8), batch[5:6]])
    Guard(ward.plan).submit(
        tmp_path / "candidate.parquet", META, validation=Validation(candidate=GOOD(own), previous=own)
    )
    ward.study.monitor(), ward.check(BAD)
    ward.study.update_data(hurting(ward.sealed, BAD, 3).assign(creatinine=0.777), **SAID)
    return ward


def test_no_file_holds_the_patients_afterwards(ward, tmp_path):
    before = {Path(each).parts[0] for each in traces(ward.folder, *ward.gone, MARKER, NOTE)}
    assert before >= {"agent", "locked.parquet", "ledger.jsonl.evidence", "ledger.jsonl.tables"}
    spent, done = (
        ward.spent,
        ward.study.erase_data(ward.gone, by="Custodian", reason=f"{ward.gone[0]} asked."),
    )
    assert done.erased == 9 and "backups" in " ".join(done.messages) and ward.spent == spent
    export(ward.ledger, ward.folder / "bundle.zip")
    for folder in (ward.folder, Path(os.environ["XDG_STATE_HOME"])):
        assert traces(folder, *ward.gone, MARKER, NOTE) == []
    assert traces(ward.folder, ward.everyone["row_id"][8])
    for source in (ward.ledger, ward.folder / "bundle.zip"):
        assert (replay(source).looks, replay(source).checks) == (1, 1)

    # The study goes on, and a table that still scores them leaves nothing of them behind.
    ward.look()
    ward.check(GOOD)
    assert sum(ward.rows_read()) == len(ward.sealed) + 300 - ward.sealed["row_id"].isin(ward.gone).sum() - 1
    assert traces(ward.folder, *ward.gone, MARKER, NOTE) == [] and ward.replays()


def test_an_erased_patient_cannot_come_back(ward):
    ward.study.erase_data(ward.gone[0], **SAID)
    for id in (ward.gone[0], f" {ward.gone[0].lower()}"):
        table = patients(300, 5)
        table.loc[17, "row_id"] = id
        with pytest.raises(InputError, match=r"erased from this study.*data row 18"):
            ward.study.add_data(table)
    edits = ward.everyone[:12].assign(creatinine=lambda t: t["creatinine"] + 0.1)[["row_id", "creatinine"]]
    assert "passed over" in ward.study.update_data(edits, **SAID).messages[0]
    with pytest.raises(InputError, match="erased already"):
        ward.study.erase_data(ward.gone[0], **SAID)
    assert traces(ward.folder, ward.gone[0]) == []


def test_one_unknown_id_stops_it_all(ward):
    before = ward.snapshot()
    with pytest.raises(InputError, match="holds no patient 'MRN7'"):
        ward.study.erase_data([ward.gone[0], "MRN7"], **SAID)
    assert ward.snapshot() == before


@pytest.mark.parametrize("named", ["P000007", "MRN100021", "a file"])
def test_every_row_of_the_patient_goes(tmp_path, named):
    table = patients(1500, 0).assign(patient_id=lambda t: [f"P{n // 3:06}" for n in range(len(t))])
    ward = Ward(tmp_path / "study", table)
    (tmp_path / "ids.txt").write_text("patient_id\r\nP000007\r\n")
    given = ("--ids", tmp_path / "ids.txt") if named == "a file" else (named,)
    done = run("data", "erase", *given, "--plan", ward.plan, "--by", "Custodian", "--reason", "Withdrew.")
    assert "Erased 3 rows" in done.out
    assert traces(ward.folder, "P000007", "MRN100021", "MRN100022", "MRN100023") == []
    assert ward.check(GOOD).level and ward.replays()


def test_a_study_of_models_goes_on(tmp_path):
    table, out = with_inputs(3000)[["row_id", "age", "lab", "y_true"]], tmp_path / "study"
    models = [onnx_model(tmp_path / f"v{n}.onnx", [1.0, w]) for n, w in enumerate((0.35, 0.45, 0.5))]
    table.loc[:5, "lab"] = MARKER
    study = Study.create(
        table, out=out, current_model=models[0], inputs=["age", "lab"], max_updates=2, seed=0, quiet=True
    )
    study.submit(model=models[1], model_meta=META)
    assert study.check(model=models[1], model_meta=META).verdict == "ACCEPTED"
    assert traces(out, MARKER)
    study.erase_data(table["row_id"][:6], **SAID)
    assert traces(out, *table["row_id"][:6], MARKER) == []
    assert not study.check(model=models[2], model_meta=META | {"version": "3"}).failed_checks
    assert replay(out / "ledger.jsonl").checks == 2 and traces(out, *table["row_id"][:6], MARKER) == []


def _erase_with_a_crash(folder, ids, step, monkeypatch):
    """Whether it got through. Each write is followed by a sync, and each removal is a step too."""
    calls = count()

    def dying(real):
        def call(*arguments, **named):
            if next(calls) == step:
                raise Crash
            return real(*arguments, **named)

        return call

    with monkeypatch.context() as patched, suppress(Crash):
        for name in ("fsync", "unlink", "replace"):
            patched.setattr(os, name, dying(getattr(os, name)))
        return bool(Study.open(folder).erase_data(ids, **SAID))
    return False


def _an_id_of_each_part(folder):
    state = state_of(folder / "ledger.jsonl")
    task, evidence = plan_of(state.adoption).outcome, folder / "ledger.jsonl.evidence"
    for part, pins in state.pins.items():
        ids, _ = records_in(
            lambda d: (evidence / d).read_bytes(), state.ref_of(part), task.named(pins.endpoints)
        )
        yield max(ids.to_pylist(), key=lambda id: (len(id), id))


@pytest.mark.parametrize(
    ("begun", "stride"),
    [("now", 1), ("in format 1", 7), pytest.param("in format 1", 1, marks=pytest.mark.long)],
)
def test_a_kill_at_any_write_leaves_it_done_or_undone(tmp_path, monkeypatch, another_machine, begun, stride):
    if begun == "now":
        ward = Ward(tmp_path / "study", patients(800, 0)[["row_id", "y_true", "y_score", "creatinine"]])
        ward.study.submit(candidate=ward.everyone[["row_id", "y_score"]], model_meta=META)
    source = tmp_path / "study" if begun == "now" else STORED / "years-1"
    ids = [*_an_id_of_each_part(source)][-2:]
    source = shutil.copytree(source, tmp_path / "source", ignore=shutil.ignore_patterns("candidate*"))
    outcomes, answers = set(), replay(source / "ledger.jsonl").looks
    for step in count(0, stride):
        at = shutil.copytree(source, tmp_path / str(step))
        another_machine()
        if _erase_with_a_crash(at, ids, step, monkeypatch):
            break
        run("ledger", "repair", at / "ledger.jsonl")
        outcomes.add(done := bool(state_of(at / "ledger.jsonl").changes))
        assert [bool(traces(at, id)) for id in ids] == [not done] * 2
        if not done:
            Study.open(at).erase_data(ids, **SAID)
        assert traces(at, *ids) == [] and replay(at / "ledger.jsonl").looks == answers
        shutil.rmtree(at)
    assert outcomes == {False, True}


OLD = sorted({p.parent.relative_to(STORED).as_posix() for p in STORED.glob("**/ledger.jsonl")} - {"format-2"})


@pytest.mark.parametrize("name", OLD)
def test_it_works_on_a_study_that_an_earlier_release_began(name, tmp_path):
    users_own = shutil.ignore_patterns("*.zip", "*.csv", "candidate*")
    folder = shutil.copytree(STORED / name, tmp_path / "study", ignore=users_own)
    receipts = path.read_text().split() if (path := folder / "receipts.txt").exists() else ()
    before, ids = replay(folder / "ledger.jsonl"), [*_an_id_of_each_part(folder)]
    assert Study.open(folder).erase_data(ids, column="row_id", **SAID).erased >= len(ids)
    after = replay(folder / "ledger.jsonl", receipts=receipts)
    assert (after.looks, after.checks, after.corrections) == (before.looks, before.checks, before.corrections)
    assert traces(folder, *ids) == []


def test_evidence_that_an_erasure_did_not_replace_is_still_missed(ward):
    ward.study.erase_data(ward.gone, **SAID)
    scores = ward.entries("check")[-1]["inputs"]["candidate"]["scores"]
    assert run("ledger", "verify", ward.ledger).code == 0
    (ward.folder / "ledger.jsonl.evidence" / scores).unlink()
    assert run("ledger", "verify", ward.ledger).code != 0


@pytest.mark.parametrize(
    "text",
    [
        "A17\nB18\n",
        '\ufeffMRN\r\n\r\n"A17"\r\n B18 ',
        "name,patient_id\nx,A17\ny,B18\n",
        "id;asked\nA17;1\nB18;2",
    ],
)
def test_a_file_of_ids_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "ids.csv").write_text(text, newline="")
    assert ids_in(tmp_path / "ids.csv") == ["A17", "B18"]


def test_erasing_the_whole_batch_that_failed_a_model_does_not_release_it(tmp_path):
    ward = Ward(tmp_path / "study")
    ward.study.add_data(batch := ward.arrivals(1500))

    def uneven(table):
        return GOOD(table).where(~table["row_id"].isin(batch["row_id"]), blurred(2)(table))

    assert ward.check(uneven).verdict == "FAILED"
    with pytest.raises(InputError, match="data retract 1` first"):
        ward.study.erase_data([*batch["row_id"]], **SAID)
    ward.study.retract_data("1", **SAID)
    assert ward.study.erase_data([*batch["row_id"]], **SAID).erased == 1500
    assert ward.check(uneven).verdict == "PENDING"
    ward.study.add_data(ward.arrivals(), reason="After MRN200001 left.")
    assert ward.study.erase_data(ward.sealed["row_id"].iloc[0], **SAID).erased == 1
    assert traces(ward.folder, "MRN200001") == [] and ward.replays()


def test_a_set_is_not_left_without_rows(ward):
    with pytest.raises(InputError, match="leave the locked set with no row"):
        ward.study.erase_data([*ward.locked["row_id"]], **SAID)
    ward.look()


@pytest.mark.parametrize("act", ["add_data", "update_data"])
def test_an_id_in_a_files_name_or_a_reason_never_reaches_the_ledger(tmp_path, act):
    def numbered(table):
        return table.assign(mrn="7" + table["row_id"].str[3:], row_id=table["row_id"] + ".A")

    ward = Ward(tmp_path / "study", numbered(patients(1500, 0)))
    table = numbered(patients(300, 1)) if act == "add_data" else hurting(ward.sealed, BAD, 1)
    row = table["row_id"].iloc[0]
    mrn = f"7{row[3:-2]}"
    table.to_csv(path := tmp_path / f"fix_{mrn}.csv", index=False)
    getattr(ward.study, act)(path, reason=f"Review 2024-17 of {row.lower()}, #{mrn}.")
    entry = ward.entries()[-1]
    assert (entry["name"], entry["reason"]) == ("fix_(id).csv", "Review 2024-17 of (id), #(id).")
    ward.study.erase_data(mrn, **SAID)
    assert traces(ward.folder, mrn, row, row.lower()) == []


@pytest.mark.parametrize(("shared", "erased"), [("UNKNOWN", 1), ("00000000", 1), ("70000000", 40)])
def test_rows_that_lack_a_hospital_number_are_not_one_patient(tmp_path, shared, erased):
    ward = Ward(tmp_path / "study", patients(600, 0))
    batch = ward.arrivals(300).assign(mrn=[shared if n < 40 else f"7{n:07}" for n in range(300)])
    ward.study.add_data(batch)
    assert ward.study.erase_data(batch["row_id"][0], **SAID).erased == erased
    ward.study.add_data(ward.arrivals(300).assign(mrn=[shared if erased == 1 else "71"] * 300))


@pytest.mark.parametrize("text", ["id1\nid2\n", "mrn;\r\nid1;\r\nid2;\r\n", "sep=,\nmrn\nid1,\nid2"])
def test_a_list_keeps_its_first_id_and_may_end_its_lines_with_a_delimiter(tmp_path, text):
    (path := tmp_path / "ids.csv").write_bytes(text.encode())
    assert ids_in(path) == ["id1", "id2"]
