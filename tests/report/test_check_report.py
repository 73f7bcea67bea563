import errno
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt

from medagentrx import InputError, LedgerError
from medagentrx.audit.export import export
from medagentrx.report import check as check_report
from medagentrx.report import write_check_report
from tests.report.browser import chromium, overflows, tab
from tests.report.sites import (
    CRITERIA,
    SCRIPT,
    VALIDATORS,
    harming_women,
    regression_site,
    rich_site,
    searched,
    with_controls,
)
from tests.support import META, Site, better, cohort, run, scored, worse

TRICKS = f"{SCRIPT} | a |\n# b ![c](http://127.0.0.1/c) **d** _e_ `f` &amp; \\ <img src=x>"
CARD = {
    "limitations": TRICKS,
    "learning_rate": 0.000123456789,
    "recalibration": {"method": "MCGrad", "slices": ["sex", "age"], "earlier": [{"rounds": 7}]},
}


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """A check that some criteria pass, after four looks."""
    site = rich_site(tmp_path_factory.mktemp("site"), CRITERIA + VALIDATORS)
    searched(site, dress=with_controls)
    result = site.check(with_controls(harming_women(site.table)), META | {"version": SCRIPT, "card": CARD})
    write_check_report(site.ledger, result.entry, site.folder / "out")
    return site, result, site.folder / "out"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def command(site, candidate, *more, meta=META):
    candidate.to_parquet(site.folder / "candidate.parquet")
    (site.folder / "model.yaml").write_text(yaml.safe_dump(meta))
    files = ("--candidate", site.folder / "candidate.parquet", "--model-meta", site.folder / "model.yaml")
    return run("check", site.plan, *files, *more)


@pytest.mark.parametrize(
    ("model", "meta", "code", "headline"),
    [
        (better, META, 0, "Accepted"),
        (worse, META, 1, "Not released: it is worse than the previous model"),
        (better, META | {"modification_id": "M9"}, 2, "Not released: it is outside the plan"),
    ],
)
def test_out_writes_three_files_that_agree_with_the_command(tmp_path, model, meta, code, headline):
    site, out = Site(tmp_path), tmp_path / "new" / "folder"
    ran = command(site, model(site.table), "--out", out, "--json", meta=meta)
    assert (ran.code, ran.err) == (code, "")
    assert set(contents(out)) == {"report.json", "report.html", "model-card.md"}
    assert {path.stat().st_mode & 0o777 for path in out.iterdir()} == {0o600}
    written, printed = json.loads((out / "report.json").read_text()), ran.json
    assert all(each.pop("bound") is not None for each in written["criteria"])
    del printed["receipt"], printed["certificate"]
    assert {key: written[key] for key in printed} == printed
    assert f"<title>{headline}" in (out / "report.html").read_text()
    assert f"**{headline}.**" in (out / "model-card.md").read_text()


def test_a_label_free_failure_gives_its_cause_and_no_figure_from_the_labels(tmp_path):
    site = Site(tmp_path, data={"forbid_overlap_on": ["patient_id"]})
    result = site.check(better(site.table), manifest=site.table[["patient_id"]].head(5))
    page = write_check_report(site.ledger, result.entry, tmp_path / "out").read_text()
    assert "signs of a leak" in page and "DATA-002" in page and "was not measured" in page
    assert "ROC curve" not in page and "events" not in page


def test_a_folder_that_cannot_be_used_is_refused_before_alpha_is_spent(tmp_path):
    site = Site(tmp_path)
    (tmp_path / "taken" / "report.html").mkdir(parents=True)
    for out in (site.plan, site.plan / "below", tmp_path / "taken"):
        ran = command(site, better(site.table), "--out", out)
        assert ran.code == 3 and "Name another folder" in ran.err
    assert not site.entries()


@pytest.mark.parametrize(("model", "code", "verdict"), [(better, 0, "ACCEPTED"), (worse, 1, "FAILED")])
def test_a_full_disk_hides_no_verdict_and_leaves_no_older_one(tmp_path, monkeypatch, model, code, verdict):
    def full(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    site, out = Site(tmp_path), tmp_path / "out"
    out.mkdir()
    (out / "report.json").write_text("an earlier check's")
    with monkeypatch.context() as patch:
        patch.setattr(check_report, "replace_durably", full)
        ran = command(site, model(site.table), "--out", out)
    assert (ran.code, contents(out)) == (code, {})
    assert ran.out.startswith(verdict) and "No space left" in ran.err
    remedy = ran.err.split("Run: medagentrx ")[1].replace("FOLDER", str(out))
    assert run(*remedy.split()).code == 0
    assert json.loads((out / "report.json").read_text())["verdict"] == verdict


def test_a_bundle_gives_the_same_bytes_after_later_entries(failed, tmp_path):
    site, result, out = failed
    shutil.copytree(site.folder, tmp_path / "later")
    ledger = tmp_path / "later" / site.ledger.name
    site.guard(ledger=ledger).submit(candidate=with_controls(better(site.table)), model_meta=META)
    export(ledger, tmp_path / "bundle.zip")
    ran = run(
        "ledger", "report", tmp_path / "bundle.zip", "--entry", result.entry, "--out", tmp_path / "again"
    )
    opened = run("ledger", "report", ledger, "--entry", result.entry, "--out", tmp_path / "own", "--open")
    assert ran.code == opened.code == 0 and contents(tmp_path / "again") == contents(tmp_path / "own")
    assert (tmp_path / "again/report.json").read_bytes() == (out / "report.json").read_bytes()


def test_a_redacted_bundle_gives_the_forest_plot_without_the_curves(failed, tmp_path):
    site, result, _ = failed
    export(site.ledger, tmp_path / "bundle.zip", redacted=True)
    page = write_check_report(tmp_path / "bundle.zip", result.entry, tmp_path).read_text()
    assert 'class="forest"' in page and "no curves are drawn" in page and "ROC curve" not in page


@pytest.mark.parametrize("entry", [-1, 0, 3, 999])
def test_only_a_formal_check_has_a_report(failed, tmp_path, entry):
    with pytest.raises(InputError, match="no formal check"):
        write_check_report(failed[0].ledger, entry, tmp_path)


def test_an_edited_verdict_gets_no_report(tmp_path):
    site = Site(tmp_path)
    result = site.check(worse(site.table))
    site.ledger.write_bytes(site.ledger.read_bytes().replace(b'"FAILED"', b'"ACCEPTED"'))
    with pytest.raises(LedgerError, match="edited"):
        write_check_report(site.ledger, result.entry, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_no_file_names_a_row(failed):
    for data in contents(failed[2]).values():
        assert not re.search(rb"\br\d{6}\b|\brp\d+\b", data)


def cells(markdown):
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown)
    inline = [token for token in tokens if token.type == "inline"]
    return [[(child.type, child.content) for child in token.children] for token in inline]


def test_the_card_holds_the_modification_the_makers_fields_and_the_plans_prose_as_text(failed):
    parsed = cells((failed[2] / "model-card.md").read_text())
    for text in (
        "Retrain same architecture",
        *(" ".join(TRICKS.split()), "0.000123456789", "MCGrad", "sex; age", "7"),
        *("Six-month mortality risk", "2026-01-31", "1.0-first", "The model follows the case mix."),
        *("A subgroup loses.", "Each level is tested.", "Release notes go out two weeks ahead."),
        *("Calibration is reviewed each month.", "Section 4 of the submission", "Annex II, part 6"),
    ):
        assert [("text", text)] in parsed
    kinds = [kind for cell in parsed for kind, _ in cell]
    assert set(kinds) == {"text", "softbreak", "strong_open", "strong_close", "image"}
    assert kinds.count("image") == 1


def test_the_cards_picture_has_each_slice_and_each_null(failed):
    picture = ElementTree.parse(failed[2] / "model-card.svg")
    titles = {each.text for each in picture.iter("{http://www.w3.org/2000/svg}title")}
    assert titles == {"All rows", "sex=F", "sex=M", "shuffled_label", "permutation_fwer"}


def test_an_old_acceptance_on_a_reused_set_carries_its_warning_in_the_headline(tmp_path):
    ledger = (
        shutil.copytree(Path(__file__).parents[1] / "stored/method-3/plain", tmp_path / "old")
        / "ledger.jsonl"
    )
    (entry,) = (
        each["seq"] for each in map(json.loads, ledger.read_text().splitlines()) if each["kind"] == "check"
    )
    page = write_check_report(ledger, entry, tmp_path).read_text()
    assert "Accepted, with " in page and "may be far above that" in page


def test_a_subgroup_that_was_too_small_is_not_counted_as_passed(tmp_path):
    table = cohort()
    table.loc[:7, "sex"] = "X"
    subgroups = {"by": ["sex"], "max_drop": 0.05, "on_insufficient": "screen"}
    site = Site(tmp_path, table, performance={"subgroups": subgroups})
    page = write_check_report(site.ledger, site.check(better(table)).entry, tmp_path).read_text()
    assert "It passed all 3 tests of the change plan. 1 more could not be run." in page
    assert page.count("Not run") == 1


def test_an_acceptance_names_a_concern_that_fell_short_of_failing_it(tmp_path):
    site = Site(tmp_path, criteria=[{"validator": "multi_calibration", "max_slice_gap": 0.3}])
    result = site.check(scored(site.table, better(site.table)["y_score"] ** 2))
    page = write_check_report(site.ledger, result.entry, tmp_path).read_text()
    assert result and "raised a concern: multi_calibration" in page


def test_a_check_of_a_sealed_set_is_drawn_from_that_set(tmp_path):
    locked, sealed = cohort(), cohort(2000, seed=1, prefix="s")
    site = Site(tmp_path, locked, release=sealed)
    searched(site, [better])
    both = pd.concat([locked, sealed])
    result = site.check(
        better(both), previous=scored(both, both["y_score"]), test_set=locked, release_set=sealed
    )
    page = write_check_report(site.ledger, result.entry, tmp_path).read_text()
    assert f"2,000 rows, {sealed['y_true'].sum()} events" in page
    assert "a sealed release set" in page and "Sealed set" in page and "Warning" not in page


def test_regression_gets_its_own_curves(tmp_path):
    site = regression_site(tmp_path)
    result = site.check(scored(site.table, site.table["truth"]))
    page = write_check_report(site.ledger, result.entry, tmp_path).read_text()
    assert "Size of errors" in page and "Mean squared error" in page and "ROC curve" not in page


def test_the_example_in_the_docs_runs(tmp_path, monkeypatch):
    (snippet,) = re.findall(
        r"```python\n(.*?)```",
        (Path(__file__).parents[2] / "docs/guides/supervisor/reports.md").read_text(),
        re.S,
    )
    site = Site(tmp_path)
    better(site.table).to_parquet(tmp_path / "candidate.parquet")
    (tmp_path / "model.yaml").write_text(yaml.safe_dump(META))
    monkeypatch.chdir(tmp_path)
    exec(snippet, {})
    assert "Accepted" in (tmp_path / "release/report.html").read_text()
    assert "Every answer replays" in (tmp_path / "audit-report.html").read_text()


def test_in_a_browser_the_verdict_comes_first_and_each_whisker_is_on_its_side(failed):
    _, result, out = failed
    with chromium() as browser, tab(browser) as page:
        page.goto((out / "report.html").as_uri())
        assert (
            page.title() == f"{result.explanation.headline}: version {SCRIPT}"
            and SCRIPT in page.inner_text("h1")
        )
        assert page.locator("script, img, [style]").count() == 0
        assert (page.asked, page.blocked) == ([page.url], [])
        assert "AUROC in sex=F" in page.inner_text("#verdict") and "sex=M" not in page.inner_text("#verdict")
        assert page.locator("#next").bounding_box()["y"] < 800

        rows = page.locator(".forest tr:has(td.plot)").evaluate_all(
            """rows => rows.map(row => {
                const x = name => row.querySelector(name).getBoundingClientRect().x;
                return [row.innerText.includes("Pass"), x(".bound") > x(".limit")];
            })"""
        )
        assert all(passed == clear for passed, clear in rows)
        assert sorted(passed for passed, _ in rows) == sorted(each.passed for each in result.criteria)
        assert {passed for passed, _ in rows} == {True, False}

        assert not overflows(page)
        page.set_viewport_size({"width": 390, "height": 800})
        assert not overflows(page)
        page.set_viewport_size({"width": 688, "height": 800})  # A4, less its margins
        page.emulate_media(media="print")
        assert not overflows(page)
