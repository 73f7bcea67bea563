"""The manual's reference pages, written from the code: `python -m tools.reference`.

The pages are committed, so that they can be read on a git host. tests/test_docs.py fails when one is stale.
"""

from collections.abc import Iterator

from tools.reference import check_ids, commands, http_api, methods, plan_keys


def pages() -> dict[str, str]:
    """The text of each generated page, by its file's name."""
    return {
        "commands.md": _page("Commands", "the commands' help texts", commands.blocks()),
        "plan-keys.md": _page("Plan keys", "change-plan.schema.json", plan_keys.blocks()),
        "checks.md": _page("Check ids", "criteria/label_free/check_ids.py", check_ids.blocks()),
        "methods.md": _page("Methods", "plan/methods.py", methods.blocks()),
        "http-api.md": _page(
            "HTTP API and MCP tools", "the routes' and tools' docstrings", http_api.blocks()
        ),
    }


def _page(title: str, source: str, blocks: Iterator[str]) -> str:
    notice = f"<!-- Written by `python -m tools.reference` from {source}. Edit the source. -->"
    return "\n\n".join([f"# {title}", notice, *filter(None, blocks)]) + "\n"
