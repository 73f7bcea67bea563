"""Templates. Whatever a template prints is escaped for its format, with no way to opt out by accident."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from medagentrx.explanation import answers, budget, commands, figures, terms
from medagentrx.explanation.nominees import nominee_said
from medagentrx.plan.model_meta import short_digest
from medagentrx.report import forest, wording

# Colons and at signs are among them, or a Markdown viewer would make links of addresses.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~#!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
_LIST_MARK = re.compile(r"^([-+=]|\d+[.)])(?=[\s=-]|$)")


@cache
def _style() -> str:
    sheets = (files(__package__) / "templates" / name for name in ("style.css", "dashboard.css"))
    return "".join(sheet.read_text("utf-8") for sheet in sheets if sheet.is_file())


def content_policy() -> str:
    """Allows the one style sheet, by its hash, and nothing else: no script and no request."""
    digest = base64.b64encode(hashlib.sha256(_style().encode()).digest()).decode()
    return (
        f"default-src 'none'; img-src data:; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'self'"
    )


def _for_html(value: Any) -> Any:
    if value is None:
        return figures.NOTHING
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, Markup) else wording.visible(str(value))


def _prose(text: str) -> Markup:
    """A message, in which backticks mark code."""
    parts = wording.visible(commands.completed(text)).split("`")
    if len(parts) % 2 == 0:
        parts = ["`".join(parts)]
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in enumerate(parts))


def _plain(text: str) -> str:
    return commands.completed(text).replace("`", "")


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")


def _for_markdown(value: Any) -> str:
    if isinstance(value, Markup):
        return value
    text = _MARKDOWN.sub(r"\\\g<0>", " ".join(wording.visible(str(value)).split()))
    return _LIST_MARK.sub(lambda found: f"{found[0][:-1]}\\{found[0][-1]}", text)


@cache
def _environment(markdown: bool, package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=not markdown,
        finalize=_for_markdown if markdown else _for_html,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters |= {"titled": terms.titled, "number": figures.number, "counted": figures.counted}
    environment.filters |= {"short_digest": short_digest, "minute": _minute, "nominee_said": nominee_said}
    environment.filters["prose"] = _plain if markdown else _prose
    environment.globals |= {"style": Markup(_style()), "policy": content_policy()}
    environment.globals |= {
        "FOREST_WIDTH": forest.WIDTH,
        "FOREST_LINE": forest.LINE,
        "SOURCES": answers.SOURCES,
        "terms": terms,
        "how": commands,
        "allowances": budget.allowances,
        "standing": budget.standing,
        "standstill": budget.standstill,
    }
    return environment


def render(template: str, package: str = __package__, /, **values: Any) -> str:
    """`package` may hold further templates, which can use these."""
    return _environment(template.endswith(".md"), package).get_template(template).render(values)
