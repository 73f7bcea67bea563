"""A reader who was not there can tell what was predicted, and on how many events."""

import json

import pytest

from tests.outcomes import WORLDS
from tests.support import META, run


def written(world, folder, table):
    site = world.site(folder, table)
    world.scores(table, 0).to_csv(folder / "c.csv", index=False)
    (folder / "model.yaml").write_text(json.dumps(META))
    given = "--candidate", folder / "c.csv", "--model-meta", folder / "model.yaml"
    assert run("check", site.plan, *given, "--out", folder / "out").err == ""
    (card,) = (folder / "out").glob("*.md")
    return (folder / "out/report.html").read_text(), card.read_text()


def test_a_survival_report_names_its_horizons_and_counts_its_events(tmp_path):
    world = WORLDS["two horizons"]
    table = world.cohort()
    events = ((table["event"] == 1) & (table["time"] <= 5)).sum()
    page, card = written(world, tmp_path, table)
    for text in (page, card):
        assert "AUROC (by time 2)" in text
        assert f"By the horizon 5, {events:,} rows have event 1" in text
    assert "| Horizons | 2, 5 |\n| Event of interest | 1 |\n| Competing | as_competing |" in card


@pytest.mark.parametrize("name", ["multiclass", "weighted multiclass"])
def test_classes_are_counted_whether_or_not_the_plan_lists_them(tmp_path, name):
    table = WORLDS[name].cohort()
    for text in written(WORLDS[name], tmp_path, table):
        assert f"severe ({(table['y_true'] == 'severe').sum():,})" in text
