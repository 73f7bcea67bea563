"""What the agent's folder holds. It follows the plan, and the locked set's inputs."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from medagentrx.criteria.protocol import Needs
from medagentrx.errors import InputError
from medagentrx.models import files
from medagentrx.outcomes.texts import TextTask
from medagentrx.plan.model import Plan, SetName
from medagentrx.protocol import baselines, declared_change
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.state import LedgerState
from medagentrx.store import names
from medagentrx.store.running import described
from medagentrx.store.scores import Store
from medagentrx.store.tidying import rewrite
from medagentrx.study.agent_readme import readme
from medagentrx.tables.headers import is_named_as_an_id
from medagentrx.tables.table import Table, loose
from medagentrx.tables.values import ids_of, written

INPUTS, README = "inputs.yaml", "README.md"
_FOR_THE_CUSTODIAN = re.compile(r"^ *#.*`medagentrx (plan|data) .*\n", re.MULTILINE)
_OPENING = len("# Your task in the study")
_ABOUT_INPUTS = """\
# The only columns that a model is given, in this order. A number comes as a float, and all else as text: a
# date as 2024-12-31. Rare levels are not listed, so a model must cope with one that it has not met.
"""
_ABOUT_FILES = """\
# A file comes as an array in its own units, which the guard never resizes or scales. A program gets a path.
"""


def _with_values_hidden(text: str, plan: Plan) -> str:
    """They are found as YAML reads them, since a custodian's editor may quote them otherwise than `init`."""
    judge, canary = (task.judge, task.canary) if isinstance(task := plan.outcome, TextTask) else ("", ())
    hidden = dict.fromkeys(plan.file_roots, "/hidden") | dict.fromkeys(canary, "hidden")
    scalars = [each for each in yaml.scan(text) if isinstance(each, yaml.ScalarToken)]
    for key, each in reversed([*pairwise(scalars)]):
        is_judge = judge and (key.value, each.value) == ("judge", judge)
        if stand_in := "hidden" if is_judge else hidden.get(each.value):
            assert each.start_mark and each.end_mark  # only a token that was not scanned lacks them
            end = "\n" * (each.style in ("|", ">"))  # a block takes in its last line's end
            text = f'{text[: each.start_mark.index]}"{stand_in}"{end}{text[each.end_mark.index :]}'
    return text


def for_agents(plan: Plan) -> bytes:
    """The plan without its fingerprints, against which an agent could try out guesses of the labels.

    Nor does it say where the endpoint is, which is sent the cases, or which model judges.
    """
    text = plan.source.decode()
    without = _FOR_THE_CUSTODIAN.sub("", text)  # advice on commands that no agent can run
    text = without if yaml.safe_load(without) == yaml.safe_load(text) else text
    for number, digest in enumerate(sorted(plan.fingerprints, key=text.lower().find)):
        text = re.sub(digest, f"{'f' * 63}{number}", text, flags=re.IGNORECASE)
    text = _with_values_hidden(text, plan)
    if plan.endpoint:
        text = text.replace(plan.endpoint.url, "http://localhost/hidden")
    about = f"# A copy for agents: the sets' fingerprints are blanked. {README} explains it."
    return f"{about}\n{text.lstrip(chr(0xFEFF))}".encode()


def parquet(table: pa.Table) -> bytes:
    """The table as a file."""
    pq.write_table(table, sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


def inputs_text(locked: Table, plan: Plan, personal: Collection[str]) -> bytes:
    """What an agent needs to build a model for the plan's inputs, with no patient's row."""
    assert plan.model is not None
    patients, listed = ids_of(locked, plan.cluster_by) if plan.cluster_by else None, []
    for name in plan.model.inputs:
        if name in plan.file_columns:
            listed.append(
                {"name": name, "type": "file", **files.described(written(locked, name).to_pylist())}
            )
            continue
        found = described(name, plan.schema.feature(locked, name), patients)
        kind = (plan.schema.declared(name) or found.kind).partition("_")[0]
        shown = found.levels and kind != "date" and name not in personal
        levels = {"levels": list(found.levels)} if shown else {}
        listed.append({"name": name, "type": kind, **levels, "may_be_missing": found.missing})
    outputs = {"order_of_unnamed_outputs": list(plan.model.outputs)} if plan.model.outputs else {}
    flow = None if plan.file_columns else False  # a shape reads best on one line
    text = yaml.safe_dump(
        {"inputs": listed, **outputs}, sort_keys=False, allow_unicode=True, default_flow_style=flow
    )
    return (_ABOUT_INPUTS + _ABOUT_FILES * bool(plan.file_columns) + text).encode()


def readme_now(plan: Plan, state: LedgerState) -> bytes:
    """The agent's README, as a server would give it."""
    return readme(plan, baselines.why_not_now(state, plan), declared_change.in_service(state)).encode()


def refresh(folder: Path, sets: Store, state: LedgerState) -> Iterator[str]:
    """Rewrite what has gone out of date, after a revision or an update, and say so.

    The entry stands whatever happens here, so a failure is told, and not raised.
    """
    if not (folder / names.AGENT).is_dir():
        return
    changed = []
    try:
        for path, data in _files(folder, sets, state):
            if not path.exists() or path.read_bytes() != data:
                rewrite(path, data)
                changed.append(path.relative_to(folder).as_posix())
    except (InputError, OSError) as error:
        yield f"`{names.AGENT}/` is out of date: {error} The next revision or update tries again."
    if changed:
        yield f"Rewrote {' and '.join(changed)}. Whoever holds a copy needs the new one."


def _files(folder: Path, sets: Store, state: LedgerState) -> Iterator[tuple[Path, bytes]]:
    plan = sets.plan
    page, text = folder / names.AGENT / README, readme_now(plan, state)
    if not page.exists() or page.read_bytes().startswith(
        text.partition(b"\n")[0][:_OPENING]
    ):  # not one's own
        yield page, text
    inputs = plan.model.inputs if plan.model else ()
    first, path = plan_of(state.adoptions[0]).model, folder / names.AGENT / INPUTS
    if plan.model and (path.exists() or plan.model != first):  # `init` writes none for a study of scores
        locked = _table(sets, state, "locked set")
        personal = {name for name in inputs if is_named_as_an_id(name) and name not in plan.strata}
        yield path, inputs_text(locked, plan, personal | _without_levels(path))
    # Of the first plan's inputs, `init` has shared what the custodian chose to.
    approved = [n for n in inputs if n not in (first.inputs if first else ()) and not is_named_as_an_id(n)]
    shared: dict[SetName, str] = {"locked set": names.AGENT_FEATURES, "release set": names.RELEASE_FEATURES}
    for name, path in ((name, folder / file) for name, file in shared.items() if name in plan.sets):
        if path.is_file() and plan.sets[name] not in state.batches:
            # Not every new column, since one may give the outcome away.
            table, old = _table(sets, state, name), pq.read_table(path)
            wanted = {loose(n): n for n in (*old.column_names, *approved) if n != "row_id" and n in table}
            columns = {n: table.column(n) for n in wanted.values()}
            new = pa.table({"row_id": sets.loaded(state, name, Needs()).aligner.ids, **columns})
            yield from [] if _are_alike(old, new) else [(path, parquet(new))]


def _table(sets: Store, state: LedgerState, name: SetName) -> Table:
    ref = sets.loaded(state, name, Needs()).ref
    return sets.table_of(state, ref.labels, ref.version)


def _are_alike(old: pa.Table, new: pa.Table) -> bool:
    """Parquet gives text back under another type, and NaN equals nothing."""
    with suppress(ValueError, pa.ArrowException):
        return parquet(old) == parquet(new.cast(old.schema))
    return False


def _without_levels(path: Path) -> set[str]:
    """The inputs whose levels `init` kept from the agent, since they name people."""
    with suppress(OSError, yaml.YAMLError, TypeError, KeyError):
        return {each["name"] for each in yaml.safe_load(path.read_bytes())["inputs"] if "levels" not in each}
    return set()
