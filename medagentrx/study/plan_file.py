"""Keeping the plan's file in step with a decision that was made without it, as in a browser."""

from collections.abc import Iterator
from pathlib import Path

from medagentrx.errors import InputError, PlanError
from medagentrx.plan.loader import load_plan
from medagentrx.protocol.records import Adoption
from medagentrx.store.tidying import rewrite


def put_in_place(path: Path, old: Adoption, new: Adoption) -> Iterator[str]:
    """If the file holds `old`, keep it under another name and write `new`. Other edits are left alone.

    Every command refuses a file that is not the plan in force. A decision must not depend on the file,
    though, so a failure is told and not raised.
    """
    try:
        found = load_plan(path)
    except (InputError, PlanError):
        return
    if found.digest == new.plan_digest:
        return
    if found.digest != old.plan_digest:
        yield f"{path.name} has edits of its own, and was left alone. Revision {new.revision} is in force."
        return
    kept = path.with_stem(f"{path.stem}.revision-{old.revision}")
    try:
        rewrite(kept, found.source)
        rewrite(path, new.plan_text.encode())
    except InputError:
        yield (
            f"{path.name} could not be written, and is not the plan in force. The custodian must put "
            f"revision {new.revision} in its place. The ledger holds its text."
        )
    else:
        yield f"{path.name} now holds revision {new.revision}. Revision {old.revision} is in {kept.name}."
