"""YAML as people write it, and the limits on it."""

import pytest

from medagentrx import InputError, PlanError
from medagentrx.plan.document import parse_document
from medagentrx.plan.loader import load_plan
from tests.plan.plans import MINIMAL, rules_of


def parsed(text):
    return parse_document(text.encode(), "plan.yaml", PlanError)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("1e-3", 0.001),
        ("[no, on]", ["no", "on"]),
        ("010", 10),
        ("1_000", 1000),
        ("2024_01", "2024_01"),
        ("1:30", "1:30"),
        ("'0.5'", "0.5"),
        ("[.inf, .nan, 1e999]", [".inf", ".nan", "1e999"]),
        ("[TRUE, ~, null]", [True, None, None]),
        ("[&x [1], *x]", [[1], [1]]),
    ],
)
def test_values_mean_what_they_look_like(written, value):
    assert repr(parsed(f"key: {written}").data["key"]) == repr(value)


def test_where_text_is_due_a_number_stays_as_written():
    schema = {"properties": {"version": {"type": "string"}}}
    assert parsed("version: 1.10").checked(schema) == {"version": "1.10"}
    plan = rules_of(
        MINIMAL.replace("a" * 64, "0" * 64).replace("id: M1", "id: 007").replace('"1.0"', "1.0")
    ).plan
    assert (plan.locked_test_set.sha256, plan.modifications[0].id) == ("0" * 64, "007")


def test_an_alpha_with_an_exponent_is_a_number():
    assert rules_of(MINIMAL.replace("0.025", "1e-3")).plan.alpha_total == 0.001


def test_a_repeated_key_is_refused_with_both_lines():
    with pytest.raises(PlanError, match="line 10: `max_evaluations` is already set on line 9"):
        rules_of(MINIMAL.replace("20\n", "20\n    max_evaluations: 2000\n"))


def test_comments_a_bom_and_crlf_do_not_change_a_plans_identity():
    saved = ("# Approved.\n" + MINIMAL).replace("\n", "\r\n").encode("utf-8-sig")
    assert rules_of(saved).plan.digest == rules_of(MINIMAL).plan.digest
    assert rules_of(MINIMAL.replace("0.02}", "0.03}")).plan.digest != rules_of(MINIMAL).plan.digest


LAUGHS = "a0: &a0 [ha, ha]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(20))
REFUSED = {
    "empty": (b"# Nothing.\n", "is empty"),
    "utf-16": (MINIMAL.encode("utf-16"), "encoding UTF-8"),
    "latin-1": ("device: Gerät".encode("latin-1"), "encoding UTF-8"),
    "tab": ("plan:\n\tid: A", "line 2: this is not valid YAML.*Indent with spaces"),
    "two documents": (MINIMAL + "---\na: 1", "line 14: a second document"),
    "tag": ("a: !!python/name:len", "line 1: the tag .* is not allowed"),
    "list as key": ("[a]: 1", "a key must be plain text"),
    "not a mapping": ("- a", "must be a mapping"),
    "circular alias": ("a: &a [*a]", "names no finished anchor"),
    "alias bomb": (LAUGHS, "aliases written out.*MEDAGENTRX_MAX_YAML_BYTES"),
    "wide aliases": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 20}]", "aliases written out"),
    "size": ("#" * 2**20 + "\n", "1,048,576 bytes.*MEDAGENTRX_MAX_YAML_BYTES"),
    "depth": ("[" * 40 + "]" * 40, "32 levels.*MEDAGENTRX_MAX_YAML_DEPTH"),
    "endless depth": ("[" * 100_000, "nesting"),
    "depth by alias": (f"a: &a {'[' * 20}{']' * 20}\nb: {'[' * 20}*a{']' * 20}", "32 levels"),
    # These two would run for hours in quadratic time.
    "long number": (MINIMAL.replace("0.025", "1" * 900_000 + "x"), "must be a number"),
    "long mixed list": (MINIMAL + f"guard: {{modes: [a, {str(list(range(30_000)))[1:]}}}", "guard.modes"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_unusable_yaml_is_refused_with_its_cause(case):
    source, message = REFUSED[case]
    with pytest.raises(PlanError, match=message):
        rules_of(source)


def test_limits_can_be_set(monkeypatch, tmp_path):
    path = tmp_path / "plan.yaml"
    path.write_text(MINIMAL + "#" * 2**20)
    with pytest.raises(PlanError, match="over the limit"):
        load_plan(path)
    monkeypatch.setenv("MEDAGENTRX_MAX_YAML_BYTES", str(2**21))
    assert load_plan(path).id == "TEST"
    monkeypatch.setenv("MEDAGENTRX_MAX_YAML_DEPTH", "2")
    with pytest.raises(PlanError, match="2 levels"):
        load_plan(path)
    monkeypatch.setenv("MEDAGENTRX_MAX_YAML_DEPTH", "deep")
    with pytest.raises(InputError, match="whole number"):
        load_plan(path)


def test_a_path_that_is_no_plan_file_is_a_plan_error(tmp_path):
    for path in (tmp_path / "absent.yaml", tmp_path, {"plan": 1}, None):
        with pytest.raises(PlanError, match="path"):
            load_plan(path)
