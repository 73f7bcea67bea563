"""Writing the custodian's folder. All is checked before the first file, and a failure leaves none."""

import json
import re
import shutil
from dataclasses import replace
from functools import partial
from importlib import resources
from pathlib import Path

import jinja2
import pyarrow as pa
import pyarrow.parquet as pq
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store.entry import sha256
from ledger_store.files import Files, replace_durably
from ledger_store.head import private_pem, public_hex, read_signing_key
from medagentrx.criteria.metrics import METRICS
from medagentrx.criteria.suite import Rules
from medagentrx.custody import names
from medagentrx.custody.sets import Sources
from medagentrx.custody.setup.choices import Ask, Choices
from medagentrx.custody.setup.cohort import Prepared, prepare
from medagentrx.custody.setup.naming import usual_names
from medagentrx.custody.setup.split import choose_split
from medagentrx.custody.study import Study
from medagentrx.errors import InputError
from medagentrx.inputs.roles import fingerprint
from medagentrx.label_free.model_meta import UNNAMED
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model import Plan
from medagentrx.tables.reader import Source, read_table

ALPHA = 0.025
_MODEL = f"""\
# Say which model the scores come from. `modification_id` is one of those in change-plan.yaml.
version: {UNNAMED}
modification_id: M1
"""


def for_agents(plan: Plan) -> bytes:
    """The plan without its fingerprints, against which an agent could try out guesses of the labels."""
    text = plan.source.decode()
    for number, digest in enumerate(sorted(plan.fingerprints, key=text.lower().find)):
        text = re.sub(digest, f"{'f' * 63}{number}", text, flags=re.IGNORECASE)
    return f"# A copy for agents: the sets' fingerprints are blanked.\n{text.lstrip(chr(0xFEFF))}".encode()


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())


def _plan_text(
    choices: Choices, prepared: Prepared, margin: float, key: Ed25519PrivateKey, prints: dict[str, str]
) -> bytes:
    source = (resources.files(__package__) / "change-plan.yaml.jinja").read_text()
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    values = vars(choices) | prints | {"margin": margin, "alpha": ALPHA, "schema": prepared.schema}
    return environment.from_string(source).render(values, key=sha256(bytes.fromhex(public_hex(key)))).encode()


def initialise(source: Source, out: Path, choices: Choices, ask: Ask) -> list[str]:
    """Returns what the custodian should read."""
    ledger = Files(out / names.LEDGER)
    written = (names.PLAN, names.PREVIOUS, names.LOCKED, names.RELEASE, names.RELEASE_FEATURES, names.AGENT)
    taken = [*(out / name for name in written if (out / name).exists()), *out.glob(f"{names.LEDGER}*")]
    if taken:
        raise InputError(
            f"{taken[0]} exists, and `init` overwrites nothing. Choose another folder with `--out`."
        )
    columns = choices.columns
    expected = [
        name or role
        for role, usual in usual_names(choices.task).items()
        for name in (columns.named.get(role), *usual)
    ]
    prepared = prepare(read_table(source, "table", expected), choices, ask)
    table, cohort, margin = prepared.table, prepared.cohort, choices.margin
    task, (least, most) = cohort.task, METRICS[cohort.task.usual_metric].span
    if margin is None:
        margin = task.usual_margin(cohort.y, prepared.scores, cohort.weights)
    elif not 0 < margin < most - least:
        raise InputError(f"`--margin` is {margin}. Give the largest acceptable loss, such as 0.02 of AUROC.")
    split = choose_split(cohort, choices.reuse, ALPHA / choices.max_updates, margin, choices.seed)

    parts = {"locked": table}
    if split.sealed is not None:
        parts = {"locked": table.filter(~split.sealed), "release": table.filter(split.sealed)}
    prints = {name: fingerprint(read_table(part, name), task) for name, part in parts.items()}
    key = read_signing_key(choices.signing_key) if choices.signing_key else Ed25519PrivateKey.generate()
    plan = parse_plan(
        _plan_text(replace(choices, task=task), prepared, margin, key, prints),
        "The plan that these options give",
    )
    Rules.of(plan)

    shared = ["row_id", *prepared.features]
    private = {
        names.PLAN: plan.source,
        names.PREVIOUS: _parquet(table.select(["row_id", *task.score_columns])),
        names.LOCKED: _parquet(parts["locked"].drop_columns(list(task.score_columns))),
    }
    if "release" in parts:
        private[names.RELEASE] = _parquet(parts["release"].drop_columns(list(task.score_columns)))
        private[names.RELEASE_FEATURES] = _parquet(parts["release"].select(shared))
    if choices.signing_key is None:
        private[ledger.signing_key.name] = private_pem(key)
    public = {
        "features.parquet": _parquet(parts["locked"].select(shared)),
        "model.yaml": _MODEL.encode(),
        names.PLAN: for_agents(plan),
    }
    _write(out, private, public, choices.signing_key or ledger.signing_key)

    listed = ", ".join(prepared.features) or "no other column"
    return [
        *prepared.notes,
        split.why,
        f"Locked {parts['locked'].num_rows:,} rows, for {choices.looks} looks. Review {out / names.PLAN}.",
        f"Give the agent the folder {out / names.AGENT}/ and nothing else. It holds the ids and {listed}. "
        "If any of these was recorded after the outcome, start again with `--drop`.",
        f"Give your auditor the ledger's public key now: {public_hex(key)}",
    ]


def _write(out: Path, private: dict[str, bytes], public: dict[str, bytes], signing_key: Path) -> None:
    try:
        (out / names.AGENT).mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write in {out} ({error.strerror}). Choose another `--out`.") from error
    try:
        for name, data in private.items():
            replace_durably(out / name, data)
        for name, data in public.items():
            (out / names.AGENT / name).write_bytes(data)
        study = Study.at(out / names.PLAN, None, Sources(), signing_key)
        study.pin("locked set")
        if names.RELEASE in private:
            study.pin("release set")
    except BaseException as error:
        for path in {*(out / name for name in (*private, names.AGENT)), *out.glob(f"{names.LEDGER}*")}:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise InputError(f"Cannot write in {out} ({error.strerror}). Free some space.") from error
        raise
