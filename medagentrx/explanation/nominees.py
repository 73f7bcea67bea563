"""A nominee in words. All that its nominator wrote is quoted, and said to be unchecked."""

import json

from medagentrx.explanation.figures import counted
from medagentrx.protocol.agents import Nominee


def quoted(text: str) -> str:
    """On one line and between quotes that it cannot close."""
    return json.dumps(" ".join(text.split()), ensure_ascii=False)


def nominee_said(each: Nominee) -> str:
    """Who handed over what, and what those very bytes had heard."""
    heard = f" It heard yes in {each.yeses} of {counted(each.looks, 'look')}, which proves nothing."
    heard = heard if each.looks else " No look has asked whether it passes."
    return (
        f"{each.by or 'Someone'} handed over {quoted(each.version)} on {each.date}, as a change of the kind "
        f"{each.modification_id}.{heard * bool(each.model_sha256)} The note, which nobody has checked, says: "
        f"{quoted(each.note)}"
    )
