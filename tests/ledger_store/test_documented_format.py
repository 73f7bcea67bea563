"""The script in docs/reference/ledger.md knows only what that page says, and imports none of our code."""

import hashlib
import hmac
import json
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from ledger_store import verify
from tests.ledger_store.ledgers import beside, edit_lines, edited

PAGE = (Path(__file__).parents[2] / "docs/reference/ledger.md").read_text()
LIBRARY_CALL, SCRIPT = (part.split("```")[0] for part in PAGE.split("```python\n")[1:])


def independent(path, *receipts):
    barred = "import sys; sys.modules.update(ledger_store=None, medagentrx=None)\n"
    command = [sys.executable, "-c", barred + SCRIPT, path, *receipts]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_an_independent_script_verifies_the_chain_the_signature_and_receipts(path, receipts):
    assert independent(path, *receipts).stdout == f"5 entries, signed by {verify(path).public_key}\n"


@pytest.mark.parametrize("seq", [2, 4])
def test_the_script_notices_an_edit(path, receipts, seq):
    edit_lines(path, edited(seq))
    assert "AssertionError" in independent(path).stderr


def test_the_script_notices_a_forged_head(path, receipts):
    head = beside(path, "head")
    head.write_text(json.dumps(json.loads(head.read_text()) | {"signature": receipts[0].split(".")[-1]}))
    assert "InvalidSignature" in independent(path).stderr


def test_the_salt_is_as_documented(path, receipts):
    key = load_pem_private_key(beside(path, "signing-key").read_bytes(), None).private_bytes_raw()
    secret = hmac.new(key, b"entry salt", hashlib.sha256).digest()
    for line in path.read_bytes().splitlines():
        opening = line[: line.rindex(b',"salt":"')]
        assert json.loads(line)["salt"] == hmac.new(secret, opening, hashlib.sha256).hexdigest()


def test_the_pages_library_call_runs(path, receipts, monkeypatch, capsys):
    monkeypatch.chdir(path.parent)
    exec(LIBRARY_CALL, {"receipt": receipts[1]})
    assert capsys.readouterr().out.startswith("5 ")
