import pytest

from tests.ledger_store.ledgers import fill


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.jsonl"


@pytest.fixture
def receipts(path):
    """Fills `path` with five entries."""
    return fill(path)
