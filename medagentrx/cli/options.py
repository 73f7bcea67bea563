"""Arguments that several commands take."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, overload

from typer import Argument, Option

from medagentrx import limits
from medagentrx.errors import InputError
from medagentrx.store import names

if TYPE_CHECKING:
    from medagentrx.tables.reader import Source

PLAN, LEDGER = Path(names.PLAN), Path(names.LEDGER)
USUAL_TASK = "binary"

Plan = Annotated[Path, Argument(help="The change plan.")]
LedgerArgument = Annotated[Path, Argument(help="A ledger, or a bundle from `ledger export`.")]
Ledger = Annotated[Path | None, Option(help=f"The ledger. [default: {names.LEDGER}, beside the plan]")]
Previous = Annotated[
    Path | None, Option(help=f"The current model's scores. [default: {names.PREVIOUS}, beside the plan]")
]
TestSet = Annotated[
    Path | None, Option(help=f"The locked set. [default: --previous if it holds labels, else {names.LOCKED}]")
]
ReleaseSet = Annotated[
    Path | None, Option(help=f"The sealed set. [default: {names.RELEASE}, beside the plan]")
]
Anchor = Annotated[
    Path | None, Option(help="The first authorised model's scores. [default: the pinned ones]")
]
Best = Annotated[Path | None, Option(help="The best release's scores, for rows where the ledger lacks them.")]
By = Annotated[str | None, Option(help="Your name, for the ledger. [default: your login]")]
SecondaryHoldout = Annotated[Path | None, Option(help="The second cohort, where the plan has one.")]
SigningKey = Annotated[
    Path | None, Option(help="An Ed25519 key in PEM form, if it is not beside the ledger.")
]
Model = Annotated[Path | None, Option(help="The model itself, in place of --candidate. The guard runs it.")]
KnownAnswers = Annotated[
    Path | None,
    Option(help="A few rows of the model's author, with their scores, which the guard must reproduce."),
]
Out = Annotated[
    Path | None,
    Option(
        help="A folder for the report, the model card and a released model's certificate.", readable=False
    ),
]
Candidate = Annotated[Path | None, Option(help="The candidate's row_id and y_score, or y_score_<endpoint>.")]
ModelMeta = Annotated[
    Path | None, Option(help=f"The candidate's model.yaml. [default: {names.MODEL_META}, beside the plan]")
]
Manifest = Annotated[Path | None, Option(help="The training records, where the plan's checks need them.")]
RequestId = Annotated[str | None, Option(help="Makes a retry free: the same id gets the recorded answer.")]
NoiseScale = Annotated[float | None, Option(help="The noise, in SEs. [default: the plan's, or 0.5]")]
Threshold = Annotated[float | None, Option(help="Thresholdout's T, in SEs. [default: 4 times the noise]")]
NoiseSeed = Annotated[int | None, Option(help="Derives a new ledger's noise key. For tests and demos only.")]
Token = Annotated[
    str | None,
    Option(help="The served guard's token. [default: MEDAGENTRX_TOKEN, which other users cannot see]"),
]
CaFile = Annotated[Path | None, Option(help="The certificates to trust. [default: the system's]")]
Task = Annotated[
    str | None,
    Option(help=f"binary, survival, multiclass, multilabel or regression. [default: {USUAL_TASK}]"),
]
Encoding = Annotated[
    str | None, Option(help="That of the tables' text, such as windows-1252 or utf-16. [default: UTF-8]")
]
EndChecks = Annotated[
    list[int] | None,
    Option("--end-check", help="The entry of an open check that this may end for good. May be repeated."),
]
OpenLooks = Annotated[
    bool,
    Option(
        "--open",
        help="Show the true results of looks at patients whom a check will read. The ledger records that.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Receipts = Annotated[
    list[str] | None,
    Option("--receipt", help="A receipt from an answer, or a file of them. May be repeated."),
]
PublicKey = Annotated[str | None, Option(help="The key that must have signed, as hex or a file.")]


def model_meta_at(given: Path | None, plan: Path) -> Path:
    """The model.yaml that was named or, failing that, the one in the agent's folder."""
    return plan.parent / names.MODEL_META if given is None else given


class Tables:
    """Turns one command's arguments into tables. One of them may be `-`, for standard input."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding, self._piped = encoding, False

    @overload
    def __call__(self, path: Path) -> "Source": ...
    @overload
    def __call__(self, path: Path | None) -> "Source | None": ...
    def __call__(self, path: Path | None) -> "Source | None":
        """The table that an argument names, with the command's encoding."""
        from medagentrx.tables.reader import Encoded, Upload

        source: Path | Upload | None = path
        if str(path) == "-":
            if self._piped:
                raise InputError("Only one table can come on standard input. Pass the other as a file.")
            source, self._piped = Upload(sys.stdin.buffer.read(limits.TABLE_BYTES.current() + 1)), True
        return Encoded(source, self._encoding) if source and self._encoding else source
