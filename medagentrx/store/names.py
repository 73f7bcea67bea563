"""The names that `medagentrx init` writes, and that paths default to."""

from pathlib import Path

PLAN = "change-plan.yaml"
LEDGER = "ledger.jsonl"
PREVIOUS = "previous.parquet"
LOCKED = "locked.parquet"
RELEASE = "release.parquet"
RELEASE_FEATURES = "release-features.parquet"
CURRENT_MODEL = "current.model"
CURRENT_ANSWERS = "current.known-answers"
PUBLIC_KEY = "public-key.txt"
PUBLIC_KEY_PEM = "public-key.pem"
AGENT = "agent"
NOISE_KEY = "noise-key"
"""Follows the ledger's own name."""
MODEL_META = f"{AGENT}/model.yaml"


def cache(ledger: Path) -> Path:
    """The folder of notes that spare a new process some reading. It is safe to delete."""
    return ledger.with_name(f"{ledger.name}.cache")


def added(ledger: Path, fingerprint: str) -> Path:
    """Where the table of a batch of added patients is kept."""
    return ledger.with_name(f"{ledger.name}.added") / fingerprint
