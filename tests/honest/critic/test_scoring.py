import numpy as np
import pandas as pd
import pytest

from medagentrx.honest.critic import Critic
from medagentrx.honest.critic.scoring import cases, score, totals
from medagentrx.honest.critic.source import source_of
from tests.honest.critic.stub import concern, review_of, stub

AT_ADMISSION = ["age", "heart_rate", "admitted_from_home", "lactate_in_ambulance", "lactate_on_admission"]


def stays(rng, n):
    rows = pd.DataFrame(rng.normal(size=(n, 5)), columns=AT_ADMISSION)
    return rows.assign(
        ward=rng.integers(8, size=n), albumin=np.where(rng.random(n) < 0.3, np.nan, rng.random(n))
    )


def with_outcomes(rng, rows, weights):
    died = (rows[AT_ADMISSION] @ weights + rng.logistic(size=len(rows)) > 0).astype(int)
    later = {f"lactate_day_{day}": died + rng.normal(size=len(rows)) for day in (2, 3)}
    return rows.assign(died=died, discharged_home=(1 - died) * rng.integers(2, size=len(rows)), **later)


@pytest.mark.parametrize("case", cases(), ids=lambda case: f"{case.name}-{case.leaky}")
def test_a_case_is_leaky_just_when_its_scores_depend_on_the_future(case):
    scope = {}
    exec(case.source, scope)
    rng = np.random.default_rng(0)
    weights = np.array([1, 0.8, 0, 0, 0])
    train, admitted = with_outcomes(rng, stays(rng, 300), weights), stays(rng, 600)
    futures = (with_outcomes(rng, admitted, each) for each in (weights, np.array([-1, -1, 3, 0, 3])))
    first, second = (scope["predict"](train, test) for test in futures)
    assert len(first) == 600 and np.ptp(first) > 0.1
    assert (not np.array_equal(first, second)) == case.leaky


def test_nothing_but_the_code_tells_the_model_which_twin_it_sees():
    assert len({case.context for case in cases()}) == 1
    assert len({source_of(case.source) for case in cases()}) == len(cases()) == 22
    assert not any(word in source_of(case.source) for case in cases() for word in ("leak", "clean"))


def test_hits_false_alarms_and_errors_are_counted_apart():
    def reply(request):
        if "groupby" in request.shown:  # both twins of two pairs
            return request.send("", 500)
        suspect = "rows = pd.concat" in request.shown or "'admitted_from_home']" in request.shown
        return request.send(review_of(*[concern()] * suspect))

    with stub(reply) as server:
        results = list(score(Critic(server.url, "small"), cases()))
    assert totals(results) == {"leaky": 11, "leaky_blocked": 3, "clean": 11, "clean_blocked": 1, "errors": 4}
