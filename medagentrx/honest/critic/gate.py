"""The critic as a step before the fit: review, record, and stop on a blocker."""

from typing import Any, Protocol

from medagentrx.criteria.measurement import Finding
from medagentrx.errors import InputError
from medagentrx.honest.critic.client import Critic
from medagentrx.honest.critic.review import Review


class Recorder(Protocol):
    """A guard, in this process or served."""

    def report(self, finding: Finding, model_meta: Any, /) -> object:
        """Record a finding that the agent made on its own side."""


class Blocked(InputError):
    """The critic raised a blocker. The message is the review's advice."""

    def __init__(self, review: Review) -> None:
        super().__init__(review)
        self.review = review

    def __str__(self) -> str:
        return self.review.advice


def critique(
    pipeline: object,
    critic: Critic,
    *,
    context: str = "",
    guard: Recorder | None = None,
    model_meta: Any = None,
) -> Review:
    """Review `pipeline` without running it. With a `guard`, the finding goes to its ledger, for no look.

    A blocker raises `Blocked` and a failed review `CriticError`, so that a caller who forgets to read
    the result still does not go on to fit.
    """
    if (guard is None) != (model_meta is None):
        raise InputError("To record the critic's finding, give both `guard` and `model_meta`.")
    review = critic.review(pipeline, context)
    if guard is not None:
        guard.report(review.finding, model_meta)
    if review.blocked:
        raise Blocked(review)
    return review
