"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medagentrx.custody import names

PLAN, LEDGER = Path(names.PLAN), Path(names.LEDGER)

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
SecondaryHoldout = Annotated[Path | None, Option(help="The second cohort, where the plan has one.")]
SigningKey = Annotated[
    Path | None, Option(help="An Ed25519 key in PEM form, if it is not beside the ledger.")
]
Candidate = Annotated[Path, Option(help="The candidate's row_id and y_score, or y_score_<endpoint>.")]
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
    str, Option(help="What the labels are: binary, survival, multiclass, multilabel or regression.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Receipts = Annotated[
    list[str] | None,
    Option("--receipt", help="A receipt from an answer, or a file of them. May be repeated."),
]
PublicKey = Annotated[str | None, Option(help="The key that must have signed, as hex or a file.")]


def model_meta_at(given: Path | None, plan: Path) -> Path:
    return plan.parent / names.MODEL_META if given is None else given
