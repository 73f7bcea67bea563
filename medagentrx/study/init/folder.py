"""Writing the custodian's folder. All is checked before the first file, and a failure leaves none."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import yaml
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store.entry import sha256
from ledger_store.files import Files, replace_durably
from ledger_store.head import private_pem, public_hex, public_pem, read_signing_key
from ledger_store.signer import Signer
from medagentrx.criteria.suite import Rules
from medagentrx.errors import InputError
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model_meta import UNNAMED
from medagentrx.protocol.baselines import why_not
from medagentrx.protocol.evidence.erased import id_columns
from medagentrx.protocol.evidence.roles import fingerprint
from medagentrx.store import names, new_keys
from medagentrx.store.sets import Sources
from medagentrx.study.agent_folder import INPUTS, README, for_agents, inputs_text, parquet, readme_now
from medagentrx.study.data.incoming import masked
from medagentrx.study.handling import Handler
from medagentrx.study.init.blanks import add_waiting
from medagentrx.study.init.changes import note_on_changes, with_changes_asked
from medagentrx.study.init.choices import ALPHA, USUAL_MAX_GAIN, Ask, Choices
from medagentrx.study.init.cohort import Prepared, prepare
from medagentrx.study.init.naming import usual_names
from medagentrx.study.init.resuming import replies_kept_in
from medagentrx.study.init.safeguards import of_subgroups
from medagentrx.tables.database import Query
from medagentrx.tables.reader import Encoded, Source, read_table
from medagentrx.tables.table import plain

_ONE_LINE: dict[str, Any] = {
    "default_flow_style": True,
    "sort_keys": False,
    "allow_unicode": True,
    "width": 10**6,
}
_MODEL = f"""\
# Say which model the scores come from. `modification_id` is one of those in change-plan.yaml.
version: {UNNAMED}
modification_id: M1
"""


def _plan_text(choices: Choices, prepared: Prepared, key: Signer, prints: dict[str, str]) -> bytes:
    source = (resources.files(__package__) / "change-plan.yaml.jinja").read_text("utf-8")
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    environment.filters["flow"] = lambda value: yaml.safe_dump(value, **_ONE_LINE).strip()
    values = vars(choices) | vars(prepared) | prints | {"alpha": ALPHA, "usual_max_gain": USUAL_MAX_GAIN}
    values |= {"looks": choices.look_budget, "checks": choices.check_budget, "shares": choices.shares}
    values |= {"baseline_rows": choices.baseline_budget}
    values |= {"vs": list(choices.comparators), "of_subgroups": of_subgroups(prepared.margin, prepared.task)}
    return environment.from_string(source).render(values, key=sha256(bytes.fromhex(public_hex(key)))).encode()


def initialise(source: Source, out: Path, choices: Choices, ask: Ask) -> list[str]:
    """Returns what the custodian should read."""
    with replies_kept_in(out / names.UNFINISHED):
        return _initialise(source, out, choices, ask)


def _initialise(source: Source, out: Path, choices: Choices, ask: Ask) -> list[str]:
    ledger = Files(out / names.LEDGER)
    written: tuple[str, ...] = (
        names.PLAN,
        names.PREVIOUS,
        names.LOCKED,
        names.RELEASE,
        names.RELEASE_FEATURES,
        names.AGENT,
    )
    written += (names.CURRENT_MODEL, names.PUBLIC_KEY, names.PUBLIC_KEY_PEM) if choices.current_model else ()
    written += (names.CURRENT_ANSWERS,) if choices.current_model else ()
    written += (names.GRADER,) if choices.grader_source else ()
    taken = [*(out / name for name in written if (out / name).exists()), *out.glob(f"{names.LEDGER}*")]
    if taken:
        raise InputError(
            f"{taken[0]} exists, and `init` overwrites nothing. Choose another folder with `--out`."
        )
    recovery_file = choices.recovery_key or out / names.RECOVERY_KEY
    recovery, recovery_made = new_keys.recovery_key(recovery_file, out)
    columns = choices.columns
    expected = [
        name or role
        for role, usual in usual_names(choices.task).items()
        for name in (columns.named.get(role), *usual)
    ]
    given = source.source if isinstance(source, Encoded) else source
    query = given.sql if isinstance(given, Query) else None
    given = given.file if isinstance(given, Query) else given
    hidden = (out, *(each for each in (given, choices.signing_key) if isinstance(each, Path)))
    prepared = prepare(whole := read_table(source, "table", expected), choices, ask, hidden)
    choices = with_changes_asked(choices, ask)
    table, task, sealed, model = prepared.table, prepared.task, prepared.split.sealed, choices.current_model

    parts = (
        {"locked": table}
        if sealed is None
        else {"locked": table.filter(~sealed), "release": table.filter(sealed)}
    )
    prints = {name: fingerprint(read_table(part, name), task) for name, part in parts.items()}
    key = read_signing_key(choices.signing_key) if choices.signing_key else Ed25519PrivateKey.generate()
    plan = parse_plan(
        _plan_text(choices, prepared, key, prints | {"recovery": recovery}),
        "The plan that these options give",
    )
    Rules.of(plan)
    if query:
        (query,) = masked([query], [*id_columns(whole, plan).values()])

    private = {names.PLAN: plan.source}
    for name, file in (("locked", names.LOCKED), ("release", names.RELEASE))[: len(parts)]:
        private[file] = parquet(parts[name].drop_columns(list(task.given_columns)))
    private |= {names.GRADER: choices.grader_source} if choices.grader_source else {}
    if choices.signing_key is None:
        assert isinstance(key, Ed25519PrivateKey)
        private[ledger.signing_key.name] = private_pem(key)
    public = {"model.yaml": _MODEL.encode(), names.PLAN: for_agents(plan)}
    if model:
        private |= {names.CURRENT_MODEL: model.content, names.PUBLIC_KEY: f"{public_hex(key)}\n".encode()}
        private[names.PUBLIC_KEY_PEM] = public_pem(public_hex(key))
        private |= {names.CURRENT_ANSWERS: prepared.known_answers} if prepared.known_answers else {}
        public[INPUTS] = inputs_text(read_table(parts["locked"], "locked set"), plan, prepared.personal)
        held = f"no patient's row, only the names and types of {', '.join(prepared.inputs)}"
    else:
        features = set(map(plain, prepared.features))
        shared = ["row_id", *(name for name in table.column_names if plain(name) in features)]
        private[names.PREVIOUS] = parquet(table.select(["row_id", *task.given_columns]))
        private |= (
            {names.RELEASE_FEATURES: parquet(parts["release"].select(shared))} if "release" in parts else {}
        )
        public["features.parquet"] = parquet(parts["locked"].select(shared))
        held = f"the ids and {', '.join(prepared.features) or 'no other column'}"
    with _written(out, private, public):
        sources = Sources(scheduler=choices.scheduler)
        study = Handler.at(out / names.PLAN, None, sources, choices.signing_key or ledger.signing_key)
        for name in plan.sets:
            study.pin(name, query)
        with study.ledger.peek() as state:
            on_changes = note_on_changes(choices, state)
            replace_durably(out / names.AGENT / README, readme_now(plan, state))
        blanks = [add_waiting(study, prepared.waiting)] if prepared.waiting else []
        if recovery_made:  # last, since a failure removes only what lies in `out`
            recovery_made.write(recovery_file)

    checks = (
        f"{choices.shares} formal check{'s' * (choices.shares > 1)}{' a year' * bool(choices.checks_a_year)}"
    )
    return [
        *prepared.notes,
        *blanks,
        on_changes,
        f"{prepared.split.why} [`--seal`]",
        f"Locked {parts['locked'].num_rows:,} rows, for {choices.look_budget:,} looks. "
        f"Review {out / names.PLAN}. It allows {checks}, passed or not. "
        f"{'' if choices.checks_a_year else 'New patients give more: `data add`, then `plan renew`. '}"
        "[`--looks`, `--max-updates`, `--checks-a-year`]",
        f"Give the agent the folder {out / names.AGENT}/ and nothing else. It holds {held}. "
        "[`--drop COLUMN`, if one was recorded after the outcome]",
        *[
            f"The agent may have {plan.guard.max_baseline_rows:,} rows of its own scored by the model in "
            "service, and could copy that model from them. [`--baseline-rows 0`, if the model is secret]"
        ]
        * (not why_not(plan)),
        *[f"{new_keys.keep_elsewhere(recovery_file)} [`--recovery-key`]"] * bool(recovery_made),
        f"Give your auditor the ledger's public key now: {public_hex(key)}",
        "To undo a decision, run `init` again in an empty folder, with the option in its brackets.",
    ]


@contextmanager
def _written(out: Path, private: dict[str, bytes], public: dict[str, bytes]) -> Iterator[None]:
    """Write the files. If that fails, or anything inside the block, remove them and any ledger."""
    try:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that holds other things may be shared on purpose. What is written in it is private anyway.
        if all(each.name == names.UNFINISHED for each in out.iterdir()):
            with suppress(PermissionError):
                out.chmod(out.stat().st_mode & ~0o077)
        (out / names.AGENT).mkdir(mode=0o700)
    except OSError as error:
        raise InputError(f"Cannot write in {out} ({error.strerror}). Choose another `--out`.") from error
    try:
        for name, data in private.items():
            replace_durably(out / name, data)
        for name, data in public.items():
            replace_durably(out / names.AGENT / name, data)
        yield
    except BaseException as error:
        for path in {*(out / name for name in (*private, names.AGENT)), *out.glob(f"{names.LEDGER}*")}:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise InputError(f"Cannot write in {out} ({error.strerror}). Free some space.") from error
        raise
