"""Which code is mutated, what is left out and why, and which tests may notice a mutant."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MUTATED = (
    "ledger_store",
    "medagentrx/protocol",
    "medagentrx/study/handling.py",
    "medagentrx/study/retries.py",
    "medagentrx/store",
)
LEFT_OUT = {
    "medagentrx/protocol/later_stages.py": "It forecasts, and no entry depends on it.",
    "medagentrx/store/login.py": "It gives a default name.",
    "medagentrx/store/model_as_table.py": "It words a message.",
    "medagentrx/store/names.py": "It has default file names.",
}
TESTS = (
    "tests/ledger_store",
    "tests/protocol",
    "tests/store",
    "tests/monitor",
    "tests/evidence",
    "tests/guard",
    "tests/life",
    "tests/history",
    "tests/release",
    "tests/audit",
    "tests/stored",
    "tests/certifying",
    "tests/records",
    "tests/study",
    "tests/keys",
    "tests/deciding/test_changes.py",
    "tests/deciding/test_declines.py",
    "tests/deciding/test_pages.py",
    "tests/agents",
    "tests/texts",
    "tests/models",
    "tests/files",
    "tests/honest",
    "tests/hospital",
    "tests/prompts",
    "tests/test_certificate.py",
)
UNSUITED = re.compile(
    r"(?<![a-z])(process|killed|serve[rd]|test_(adaptive_agents|against_a_model|init_|example|advice))"
)
"""Tests with these in their ids are slow, or start processes, which would not hold the mutant."""


def paths():
    found = [each for name in MUTATED for each in sorted((ROOT / name).rglob("*.py")) or [ROOT / name]]
    return [path for path in found if str(path.relative_to(ROOT)) not in LEFT_OUT]


def can_kill(item):
    """A test that draws its examples at random would make two runs differ."""
    unsteady = hasattr(item.function, "hypothesis") or item.get_closest_marker("xfail")
    return not unsteady and not UNSUITED.search(item.nodeid)


def place(mutant):
    return f"{mutant.path.relative_to(ROOT)} {mutant.scope}".strip()


def name_of(mutant):
    return f"{place(mutant)}: {mutant.change}"
