"""The page of a plan's keys, from its schema, the validators' docstrings and the schema of model.yaml."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

from medagentrx.criteria.registry import built_in
from medagentrx.plan.loader import plan_schema
from medagentrx.plan.model_meta import META_SCHEMA
from tools.reference.markdown import first_paragraph, link, table

Schema = dict[str, Any]

_NAMED = ("criterion", "validator", "rule")
"""Definitions that have a section of their own. Any other is shown where it is used."""
_TYPES = {"string": "text", "boolean": "`true` or `false`", "integer": "whole number", "object": "mapping"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_VAST = 10**6
"""A maximum of this size only stops overflow, and would clutter the page."""


def blocks() -> Iterator[str]:
    """The page's paragraphs and tables."""
    schema = plan_schema()
    yield (
        "[Change plans](../guides/custodian/plans.md) explains a plan. "
        "**Bold** keys are required if their parent is present."
    )
    yield _keys("", schema)
    for key, child in schema["properties"].items():
        yield from _sections(key, child, "##")
    for name in _NAMED:
        yield from _sections(name, schema["$defs"][name], "##")
    yield "## Validators and their settings"
    for name, kind in sorted(built_in().items()):
        yield from (f"### {name}", inspect.getdoc(kind) or "", f"Tasks: {', '.join(kind.tasks)}.")
    yield from ("## model.yaml", "The metadata that go with each candidate.", _keys("", META_SCHEMA))
    for key, child in META_SCHEMA["properties"].items():
        yield from _sections(key, child, "###")


def _children(node: Schema) -> Schema:
    return dict(node.get("items", node).get("properties", {}))


def _has_section(node: Schema) -> bool:
    return bool(_children(node)) or "\n\n" in node.get("description", "")


def _sections(path: str, node: Schema, level: str) -> Iterator[str]:
    if _has_section(node):
        yield from (f"{level} {path}", node["description"], _keys(f"{path}.", node))
        for key, child in _children(node).items():
            yield from _sections(f"{path}.{key}", child, "###")


def _keys(prefix: str, node: Schema) -> str:
    rows = []
    for key, child in _children(node).items():
        name = link(prefix + key).replace(f"`{prefix}", "`") if _has_section(child) else f"`{key}`"
        required = key in node.get("items", node).get("required", ())
        default = f" Default: {_literal(child['default'])}." if "default" in child else ""
        meaning = first_paragraph(child["description"]) + default
        rows.append([f"**{name}**" if required else name, _value(child), meaning])
    return table(["Key", "Value", "Meaning"], rows) if rows else ""


def _literal(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _value(node: Schema) -> str:
    """What a key takes, in words."""
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        return link(name) if name in _NAMED else _value(plan_schema()["$defs"][name])
    if "if" in node:
        return f"{_value(node['else'])} or {_value(node['then'])}"
    if "enum" in node:
        return ", ".join(map(_literal, node["enum"]))
    if "title" in node:
        return str(node["title"])
    if isinstance(node.get("additionalProperties"), dict):
        return f"mapping to {_value(node['additionalProperties'])}"
    kinds = [node["type"]] if isinstance(node["type"], str) else node["type"]
    words = [
        f"list of {_value(node['items'])}" if kind == "array" else _TYPES.get(kind, kind)
        for kind in sorted(kinds, key="array".__eq__)
        if kind != "null"
    ]
    bounds = [f"{sign} {node[key]:g}" for key, sign in _BOUNDS.items() if node.get(key, _VAST) < _VAST]
    return f"{' or '.join(words)} {' and '.join(bounds)}".strip()
