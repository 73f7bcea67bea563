import hashlib
import hmac

import pytest
from scipy import stats

from medagentrx.criteria import Assessment, Measurement
from medagentrx.criteria.suite import Measured
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.answers.thresholdout import Noise, reply, validation_slack

KEY, NOISE, LOOKS = NoiseKey.new(0), Noise(0.5, 2.0), range(1, 4001)


def plausible(hits, chance):
    return stats.binomtest(sum(hits), len(LOOKS), chance).pvalue > 1e-4


def test_draws_are_laplace_and_independent_across_purposes():
    answers, gammas = ([KEY.laplace(look, purpose, 0.5) for look in LOOKS] for purpose in ("answer", "gamma"))
    assert stats.kstest(answers, stats.laplace(scale=0.5).cdf).pvalue > 1e-3
    assert stats.spearmanr(answers, gammas).pvalue > 1e-3


def test_a_draw_is_the_inverse_cdf_of_an_hmac():
    digest = hmac.new(KEY.secret, b"7:answer", hashlib.sha256).digest()
    assert KEY.laplace(7, "answer", 2) == pytest.approx(
        stats.laplace.ppf(int.from_bytes(digest) / 2**256, 0, 2)
    )


def test_only_a_seed_repeats_a_key_and_no_repr_shows_it():
    assert NoiseKey.new(0) == KEY != NoiseKey.new(1)
    assert NoiseKey.new() != NoiseKey.new()
    assert repr(KEY) == "NoiseKey()"


@pytest.mark.parametrize("slack", [-2, -0.5, 0, 0.25, 1])
def test_the_share_of_yeses_follows_the_laplace_formula(slack):
    yeses = [reply(slack, None, NOISE, KEY, look, 0)[0].allowed for look in LOOKS]
    assert plausible(yeses, stats.laplace.cdf(slack, scale=0.5))


@pytest.mark.parametrize(("slack", "validation"), [(-1, 1), (1, -1), (2, 1.5), (-4, 3)])
def test_validation_data_answer_as_often_as_they_fall_within_the_noisy_threshold(slack, validation):
    replies, draws = zip(*(reply(slack, validation, NOISE, KEY, look, 0) for look in LOOKS), strict=True)
    room = 2.0 + KEY.laplace(0, "gamma", 1.0) - abs(slack - validation)
    assert plausible([each.source == "validation" for each in replies], stats.laplace.cdf(room, scale=2.0))
    assert {each.source for each in replies} == {"validation", "holdout"}
    for each, drawn in zip(replies, draws, strict=True):
        if each.source == "validation":
            assert (each.allowed, drawn.answer) == (validation > 0, None)
        else:
            assert each.allowed == (slack + drawn.answer > 0)


def test_gamma_stays_until_it_is_redrawn():
    assert len({reply(0, 0, NOISE, KEY, look, 3)[1].gamma for look in range(4, 20)}) == 1
    redrawn = [reply(0, 0, NOISE, KEY, look + 1, look)[1].gamma for look in LOOKS]
    assert stats.kstest(redrawn, stats.laplace(scale=1.0).cdf).pvalue > 1e-3


def measured(*measurements):
    return Measured(tuple(each and Assessment((each,)) for each in measurements))


def test_validation_distances_are_scaled_by_the_locked_sets_errors():
    locked = measured(
        Measurement("a", se=0.01, distance=0.0, critical=2), Measurement("b", se=1, distance=-9)
    )
    theirs = measured(
        Measurement("a", se=1e-9, distance=0.03, critical=0), Measurement("b", se=1, distance=4)
    )
    assert validation_slack(locked, theirs) == pytest.approx(1)


@pytest.mark.parametrize("missing", [None, Measurement("b")])
@pytest.mark.parametrize(("distance", "binding", "expected"), [(1, True, 3), (-1, True, -50), (-1, False, 3)])
def test_validation_data_cannot_vouch_for_what_they_lack(missing, distance, binding, expected):
    shared = Measurement("a", se=1, distance=3)
    locked = measured(shared, Measurement("b", se=1, distance=distance, binding=binding))
    assert validation_slack(locked, measured(shared, missing)) == expected
