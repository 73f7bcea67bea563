"""Other people's validators, found through real entry points."""

import importlib
import logging
import random
import runpy
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import pytest

from medagentrx import PlanError
from medagentrx.audit.replay import replay
from medagentrx.criteria import Assessment, Finding, Measurement, Severity, Validator
from medagentrx.criteria.conformance import check_validator
from tests.support import AUROC, META, Site, better, scored

EXAMPLE = Path(__file__).parents[3] / "examples/false_alerts"
REFITS = {"refits": 9}
BUILT_IN = {
    "multi_calibration": {"slices": ["sex", {"feature": "age", "edges": [60]}]},
    "dist_shift": {},
    "honest_eval.shuffled_label": REFITS,
    "honest_eval.randomized_feature": REFITS,
    "honest_eval.permutation_fwer": REFITS,
    "honest_eval.secondary_holdout": {},
    "honest_eval.label_proxy": {},
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the metadata that pip would."""

    def write(entry_points):
        record = tmp_path / "site/plugin-1.0.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
        lines = (f"{name} = {target}" for name, target in entry_points.items())
        (record / "entry_points.txt").write_text("\n".join(["[medagentrx.criteria]", *lines]))
        monkeypatch.syspath_prepend(record.parent)

    return write


@pytest.fixture
def example(install, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    monkeypatch.syspath_prepend(EXAMPLE)
    install(project["entry-points"]["medagentrx.criteria"])


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_built_in_validators_conform(name):
    check_validator(name, BUILT_IN[name])


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name.startswith("honest_eval")])
def test_they_conform_for_regression(name):
    check_validator(name, BUILT_IN[name], task="regression")


def test_the_example_passes_its_own_test_and_the_snippet_in_the_docs(example):
    runpy.run_path(str(EXAMPLE / "test_false_alerts.py"))["test_it_keeps_the_protocol"]()
    page = (EXAMPLE.parents[1] / "docs/guides/custodian/own-validator.md").read_text()
    (snippet,) = [part.split("```")[0] for part in page.split("```python\n")[1:]]
    assert snippet == (EXAMPLE / "test_false_alerts.py").read_text()


def test_the_example_takes_part_in_looks_checks_and_replay(example, tmp_path):
    criteria = [AUROC, {"validator": "false_alerts", "by": "sex"}]
    site = Site(tmp_path / "custodian", criteria=criteria, performance={"operating_threshold": 0.5})
    good = better(site.table)
    alarmist = scored(site.table, good["y_score"] ** 0.2)
    assert site.guard(mode="exact").submit(alarmist, META).failed_checks == ("false_alerts",)
    result = site.check(good)
    assert (result.verdict, result.findings[0].validator) == ("ACCEPTED", "false_alerts")
    replayed = replay(site.ledger)
    assert (replayed.looks, replayed.checks) == (1, 1)


def test_a_validator_that_is_not_installed_is_named():
    with pytest.raises(PlanError, match="`false_alerts`, which is not installed"):
        check_validator("false_alerts")


class Sound(Validator):
    name = "mine"

    def measure(self, trial, level):
        error = float(abs(trial.cohort.y - trial.candidate.values).mean())
        found = Measurement("mae", error, 0.01, 0.4, 0.4 - error)
        finding = Finding(Severity.INFO if found.passed else Severity.BLOCKER, "Seen.", "Mend it.")
        return Assessment((found,), self.amend(finding, trial))

    def amend(self, finding, trial):
        return finding


def amending(amend):
    return type(
        "Amended", (Sound,), {"amend": lambda self, finding, trial: amend(self, finding, trial) or finding}
    )


class Lenient(Sound):
    def measure(self, trial, level):
        return Assessment((Measurement("mae", 0, 1, 1, 1),), Finding(Severity.INFO, "Fine."))


class BadDefault(Sound):
    settings_schema: ClassVar = {"cap": {"type": "number", "maximum": 1, "default": 5}}


def remembering(self, finding, trial):
    self.calls = getattr(self, "calls", 0) + 1
    return replace(finding, figures={"calls": self.calls})


FAULTY = {
    "differs between runs": amending(lambda s, f, t: replace(f, figures={"x": random.random()})),
    "Keep no state": amending(remembering),
    "printed or logged": amending(lambda s, f, t: print(f.severity)),
    "tell of the labels": amending(lambda s, f, t: logging.getLogger("mine").debug(f.severity)),
    "KeyError": amending(lambda s, f, t: t.cohort.rows.keys["undeclared"]),
    "read-only": amending(lambda s, f, t: t.candidate.values.sort()),
    "equal labels.*ZeroDivisionError": amending(lambda s, f, t: 0 / float(t.cohort.y.sum())),
    "not plain, finite JSON": amending(lambda s, f, t: replace(f, figures={"x": float("nan")})),
    "figure for each row": amending(lambda s, f, t: replace(f, figures={"y": t.cohort.y.tolist()})),
    "no advice": amending(lambda s, f, t: replace(f, advice="")),
    "fail_at LOW.*disagrees": amending(
        lambda s, f, t: f.severity == "INFO" and replace(f, severity=Severity.LOW)
    ),
    "never fails": Lenient,
    "default for `cap`": BadDefault,
}


@pytest.fixture
def offer(install, monkeypatch):
    def as_mine(kind):
        monkeypatch.setattr(importlib.import_module("tests.criteria.validators.judging"), "Mine", kind, False)
        install({"mine": "tests.criteria.validators.judging:Mine"})

    return as_mine


def test_a_sound_validator_conforms(offer):
    offer(Sound)
    check_validator("mine")


@pytest.mark.parametrize("complaint", FAULTY)
def test_each_breach_of_the_protocol_is_named(offer, complaint):
    offer(FAULTY[complaint])
    with pytest.raises(AssertionError, match=complaint):
        check_validator("mine")
