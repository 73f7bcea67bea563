import base64
import copy
import hashlib
import json
import subprocess
import sys
from functools import partial

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store.head import public_hex
from medagentrx import certificate
from medagentrx.certificate import Certificate, CertificateError, issue, to_bytes
from medagentrx.models import Model
from medagentrx.protocol import attestation

verify = partial(certificate.verify, offline=True)  # the standing is tested in `tests/history/test_gate.py`
KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
PUBLIC = public_hex(KEY)
CONTENT = b"a model's bytes"
DIGEST = hashlib.sha256(CONTENT).hexdigest()
PREDICATE = {"verdict": "ACCEPTED", "inputs": ["âge", "sex"], "entry": 7}
ENVELOPE = issue(DIGEST, "v2.onnx", PREDICATE, KEY.sign, PUBLIC)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in ("model", "certificate.json", "key.txt")]
    for path, content in zip(paths, (CONTENT, to_bytes(ENVELOPE), PUBLIC.encode()), strict=True):
        path.write_bytes(content)
    return paths


def test_a_certificate_verifies_with_the_key_in_any_form_and_either_line_ending(files):
    model, path, key = files
    pem = KEY.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    for given in (PUBLIC, key, str(key), pem.decode()):
        assert verify(model, path, given) == Certificate("v2.onnx", DIGEST, PREDICATE, PUBLIC)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert verify(*files).model_digest == DIGEST


@pytest.mark.parametrize("which", range(3), ids=["model", "certificate", "key"])
def test_any_changed_added_or_lost_byte_fails(files, which):
    content = files[which].read_bytes()
    for place, byte in enumerate(content):
        # A hex digit in the other case is the same key.
        flips = [bytes([byte ^ bit]) for bit in (1, 2, 128, *[32] * (which < 2))]
        for changed in (*flips, b"", bytes([byte, byte])):
            files[which].unlink()  # some file systems flush a file that is overwritten
            files[which].write_bytes(content[:place] + changed + content[place + 1 :])
            with pytest.raises(CertificateError):
                verify(*files)


def test_each_failure_gives_its_cause(files, monkeypatch):
    model, path, key = files
    other = Ed25519PrivateKey.generate()
    forged = issue(DIGEST, "v2.onnx", PREDICATE, other.sign, public_hex(other))
    with monkeypatch.context() as patch:
        patch.setattr(attestation, "RELEASE", "urn:something:else")
        foreign = issue(DIGEST, "v2.onnx", PREDICATE, KEY.sign, PUBLIC)
    for content, words in (
        (json.dumps(ENVELOPE, indent=1).encode(), "reformatted"),
        (b"[]", "not a certificate"),
        (to_bytes(forged), "names the key"),
        (
            to_bytes(forged).replace(forged["signatures"][0]["keyid"].encode(), PUBLIC.encode()),
            "signature does not match",
        ),
        (to_bytes(foreign), "not a release"),
        (to_bytes(issue("0" * 64, "v1.onnx", {}, KEY.sign, PUBLIC)), "not the model that was certified"),
    ):
        path.write_bytes(content)
        with pytest.raises(CertificateError, match=words):
            verify(*files)
    gone = model.with_name("gone")
    for arguments in ((gone, path, key), (model, gone, key)):
        with pytest.raises(CertificateError, match="cannot be read"):
            verify(*arguments)
    with pytest.raises(CertificateError, match="signature does not match"):
        issue(DIGEST, "v2.onnx", PREDICATE, other.sign, PUBLIC)


def test_a_folder_verifies_until_a_file_is_added(files, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (folder / "MLmodel").write_text("flavors: {}")
    files[1].write_bytes(to_bytes(issue(Model.of(folder).digest, "folder", {}, KEY.sign, PUBLIC)))
    assert verify(folder, *files[1:]).name == "folder"
    (folder / "more").touch()
    with pytest.raises(CertificateError, match="not the model"):
        verify(folder, *files[1:])


def test_securesystemslib_verifies_the_envelope():
    from securesystemslib.dsse import Envelope
    from securesystemslib.exceptions import VerificationError
    from securesystemslib.signer import SSlibKey

    key = SSlibKey.from_crypto(KEY.public_key())
    envelope = Envelope.from_dict(copy.deepcopy(ENVELOPE))
    assert envelope.verify([key], 1) == {key.keyid: key}
    assert json.loads(base64.b64decode(ENVELOPE["payload"])) == {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "v2.onnx", "digest": {"sha256": DIGEST}}],
        "predicateType": "urn:medagentrx:release:v1",
        "predicate": PREDICATE,
    }
    envelope.payload += b" "
    with pytest.raises(VerificationError):
        envelope.verify([key], 1)


def test_verifying_a_file_imports_nothing_heavy(files):
    script = (
        "import sys; from medagentrx.certificate import verify; "
        "verify(*sys.argv[1:], offline=True); print(*sys.modules)"
    )
    ran = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, text=True, check=True)
    assert not {"numpy", "pandas", "pyarrow", "scipy"} & set(ran.stdout.split())
