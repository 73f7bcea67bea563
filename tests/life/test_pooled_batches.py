"""A model is started once for all the batches that a request reads."""

from medagentrx.audit.replay import replay
from medagentrx.store.running import Patients
from tests.certifying.clinic import Clinic, patients
from tests.support import run


def test_a_check_scores_all_its_batches_in_one_run(tmp_path, monkeypatch):
    clinic = Clinic(tmp_path, "--checks-a-year", 4, "--max-gain", 1, table=patients(400))
    for number, rows in enumerate((300, 70, 500), 1):
        patients(rows, number, f"q{number}-").to_csv(path := tmp_path / f"q{number}.csv", index=False)
        assert run("data", "add", path, clinic.plan).code == 0
    runs, scores = [], Patients.scores
    monkeypatch.setattr(Patients, "scores", lambda *given: runs.append(given[1].limits) or scores(*given))
    clinic.check(clinic.model("true"))
    assert [each.seconds for each in runs] == [4 * 600]
    # The replay runs the model on each part alone, and must find that part's stored scores.
    assert replay(clinic.ledger, rerun_models=True).checks == 1
