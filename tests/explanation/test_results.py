"""A result says what happened and what to do, in the same words wherever it is shown."""

import html
import json
import re

import numpy as np
import pytest
import yaml
from scipy.special import expit, logit

from medagentrx.audit.export import export
from medagentrx.explanation.figures import decimals, listed, number, written
from medagentrx.report.check import check_files
from tests.explanation.cases import equal, many_sites, measured, regression
from tests.outcomes import WORLDS
from tests.server.servers import in_thread
from tests.support import AUROC, META, Site, better, cohort, run, scored, worse

BRIER = AUROC | {"metric": "brier", "margin": 0.01}
SLOPE = {"metric": "calibration_slope", "test": "within", "bounds": [0.8, 1.2]}
INTERCEPT = {"metric": "calibration_intercept", "test": "within", "bounds": [-0.2, 0.2]}


def words(text):
    """Of a page, a card or the terminal, without their markup."""
    bare = re.sub(r"<style>.*?</style>|</?code>|[`\\]|\*\*", "", text, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", bare)).split())


def shown(site, result):
    files = check_files(site.ledger, result.entry)
    return words(files["report.html"]), words(files["model-card.md"])


def test_the_one_site_that_is_harmed_comes_before_the_many_that_are_small(tmp_path):
    site, candidate = many_sites(tmp_path)
    result = site.check(candidate)
    said = result.explanation
    assert sum(not each.passed for each in result.criteria) > 10
    assert said.headline == "Not released: it harms one group of patients, site=S23"
    assert [each.kind for each in said.points].count("harm") == 1 and len(said.points) <= 3
    assert said.points[0].title == "AUROC in site=S23" and "other tests" in said.points[-1].title
    assert "find out why it does worse" in said.next_step
    for text in shown(site, result):
        assert re.search(r"site=S\d\d", text.partition("all must pass")[2])[0] == "site=S23"


def test_a_group_that_loses_much_is_called_harmed_and_not_sent_for_more_events(tmp_path):
    table = cohort(3000).assign(site=["North"] * 450 + ["South"] * 2550)
    site = Site(tmp_path, table, performance={"subgroups": {"by": ["site"], "max_drop": 0.05}})
    blur = np.where(table["site"] == "North", 4, 0)
    result = site.check(scored(table, expit((table["risk"] + blur * table["blur"]) / (1 + blur))))
    assert min(each.estimate for each in result.criteria) < -0.15
    assert result.explanation.headline == "Not released: it harms one group of patients, site=North"
    assert "Check again on more" not in result.explanation.next_step


def test_an_equal_model_on_150_rows_is_told_how_many_would_do(tmp_path):
    site = Site(tmp_path, cohort(150))
    result, events = site.check(equal(site.table)), site.table["y_true"].sum()
    assert result.explanation.headline == "Not released: too few patients to tell"
    for text in shown(site, result):
        assert f"On these 150 patients with {events} events" in text and "no finding against" in text
        assert re.search(r"would take about [\d,]+ patients with \d+ events", text)
    export(site.ledger, tmp_path / "redacted.zip", redacted=True)
    assert "times as many patients" in check_files(tmp_path / "redacted.zip", result.entry)["report.html"]


def test_an_equal_regression_on_60_rows_is_told_the_same(tmp_path):
    site = regression(tmp_path, measured(60), 0.2)
    said = site.check(scored(site.table, site.table["other"])).explanation
    assert said.kind == "too_few" and re.search(r"these 60 patients.* about [\d,]+ patients\.", said.summary)


def test_a_group_below_the_plans_least_size_sets_the_size_that_is_asked(tmp_path):
    table = cohort(3000).assign(site=["Small"] * 30 + ["Large"] * 2970)
    site = Site(tmp_path, table, performance={"subgroups": {"by": ["site"], "max_drop": 0.05}})
    said, events = site.check(better(table)).explanation, table["y_true"][:30].sum()
    assert (
        said.kind == "too_few"
        and f"at least {written(3000 * 30 / min(events, 30 - events), 2)} " in said.summary
    )


@pytest.mark.parametrize("model", [equal, worse])
def test_a_warning_of_low_power_gives_way_to_the_kind(tmp_path, model):
    site = Site(tmp_path, cohort(150), performance={"power": {"min_power": 0.8}})
    result = site.check(model(site.table))
    assert "PERF-006" in result.warnings and not any("PERF-006" in text for text in shown(site, result))


def test_screened_groups_read_as_no_full_pass_and_bury_no_warning(tmp_path):
    table = cohort().assign(site=[f"S{n % 8}" for n in range(1500)])
    subgroups = {"by": ["site"], "max_drop": 0.05, "min_events": 200, "on_insufficient": "screen"}
    site = Site(tmp_path, table, performance={"subgroups": subgroups, "power": {"min_power": 0.99}})
    page = shown(site, site.check(better(table)))[0]
    assert "8 of the tests only screened" in page and page.count("○ Screened") == 8
    assert "Accepted, with 1 warning" in page and "PERF-006" in page.partition("Each test against")[0]


def test_a_pass_says_what_was_not_tested(tmp_path):
    bare = Site(tmp_path / "bare")
    for text in shown(bare, bare.check(better(bare.table))):
        assert "What was not tested" in text and "Calibration: whether" in text and "Any group of" in text
    subgroups = {"subgroups": {"by": ["sex"], "max_drop": 0.05}}
    full = Site(tmp_path / "full", criteria=[AUROC, SLOPE], performance=subgroups)
    gaps = " ".join(full.check(better(full.table)).explanation.untested)
    assert "Calibration" not in gaps and "other than by `sex`" in gaps


def test_a_class_that_no_test_covers_is_named(tmp_path):
    world = WORLDS["multiclass"]
    site = world.site(tmp_path, world.cohort(600), criteria=[AUROC | {"endpoints": ["severe"]}])
    assert "on its own: mild and moderate." in " ".join(
        site.check(world.scores(site.table, 0)).explanation.untested
    )


@pytest.mark.parametrize("gate", [{}, {"gate": "strict"}])
def test_a_card_speaks_of_a_gate_only_if_the_plan_has_one(tmp_path, gate):
    site = Site(tmp_path, criteria=[AUROC | {"metric": "auroc", "test": "superiority"}], performance=gate)
    result = site.check(equal(site.table))
    assert site.entries("check")[0]["outcome"] == "passed_relaxed" and not result
    for text in shown(site, result):
        assert "passed_relaxed" not in text and ("clear the relaxed gate" in text) == bool(gate)


def test_wrong_risks_are_called_miscalibration_though_they_raise_the_error_too(tmp_path):
    site = Site(tmp_path, criteria=[AUROC, BRIER, SLOPE, INTERCEPT])
    result = site.check(scored(site.table, expit(3 * logit(site.table["y_score"]) + 3)))
    said = result.explanation
    assert said.kind == "miscalibration" and "recalibrate" in said.next_step
    assert [each.kind for each in said.points] == ["miscalibration"] * 3
    for text in shown(site, result):
        assert "too extreme" in text and "too high on average" in text and "slope held at 1" in text


def test_a_model_that_ranks_worse_is_not_sent_to_be_recalibrated(tmp_path):
    site = Site(tmp_path, criteria=[SLOPE, AUROC])
    said = site.check(worse(site.table)).explanation
    assert said.kind == "harm" and "recalibrat" not in said.next_step


def test_shared_patients_are_a_leak(tmp_path):
    site = Site(tmp_path, data={"forbid_overlap_on": ["patient_id"]})
    said = site.check(better(site.table), manifest=site.table[["patient_id"]].head(5)).explanation
    assert (said.kind, said.untested) == ("leak", ()) and "find the source" in said.next_step


def test_an_equal_model_is_not_better_and_does_no_harm(tmp_path):
    site = Site(tmp_path, criteria=[{"metric": "auroc", "test": "superiority", "vs": ["previous"]}])
    assert site.check(equal(site.table)).explanation.kind == "not_better"


@pytest.mark.parametrize(("unit", "margin"), [(0.03, 0.0002), (3000, 1_200_000)])
def test_very_small_and_very_large_errors_can_be_compared(tmp_path, unit, margin):
    table = measured(800, unit)
    site = regression(tmp_path, table, margin)
    result = site.check(scored(table, table["wild"]))
    truth = [((table[name] - table["y_true"]) ** 2).mean() for name in ("wild", "y_score")]
    for text in shown(site, result):
        found = re.search(r"([\d,.]+) vs ([\d,.]+) \(typical error ([\d,.]+) vs ([\d,.]+)\)", text).groups()
        figures = [float(each.replace(",", "")) for each in found]
        assert figures == pytest.approx([*truth, *np.sqrt(truth)], rel=0.005)
        assert f"at most {margin:,} worse" in text and not re.search(r"\de[+\-−]\d\d\b", text)  # noqa: RUF001


def test_figures():
    assert [written(x, 2) for x in (1234.0, 0.000123, 12e6, 0.0, 40)] == [
        "1,200",
        "0.00012",
        "12,000,000",
        "0",
        "40",
    ]
    assert [decimals([x]) for x in (0.5, 0.0004, 25, 1e7, None)] == [3, 5, 2, 0, 3]
    assert (number(-1e-9, 3, True), number(12e6, 0, True)) == ("0.000", "+12,000,000")
    assert (listed("a"), listed("abc"), listed("abcde", 3)) == ("a", "a, b and c", "a, b and 3 more")


def test_the_terminal_the_page_the_card_and_a_server_use_the_same_words(tmp_path):
    site, candidate = many_sites(tmp_path / "local")
    candidate.to_parquet(tmp_path / "c.parquet")
    (tmp_path / "m.yaml").write_text(yaml.safe_dump(META))
    files = "--candidate", tmp_path / "c.parquet", "--model-meta", tmp_path / "m.yaml"
    ran = run("check", site.plan, *files, "--out", tmp_path / "out")
    with in_thread(many_sites(tmp_path / "served")[0], pad=0) as served:
        said = served.guard("supervisor").check(candidate, META).explanation
    assert ran.out.startswith(f"FAILED. {said.headline}.")
    sentences = said.headline, said.summary, said.next_step, *said.untested, *(p.text for p in said.points)
    for text in (
        ran.out,
        *((tmp_path / "out" / name).read_text() for name in ("report.html", "model-card.md")),
    ):
        assert [each for each in sentences if words(each) not in words(text)] == []
    assert json.loads((tmp_path / "out/report.json").read_text())["explanation"]["kind"] == "harm"
