"""The same years for every task, for models that the guard holds, through a server, and under replay."""

import shutil

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from medagentrx import InputError, Study
from medagentrx.audit.replay import ReplayError, replay
from medagentrx.release import check
from tests.audit.test_replay import edit
from tests.certifying.clinic import Clinic, patients, scores_of
from tests.life.years import Hospital, model
from tests.naming import last_check
from tests.outcomes import WORLDS, World
from tests.server.servers import in_thread
from tests.support import AUROC, META, run

TASKS = WORLDS | {"regression": World("regression")}
MODEST = model(0.6)


@pytest.mark.parametrize("name", TASKS)
def test_stages_on_added_rows_measure_what_one_table_of_them_all_gives(tmp_path, name):
    world = TASKS[name]
    first, second = world.cohort(300), world.cohort(2500, 1, "s")
    both, accrual = (
        pd.concat([first, second]),
        {"accrual": {"max_events": 3000, "spending": "obrien_fleming"}},
    )
    staged, whole = world.site(tmp_path / "a", first, performance=accrual), world.site(tmp_path / "b", both)
    assert staged.check(world.scores(first, 0.69)).verdict == "UNDECIDED"
    Study.open(staged.plan).add_data(second)
    ours, theirs = (
        check(staged.plan, candidate=world.scores(both, 0.69), continues=True),
        whole.check(world.scores(both, 0.69)),
    )
    assert [(each.estimate, each.se) for each in ours.criteria] == [
        pytest.approx((each.estimate, each.se)) for each in theirs.criteria
    ]
    assert ours.stage.events[1] > 5 * ours.stage.events[0]
    assert replay(staged.ledger).checks == 2


def test_the_guard_scores_new_patients_with_each_model_that_it_holds(tmp_path):
    clinic = Clinic(tmp_path, "--accrue-to", 2500, "--checks-a-year", 4, "--max-gain", 1, table=patients(400))
    near = clinic.model("near", (1.0, 0.25, 0.01))
    assert clinic.check(near).verdict == "UNDECIDED"
    Study.open(clinic.plan).add_data(patients(2500, 1, "a"))
    with pytest.raises(InputError, match="holds that model, so pass none"):
        check(clinic.plan, model=clinic.model("true"), continues=True)
    near.unlink()
    assert check(clinic.plan, continues=True).certificate

    added = Study.open(clinic.plan).add_data(later := patients(3000, 2, "b"))
    assert (len(added.scored_by), added.messages) == (2, ())
    assert clinic.guard(mode="exact").submit(model=clinic.model("true"), model_meta=META)
    previous, best, *_ = clinic.check(clinic.model("true"), model_meta=META | {"version": "3"}).criteria
    assert (previous.vs, best.vs) == ("previous", "best")

    for found, weights in ((previous, (1.0, 0.25, 0.01)), (best, clinic.FIRST)):
        assert found.comparator == pytest.approx(
            roc_auc_score(later["y_true"], scores_of(later, list(weights))["y_score"]), abs=1e-5
        )
    assert replay(clinic.ledger, rerun_models=True).models_rerun > 8


@pytest.fixture(scope="module")
def served_years(tmp_path_factory):
    """Two quarters, a signed release and a rollback, all through one server that is never restarted."""
    folder = tmp_path_factory.mktemp("served")
    approvals = {"release": 1, "approvers": {"Lead": run("key", "new", folder / "key").out.strip()}}
    years = {"accrual": {"max_events": 900}, "checks_a_year": 4, "release_rows": "fresh"}
    site = Hospital(
        folder, 150, approvals=approvals, performance=years, criteria=[AUROC | {"vs": ["previous", "best"]}]
    )
    with in_thread(site, pad=0) as served:
        agent, supervisor = served.guard(), served.guard("supervisor", free_repeats=True)
        assert supervisor.check(MODEST(site.everyone), META).verdict == "UNDECIDED"
        with pytest.raises(InputError, match="for supervisors"):
            agent.add_data(table := site.patients(1200))
        assert supervisor.add_data(table, by="Custodian").rows == 1200
        with pytest.raises(InputError, match="added already"):
            supervisor.add_data(table)
        everyone = pd.concat([site.everyone, table])
        assert supervisor.check(MODEST(everyone), continues=True).verdict == "PENDING"
        with pytest.raises(InputError, match="not signed"):
            supervisor.approve(entry=last_check(site), by="Lead", reason="Read.")
        assert supervisor.approve(entry=last_check(site), by="Lead", reason="Read.", key=folder / "key")

        served.guard("supervisor", mode="exact").submit(MODEST(everyone), META)
        assert (
            site.rows_read("look"),
            site.entries("look")[0]["observed"]["measurements"][0]["estimate"],
        ) == ([300, 150, 1200], 0)
        assert supervisor.roll_back(by="Lead", reason="Drift.").in_service == "the first model"
    site.revise(2, looks=99)
    Study.open(site.plan).adopt_plan(by="Scientist", reason="More looks.")
    Study.open(site.plan).approve_plan(revision=2, by="Lead", reason="Agreed.", key=folder / "key")
    return site


def test_a_served_life_replays(served_years):
    assert served_years.replays()
    assert [each["caller"] for each in served_years.entries("addition", "rollback")] == ["supervisor"] * 2


FORGERIES = [
    ("check", 0, "verdict", lambda v: "FAILED"),
    ("check", 0, "observed.stage.level", lambda v: 2 * v),
    ("check", 1, "observed.stage.events", lambda v: v[1:]),
    ("check", 1, "observed.beats_best", lambda v: not v),
    ("reservation", 1, "request.continues", lambda v: False),
    ("reservation", 1, "inputs.added", lambda v: []),
    ("reservation", 1, "inputs.best.release", lambda v: None),
    ("addition", 0, "events", lambda v: v + 1),
    ("addition", 0, "inputs.previous.release", lambda v: 1),
    ("approval", 0, "reason", lambda v: "Another."),
    ("rollback", 0, "to", lambda v: 1),
    ("plan", 0, "approvals", lambda v: []),
    ("plan", 0, "approvals.0.reason", lambda v: "Another."),
    ("plan", 0, "plan_text", lambda v: v.replace(": 99\n", ": 999\n")),
]


@pytest.mark.parametrize(
    ("kind", "number", "path", "change"), FORGERIES, ids=[f"{f[0]} {f[2]}" for f in FORGERIES]
)
def test_replay_finds_a_forgery_at_its_entry(served_years, tmp_path, kind, number, path, change):
    ledger = shutil.copytree(served_years.folder, tmp_path / "copy") / "ledger.jsonl"
    seq = edit(ledger, kind, number, path, change)
    with pytest.raises(ReplayError) as caught:
        replay(ledger)
    assert caught.value.seq == seq
