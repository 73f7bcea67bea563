"""Where a formal check reads the rows of the looks, their true results stay closed until asked for."""

import re
from html import unescape

import numpy as np
import pandas as pd

from medagentrx.audit.replay import Replayed
from medagentrx.report.audit import Confirmation
from medagentrx.server.dashboard.faults import Faults
from medagentrx.server.dashboard.visitor_view import VisitorView
from medagentrx.server.dashboard.watch import Watch
from tests.life.years import BAD, Hospital
from tests.report.sites import blurred
from tests.server.dashboard.hosting import hosted, text_of
from tests.support import AUROC, META, Site, better, cohort, fingerprint, run, validation, worse

TABLE = cohort(600)
CRITERIA = [AUROC, {"validator": "multi_calibration"}]
QUERIES = ("severity=info", "mode=and", "validator=PERF-001", "validator=multi_calibration&severity=info")


def twin(folder, labels):
    """So much noise that the answers follow from the seed alone."""
    site = Site(folder, TABLE.assign(y_true=labels), criteria=CRITERIA, data={"reuse": "adjusted"})
    guard, told = site.guard(seed=3, noise_scale=1e6), []
    for n, model in enumerate((better, worse, blurred(0.3), better)):
        own = validation(model, n=300) if n > 1 else None
        told.append(guard.submit(model(TABLE), META | {"version": f"1.{n % 3}"}, validation=own).allowed)
    told.append(guard.submit(worse(TABLE), META, ask="better").allowed)
    # Refused, so it tells nothing of the labels, and yet it has a report that lists the looks.
    site.check(better(TABLE), META | {"version": "1.0", "modification_id": "unlisted"})
    return site, told


def crawled(client):
    """Every page and file that links lead to, less the times and the hashes."""
    pages, waiting = {}, ["/dashboard", *(f"/dashboard/findings?{query}" for query in QUERIES)]
    while waiting:
        if (path := waiting.pop()) not in pages:
            reply = client.get(path)
            assert reply.status_code == 200, path
            links = map(unescape, re.findall('href="(/dashboard[^"]*)"', reply.text))
            waiting += (link.split("?next=")[0] for link in links)
            pages[path] = re.sub(r"[0-9a-f]{12,}|\d{4}-\d\d-\d\d[ T][\d:.]+", "", reply.text)
    return pages


def test_two_studies_that_differ_only_in_labels_give_the_same_closed_pages(tmp_path):
    shuffled = np.random.default_rng(0).permutation(TABLE["y_true"])
    (one, told), (other, told_too) = twin(tmp_path / "a", TABLE["y_true"]), twin(tmp_path / "b", shuffled)
    assert told == told_too and set(told) == {True, False}
    verdicts = [[look["verdict"] for look in site.entries("look")] for site in (one, other)]
    assert verdicts[0] != verdicts[1]
    with hosted(one.ledger, role="supervisor") as first, hosted(other.ledger, role="supervisor") as second:
        closed = crawled(first)
        assert closed == crawled(second)
        assert {"/dashboard/runs/3", "/dashboard/runs/12?download=report.html"} <= set(closed)
        for client in (first, second):
            client.post("/dashboard/open")
        for path in ("", "/runs/3", "/runs/12", "/runs/12?download=report.html", "/findings"):
            assert len({len(text_of(client.get(f"/dashboard{path}"))) for client in (first, second)}) == 2, (
                path
            )


def test_opening_takes_a_warning_holds_for_one_session_and_is_on_record(tmp_path):
    site = Site(tmp_path, TABLE)
    site.guard().submit(worse(TABLE), META)

    def is_open(**options):
        return "<svg" in client.get("/dashboard/runs/3", **options).text

    with hosted(site.ledger, role="supervisor") as client:
        warning = client.get("/dashboard/open", params={"next": "/dashboard/runs/3"})
        assert "voids the stated error rate" in warning.text and not is_open()
        assert client.post("/dashboard/open", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
        assert not is_open() and not site.entries("disclosure")
        opened = client.post("/dashboard/open", data={"next": "/dashboard/runs/3"})
        assert opened.headers["location"] == "/dashboard/runs/3" and is_open()
        assert "voids the stated error rate" in client.get("/dashboard/findings").text
        assert [each["caller"] for each in site.entries("disclosure")] == ["the-supervisor"]

        another = {"Authorization": "Bearer auditor-token"}
        assert not is_open(headers=another)
        assert "opened the true results of looks" in client.get("/dashboard", headers=another).text
        client.post("/dashboard/close")
        assert not is_open()
        client.post("/dashboard/open")
        client.post("/dashboard/sign-in", data={"token": "supervisor-token"})
        assert not is_open()
    assert "LIFE-007" in site.check(better(TABLE)).warnings and run("ledger", "replay", site.ledger).code == 0


def test_an_opening_that_cannot_be_recorded_opens_nothing(tmp_path):
    site = Site(tmp_path, TABLE)
    site.guard().submit(worse(TABLE), META)
    (tmp_path / "ledger.jsonl.signing-key").unlink()
    with hosted(site.ledger, role="supervisor") as client:
        assert client.post("/dashboard/open").status_code == 503
        assert "<svg" not in client.get("/dashboard/runs/3").text


def test_an_opening_does_not_reach_looks_at_patients_who_come_later(tmp_path):
    site = Hospital(tmp_path, sealed=0)
    site.guard().submit(BAD(site.everyone), META)
    with hosted(site.ledger, opened=True) as client:
        assert 'id="opened"' in client.get("/dashboard").text
        site.add(100, to="locked")
        site.guard().submit(BAD(site.everyone), META)
        last = f"/dashboard/runs/{site.entries('look')[-1]['seq']}"
        assert "<svg" not in client.get(last).text
        client.post("/dashboard/open")
        assert "<svg" in client.get(last).text
    assert [len(each["sets"]) for each in site.entries("disclosure")] == [1, 2]


def test_what_a_look_was_told_is_shown_and_so_is_a_formal_check(tmp_path):
    site = Site(tmp_path, TABLE, data={"forbid_overlap_on": ["patient_id"]})
    others = cohort(9, prefix="t")[["patient_id"]]
    site.guard(mode="exact").submit(worse(TABLE), META, others)
    site.guard().submit(worse(TABLE), META, TABLE[["patient_id"]])
    entry = site.check(worse(TABLE), manifest=others).entry
    with hosted(site.ledger) as client:
        exact, overlapping, check = (client.get(f"/dashboard/runs/{seq}").text for seq in (3, 5, entry))
    assert "PERF-001" in exact and "<svg" not in exact
    assert "DATA-002" in overlapping and "<svg" in check


def closed_in(site):
    return set(Watch(site.ledger, Faults(site.ledger)).view().closed.looks)


def test_a_sealed_set_opens_the_looks_until_a_revision_drops_it(tmp_path):
    site = Site(tmp_path, TABLE, release=cohort(600, seed=1, prefix="s"))
    site.guard().submit(worse(TABLE), META)
    with hosted(site.ledger, opened=True) as client:
        assert "<svg" in client.get("/dashboard/runs/3").text and not site.entries("disclosure")
    site.write_plan(plan={"id": "TEST", "revision": 2})
    assert run("plan", "adopt", site.plan).code == 0
    assert closed_in(site) == {3}


def test_a_secondary_holdout_that_both_read_closes_the_looks_despite_a_sealed_set(tmp_path):
    second, validator = cohort(600, seed=2, prefix="h"), "honest_eval.secondary_holdout"
    site = Site(
        tmp_path,
        TABLE,
        release=cohort(600, seed=1, prefix="s"),
        criteria=[AUROC, {"validator": validator, "in_looks": True}],
        data={"secondary_holdout": {"sha256": fingerprint(second)}},
    )
    site.guard(secondary_holdout=second).submit(better(pd.concat([TABLE, second])), META)
    assert closed_in(site) == {site.entries("look")[0]["seq"]}


def test_a_look_that_arrives_while_a_page_is_made_is_closed_too(tmp_path):
    site = Site(tmp_path, TABLE)
    watch, guard = Watch(site.ledger, Faults(site.ledger)), site.guard()
    guard.submit(worse(TABLE), META)
    visible = VisitorView(watch.view())
    guard.submit(worse(TABLE), META)
    later = watch.view().moments[-1]
    assert later.line.slack < 0 and visible.shown(later).line.slack is None
    assert visible.candidates() == visible.validators() == []
    remarks = Replayed(None, 2, 0, 0, (3, 5), ("entry 3 was decided by an earlier method.",))
    kept = visible.audit(Confirmation("replayed", None, remarks)).replayed
    assert kept.borderline == kept.corrections == ()
