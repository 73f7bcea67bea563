"""A pipeline that reaches the test outcomes by a side path is blocked."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from medagentrx.audit.findings import Findings
from medagentrx.cli.demo.clinic import AUROC, Clinic, MadeUpCohort, meta
from medagentrx.cli.demo.stage import DemoStage
from medagentrx.guard import Guard
from medagentrx.honest.controls import run_controls
from medagentrx.honest.critic import Blocked, Critic, critique
from medagentrx.stats.arrays import Floats

SHUFFLED_LABEL, CRITIC = "honest_eval.shuffled_label", "llm_critic"
CONTEXT = "Predict at admission whether a patient will have the event. X_test holds the locked patients."


def log_odds(X_train: Any, y_train: Any, X_test: Any) -> Floats:
    """Logistic regression, by Newton's method."""
    X, new = (np.c_[np.ones(len(rows)), rows] for rows in (X_train, X_test))
    weights = np.zeros(X.shape[1])
    for _ in range(6):
        p = expit(X @ weights)
        weights += np.linalg.solve(X.T * (p * (1 - p)) @ X, X.T @ (np.asarray(y_train) - p))
    return np.asarray(new @ weights)


def _features(patients: MadeUpCohort, rng: np.random.Generator) -> pd.DataFrame:
    labs = {f"lab_{number}": rng.normal(size=len(patients.ids)) for number in range(12)}
    return pd.DataFrame({"severity": patients.model(blur=0.5), **labs}, index=patients.ids)


def play(stage: DemoStage) -> None:
    """Submit an honest pipeline and one that reads a billing code, each with its refits."""
    rng = np.random.default_rng(stage.seed)
    own, locked = MadeUpCohort.draw(rng, 3000, "A"), MadeUpCohort.draw(rng, 3000)
    clinic = Clinic(stage.folder, locked, criteria=(AUROC, {"validator": SHUFFLED_LABEL, "refits": 20}))
    guard, data = clinic.guard(stage.seed), (_features(own, rng), own.events, _features(locked, rng))
    billed_at_discharge = pd.Series(locked.events ^ (rng.random(len(locked.ids)) < 0.05), index=locked.ids)

    def plain(X_train: Any, y_train: Any, X_test: Any) -> Any:
        return expit(log_odds(X_train, y_train, X_test))

    def with_billing(X_train: Any, y_train: Any, X_test: Any) -> Any:
        treated_for_event = billed_at_discharge.loc[X_test.index].to_numpy()
        return expit(log_odds(X_train, y_train, X_test) + 3 * treated_for_event)

    stage.say(
        f"A custodian locks {locked}. The agent's version 2 joins a billing table, which says who was "
        "treated for the event. That is not known at admission. The plan has every pipeline refitted 20 "
        "times on shuffled training labels, after which an honest one knows nothing."
    )
    _review(stage, with_billing, guard)

    decision = guard.submit(run_controls(with_billing, *data, plan=clinic.plan), meta("2"))
    findings = Findings(clinic.ledger).open()
    blockers = findings.rows([SHUFFLED_LABEL], "blocker")
    stage.expect(not decision.allowed and blockers, "The guard says no: shuffled_label blocks version 2.")
    stage.say(f"The custodian, but not the agent, can read why. {blockers[0].summary}")
    decision = guard.submit(run_controls(plain, *data, plan=clinic.plan), meta("3"))
    stage.expect(decision.allowed, "Version 3, the same model without the join, gets a yes.")

    if stage.endpoint is not None:
        both = [each.candidate for each in findings.correlations([CRITIC, SHUFFLED_LABEL], "blocker", "and")]
        stage.say(
            "Which versions did both of them block?\n"
            f"$ medagentrx findings --open --validator {CRITIC} --validator {SHUFFLED_LABEL}\n"
            + (f"Version {', '.join(both)}." if both else "None: the critic missed the leak.")
        )


def _review(stage: DemoStage, pipeline: object, guard: Guard) -> None:
    """What a language model will say is not known, so the story tells it and does not depend on it."""
    if stage.endpoint is None:
        stage.skip("The critic was skipped. Give --endpoint and --model to have it read the pipeline first.")
        return
    critic, looks = Critic(stage.endpoint, stage.model or ""), guard.looks_remaining()
    stage.say(f"First the critic, {critic.model}, reads the pipeline's source.")
    try:
        review = critique(pipeline, critic, context=CONTEXT, guard=guard, model_meta=meta("2"))
        stage.say(review.advice or review.finding.summary)
    except Blocked as stop:
        stage.say(stop.review.advice)
        stage.say("An agent would stop here. The demo goes on, to see whether the refits agree.")
    stage.expect(guard.looks_remaining() == looks, "The critic's finding cost no look.")
