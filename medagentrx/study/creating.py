"""The options of `medagentrx init`, which are also the keywords of `Study.create`.

The command line reads this module whenever it starts, so what is heavy is imported inside the functions.
"""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, cast, get_args, get_origin

from typer import Argument, Option

from medagentrx.errors import InputError

if TYPE_CHECKING:
    from medagentrx.plan.timestamps import Authority
    from medagentrx.study.init.choices import Choices
    from medagentrx.tables.reader import Source
    from medagentrx.tables.types import ColumnType

USUAL_TASK = "binary"

SigningKey = Annotated[
    Path | None, Option(help="The file of the ledger's key, if it is not beside the ledger.")
]
Scheduler = Annotated[
    str | None, Option(help="A Dask scheduler, such as tcp://head:8786, whose workers score the files.")
]
KnownAnswers = Annotated[
    Path | None,
    Option(help="A few rows of the model's author, with their scores, which the guard must reproduce."),
]
TaskName = Annotated[
    str | None,
    Option(
        help="binary, survival, multiclass, multilabel, regression, segmentation or graded. "
        f"[default: {USUAL_TASK}]"
    ),
]
Encoding = Annotated[
    str | None, Option(help="That of the tables' text, such as windows-1252 or utf-16. [default: UTF-8]")
]
Database = Annotated[
    str | None,
    Option(metavar="URL", help="The database for `--query`, such as postgresql://reader@host/omop."),
]
QueryFile = Annotated[
    Path | None, Option(help="A file with one SELECT, whose rows are the table. The ledger records its text.")
]

_MAY_BE_IN_MEMORY = ("table", "known_answers")
_AS_GIVEN = ("database", "query", "current_model", "grader")
"""`Query` and `Model` check these. A path would rewrite a URI, and a message must not quote a password."""


@dataclass(eq=False, repr=False)  # each generated method of so wide a class slows every command's start
class InitOptions:
    """Each option, with its type, its limits, its help and its default."""

    table: Annotated[
        Path | None,
        Argument(
            help="A row for each case: id, label, the current model's score, features. `-` is standard input."
        ),
    ] = None
    database: Database = None
    query: QueryFile = None
    out: Annotated[Path, Option(help="The custodian's folder.")] = Path()
    row_id: Annotated[str | None, Option(help="The column of ids.")] = None
    number_rows: Annotated[bool, Option("--number-rows", help="Use 1, 2, 3, ... as the ids.")] = False
    row_names: Annotated[
        bool, Option("--row-names", help="Use R's row names, or pandas' index, as the ids.")
    ] = False
    y_true: Annotated[str | None, Option(help="The column of labels.")] = None
    event_label: Annotated[str | None, Option(help="The label that means the event, such as Dead or 2.")] = (
        None
    )
    y_score: Annotated[
        str | None,
        Option(help="The column of the current model's scores. A `--current-model` must give the same."),
    ] = None
    y_pred: Annotated[str | None, Option(help="For graded: the column of the current model's outputs.")] = (
        None
    )
    current_model: Annotated[
        str | None,
        Option(
            metavar="PATH|URI",
            help="The model in service, in place of its scores. Agents then get no test row.",
        ),
    ] = None
    known_answers: KnownAnswers = None
    inputs: Annotated[
        list[str] | None,
        Option(
            help=(
                "The columns that a model may have, in order, parted by commas. [default: all that look safe]"
            )
        ),
    ] = None
    current_inputs: Annotated[
        list[str] | None, Option(help="Those that the current model takes, if they are not the same.")
    ] = None
    outputs: Annotated[
        list[str] | None,
        Option(
            help="The classes or labels, in the order in which a model that does not name them gives them."
        ),
    ] = None
    max_gain: Annotated[
        float | None,
        Option(
            help=(
                "A larger gain in AUROC waits for a person. [default: 0.05, with a model or a suspect column]"
            )
        ),
    ] = None
    alert_at: Annotated[
        list[float] | None,
        Option(
            metavar="RISK",
            help="A risk at which the model alerts, such as 0.1. Repeatable. [default: asked for]",
        ),
    ] = None
    max_shift: Annotated[
        float | None,
        Option(
            help="A larger change in mean risk waits for a person, as one in alerts does. [default: 0.15]"
        ),
    ] = None
    allow: Annotated[
        list[str] | None,
        Option(
            metavar="CHANGE",
            help="Let an agent submit a new_architecture or a fine_tune. Repeatable. [default: asked for]",
        ),
    ] = None
    subgroup: Annotated[
        list[str] | None, Option(help="A further column whose levels are each tested. Repeatable.")
    ] = None
    no_subgroups: Annotated[
        bool, Option("--no-subgroups", help="Do not test the columns for sex, race, ethnicity and site.")
    ] = False
    cluster_by: Annotated[
        str | None, Option(help="The column of patients, if they have several rows. [default: looked for]")
    ] = None
    independent_rows: Annotated[
        bool, Option("--independent-rows", help="Each row is another patient, whatever values repeat.")
    ] = False
    sites: Annotated[str | None, Option(help="The column of hospitals or wards.")] = None
    forbid_overlap_on: Annotated[
        list[str] | None, Option(help="A column that training rows may not share. Repeatable.")
    ] = None
    drop: Annotated[list[str] | None, Option(help="A column to keep from the agent. Repeatable.")] = None
    keep: Annotated[list[str] | None, Option(help="A column to share though it would be withheld.")] = None
    types: Annotated[
        list[str] | None, Option("--type", help="COLUMN=TYPE, to correct a column's type. Repeatable.")
    ] = None
    missing: Annotated[
        list[str] | None,
        Option(
            metavar="[COLUMN=]NUMBER",
            help="A number that means missing, such as -99, wherever it stands apart. Repeatable.",
        ),
    ] = None
    encoding: Encoding = None
    files: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN", help="A column of paths to images or signals, which models read. Repeatable."
        ),
    ] = None
    task: TaskName = None
    horizon: Annotated[
        list[float] | None, Option(help="For survival: the time by which risk is predicted. Repeatable.")
    ] = None
    time: Annotated[str | None, Option(help="For survival: the column of follow-up times.")] = None
    event: Annotated[str | None, Option(help="For survival: the column of causes, with 0 for censored.")] = (
        None
    )
    event_of_interest: Annotated[
        int | None, Option(help="For survival: the cause that is predicted. [default: 1]")
    ] = None
    competing: Annotated[
        Literal["as_competing", "as_censored"] | None,
        Option(help="For survival: how other causes count. [default: as_competing]"),
    ] = None
    structure: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="For segmentation: a structure, and its value in a mask. Repeatable. [default: each value]",
        ),
    ] = None
    tolerance: Annotated[
        float | None, Option(help="For segmentation: how far apart two edges may lie, in mm. [default: 2]")
    ] = None
    small_under: Annotated[
        list[float] | None,
        Option(
            metavar="SIZE",
            help="For segmentation: a smaller lesion is small. Repeatable. [default: the lower quartile]",
        ),
    ] = None
    grader: Annotated[
        str | None,
        Option(
            metavar="NAME|PATH",
            help="For graded: exact, choice, fields, a rubric (.yaml) for a judge, or a program (.py).",
        ),
    ] = None
    endpoint: Annotated[
        str | None,
        Option(
            metavar="URL", help="For graded: the OpenAI-compatible server of prompts, programs and a judge."
        ),
    ] = None
    endpoint_models: Annotated[
        list[str] | None,
        Option(
            help="The models that a candidate may call, parted by commas. [default: the current prompt's]"
        ),
    ] = None
    allow_remote_endpoint: Annotated[
        bool,
        Option("--allow-remote-endpoint", help="Let patients' text go to an endpoint on another machine."),
    ] = False
    max_tokens: Annotated[
        int | None,
        Option(min=1, help="The cap on the tokens of one reply. [default: 512, or the current prompt's]"),
    ] = None
    baseline_rows: Annotated[
        int | None,
        Option(
            min=0,
            help="How many of an agent's own rows the model in service may score. 0 keeps that model secret. "
            "[default: 10,000,000; 100,000 with files; 0 for text]",
        ),
    ] = None
    weight_by: Annotated[
        str | None, Option(help="The column of sampling weights, if the cohort is a sample.")
    ] = None
    reuse: Annotated[
        Literal["auto", "sealed", "adjusted"], Option(help="How a release stays valid after looks.")
    ] = "auto"
    seal: Annotated[
        float | None, Option(help="The share of patients to seal. [default: what a good model needs to pass]")
    ] = None
    looks: Annotated[
        int | None,
        Option(min=1, help="How many looks the agent gets. [default: 20; as many a check for ten years]"),
    ] = None
    max_updates: Annotated[
        int | None,
        Option(
            min=1, max=10_000, help="How many models may be released. [default: 1; any with yearly checks]"
        ),
    ] = None
    checks_a_year: Annotated[
        int | None,
        Option(min=1, max=365, help="Write a plan for years, with this many formal checks in each."),
    ] = None
    accrue_to: Annotated[
        int | None,
        Option(
            min=10,
            max=10**9,
            metavar="EVENTS",
            help="Let an undecided check go on with new patients, to this many events (regression: rows).",
        ),
    ] = None
    approver: Annotated[
        list[str] | None,
        Option(metavar="NAME=PUBLIC_KEY", help="A person who may sign releases. Repeatable."),
    ] = None
    margin: Annotated[
        float | None, Option(help="The loss to rule out. [default: 0.02 of AUROC or a grade; 10% of MSE]")
    ] = None
    superiority: Annotated[
        bool, Option("--superiority", help="Release only a model that is shown to be better.")
    ] = False
    plan_id: Annotated[str, Option(help="A name for the plan.")] = "PLAN-1"
    seed: Annotated[int | None, Option(min=0, help="Makes the split repeatable.")] = None
    signing_key: SigningKey = None
    recovery_key: Annotated[
        Path | None,
        Option(
            metavar="FILE|PUBLIC_KEY",
            help="Where to write the recovery key, or one's public half. [default: recovery.key, in --out]",
        ),
    ] = None
    timestamps: Annotated[
        str | None,
        Option(metavar="URL", help="A time-stamp authority (RFC 3161) for each formal check and release."),
    ] = None
    timestamps_root: Annotated[
        Path | None, Option(help="That authority's root certificate, in PEM form.")
    ] = None
    scheduler: Scheduler = None


def from_keywords(keywords: Mapping[str, Any]) -> InitOptions:
    """Check Python's values by the declarations by which the command line checks its words."""
    from difflib import get_close_matches

    declared = {each.name: each.type for each in fields(InitOptions)}
    for name in keywords.keys() - declared.keys():
        near = get_close_matches(name, declared, 1)
        hint = f"Did you mean `{near[0]}`?" if near else "`medagentrx init --help` lists them."
        raise InputError(f"There is no option `{name}`. {hint}")
    values = {}
    for name, value in keywords.items():
        kind, option = get_args(declared[name])
        if get_origin(kind) in (Union, UnionType):
            kind = get_args(kind)[0]
        if value is not None:
            values[name] = value if name in _AS_GIVEN else _converted(name, kind, option, value)
    return InitOptions(**values)


def table_or_query(table: "Source | None", database: str | None, query: str | Path | None) -> "Source":
    """The one source that these three options name."""
    from medagentrx.tables.database import Query

    if table is not None and database is None and query is None:
        return table
    if table is None and database is not None and query is not None:
        return Query(database, query)
    raise InputError("Give either a table, or both `--database URL` and `--query FILE`.")


def _converted(name: str, kind: Any, option: Any, value: Any) -> Any:
    if get_origin(kind) is list:
        if isinstance(value, Mapping):
            value = [f"{key}={each}" for key, each in value.items()]
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return [_converted(name, get_args(kind)[0], option, each) for each in items]
    if get_origin(kind) is Literal:
        fits, wanted = value in get_args(kind), f"one of: {', '.join(get_args(kind))}"
    elif kind is Path:
        if isinstance(value, str | os.PathLike):
            return Path(value)
        fits, wanted = name in _MAY_BE_IN_MEMORY, "a path"
    elif kind is str:  # a label, a missing code or a column's name may be a number
        fits, wanted = isinstance(value, str | Real), "text"
    elif kind is bool:
        fits, wanted = isinstance(value, bool), "True or False"
    else:
        low, high = -math.inf if option.min is None else option.min, option.max or math.inf
        number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
        fits, wanted = number and low <= value <= high, "a whole number" if kind is int else "a number"
        wanted += f" from {low:,}" * (option.min is not None) + f" to {high:,}" * (option.max is not None)
    if not fits:
        raise InputError(f"`{name}` is {value!r:.40}. Give {wanted}.")
    return kind(value) if kind in (str, int, float) else value


def _types(given: list[str]) -> "dict[str, ColumnType]":
    from medagentrx.tables.types import TYPES

    pairs = {name.strip(): kind.strip() for name, _, kind in (each.rpartition("=") for each in given)}
    if not all(name and kind in TYPES for name, kind in pairs.items()):
        raise InputError(f"Write `--type COLUMN=TYPE`, with one of: {', '.join(TYPES)}.")
    return cast("dict[str, ColumnType]", pairs)


def _missing_codes(given: list[str]) -> tuple[tuple[str, float], ...]:
    try:
        pairs = [(name.strip(), float(code)) for name, _, code in (each.rpartition("=") for each in given)]
    except ValueError:
        pairs = [("", math.nan)]
    if not all(math.isfinite(code) for _, code in pairs):
        raise InputError("Write `--missing NUMBER` or `--missing COLUMN=NUMBER`, such as `--missing -99`.")
    return tuple(pairs)


def _structures(given: list[str]) -> dict[str, int]:
    pairs = {name.strip(): value.strip() for name, _, value in (each.rpartition("=") for each in given)}
    if len(pairs) < len(given) or not all(name and value.isdecimal() for name, value in pairs.items()):
        raise InputError("Write `--structure NAME=VALUE` once for each, such as `--structure liver=1`.")
    return {name: int(value) for name, value in pairs.items()}


def _approvers(given: list[str]) -> dict[str, str]:
    pairs = {name.strip(): key.strip() for name, _, key in (each.rpartition("=") for each in given)}
    if not all(name and re.fullmatch("[0-9a-fA-F]{64}", key) for name, key in pairs.items()):
        raise InputError(
            "Write `--approver NAME=PUBLIC_KEY`, with the 64 hex digits that `medagentrx key new` printed."
        )
    if len(pairs) < len(given):
        raise InputError("`--approver` names one person twice. Give each person one key.")
    return pairs


def _authority(url: str | None, root: Path | None) -> "Authority | None":
    from medagentrx.plan.timestamps import Authority

    if url is None and root is None:
        return None
    if url is None or root is None:
        raise InputError(
            "Give both `--timestamps` and `--timestamps-root`, the authority's root certificate."
        )
    try:
        return Authority.of(url, root.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"{root} is no certificate in PEM form ({error!s:.80}). Ask the authority."
        ) from error


def choices_of(given: InitOptions, known_answers: "Source | None") -> "Choices":
    """The options as `initialise` takes them. `known_answers` is that option's table, with its encoding."""
    from medagentrx.models import Model
    from medagentrx.study.init.choices import Choices, Columns
    from medagentrx.study.init.endpoint import endpoint_of
    from medagentrx.study.init.grader import grader_named
    from medagentrx.study.init.outcome import task_from_options
    from medagentrx.tables.table import ROW_NAMES

    def once(names: list[str] | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names or ()))

    def listed(names: list[str] | None) -> tuple[str, ...]:
        return once([name.strip() for each in names or () for name in each.split(",") if name.strip()])

    if given.known_answers is not None and given.current_model is None:
        raise InputError("`--known-answers` are those of a `--current-model`. Give that too.")
    if given.outputs and given.current_model is None:
        raise InputError("`--outputs` are those of a `--current-model`. Give that too.")
    if given.files and given.current_model is None:
        raise InputError(
            "`--files` are for models that the guard runs itself. Give the `--current-model` too."
        )
    if given.baseline_rows and given.current_model is None:
        raise InputError(
            "`--baseline-rows` are scored by the model in service. Give the `--current-model` too."
        )
    if given.cluster_by and given.independent_rows:
        raise InputError("Give one of `--cluster-by` and `--independent-rows`.")
    if given.cluster_by and given.cluster_by == given.sites:
        raise InputError(
            "`--cluster-by` names patients, and `--sites` hospitals. Give the column as one of them."
        )
    if given.current_inputs and given.current_model is None:
        raise InputError("`--current-inputs` are those of a `--current-model`. Give that too.")
    if given.max_gain is not None and not 0 < given.max_gain <= 1:
        raise InputError(
            f"`--max-gain` is {given.max_gain}. Give a gain such as 0.05, or 1 so that none waits."
        )
    if (given.row_id is not None) + given.number_rows + given.row_names > 1:
        raise InputError("Give one of `--row-id`, `--number-rows` and `--row-names`.")
    named = {
        "row_id": ROW_NAMES if given.row_names else given.row_id,
        "y_true": given.y_true,
        "y_score": given.y_score,
        "y_pred": given.y_pred,
        "time": given.time,
        "event": given.event,
    }
    grader, grader_source = grader_named(given.grader)
    outcome = {
        "grader": grader,
        "horizons": given.horizon or None,
        "event_of_interest": given.event_of_interest,
        "competing": given.competing,
        "structures": _structures(given.structure) if given.structure else None,
        "tolerance": given.tolerance,
        "small_under": given.small_under or None,
    }
    columns = Columns(
        named=named,
        subgroups=once(given.subgroup),
        cluster_by=given.cluster_by,
        files=listed(given.files),
        forbid_overlap_on=once(given.forbid_overlap_on),
        drop=once(given.drop),
        keep=once(given.keep),
        weight_by=given.weight_by,
        types=_types(given.types or []),
        missing=_missing_codes(given.missing or []),
        event_label=given.event_label,
        number_rows=given.number_rows,
        inputs=listed(given.inputs),
        current_inputs=listed(given.current_inputs),
        sites=given.sites,
        independent_rows=given.independent_rows,
        usual_subgroups=not given.no_subgroups,
    )
    choices = Choices(
        columns=columns,
        task=task_from_options(given.task or USUAL_TASK, outcome),
        task_given=given.task is not None,
        reuse=given.reuse,
        looks=given.looks,
        baseline_rows=given.baseline_rows,
        max_updates=given.max_updates,
        margin=given.margin,
        plan_id=given.plan_id,
        seed=given.seed,
        signing_key=given.signing_key,
        recovery_key=given.recovery_key,
        authority=_authority(given.timestamps, given.timestamps_root),
        scheduler=given.scheduler,
        current_model=None if given.current_model is None else Model.of(given.current_model, known_answers),
        outputs=listed(given.outputs),
        max_gain=given.max_gain,
        grader_source=grader_source,
        superiority=given.superiority,
        seal=given.seal,
        accrue_to=given.accrue_to,
        checks_a_year=given.checks_a_year,
        approvers=_approvers(given.approver or []),
        max_shift=given.max_shift,
        allow=listed(given.allow),
        alert_at=tuple(sorted(set(given.alert_at or ()))),
    )
    spec = endpoint_of(
        choices, given.endpoint, listed(given.endpoint_models), given.max_tokens, given.allow_remote_endpoint
    )
    return replace(choices, endpoint=spec, max_tokens=given.max_tokens)
