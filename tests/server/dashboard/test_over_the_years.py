"""Stages, added patients, alarms, rollbacks and looser plans, on a dashboard that stays up throughout."""

from medagentrx import Study
from tests.life.years import BAD, EQUAL, FIRST, GOOD, Hospital
from tests.server.dashboard.hosting import hosted, text_of
from tests.support import AUROC


def test_a_check_in_stages_says_where_it_stands(tmp_path):
    site = Hospital(tmp_path, sealed=200, performance={"accrual": {"max_events": 900}})
    first = site.check(EQUAL)
    assert first.verdict == "UNDECIDED"
    with hosted(site.ledger) as client:

        def said(path=""):
            return text_of(client.get(f"/dashboard{path}"))

        assert "is undecided. It waits for new patients" in said() and "○ undecided" in said("/cards")
        assert 'id="since"' not in client.get(f"/dashboard/runs/{first.entry}").text
        site.add(200)
        assert "New patients are ready for it" in said() and "200 the formal check alone" in said("/patients")
        second = site.go_on(EQUAL)
        assert f"The next stage or check is in entry {second.entry}" in said(f"/runs/{first.entry}")
        site.revise(2)
        Study.open(site.plan).adopt_plan(end_checks=[second.entry])
        assert "It cannot be continued" in said(f"/cards/{second.entry}")


def test_a_release_is_followed_to_its_alarm_its_rollback_and_a_looser_plan(tmp_path):
    site = Hospital(tmp_path, sealed=1200)
    released = site.check(GOOD)
    with hosted(site.ledger) as client:

        def said(path=""):
            return text_of(client.get(f"/dashboard{path}"))

        assert "as in service: version 2 , release 1" in said()
        assert "Nothing is charted yet" in said("/patients")
        assert "lets this model go into service" in said(f"/runs/{released.entry}")
        site.add(600, BAD, before=FIRST)
        assert Study.open(site.plan).monitor().alarms
        assert all("Roll back" in said(path) for path in ("", "/releases", "/patients"))
        assert "Alarm since" in said(f"/runs/{released.entry}")

        # The batch is sealed, so its charts wait for an entry that says who saw them.
        before = site.entries()
        closed = client.get("/dashboard/patients", headers={"Authorization": "Bearer supervisor-token"}).text
        assert (
            "voids its stated error rate" in closed and "<svg" not in closed and "Observed is" not in closed
        )
        assert "Open the charts" in closed and "/dashboard/rollback" in closed
        assert "Open the charts" not in said("/patients")
        assert client.post("/dashboard/patients").status_code == 403
        assert site.entries() == before
        client.post("/dashboard/patients", headers={"Authorization": "Bearer supervisor-token"})
        assert [(each["caller"], each["of"]) for each in site.entries("disclosure")] == [
            ("the-supervisor", "charts")
        ]
        assert "It reached its limit at patient" in said("/patients")

        Study.open(site.plan).roll_back(by="Clinical lead", reason="A <b>broken</b> input.")
        assert "On record as in service: the model that the study began with" in said()
        left = "Left to do: take version 2 out of service, and put the model that the study began with back"
        assert left in said() and "The guard deploys nothing" in said("/releases")
        for path in ("/releases", f"/runs/{released.entry}", f"/cards/{released.entry}"):
            assert "A &lt;b&gt;broken" in said(path) and "olled back" in said(path)
            assert "go into service" not in said(path)
        assert all("✓ accepted ✕ rolled back since" in said(path) for path in ("", "/cards"))

        site.revise(2, criteria=[AUROC | {"margin": 0.05}])
        Study.open(site.plan).adopt_plan(by="Quality lead", reason="Too strict.")
        later = site.check(GOOD, "3")
        for path in ("", "/releases", f"/runs/{later.entry}", f"/cards/{later.entry}.md"):
            assert "easier to pass" in said(path) and "Too strict." in said(path), path
        assert "easier to pass" not in said(f"/runs/{released.entry}")
