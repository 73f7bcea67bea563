import base64
import re
import shutil
from html import unescape

import pytest

from ledger_store import chain
from ledger_store.reader import Reader
from medagentrx.audit.findings import Findings
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.report import write_check_report
from medagentrx.server.dashboard import pages, watch
from medagentrx.server.dashboard.faults import Faults
from tests.explanation.cases import equal
from tests.report.browser import chromium, overflows, tab
from tests.report.sites import SCRIPT, searched
from tests.server.dashboard.hosting import hosted, text_of
from tests.support import AUROC, META, Site, better, cohort, worse


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(1) or real(*arguments))
    return calls


def test_it_opens_before_the_first_look_and_follows_the_ledger(site):
    with hosted(site.ledger) as client:
        for path in ("", "/findings", "/cards", "/verification"):
            assert "no entries yet" in client.get(f"/dashboard{path}").text.lower()
        guard = site.guard()
        for left in (19, 18):
            guard.submit(candidate=better(site.table), model_meta=META)
            assert f"Looks left {left} " in text_of(client.get("/dashboard"))
        entry = site.check(better(site.table)).entry
        assert "Alpha left 0 0.025 spent in 1 check" in text_of(client.get("/dashboard"))
        write_check_report(site.ledger, entry, site.folder / "out")
        card = client.get(f"/dashboard/cards/{entry}.md")
        assert card.text == (site.folder / "out/model-card.md").read_text()
        assert card.headers["content-disposition"].startswith("attachment")


def test_a_downloaded_card_holds_its_figure(tmp_path):
    site = Site(tmp_path, cohort(400), criteria=[{"validator": "multi_calibration"}])
    entry = site.check(better(site.table)).entry
    write_check_report(site.ledger, entry, tmp_path / "out")
    with hosted(site.ledger) as client:
        card = client.get(f"/dashboard/runs/{entry}?download=model-card.md").text
    (inside,) = re.findall(r"!\[.*]\(data:image/svg\+xml;base64,(.*)\)", card)
    assert base64.b64decode(inside) == (tmp_path / "out/model-card.svg").read_bytes()


def test_a_page_decodes_only_new_entries_and_reads_only_its_own_evidence(site, monkeypatch):
    guard = searched(site)
    folded, read = counting(monkeypatch, watch, "event_of"), counting(monkeypatch, Reader, "evidence")
    with hosted(site.ledger) as client:
        for path in ("", "", "/findings", "/cards", "/verification"):
            assert client.get(f"/dashboard{path}").status_code == 200
        assert (len(folded), len(read)) == (10, 0)
        guard.submit(candidate=better(site.table), model_meta=META)
        for _ in range(2):
            assert client.get("/dashboard/runs/11").status_code == 200
        assert (len(folded), len(read)) == (12, 4)


def test_once_a_ledger_is_read_ahead_only_new_lines_are_parsed(site, monkeypatch):
    guard, watched = searched(site), watch.Watch(site.ledger, Faults(site.ledger))
    watched.read_ahead()
    guard.submit(candidate=better(site.table), model_meta=META)
    parsed = counting(monkeypatch, chain, "read_line")
    assert watched.view().head.length == 12 and watched.view() is watched.view()
    assert watched.run(3)[0].entry.fields == site.entries()[3] and len(parsed) == 2


def test_a_run_shows_who_agrees_and_keeps_two_models_of_one_version_apart(tmp_path):
    site = Site(tmp_path, criteria=[{"validator": "multi_calibration"}])
    guard = site.guard()
    for model in (worse, better):
        guard.submit(candidate=model(site.table), model_meta=META)
    with hosted(site.ledger, opened=True) as client:
        assert "Only multi_calibration blocks" in client.get("/dashboard/runs/3").text
        assert "No validator or check blocks" in client.get("/dashboard/runs/5").text
        guard.report(Finding(Severity.BLOCKER, "It reads the future.", validator="llm_critic"), META)
        said = text_of(client.get("/dashboard/runs/3"))
        assert "Only multi_calibration blocks" in said and "llm_critic the agent, unconfirmed" in said


def test_an_accepted_model_is_not_blocked_by_another_model_a_refusal_or_a_report(tmp_path):
    locked, sealed = cohort(), cohort(seed=1, prefix="s")
    site = Site(
        tmp_path, locked, looks=1, release=sealed, criteria=[AUROC, {"validator": "multi_calibration"}]
    )
    guard = site.guard()
    guard.submit(worse(locked), META)
    assert guard.submit(worse(locked), META).failed_checks == ("DATA-004",)
    for name in ("llm_critic", "dist_shift"):
        guard.report(Finding(Severity.BLOCKER, "It reads the future.", validator=name), META)
    result = site.check(better(sealed), previous=sealed, release_set=sealed, test_set=locked)
    assert result.verdict == "ACCEPTED"
    with hosted(site.ledger) as client:
        accepted, look, report = (
            text_of(client.get(f"/dashboard/runs/{entry}"))
            for entry in (result.entry, site.entries("look")[0]["seq"], site.entries("report")[0]["seq"])
        )
        flagged = text_of(client.get("/dashboard/findings"))
    assert "No validator or check blocks" in accepted and "DATA-004" not in accepted + flagged
    assert "PERF-001 (AUROC) the guard, linked by version alone" in accepted
    assert "dist_shift the agent, unconfirmed" in accepted
    assert "2 validators and checks agree" in look
    assert "holds no scores" in report and "agree in blocking" not in report
    assert "2 2 flags from the guard" in flagged


def test_an_accepted_models_page_says_that_its_blocker_was_in_another_entry(tmp_path):
    site = Site(tmp_path, data={"forbid_overlap_on": ["patient_id"]})
    site.guard().preflight(better(site.table), META, site.table[["patient_id"]])
    result = site.check(better(site.table), manifest=cohort(9, prefix="t")[["patient_id"]])
    with hosted(site.ledger) as client:
        said = text_of(client.get(f"/dashboard/runs/{result.entry}"))
    assert "accepted the candidate. In other entries, its scores were blocked by DATA-002" in said


def test_two_releases_of_one_version_are_shown_apart(tmp_path):
    site = Site(tmp_path, max_updates=2)
    first = better(site.table)
    second = first.assign(y_score=first["y_score"] * 0.99)
    results = site.check(first), site.check(second, previous=first, test_set=site.table)
    assert [each.verdict for each in results] == ["ACCEPTED"] * 2
    digests = [each["inputs"]["candidate"]["scores"][:12] for each in site.entries("check")]
    with hosted(site.ledger) as client:
        for path in ("", "/cards"):
            said = text_of(client.get(f"/dashboard{path}"))
            assert all(f" 2 {digest} " in said for digest in digests)
        for result, digest in zip(results, digests, strict=True):
            card = f"/dashboard/cards/{result.entry}"
            assert f"Version 2 scores {digest} " in text_of(client.get(card))
            assert client.get(f"{card}.md").text.startswith(f"# Model card: version 2, scores {digest}\n\n")


def test_too_few_patients_is_not_told_as_a_finding_against_the_model(tmp_path):
    site = Site(tmp_path, cohort(150))
    entry = site.check(equal(site.table)).entry
    with hosted(site.ledger) as client:
        for path in ("", "/releases", "/findings", "/cards", f"/runs/{entry}"):
            said = text_of(client.get(f"/dashboard{path}")).lower()
            assert "too few patients to tell" in said and "blocks this candidate." not in said, path


def test_preflights_and_refusals_have_pages(site):
    guard = site.guard()
    guard.preflight(candidate=better(site.table), model_meta=META)
    guard.submit(candidate=better(site.table), model_meta=META | {"modification_id": "M2"})
    with hosted(site.ledger) as client:
        assert "Preflight clear" in client.get("/dashboard/runs/2").text
        said = client.get("/dashboard/runs/3").text
        assert "Look refused" in said and "PLAN-002" in said


def test_findings_are_filtered_as_the_correlation_query_does(tmp_path):
    site = Site(tmp_path, criteria=[AUROC, {"validator": "multi_calibration"}])
    guard, good = site.guard(), better(site.table)
    for version, candidate in {
        "both": worse(site.table),
        "skewed": good.assign(y_score=good["y_score"] / 3),
    }.items():
        guard.submit(candidate, META | {"version": version})
    guard.report(Finding(Severity.LOW, "A doubt.", validator="llm_critic"), META | {"version": "doubted"})
    two = ["PERF-001", "multi_calibration"]
    with hosted(site.ledger, opened=True) as client:

        def listed(**query):
            reply = client.get("/dashboard/findings", params=query)
            assert reply.status_code == 200
            return re.findall(r"<h3>Version (\w+)", reply.text)

        assert listed() == listed(validator=two) == ["skewed", "both"]
        assert listed(mode="and") == listed(validator=two, mode="and") == listed(candidate="BO") == ["both"]
        assert listed(severity="low") == ["doubted", "skewed", "both"]
        assert listed(validator="dist_shift") == listed(validator=[*two, "dist_shift"], mode="and") == []
        assert listed(validator=["PERF-001", "dist_shift"]) == ["both"]
        assert listed(candidate="doubted") == []
        said = text_of(client.get("/dashboard/findings"))
        assert "It did not pass: AUROC, against the previous model." in said
        for slip, hint in (
            ({"validator": "multi_calbration"}, "Did you mean multi_calibration"),
            ({"validator": ["PERF-001", "PERF-1"]}, "is no validator or check id"),
            ({"candidate": "bohth"}, "No candidate has"),
        ):
            said = text_of(reply := client.get("/dashboard/findings", params=slip))
            assert reply.status_code == 400 and hint in said and "Nothing was searched" in said
            assert "0 candidates" not in said and "No candidate is flagged" not in said
        assert [each.candidate for each in Findings(site.ledger).open().correlations(two)] == ["both"]
        for wrong in ({"severity": "grave"}, {"mode": SCRIPT}):
            reply = client.get("/dashboard/findings", params=wrong)
            assert reply.status_code == 400 and "must be" in reply.text and SCRIPT not in reply.text


def test_the_next_page_of_findings_keeps_the_filter(site, monkeypatch):
    monkeypatch.setattr(pages, "PER_PAGE", 1)
    for version in ("a&b 1", "other", "a&b 2"):
        site.guard().report(Finding(Severity.LOW, "Hm.", validator="v"), META | {"version": version})
    with hosted(site.ledger) as client:
        first = client.get("/dashboard/findings", params={"severity": "low", "candidate": "a&b"}).text
        second = client.get("/dashboard/findings" + unescape(re.search('href="([^"]*)" rel="next', first)[1]))
    assert "<h3>Version a&amp;b 1" in second.text and "Page 2 of 2" in second.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no `chromium` on the PATH")
def test_in_a_browser_a_thousand_entries_page_through_and_a_script_stays_text(tmp_path):
    site = Site(tmp_path, cohort(300), looks=500, release=(sealed := cohort(300, 1, "s")))
    guard, meta = site.guard(seed=0), META | {"version": SCRIPT, "card": {SCRIPT: SCRIPT}}
    candidates = worse(site.table), better(site.table)
    for n in range(498):
        guard.submit(candidate=candidates[n % 2], model_meta=META | {"version": f"1.{n}"})
    figures = {SCRIPT: [{SCRIPT: SCRIPT}], "null": [0.5], "observed": 1, "metric": SCRIPT, "slices": [None]}
    guard.report(Finding(Severity.BLOCKER, f"`{SCRIPT}`", SCRIPT, figures, SCRIPT), meta)
    site.check(better(sealed), meta, previous=sealed, release_set=sealed)
    assert len(site.entries()) == 1002

    with hosted(site.ledger) as client, chromium() as browser, tab(browser) as page:
        home = f"{client.base_url}/dashboard"
        page.goto(home)
        page.fill("[name=token]", "supervisor-token")
        page.click("text='Sign in'")
        page.wait_for_selector(".history")
        assert page.url == home and page.evaluate("document.cookie") == ""
        assert "1,002 entries" in page.inner_text("#state") and len(page.content()) < 150_000
        assert page.evaluate("getComputedStyle(document.querySelector('nav')).color") == "rgb(255, 255, 255)"

        listed = []
        while True:
            listed += map(int, page.locator(".history .entry").all_inner_texts())
            if not (older := page.locator("a[rel=next]")).count():
                break
            page.goto(home + older.first.get_attribute("href"))
        assert listed == [each["seq"] for each in site.entries() if each["kind"] != "reservation"][::-1]

        for path in ("", "/runs/998", "/runs/1001", "/findings", "/cards", "/cards/1001"):
            assert page.goto(home + path).status == 200
            assert SCRIPT in page.inner_text("main") and page.title() != "hit"
            assert page.locator("body script").count() == 0 and not overflows(page)
        page.click("text='Sign out'")
        page.wait_for_selector("[name=token]")
        assert not page.blocked and all(url.startswith(home) and "token" not in url for url in page.asked)
