"""Which release a table of scores holds, on a set where the ledger has none of its scores."""

import numpy as np
import pandas as pd
import pytest

from medagentrx.protocol.evidence.references import Inputs, ScoresRef
from medagentrx.store.lineage import is_the_anchor, release_in
from tests.protocol.books import LOCKED, inputs
from tests.protocol.parts import Parts

IDS, FIRST = [f"r{row:02d}" for row in range(30)], np.linspace(0.1, 0.9, 30)


@pytest.fixture
def parts():
    """Releases 1 and 3 are nearly the first model, and release 2 is another."""
    parts = Parts()
    parts.lock("unscored", IDS, "01" * 15)
    parts.lock(LOCKED, IDS, "01" * 15, previous=FIRST)
    for scores in (FIRST * (1 + 1e-8), FIRST / 2, FIRST * (1 - 1e-8), FIRST / 3):
        parts.check(1.0, inputs(previous=None, candidate=parts.scores(scores)))
    return parts


def found(parts, scores, rows=30, on="a new set"):
    table = pd.DataFrame({"row_id": IDS, "y_score": scores})[::-1][:rows]
    opened = parts.plan.schema.open(table, "table", labels=False)
    return release_in(opened, parts.state, on, parts.evidence, parts.plan.outcome)


def test_twenty_shared_rows_show_the_release_to_six_digits(parts):
    assert [found(parts, FIRST / 2, rows) for rows in (20, 19)] == [2, None]
    assert [found(parts, FIRST / 2 * (1 + error)) for error in (0.9e-6, 1.1e-6)] == [2, None]
    assert found(parts, FIRST / 2, on=LOCKED) is None


def test_of_releases_that_are_alike_it_is_the_one_in_service_or_else_the_latest(parts):
    assert found(parts, FIRST) == 3
    parts.roll_back(to=1)
    assert found(parts, FIRST) == 1


def test_the_anchor_passed_as_previous_is_the_first_model_only_once_another_is_in_service():
    parts, first = Parts(), ScoresRef("first")
    parts.pin(Inputs(inputs().test_set, ScoresRef("v0"), ScoresRef("v0")))
    parts.pin(inputs("without an anchor"))
    assert not is_the_anchor(parts.state, "new", first, first)
    parts.check(1.0, inputs(candidate="v1"))
    asked = [("new", first), ("new", ScoresRef("another")), (LOCKED, first)]
    assert [is_the_anchor(parts.state, *each, first) for each in asked] == [True, False, False]
    parts.check(1.0, inputs(previous="v1", candidate="v0"))
    assert not is_the_anchor(parts.state, "new", first, first), "the first model was released again"
