"""Changing values in a plan's text, with its comments and layout kept."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from medagentrx.plan.model import Plan


def edited(plan: Plan, values: Mapping[str, Any], comments: Mapping[str, str] | None = None) -> bytes:
    """The plan's text, holding `values`. Those may change a value and add a key, but remove nothing.

    `comments` go above the keys that are added. Only what differs is written, so `007` in a rule stays `007`.
    """
    text = plan.source.decode()
    newline = "\r\n" if "\r\n" in text else "\n"

    def edits(node: Any, old: Any, new: Any) -> Iterator[tuple[int, int, str]]:
        if old == new:
            return
        if isinstance(node, yaml.ScalarNode):
            yield node.start_mark.index, node.end_mark.index, json.dumps(new) if node.style else _flow(new)
            return
        if isinstance(node, yaml.MappingNode):
            for key, item in node.value:
                yield from edits(item, old[key.value], new[key.value])
            added = {f"{key}: {_flow(item)}": key for key, item in new.items() if key not in old}
            column = node.value[0][0].start_mark.column
        else:
            for each in zip(node.value, old, new, strict=False):
                yield from edits(*each)
            added = {"- " * (not node.flow_style) + _flow(item): "" for item in new[len(old) :]}
            column = node.start_mark.column
        end, lines = _end(node), []
        if node.flow_style:
            yield end, end, "".join(f", {each}" for each in added)
            return
        for line, key in added.items():
            lines += [f"# {comments[key]}", line] if comments and key in comments else [line]
        end = (text + newline).index(newline, end - len(newline))  # past any comment on the last line
        yield end, end, "".join(f"{newline}{' ' * column}{line}" for line in lines)

    # From the last to the first, so that an edit moves none that is yet to be made. An alias repeats one.
    found = dict.fromkeys(edits(yaml.compose(text, yaml.SafeLoader), plan.values, values))
    for start, end, new in sorted(found, key=lambda edit: edit[0])[::-1]:
        text = text[:start] + new + text[end:]
    return text.encode()


def renamed(plan: Plan, path: Sequence[str], name: str) -> bytes:
    """The plan's text, in which the key at `path` has another name."""
    text = plan.source.decode()
    node: Any = yaml.compose(text, yaml.SafeLoader)
    for part in path:
        key, node = next(pair for pair in node.value if pair[0].value == part)
    written = json.dumps(name, ensure_ascii=False)
    return (text[: key.start_mark.index] + written + text[key.end_mark.index :]).encode()


def _end(node: Any) -> int:
    """Where a collection's last value ends. A block's own end lies past the comments that follow it."""
    last = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(last.end_mark.index) if isinstance(last, yaml.ScalarNode) or last.flow_style else _end(last)


def _flow(value: Any) -> str:
    written = yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=10**6
    )
    return str(written).strip()[1:-1]
