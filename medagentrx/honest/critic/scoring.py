"""How often an endpoint blocks small pipelines that are known to leak, and their clean twins."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import resources

import yaml

from medagentrx.honest.critic.client import Critic
from medagentrx.honest.critic.review import CriticError


@dataclass(frozen=True)
class Case:
    """A small pipeline's source, and whether it truly leaks."""

    name: str
    leaky: bool
    source: str
    context: str


@dataclass(frozen=True)
class ScoredCase:
    """What the critic made of one case, beside the truth."""

    name: str
    leaky: bool
    blocked: bool | None
    """None if there was no review. That counts neither for the model nor against the pipeline."""
    error: str | None = None


def cases() -> list[Case]:
    """The cases that come with the package: each leaky pipeline, then its clean twin."""
    book = yaml.safe_load(resources.files(__package__).joinpath("cases.yaml").read_text(encoding="utf-8"))
    return [
        Case(name, kind == "leaky", book["imports"] + "\n" + pair[kind], book["context"])
        for name, pair in book["pairs"].items()
        for kind in ("leaky", "clean")
    ]


def score(critic: Critic, chosen: Iterable[Case]) -> Iterator[ScoredCase]:
    """Review the cases one by one. A failed review is a result, and does not stop the rest."""
    for case in chosen:
        try:
            yield ScoredCase(case.name, case.leaky, critic.review(case.source, case.context).blocked)
        except CriticError as error:
            yield ScoredCase(case.name, case.leaky, None, str(error))


def totals(results: list[ScoredCase]) -> dict[str, int]:
    """How many leaky and clean cases there were, how many of each were blocked, and how many failed."""
    return {
        "leaky": sum(each.leaky for each in results),
        "leaky_blocked": sum(each.leaky and each.blocked is True for each in results),
        "clean": sum(not each.leaky for each in results),
        "clean_blocked": sum(not each.leaky and each.blocked is True for each in results),
        "errors": sum(each.blocked is None for each in results),
    }
