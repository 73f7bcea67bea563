"""How often an endpoint blocks small pipelines that are known to leak, and their clean twins."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import resources

import yaml

from medagentrx.honest.critic.client import Critic
from medagentrx.honest.critic.review import CriticError


@dataclass(frozen=True)
class Case:
    name: str
    leaky: bool
    source: str
    context: str


@dataclass(frozen=True)
class Result:
    name: str
    leaky: bool
    blocked: bool | None
    """None if there was no review. That counts neither for the model nor against the pipeline."""
    error: str | None = None


def cases() -> list[Case]:
    book = yaml.safe_load(resources.files(__package__).joinpath("cases.yaml").read_text(encoding="utf-8"))
    return [
        Case(name, kind == "leaky", book["imports"] + "\n" + pair[kind], book["context"])
        for name, pair in book["pairs"].items()
        for kind in ("leaky", "clean")
    ]


def score(critic: Critic, chosen: Iterable[Case]) -> Iterator[Result]:
    for case in chosen:
        try:
            yield Result(case.name, case.leaky, critic.review(case.source, case.context).blocked)
        except CriticError as error:
            yield Result(case.name, case.leaky, None, str(error))


def totals(results: list[Result]) -> dict[str, int]:
    return {
        "leaky": sum(each.leaky for each in results),
        "leaky_blocked": sum(each.leaky and each.blocked is True for each in results),
        "clean": sum(not each.leaky for each in results),
        "clean_blocked": sum(not each.leaky and each.blocked is True for each in results),
        "errors": sum(each.blocked is None for each in results),
    }
