import json
import re

import pytest

from ledger_store.reader import reading
from medagentrx.audit.export import export
from medagentrx.audit.history import events, lines
from medagentrx.report import write_audit_report, write_check_report
from medagentrx.report.evaluation import Evaluation
from medagentrx.report.timeline import Timeline, spending, told_and_true
from tests.report.browser import chromium, overflows, tab
from tests.report.sites import SCRIPT, searched, signed_anew
from tests.support import META, Site, better, run, worse


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    guard = searched(site)
    site.receipt = guard.submit(
        candidate=better(site.table), model_meta={"version": SCRIPT, "modification_id": "M2"}
    ).receipt
    site.check(better(site.table))
    return site


def report(site, *more, ledger=None):
    out = site.folder / "audit.html"
    ran = run("ledger", "report", ledger or site.ledger, "--out", out, *more)
    return ran, out.read_text()


def timeline_of(ledger):
    timeline = Timeline()
    with reading(ledger) as reader:
        history = list(events(reader))
    for event in history:
        timeline.add(event)
    assert [each.line for each in timeline.moments] == lines(history)
    return timeline.moments


def test_a_sound_ledger_replays_and_the_page_says_what_that_cannot_show(site):
    ran, page = report(site)
    assert ran.code == 0 and "Every answer replays" in page
    assert "4 looks and 1 formal check" in page and "No receipt was given" in page
    assert "It honours 1 receipt" in report(site, "--receipt", site.receipt)[1]


def test_the_charts_hold_the_ledgers_own_figures(site):
    moments, results = timeline_of(site.ledger), site.entries("look", "check")
    marks = {series.label: series.marks for series in told_and_true(moments).series}
    for label, yes in (("Look, told yes", True), ("Look, told no", False)):
        told = [each for each in site.entries("look") if each["answer"]["allowed"] == yes]
        assert told and marks[label] == [(each["seq"], max(-10, min(each["slack"], 10))) for each in told]
    looks, alpha, bits = (chart.series[0].lines[0] for chart in spending(moments))
    assert (looks[0][1], looks[-1][1], alpha[0][1], alpha[-1][1]) == (20, 15, 0.025, 0)
    assert bits[-1][1] == pytest.approx(sum(each["bits"] for each in results))


def test_an_answer_that_noise_turned_is_marked(tmp_path):
    site = Site(tmp_path)
    guard = site.guard(seed=0, noise_scale=50)
    yeses = sum(guard.submit(candidate=worse(site.table), model_meta=META).allowed for _ in range(12))
    assert report(site, "--open")[1].count("<small>not as told") == yeses > 0


def test_a_wrong_answer_that_was_signed_anew_fails_and_is_located(site):
    entries = site.entries()
    entries[3]["answer"]["allowed"] = entries[3]["told"]["allowed"] = True
    signed_anew(site.ledger, entries)
    ran, page = report(site)
    assert ran.code == 1 and ran.out.startswith("FAILED: entry 3")
    assert "fails its audit" in page and "Every answer replays" not in page
    assert re.findall(r"(\d+)</span><small>in doubt", page) == ["3", "5", "7", "9", "10", "12"]


def test_a_rollback_fails_against_a_receipt(site, another_machine):
    signed_anew(site.ledger, site.entries()[:6])
    assert report(site)[0].code == 1
    another_machine()
    assert report(site)[0].code == 0
    ran, page = report(site, "--receipt", site.receipt)
    assert ran.code == 1 and "rolled back" in page


@pytest.mark.parametrize(
    ("damage", "listed"),
    [
        (lambda site: site.ledger.write_bytes(site.ledger.read_bytes().replace(b'"1.1a"', b'"9.9z"')), True),
        (lambda site: site.ledger.write_bytes(site.ledger.read_bytes()[:-900]), True),
        (lambda site: site.ledger.write_bytes(b"\xff\x00"), False),
        (lambda site: (site.folder / "ledger.jsonl.head").unlink(), False),
        (lambda site: next((site.folder / "ledger.jsonl.evidence").iterdir()).write_bytes(b"x"), True),
    ],
)
def test_a_damaged_ledger_still_gets_its_page(site, damage, listed):
    damage(site)
    ran, page = report(site)
    assert ran.code == 1 and "fails its audit" in page
    assert ("1.0a" in page) == listed
    assert "No model has been released" not in page and ">current<" not in page
    assert ("This is not known" in page) == listed


@pytest.mark.parametrize("figure", ["1e999", "-1e308", "9" * 400])
def test_signed_figures_that_no_guard_would_write_still_get_their_page(site, figure):
    entries = site.entries()
    entries[3]["bits"] = entries[3]["slack"] = entries[5]["bits"] = "@"
    signed_anew(site.ledger, entries, lambda entry: json.dumps(entry).replace('"@"', figure))
    ran, page = report(site)
    assert ran.code == 1 and "fails its audit" in page


def test_a_redacted_bundle_is_verified_and_not_called_replayed(site):
    export(site.ledger, site.folder / "bundle.zip", redacted=True)
    ran, page = report(site, ledger=site.folder / "bundle.zip")
    assert ran.code == 0 and ran.out.startswith("Verified, but not replayed")
    assert "Verified, but not replayed" in page and "Every answer replays" not in page and "1.1b" in page


def test_an_unknown_method_does_not_buy_a_clean_exit(site):
    entries = site.entries()
    entries[3]["method"] = 999
    signed_anew(site.ledger, entries)
    ran, page = report(site)
    assert ran.code == 3 and "Verified, but not replayed" in page and "newer release" in page


def test_the_report_overwrites_nothing_but_a_report(site):
    before = site.snapshot()
    for out in (site.ledger, f"{site.ledger}.signing-key", site.folder, site.plan / "below.html"):
        ran = run("ledger", "report", site.ledger, "--out", out)
        assert ran.code == 3 and "Name another file" in ran.err
    assert site.snapshot() == before


def test_a_missing_ledger_is_bad_input_and_gets_no_page(tmp_path):
    ran = run("ledger", "report", tmp_path / "none.jsonl", "--out", tmp_path / "audit.html")
    assert ran.code == 3 and "no ledger" in ran.err and not list(tmp_path.iterdir())


def test_in_a_browser_a_version_name_stays_text(site):
    write_audit_report(site.ledger, site.folder / "audit.html")
    with chromium() as browser, tab(browser) as page:
        page.goto((site.folder / "audit.html").as_uri())
        assert page.title() == "Audit of ledger.jsonl" and SCRIPT in page.inner_text(".history")
        assert (page.asked, page.blocked, page.locator("script").count()) == ([page.url], [], 0)
        assert not overflows(page)


def test_it_replaces_no_checks_report_and_writes_no_page_under_another_suffix(site):
    page = write_check_report(site.ledger, site.entries("check")[0]["seq"], site.folder / "out")
    before = site.snapshot()
    for out, said in ((page, "is not an audit report"), (site.folder / "a.pdf", "print it")):
        ran = run("ledger", "report", site.ledger, "--out", out)
        assert ran.code == 3 and said in ran.err
    assert site.snapshot() == before


def test_it_says_who_released_what_and_lists_every_entry_with_no_bare_id(tmp_path):
    site = Site(tmp_path, max_updates=2)
    site.check(worse(site.table), by="Analyst")
    result = site.check(better(site.table), META | {"version": "2.1"}, by="Data science lead")
    page, entry = report(site)[1], site.entries("check")[-1]
    (row,) = re.findall(r'id="releases">.*?<tbody>(.*?)</tbody>', page, re.S)
    when = entry["recorded_at"][:16].replace("T", " ")
    for said in ("2.1", result.candidate[-12:], when, "Data science lead", "TEST, revision 1", "current"):
        assert said in row
    assert "Analyst" not in row and "it is worse than the previous model: PERF-001 (AUROC)" in page
    listed = re.findall(r'(?:(\d+)\N{EN DASH}</span>)?<span class="entry">(\d+)', page)
    assert [int(n) for pair in listed for n in pair if n] == list(range(entry["seq"] + 1))


def test_a_plan_with_updates_and_no_alpha_says_that_it_can_release_nothing(tmp_path):
    site = Site(tmp_path, max_updates=2)
    for _ in range(2):
        result = site.check(worse(site.table))
    for page in (
        report(site)[1],
        write_check_report(site.ledger, result.entry, tmp_path / "out").read_text(),
    ):
        assert "This plan can release nothing more" in page and "no check is left for the rest" in page


def test_a_turned_look_and_a_ladders_look_are_told_in_plain_words(tmp_path):
    site = Site(tmp_path)
    guard = site.guard(seed=0, noise_scale=50)
    while not guard.submit(candidate=worse(site.table), model_meta=META).allowed:
        pass
    exact = site.guard(mode="exact")
    assert [exact.submit(better(site.table), META, ask="better").allowed for _ in range(2)] == [True, False]
    with reading(site.ledger) as reader:
        *_, turned, _, behind = (Evaluation.of(e, reader) for e in events(reader) if e.entry.kind == "look")
    assert turned.headline == "Look: told yes. In truth, it is worse than the previous model"
    assert "The blur turned it: the asker was told yes, though the model would have failed" in " ".join(
        turned.answer
    )
    assert "did not beat the asker's best" in behind.headline and "by design" not in " ".join(behind.answer)
    page = report(site, "--open")[1]
    assert page.count("<small>not as told") == 1 and "holdout" not in page and "✕ not better" in page
