"""Arguments that several commands take."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, overload

from typer import Argument, Option

from medagentrx import registry
from medagentrx.cli.output import complain
from medagentrx.errors import InputError
from medagentrx.store import names
from medagentrx.study import creating
from medagentrx.tables import limits

if TYPE_CHECKING:
    from medagentrx.api import Study
    from medagentrx.tables.reader import Source

PLAN, LEDGER = Path(names.PLAN), Path(names.LEDGER)

SigningKey: TypeAlias = creating.SigningKey
Scheduler: TypeAlias = creating.Scheduler
KnownAnswers: TypeAlias = creating.KnownAnswers
Task: TypeAlias = creating.TaskName
Encoding: TypeAlias = creating.Encoding
Database: TypeAlias = creating.Database
QueryFile: TypeAlias = creating.QueryFile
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
Model = Annotated[
    str | None,
    Option(metavar="PATH|URI", help="The model itself, in place of --candidate. The guard runs it."),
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
Url = Annotated[str | None, Option(help="Ask a served guard, and read no plan or ledger here.")]
Token = Annotated[
    str | None,
    Option(help="The served guard's token. [default: MEDAGENTRX_TOKEN, which other users cannot see]"),
]
CaFile = Annotated[Path | None, Option(help="The certificates to trust. [default: the system's]")]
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
    usual, beside = plan.parent / names.MODEL_META, plan.with_name(Path(names.MODEL_META).name)
    return given or (beside if beside.exists() and not usual.exists() else usual)  # in that folder itself


def is_served(url: str | None, token: str | None, ca_file: Path | None, **local: object) -> bool:
    """Whether a command goes to a server. `local` holds its options that need the custodian's folder."""
    if url is None:
        if token or ca_file:
            raise InputError("--token and --ca-file are for a served guard. Give its --url too.")
        return False
    for name in (name for name, value in local.items() if value is not None):
        if name in ("out", "csv", "sqlite"):
            raise InputError(
                f"--{name} needs the study's folder, so leave it out with --url. `--json` prints the whole "
                "result, and the dashboard has the reports and certificates."
            )
        raise InputError(f"With --url, the server sets --{name.replace('_', '-')}. Leave it out.")
    return True


def study_at(
    plan: Path,
    url: str | None,
    token: str | None,
    ca_file: Path | None,
    mode: str = "thresholdout",
    **local: Any,
) -> "Study":
    """The study that a command names: the served one at `url`, or else that of `plan`."""
    from medagentrx.api import Study

    if not is_served(url, token, ca_file, **local):
        return Study.open(plan, mode=mode, **local)
    from medagentrx.client import RemoteGuard

    # Not `Study.open`, which would take a mistyped address for a folder.
    return Study(RemoteGuard(str(url), token, mode, ca_file=ca_file), mode, str(url))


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

    def or_query(self, path: Path | None, database: str | None, query: Path | None) -> "Source":
        """The table that an argument names, or else the rows of `--query` in `--database`."""
        return creating.table_or_query(self(path), database, query)


def versioned(model: str) -> str:
    """Look an MLflow alias up once, and say what it named: it may move before the model is deployed."""
    if (version := registry.versioned(model)) != model:
        complain(f"{model} is now {version}. The answer is about that version alone.")
    return version
