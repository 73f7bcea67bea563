"""A test for the author of a validator to run. See `docs/guides/custodian/own-validator.md`."""

import io
import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from jsonschema import Draft202012Validator

from medagentrx.criteria.measurement import Assessment, Finding, Severity
from medagentrx.criteria.protocol import LabelFreeValidator
from medagentrx.criteria.registry import AnyValidator, validator_of
from medagentrx.criteria.suite import Suite
from medagentrx.criteria.synthetic import DEGENERATE, ORDINARY, ROWS, synthetic_trial
from medagentrx.errors import InputError
from medagentrx.outcomes.task import simple
from medagentrx.outcomes.trial import Screening, Trial
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model import ValidatorSpec
from medagentrx.stats.estimate import NotEstimable

__all__ = ["check_validator"]

_LEVEL = 0.025


def check_validator(
    name: str,
    settings: Mapping[str, Any] | None = None,
    *,
    task: str = "binary",
    trials: Sequence[Trial] = (),
) -> None:
    """Raise `AssertionError` unless the installed validator of this name keeps the protocol.

    It is found as a plan would find it, and put to made-up trials that hold only what its `needs`
    declare. Add `trials` of your own if none of those makes it pass, or none makes it fail.

    There are eight such trials, for the `task` "binary" or "regression", without weights. At each `fail_at`,
    the validator must:

    - read only what `needs` declares, and change no array;
    - give the same result again, whatever it has measured before;
    - print and log nothing, if it reads test labels;
    - give a summary, advice above INFO, and figures that are finite JSON with no value for each row;
    - keep its finding and its slack in agreement;
    - on constant or perfect scores, equal labels or three rows, raise nothing but `NotEstimable`
      (`InputError` if it is label-free);
    - have defaults that fit their schemas.
    """
    cases: list[str | Trial] = [*ORDINARY, *DEGENERATE, *trials]
    verdicts = set()
    for fail_at in (Severity.BLOCKER, Severity.MEDIUM, Severity.LOW):
        veteran = _build(name, settings or {}, task, fail_at)
        _check_defaults(veteran)
        for case in cases:
            title = case if isinstance(case, str) else "a trial of yours"
            where = f"`{name}`, on {title}, with fail_at {fail_at},"
            novice = _build(name, settings or {}, task, fail_at)
            first, again = (_run(each, case, where) for each in (veteran, novice))
            if first is not None:
                verdicts.add(_sound_finding(novice, case, first, where).severity.reaches(fail_at))
            _require(
                first == again, f"{where} differs between runs. Keep no state, and draw nothing at random."
            )
    for failed, outcome in ((True, "fails"), (False, "passes")):
        _require(failed in verdicts, f"`{name}` never {outcome}. Give `trials` one on which it should.")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _build(name: str, settings: Mapping[str, Any], task: str, fail_at: Severity) -> AnyValidator:
    document = {
        "pccp_version": "1.0",
        "plan": {"id": "CONFORMANCE", "revision": 1},
        "task": task,
        "max_updates": 1,
        "modifications": [{"id": "M1", "type": "recalibrate", "automatic": True}],
        "data_management": {"locked_test_set": {"sha256": "0" * 64, "max_evaluations": 1}},
        "performance": {
            "alpha_total": _LEVEL,
            "criteria": [{**settings, "validator": name, "fail_at": fail_at}],
            "operating_threshold": 0.5,
        },
    }
    plan = parse_plan(json.dumps(document).encode(), "The conformance plan")
    (spec,) = plan.criteria
    assert isinstance(spec, ValidatorSpec)
    return validator_of(spec, plan)


def _check_defaults(validator: AnyValidator) -> None:
    """A plan's settings are checked against their schemas, but defaults are taken on trust."""
    for key, schema in validator.settings_schema.items():
        fits = schema.get("default") is None or Draft202012Validator(schema).is_valid(schema["default"])
        _require(fits, f"`{validator.name}` has a default for `{key}` that its own schema refuses.")


def _trial(validator: AnyValidator, case: str | Trial) -> Trial:
    return (
        synthetic_trial(case, validator.needs, simple(validator.plan.outcome))
        if isinstance(case, str)
        else case
    )


def _run(validator: AnyValidator, case: str | Trial, where: str) -> Assessment | None:
    """None where it declines, in the proper way, a trial that may be impossible to judge."""
    trial, label_free = _trial(validator, case), isinstance(validator, LabelFreeValidator)
    declining = InputError if label_free else NotEstimable
    result = None
    with _overheard() as said:
        try:
            if isinstance(validator, LabelFreeValidator):
                result = Assessment((), validator.inspect(Screening.of(trial)))
            else:
                result = validator.measure(trial, _LEVEL)
        except Exception as error:
            if not (isinstance(error, declining) and case in DEGENERATE):
                raise AssertionError(
                    f"{where} raised {error!r}. Read only what `needs` declares, change no array, and raise "
                    f"only {declining.__name__}, for what cannot be judged."
                ) from error
    _require(label_free or not said.getvalue(), f"{where} printed or logged, which could tell of the labels.")
    return result


@contextmanager
def _overheard() -> Iterator[io.StringIO]:
    said, root = io.StringIO(), logging.getLogger()
    handler, level = logging.StreamHandler(said), root.level
    root.addHandler(handler)
    root.setLevel(logging.DEBUG)
    try:
        # The guard silences warnings itself, so they are no fault.
        with redirect_stdout(said), redirect_stderr(said), warnings.catch_warnings(action="ignore"):
            yield said
    finally:
        root.removeHandler(handler)
        root.setLevel(level)


def _sound_finding(validator: AnyValidator, case: str | Trial, result: Assessment, where: str) -> Finding:
    finding = result.finding
    if not (isinstance(finding, Finding) and isinstance(finding.severity, Severity)):
        raise AssertionError(f"{where} gave no `Finding` with a `Severity`.")
    try:
        figures = json.loads(json.dumps(finding.figures, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise AssertionError(f"{where} gave figures that are not plain, finite JSON: {error}") from error
    _require(
        not _row_level(figures), f"{where} has a figure for each row. Findings go to reports: summarise."
    )
    _require(bool(finding.summary), f"{where} gave no summary.")
    _require(finding.severity == Severity.INFO or bool(finding.advice), f"{where} gave no advice.")
    if not isinstance(validator, LabelFreeValidator):
        suite = Suite(validator.plan, (validator,), ())
        (vetted,) = suite.measure(_trial(validator, case), _LEVEL).findings
        _require(vetted.summary == finding.summary, f"{where} is not taken as it stands: {vetted.summary}")
    return finding


def _row_level(figure: Any) -> bool:
    if not isinstance(figure, dict | list):
        return False
    return len(figure) == ROWS or any(
        map(_row_level, figure.values() if isinstance(figure, dict) else figure)
    )
