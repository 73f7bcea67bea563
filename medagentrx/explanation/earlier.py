"""Which models a candidate was compared with."""

from collections.abc import Iterator, Mapping

from medagentrx.explanation.comparisons import MODELS
from medagentrx.explanation.figures import listed, spaced
from medagentrx.plan.model import Plan
from medagentrx.protocol.records import Result


def earlier_models(result: Result, plan: Plan, releases: Mapping[str, str]) -> Iterator[str]:
    """A sentence for each. `releases` names, by their roles, those that this study released."""
    inputs, tested = result.inputs, {each.vs for each in result.observed.measurements}
    given = {"previous": inputs.previous, "best": inputs.best, "anchor": inputs.anchor}
    roles: dict[str, list[str]] = {}
    for role, scores in given.items():
        if scores and (role == "previous" or role in tested):
            roles.setdefault(scores.scores, []).append(role)
    for role, *same in roles.values():
        version = plan.values.get("anchor_version") if "anchor" in (role, *same) else None
        stated = result.request.model.previous_version if role == "previous" else None
        if role in releases:
            name = releases[role]
        elif version:
            name = f"version {version}"
        elif role == "anchor":
            continue
        else:
            name = "the one that the study began with"
            name += f", which the new model's makers call version {stated}" * bool(stated)
        also = f" It is also {listed([MODELS[each] for each in same])}." * bool(same)
        yield f"{spaced(MODELS[role])} is {name}.{also}"
