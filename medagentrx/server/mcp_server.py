"""The agent's tools over MCP. They run on the agent's side, and hold a token but no label."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Tool, ToolAnnotations
from pydantic import Field

from medagentrx.client import RemoteGuard
from medagentrx.errors import InputError, LedgerError
from medagentrx.guard import (
    AgentStatus,
    Decision,
    Modification,
    Nominated,
    RehearsedTest,
    Validation,
    Verdict,
)
from medagentrx.models.own_files import with_files
from medagentrx.study.acts.looks import Remaining
from medagentrx.study.acts.rehearsals import require_writable
from medagentrx.tables.reader import Source

_INSTRUCTIONS = """\
You are improving a clinical model against a locked test set whose labels you cannot see. Call readme first,
for the task, the criteria and what you may change. Train on your own data, keep some labelled rows aside,
and compare candidates on those, with rehearse where the readme offers it. Call submit only for a candidate
that you would keep: each call spends one of a few looks, which never come back. Stop when `stop` is true. A
yes releases nothing: nominate your best candidate, and a supervisor's formal check decides. Do not try to
work out test labels from the answers. Every look is recorded, and probing makes the formal check harder to
pass or is useless against it."""

ModelPath = Annotated[
    str | None,
    Field(
        description="Path of the model itself, in place of `candidate`: ONNX, skops, XGBoost, LightGBM, "
        "joblib, an MLflow folder, a prompt file, or a folder with a program `predict`. It gets only the "
        "plan's inputs."
    ),
]
Candidate = Annotated[
    str | None,
    Field(
        description="Path of a Parquet or CSV file: row_id and y_score, for every test row. Where the plan "
        "has several classes, labels or horizons, give y_score_<name> for each. Give text as y_pred."
    ),
]
Meta = Annotated[
    dict[str, Any] | str,
    Field(
        description="An object with `version` (your name for this candidate) and `modification_id` (from "
        "allowed_modifications), or the path of a model.yaml with those keys."
    ),
]
KnownAnswers = Annotated[
    str | None,
    Field(
        description="With `model`: path of a table of about 20 of your own rows, with the y_score that the "
        "model gives you for each. The guard must get the same, or it refuses for free."
    ),
]
Manifest = Annotated[
    str | None, Field(description="Path of a table of the training records, if the guard asks for one.")
]
OwnRows = Annotated[
    str | None,
    Field(
        description="With `model`: path of your own labelled rows that it was not trained on, as for "
        "rehearse. The guard scores them itself, so the other `validation_` arguments are not needed."
    ),
]
OwnCandidate = Annotated[
    str | None, Field(description="Path: the candidate's row_id and y_score on your own validation rows.")
]
OwnPrevious = Annotated[
    str | None, Field(description="Path: the current model's scores on the same rows, with your outcomes.")
]
OwnAnchor = Annotated[
    str | None, Field(description="Path: the first authorised model on them, if it is not the current one.")
]
Ask = Annotated[
    Literal["passes", "better"],
    Field(
        description="`passes`: does it meet the plan? `better`: is it better than your best so far, which "
        "starts as the current model? Use `better` to choose among candidates that your own data cannot rank."
    ),
]
RequestId = Annotated[
    str | None,
    Field(
        description="Leave it out. A new one has the same files and metadata judged afresh, for another look."
    ),
]


@dataclass(frozen=True)
class Allowed:
    """The tool's reply that lists the changes an agent may make by itself."""

    modifications: list[Modification]


@dataclass(frozen=True)
class ToolAnswer:
    """A decision as a language model gets it, with whether to stop and what to do next."""

    allowed: bool
    reason: str
    failed_checks: list[str]
    looks_remaining: int
    stop: bool
    next_step: str
    receipt: str


@dataclass(frozen=True)
class Written:
    """The tool's reply that says where the scores of the model in service are."""

    file: str
    columns: list[str]
    rows: int
    rows_left: int
    notes: list[str]


@dataclass(frozen=True)
class ToolRehearsal:
    """A rehearsal as a language model gets it, with each figure once."""

    chance: float
    summary: str
    notes: list[str]
    tests: list[RehearsedTest]


def _answer(decision: Decision, *, measured: bool, ranked: bool = False) -> ToolAnswer:
    stop = decision.looks_remaining == 0 or "PLAN-001" in decision.failed_checks
    if stop:
        step = "Stop searching. Nominate your best candidate, or tell a supervisor that there is none."
    elif "PLAN-002" in decision.failed_checks:
        step = (
            "Do not send it under another `modification_id`, unless that is the change that you truly made. "
            "Build what the readme allows, or ask the custodian to revise the plan."
        )
    elif decision.verdict == Verdict.OUTSIDE_PLAN or decision.failed_checks:
        step = "Mend what `reason` names before you submit. If you cannot, stop and tell a supervisor."
    elif not measured:
        step = "Submit this candidate, if your own data say that it is worth a look."
    elif ranked:
        step = f"Keep {'this candidate' if decision.allowed else 'your earlier best'} as the one to beat."
    elif decision.allowed:
        step = (
            "Nominate this candidate. Spend another look only on one that is clearly better on your own data."
        )
    else:
        step = "Do not send it again or tweak it to flip the answer. Improve it on your own data first."
    failed = list(decision.failed_checks)
    return ToolAnswer(
        allowed=decision.allowed,
        reason=decision.reason,
        failed_checks=failed,
        looks_remaining=decision.looks_remaining,
        stop=stop,
        next_step=step,
        receipt=decision.receipt,
    )


@contextmanager
def _told() -> Iterator[None]:
    """MCP hides the text of any other exception from the model, which needs the remedy."""
    try:
        yield
    except (InputError, LedgerError) as error:
        raise ToolError(str(error)) from None


class _Strict(MCPServer):
    """The library drops an argument that it does not know, so `dry_run` would spend a look."""

    async def list_tools(self) -> list[Tool]:
        """The tools, with schemas that allow no other argument."""
        return [
            tool.model_copy(update={"input_schema": tool.input_schema | {"additionalProperties": False}})
            for tool in await super().list_tools()
        ]

    async def call_tool(self, name: str, arguments: dict[str, Any], *more: Any, **options: Any) -> Any:
        """Call a tool, unless an argument is not one of its own."""
        for tool in await self.list_tools():
            known = tool.input_schema.get("properties", {})
            if tool.name == name and (unknown := [key for key in arguments if key not in known]):
                raise ToolError(
                    f"`{name}` has no argument {', '.join(map(repr, unknown)):.200}, so nothing was done or "
                    f"spent. It takes {', '.join(known) or 'none'}."
                    + " For a trial that costs no look, call `preflight`."
                    * (name == "submit")
                )
        return await super().call_tool(name, arguments, *more, **options)


def server(guard: RemoteGuard, folder: Path) -> MCPServer:
    """The tools, which call `guard` and read files only inside `folder`."""
    tools, folder = _Strict("medagentrx", instructions=_INSTRUCTIONS, log_level="WARNING"), folder.resolve()
    reads = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    spends_nothing = ToolAnnotations(destructive_hint=False, open_world_hint=False)

    def inside(name: str, *, a_folder: bool = False) -> Path:
        """An MCP server often runs outside its agent's sandbox, and must not be a way round it."""
        if "\0" in name or not (path := (folder / name).resolve()).is_relative_to(folder):
            raise InputError(f"{name!r:.200} is outside {folder}. Write the file there.")
        if path.is_dir() and not a_folder:
            raise InputError(f"{name!r:.200} is a folder. Write the table as one file.")
        return path

    def table(name: str, keep: Literal["data", "signature"] = "data") -> Source:
        """The files that a table names must lie in the folder too."""
        return with_files(inside(name), "table", keep, folder)

    def model_and_answers(model: str | None, known_answers: str | None) -> dict[str, Any]:
        return {
            "model": inside(model, a_folder=True) if model else None,
            "known_answers": table(known_answers) if known_answers else None,
        }

    def metadata(meta: dict[str, Any] | str) -> dict[str, Any] | Path:
        return inside(meta) if isinstance(meta, str) else meta

    def inputs(
        candidate: str | None,
        meta: dict[str, Any] | str,
        manifest: str | None,
        rows: str | None,
        *own: str | None,
    ) -> tuple[Path | None, dict[str, Any] | Path, Source | None, Validation | Source | None]:
        ours, theirs, anchor = (inside(name) if name else None for name in own)
        validation = Validation(ours, theirs, anchor) if ours and theirs else None
        if rows and any(own):
            raise InputError(
                "Give `validation`, or `validation_candidate` and `validation_previous`. Not both."
            )
        if validation is None and any(own):
            raise InputError("Validation data need both `validation_candidate` and `validation_previous`.")
        return (
            inside(candidate) if candidate else None,
            metadata(meta),
            table(manifest, "signature") if manifest else None,
            table(rows) if rows else validation,
        )

    @tools.tool(annotations=reads, structured_output=False)
    def readme() -> str:
        """Your task in this study: what to submit, what it must pass, and what costs a look. Free."""
        with _told():
            return guard.readme()

    @tools.tool(annotations=reads)
    def status() -> AgentStatus:
        """Your looks and preflights left, your best so far, your past answers and your nominees. Free."""
        with _told():
            return guard.own_status()

    @tools.tool(annotations=spends_nothing)
    def baseline(
        rows: Annotated[str, Field(description="Path of your own rows: row_id and the model's inputs.")],
        out: Annotated[
            str, Field(description="Path of the .csv or .parquet file to write.")
        ] = "baseline.csv",
    ) -> Written:
        """Score your own rows with the model in service, and write the scores to a file. Costs no look.

        Use it to see where that model is weak. rehearse and submit work these scores out for themselves.
        """
        with _told():
            require_writable(inside(out), inside(rows))
            scores = guard.baseline(table(rows))
            scores.write(inside(out))
        return Written(
            out, [*scores.columns], len(scores.columns["row_id"]), scores.rows_left, [*scores.notes]
        )

    @tools.tool(annotations=spends_nothing)
    def rehearse(
        rows: Annotated[
            str,
            Field(
                description="Path of your own labelled rows that the candidate was not trained on: row_id, "
                "the outcomes, the inputs and the plan's subgroups."
            ),
        ],
        model: ModelPath = None,
        known_answers: KnownAnswers = None,
        candidate: OwnCandidate = None,
        model_meta: Annotated[
            dict[str, Any] | str | None,
            Field(description="Only for a recalibration: its metadata, as for submit, in place of `model`."),
        ] = None,
        previous: Annotated[
            str | None,
            Field(description="Path: the current model's scores on them, only if baseline is off."),
        ] = None,
        anchor: OwnAnchor = None,
    ) -> ToolRehearsal:
        """Run the plan's tests on your own rows, and give the chance of passing the formal check. Free.

        It gives every figure, and reads no test label. Use it to choose among candidates before you submit.
        """
        with _told():
            scores = {"candidate": candidate, "previous": previous, "anchor": anchor}
            found = guard.rehearse(
                table(rows),
                model_meta=metadata(model_meta) if model_meta else None,
                **model_and_answers(model, known_answers),
                **{role: inside(name) for role, name in scores.items() if name},
            )
        said = (f"{each.validator}: {each.severity}. {each.summary} {each.advice}" for each in found.findings)
        return ToolRehearsal(found.chance, found.summary, [*found.notes, *said], [*found.tests])

    @tools.tool(annotations=spends_nothing)
    def nominate(
        model_meta: Meta,
        note: Annotated[
            str, Field(description="For the supervisor: what you changed, and why. Name no patient.")
        ],
        model: Annotated[
            str | None, Field(description="Path of the model. A recalibration has none.")
        ] = None,
        known_answers: KnownAnswers = None,
        manifest: Manifest = None,
    ) -> Nominated:
        """Hand your best model over for a supervisor's formal check. Costs no look, and releases nothing.

        The check reads these very bytes, and has few tries. So nominate one model, at the end of your search.
        """
        with _told():
            return guard.nominate(
                model_meta=metadata(model_meta),
                note=note,
                manifest=table(manifest, "signature") if manifest else None,
                **model_and_answers(model, known_answers),
            )

    @tools.tool(annotations=reads)
    def allowed_modifications() -> Allowed:
        """What you may change. Free.

        Each candidate must be one of these kinds of change, and name its id as `modification_id`. For
        any other change, ask the custodian to revise the plan. The readme says what each kind allows.
        """
        with _told():
            return Allowed(guard.allowed_modifications())

    @tools.tool(annotations=reads)
    def looks_remaining() -> Remaining:
        """How many more times you can call submit. Free. Others may share the budget. At 0, stop."""
        with _told():
            return Remaining(guard.looks_remaining())

    @tools.tool(annotations=spends_nothing)
    def preflight(
        model_meta: Meta,
        candidate: Candidate = None,
        model: ModelPath = None,
        known_answers: KnownAnswers = None,
        manifest: Manifest = None,
        validation_candidate: OwnCandidate = None,
        validation_previous: OwnPrevious = None,
        validation_anchor: OwnAnchor = None,
        validation: OwnRows = None,
    ) -> ToolAnswer:
        """Check a candidate's files and training records before you submit. Costs no look.

        It says nothing about performance. The same faults would cost a look in submit, so call this
        first when the training data or the files' layout have changed. The plan limits how often.
        """
        own = validation_candidate, validation_previous, validation_anchor
        with _told():
            given = inputs(candidate, model_meta, manifest, validation, *own)
            return _answer(guard.preflight(*given, **model_and_answers(model, known_answers)), measured=False)

    @tools.tool(annotations=ToolAnnotations(destructive_hint=True, open_world_hint=False))
    def submit(
        model_meta: Meta,
        candidate: Candidate = None,
        model: ModelPath = None,
        known_answers: KnownAnswers = None,
        manifest: Manifest = None,
        validation_candidate: OwnCandidate = None,
        validation_previous: OwnPrevious = None,
        validation_anchor: OwnAnchor = None,
        validation: OwnRows = None,
        request_id: RequestId = None,
        ask: Ask = "passes",
    ) -> ToolAnswer:
        """Ask whether a candidate is good enough on the locked test set. Costs one look, for good.

        The answer is one noisy yes or no, with no metric. Submit only what does well in rehearse, and
        send the same rows as `validation`: an answer that they foretell uses up less of
        the test set. Malformed files and refusals cost nothing. Stop when `stop` is true. A yes is not
        a release: never deploy on one. If a call times out, repeat it unchanged: the same files and
        metadata get the recorded answer, and cost no second look.
        """
        own = validation_candidate, validation_previous, validation_anchor
        with _told():
            decision = guard.submit(
                *inputs(candidate, model_meta, manifest, validation, *own),
                request_id,
                ask=ask,
                **model_and_answers(model, known_answers),
            )
        with suppress(InputError, LedgerError):  # a recorded answer holds the count of its own day
            decision = replace(decision, looks_remaining=guard.looks_remaining())
        return _answer(decision, measured=True, ranked=ask == "better")

    return tools
