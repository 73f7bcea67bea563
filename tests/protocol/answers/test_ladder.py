import pytest
from scipy import stats

from medagentrx.protocol.answers.ladder import is_ahead
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.answers.thresholdout import Noise

KEY = NoiseKey.new(0)


def test_an_exact_answer_is_yes_for_any_lead_and_no_for_a_tie():
    assert [is_ahead(slack, None, KEY, 1)[0].allowed for slack in (-0.1, 0.0, 0.1)] == [False, False, True]


@pytest.mark.parametrize("slack", [-0.5, 0.0, 0.7])
def test_a_noisy_answer_follows_from_its_recorded_draw_which_is_laplace(slack):
    found = [is_ahead(slack, Noise(0.5, 2.0), KEY, look) for look in range(1, 2001)]
    assert all(answer.allowed == (draws.answer > -slack) for answer, draws in found)
    assert found[0][1].answer == KEY.laplace(1, "answer", 0.5)
    yeses = sum(answer.allowed for answer, _ in found)
    assert stats.binomtest(yeses, len(found), stats.laplace.cdf(slack, scale=0.5)).pvalue > 1e-4
