"""A language model's review of a pipeline before it runs. It can block a candidate, never clear one."""

from medagentrx.honest.critic.client import Critic
from medagentrx.honest.critic.gate import Blocked, critique
from medagentrx.honest.critic.review import CriticError, Review

__all__ = ["Blocked", "Critic", "CriticError", "Review", "critique"]
