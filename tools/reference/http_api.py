"""The page of routes and MCP tools, from the descriptions that the servers themselves give out."""

import asyncio
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import Mock

from fastapi import FastAPI

from medagentrx.client.replies import Problem
from medagentrx.server import api, mcp_server
from tools.reference.markdown import table


def blocks() -> Iterator[str]:
    """The page's paragraphs and tables."""
    yield (
        "[Serving the guard](../guides/custodian/serving.md) explains tokens and clients. "
        "A running server gives this, with the "
        "fields of each reply, at `/docs` and `/openapi.json`, which need no token. Bodies are "
        "`multipart/form-data`. Within `/v1`, fields may be added, and none changes its meaning."
    )
    yield from ("## Errors", inspect.getdoc(Problem) or "", "## Routes")
    for path, methods in _routes().items():
        for method, route in methods.items():
            yield f"### {method.upper()} {path}"
            yield f"{route['description']} For: {', '.join(route.get('x-roles', ['anyone']))}."
            rows = list(_fields(route))
            yield table(["Field", "Meaning"], rows) if rows else ""
    yield "## MCP tools"
    for tool in asyncio.run(mcp_server.server(Mock(), Path()).list_tools()):
        yield from (f"### {tool.name}", inspect.cleandoc(tool.description or ""))
        rows = list(_properties(tool.input_schema))
        yield table(["Argument", "Meaning"], rows) if rows else ""


def _routes() -> dict[str, Any]:
    """No route is called, so no study is needed."""
    app = FastAPI()
    app.include_router(api.router(Mock(**{"ledger.path": Path("ledger.jsonl")}), Mock(), None, None))
    return dict(app.openapi()["paths"])


def _fields(route: dict[str, Any]) -> Iterator[list[str]]:
    if "requestBody" in route:
        yield from _properties(route["requestBody"]["content"]["multipart/form-data"]["schema"])
    for each in route.get("parameters", ()):
        yield [f"`?{each['name']}`", each["description"]]


def _properties(schema: dict[str, Any]) -> Iterator[list[str]]:
    for name, each in schema["properties"].items():
        yield [f"`{name}`" + ", required" * (name in schema.get("required", ())), each["description"]]
