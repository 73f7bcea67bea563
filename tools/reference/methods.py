"""The page of methods, from the record of named rules, so that it cannot omit one."""

from collections.abc import Iterator

from medagentrx.plan.methods import METHOD, Rule


def blocks() -> Iterator[str]:
    """The page's paragraphs and lists."""
    yield (
        "A **method** is a version of the rules by which the guard decides. [Each entry of a ledger]"
        "(entries.md#methods) is replayed by the method that wrote it. "
        f"This release writes method {METHOD}."
    )
    for method in range(METHOD, 1, -1):
        yield f"## Method {method}"
        yield f"It differs from method {method - 1} in these rules."
        yield "\n".join(f"- {rule.sentence}" for rule in Rule if rule.since == method)
