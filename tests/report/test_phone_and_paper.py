"""Pages as a reader meets them: on a desk, on a phone and on paper."""

import re

import numpy as np
import pytest

from medagentrx.audit.history import status
from medagentrx.report import write_audit_report, write_check_report
from medagentrx.report.charts import Axis
from medagentrx.report.dossier import write_dossier
from tests.accessibility import DESKTOP, PHONE, on_paper, scrolling_sideways, smallest_text, violations
from tests.explanation.cases import measured, regression
from tests.report.browser import chromium, tab
from tests.report.sites import CRITERIA, VALIDATORS, harming_women, rich_site, searched, with_controls
from tests.support import META, Site, better, cohort, scored

HOSPITALS = [f"University Teaching Hospital of the Northern Region, {end}" for end in ("East", "West", "Old")]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    site = rich_site(folder / "rich", (*CRITERIA, *VALIDATORS[:2]))
    searched(site, [better], dress=with_controls)
    failed = site.check(with_controls(harming_women(site.table)), META | {"version": "v" * 60})
    costs = regression(folder / "costs", measured(800, 3000), 1_200_000)
    dear = costs.check(scored(costs.table, costs.table["wild"]))
    table = cohort().assign(site=np.resize(HOSPITALS, 1500))
    criteria = [CRITERIA[0], {"validator": "multi_calibration", "slices": ["site"]}]
    named = Site(folder / "named", table, criteria=criteria, max_updates=2)
    passed = named.check(better(table), by="Data science lead")
    write_audit_report(named.ledger, folder / "audit.html")
    return {
        "failed": write_check_report(site.ledger, failed.entry, folder / "a"),
        "costs": write_check_report(costs.ledger, dear.entry, folder / "b"),
        "passed": write_check_report(named.ledger, passed.entry, folder / "c"),
        "audit": folder / "audit.html",
        "dossier": write_dossier(named.ledger, folder / "d"),
    }, status(named.ledger)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.mark.parametrize("name", ["failed", "costs", "passed", "audit", "dossier"])
def test_a_page_fits_a_desk_a_phone_and_paper(pages, browser, name):
    with tab(browser, DESKTOP) as page:
        page.goto(pages[0][name].as_uri())
        assert scrolling_sideways(page) == []
        page.set_viewport_size({"width": PHONE, "height": 800})
        assert scrolling_sideways(page) == [] and smallest_text(page)[0] >= 9
        on_paper(page)
        assert scrolling_sideways(page) == [] and smallest_text(page)[0] >= 9
        assert "zoom" not in page.inner_html("style")


@pytest.mark.parametrize(("name", "width"), [("failed", DESKTOP), ("audit", PHONE), ("dossier", PHONE)])
def test_a_page_is_accessible(pages, browser, name, width):
    with tab(browser, width) as page:
        page.goto(pages[0][name].as_uri())
        assert violations(page) == []


def test_on_a_phone_each_test_shows_its_name_result_and_number_together(pages, browser):
    with tab(browser, PHONE) as page:
        page.goto(pages[0]["failed"].as_uri())
        rows = page.locator(".forest tr:has(td.plot)").evaluate_all(
            """rows => rows.map(row => [".name", ".result b", "[data-label=Estimate]", "circle"]
                .map(part => row.querySelector(part).getBoundingClientRect().toJSON()))"""
        )
        assert len(rows) > 8
        for boxes in rows:
            assert all(0 <= box["left"] < box["right"] <= PHONE for box in boxes)
            assert max(box["bottom"] for box in boxes) - min(box["top"] for box in boxes) < 200


def test_on_a_phone_the_longest_result_is_clear_of_the_tests_name(pages, browser):
    with tab(browser, PHONE) as page:
        page.goto(pages[0]["failed"].as_uri())
        gap = page.locator(".forest tr:has(td.plot)").first.evaluate(
            """row => {
                const result = row.querySelector(".result b"), name = row.querySelector(".name small");
                result.textContent = "○ Screened";
                return result.getBoundingClientRect().left - name.getBoundingClientRect().right;
            }"""
        )
    assert gap >= 0


def test_three_hospitals_get_three_whole_titles(pages, browser):
    with tab(browser, PHONE) as page:
        page.goto(pages[0]["passed"].as_uri())
        titles = page.locator(".finding figure > svg > text").evaluate_all(
            """texts => texts.map(text => [[...text.children].map(line => line.textContent).join(" "),
                text.getBoundingClientRect().right <= text.ownerSVGElement.getBoundingClientRect().right])"""
        )
    assert sorted(titles) == sorted([name, True] for name in ("All rows", *(f"site={h}" for h in HOSPITALS)))


def test_large_ticks_are_short():
    assert [label for _, label in Axis("", 0, 2.5e7).ticks] == ["0", "5m", "10m", "15m", "20m", "25m"]
    assert [label for _, label in Axis("", 0, 1000).ticks] == ["0", "200", "400", "600", "800", "1,000"]


def test_the_tiles_are_the_figures_of_status(pages):
    text, now = " ".join(re.sub("<[^>]*>", " ", pages[0]["audit"].read_text()).split()), pages[1]
    assert (now.checks_remaining, now.looks_used, now.looks_remaining) == (1, 1, 19)
    for tile in ("Formal checks left 1 1 used", "Updates left 1 1 released", "Alpha left 0.0125 "):
        assert tile in text
    assert "Looks left 19 1 used: 0 looks and 1 formal check" in text and "nothing more" not in text
    assert all(meaning in text for meaning in ("A look is one", "Alpha is the", "Bits measure"))
