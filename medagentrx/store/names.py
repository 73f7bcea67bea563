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
GRADER = "grader"
PUBLIC_KEY = "public-key.txt"
PUBLIC_KEY_PEM = "public-key.pem"
RECOVERY_KEY = "recovery.key"
UNFINISHED = "init.replies"
"""What the endpoint had answered when `init` was cut off."""
AGENT = "agent"
NOISE_KEY = "noise-key"
"""Follows the ledger's own name."""
MODEL_META = f"{AGENT}/model.yaml"
AGENT_FEATURES = f"{AGENT}/features.parquet"


def cache(ledger: Path) -> Path:
    """The folder of notes that spare a new process some reading. It is safe to delete."""
    return ledger.with_name(f"{ledger.name}.cache")


def replies(ledger: Path) -> Path:
    """What the endpoint has answered. It lies in the cache, which an erasure empties."""
    return cache(ledger) / "replies"


def outbox(ledger: Path) -> Path:
    """The addresses of notices, with their secrets, and the notices that wait."""
    return ledger.with_name(f"{ledger.name}.notify")


def tables(ledger: Path) -> Path:
    """The folder of the tables that the study keeps, each named by its digest."""
    return ledger.with_name(f"{ledger.name}.tables")


def added(ledger: Path) -> Path:
    """Where format 1 kept the table of each batch, under its fingerprint."""
    return ledger.with_name(f"{ledger.name}.added")
