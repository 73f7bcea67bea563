"""The pieces of Markdown that the reference pages share."""

import re


def table(heads: list[str], rows: list[list[str]]) -> str:
    """A table with these heads."""
    lines = ["| " + " | ".join(_escaped(cell) for cell in row) + " |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def link(heading: str) -> str:
    """A link to a heading on the same page."""
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[`{heading}`](#{anchor})"


def first_paragraph(text: str) -> str:
    """On one line, for a table's cell."""
    return " ".join(text.partition("\n\n")[0].split())


def _escaped(cell: str) -> str:
    """Help texts write `y_score_<endpoint>`, which a browser would take for a tag."""
    return cell.replace("|", r"\|").replace("_<", "_&lt;")
