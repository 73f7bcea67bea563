from xml.etree import ElementTree

from hypothesis import example, given, settings
from hypothesis import strategies as st

from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.report.findings import MAX_DIAGRAMS, shown
from medagentrx.report.rendering import render


def of(figures):
    return shown(Finding(Severity.LOW, "", figures=figures, validator="theirs"))


def one_slice(name, ece=0.1):
    return {
        "name": name,
        "rows": 40,
        "ece": ece,
        "mce": 0.2,
        "bins": [{"score": 0.3, "observed": 0.5, "rows": 40}],
    }


def test_each_slice_gets_a_reliability_diagram():
    charts = of({"slices": [one_slice("all"), one_slice("sex=F")]}).charts
    assert [(chart.title, chart.series[0].marks) for chart in charts] == [
        ("All rows", [(0.3, 0.5)]),
        ("sex=F", [(0.3, 0.5)]),
    ]


def test_a_bin_that_is_one_patient_is_not_drawn():
    part = one_slice("all")
    part["bins"].append({"score": 0.987654, "observed": 1.0, "rows": 1})
    (chart,) = of({"slices": [part]}).charts
    assert chart.series[0].marks == [(0.3, 0.5)] and len(chart.series[1].lines) == 1


def test_of_very_many_slices_the_worst_are_drawn_and_the_page_says_so():
    found = of({"slices": [one_slice(f"site={n}", n / 1000) for n in range(500)]})
    assert (len(found.charts), found.charts[0].title, found.shortened) == (MAX_DIAGRAMS, "site=499", True)


def test_the_null_holds_every_draw_and_no_bar_straddles_the_observed_score():
    null = [0.4, 0.5, 0.5, 0.599, 0.6, 0.7]
    (chart,) = of({"metric": "auroc", "observed": 0.6, "null": null}).charts
    bars = [(bar[0][0], bar[-1][0], bar[1][1]) for bar in chart.series[0].lines]
    assert sum(height for _, right, height in bars if right <= 0.6 + 1e-12) == 4
    assert sum(height for left, _, height in bars if left >= 0.6) == 2
    assert chart.caption.startswith("2 of 6 draws")


def test_figures_that_fit_no_plot_are_listed():
    found = of({"slices": "none", "null": [1, "two"], "features": [{"name": "age", "ks": 0.25}]})
    assert not found.charts
    assert found.facts == [("slices", "none"), ("null", "1; two")]
    assert found.tables[0].rows == [["age", "0.25"]]


numbers = st.floats(allow_nan=False) | st.integers() | st.floats(0, 1)
texts = st.text(st.characters(exclude_categories=()), max_size=8)
json = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
bins = st.fixed_dictionaries(dict.fromkeys(("score", "observed", "rows"), numbers))
slices = st.fixed_dictionaries(
    {"name": texts, "bins": st.lists(bins, max_size=2), **dict.fromkeys(("rows", "ece", "mce"), numbers)}
)
shapes = {
    "slices": st.lists(slices, max_size=2) | json,
    "null": st.lists(numbers, max_size=4) | json,
    "observed": numbers,
    "metric": json,
}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.fixed_dictionaries(shapes))
@example({"null": [10**400], "observed": 0.5})
@example({"null": [10**99], "observed": 10**99 + 1})
@example({"null": [0.0], "observed": 5e-324, "metric": "</text><script>\ud800\0"})
def test_any_json_gives_a_well_formed_picture(figures):
    placed = [(0, 0, chart) for chart in of(figures).charts]
    picture = ElementTree.fromstring(render("sheet.svg", placed=placed, width=1, height=1).encode())
    paths = [each.get("d") for each in picture.iter() if each.get("d")]
    assert len(picture) == 1 + len(placed)
    assert not any("nan" in path or "inf" in path for path in paths)
