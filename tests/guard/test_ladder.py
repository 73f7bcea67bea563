"""`ask="better"`: one priced bit on whether a candidate beats the caller's best so far."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from medagentrx.audit.replay import replay
from medagentrx.errors import InputError
from tests.server.servers import in_thread
from tests.support import AUROC, META, Site, better, cohort, run, scored, worse


def blurred(table, by):
    return scored(table, expit(table["risk"] + by * table["blur"]))


def test_exact_answers_climb_as_scikit_learn_ranks_the_candidates(tmp_path):
    site = Site(tmp_path)
    guard, best = site.guard(mode="exact"), roc_auc_score(site.table["y_true"], site.table["y_score"])
    heard = []
    for by in (1.5, 0.5, 0.6, 0.2, 0.2, 0.3, 0.0):
        candidate = blurred(site.table, by)
        auroc = roc_auc_score(site.table["y_true"], candidate["y_score"])
        answer = guard.submit(candidate, META, ask="better")
        assert (answer.allowed, answer.verdict, answer.failed_checks) == (auroc > best, None, ())
        best = max(best, auroc)
        heard.append(answer.allowed)
    assert heard[:5] == [False, True, False, True, False]
    # Krichevsky and Trofimov's chance of that many yeses and noes, in any order.
    halves = [k + 0.5 for count in (sum(heard), 7 - sum(heard)) for k in range(count)]
    assert sum(each["bits"] for each in site.entries("look")) == pytest.approx(
        -np.log2(np.prod(halves) / 5040)
    )
    assert replay(site.ledger).looks == 7


def test_a_candidate_that_heard_no_is_not_the_one_to_beat(tmp_path):
    site = Site(tmp_path)
    guard = site.guard(mode="exact")
    answers = [guard.submit(blurred(site.table, by), META, ask="better") for by in (0.0, 1.5, 0.6)]
    assert [each.allowed for each in answers] == [True, False, False]
    assert answers[0].reason != answers[1].reason


def test_a_loss_is_better_when_it_is_lower(tmp_path):
    site = Site(tmp_path, criteria=[AUROC | {"metric": "brier"}])
    guard = site.guard(seed=1)
    assert not guard.submit(worse(site.table), META, ask="better")
    assert "best by brier" in guard.submit(better(site.table), META, ask="better").reason
    assert all(each["draws"]["answer"] for each in site.entries("look"))
    assert replay(site.ledger).looks == 2


def test_the_ladder_outlives_the_process_and_starts_again_at_a_release(tmp_path):
    site = Site(tmp_path, cohort(3000), max_updates=2)

    def ask(by):
        blurred(site.table, by).to_csv(path := tmp_path / "candidate.csv", index=False)
        options = "--candidate", path, "--model-meta", tmp_path / "model.yaml", "--mode", "exact"
        return run("submit", site.plan, *options, "--ask", "better").code

    (tmp_path / "model.yaml").write_text("{version: '2', modification_id: M1}")
    assert [ask(0.0), ask(0.3)] == [0, 1]
    assert site.check(blurred(site.table, 0.5))
    assert ask(0.3) == 0


def test_another_question_is_another_request_and_a_wrong_word_spends_nothing(tmp_path):
    site = Site(tmp_path)
    guard, candidate = site.guard(), better(site.table)
    first = guard.submit(candidate, META, request_id="a", ask="better")
    assert guard.submit(candidate, META, request_id="a", ask="better") == first
    with pytest.raises(InputError, match="used for another submission"):
        guard.submit(candidate, META, request_id="a")
    with pytest.raises(InputError, match="Choose `passes` or `better`"):
        guard.submit(candidate, META, ask="best")
    assert guard.looks_remaining() == 19


@pytest.mark.parametrize(("drop", "bits"), [(0.02, 1), (0.03, 1 + 2 + 2)])
def test_drift_is_free_only_while_it_is_the_very_test_of_auroc(tmp_path, drop, bits):
    drift = {"cumulative_drift": {"metric": "auroc", "max_drop_vs_anchor": drop}}
    site = Site(tmp_path, max_updates=4, performance=drift)
    assert site.check(worse(site.table)).failed_checks == ("LIFE-001", "PERF-001")
    assert site.check(better(site.table))
    site.check(worse(site.table))
    first, _, after_release = site.entries("check")
    assert (first["bits"], set(after_release["chances"])) == (bits, {"passed", "LIFE-001", "PERF-001"})
    assert "PERF-001" in first["chances"] and replay(site.ledger).checks == 3


def test_each_token_has_its_own_best_and_a_repeat_is_free_only_for_the_same_question(tmp_path):
    site = Site(tmp_path, guard={"noise_scale": 1e-6})
    with in_thread(site, pad=0) as served:
        first, second = served.guard(free_repeats=True), served.guard("supervisor")
        assert first.submit(better(site.table), META)
        assert first.submit(better(site.table), META, ask="better")
        assert first.submit(better(site.table), META, ask="better").looks_used == 2
        assert not first.submit(blurred(site.table, 0.3), META, ask="better")
        assert second.submit(blurred(site.table, 0.3), META, ask="better")
    assert replay(site.ledger).looks == 4
