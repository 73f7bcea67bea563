"""After a rotation the first public key verifies all that is true, and a retired key certifies nothing."""

import base64
import json
import shutil
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store.entry import sha256
from ledger_store.handover import Keys
from ledger_store.head import read_signing_key
from medagentrx import InputError, LedgerError, Study
from medagentrx.audit.replay import replay
from medagentrx.certificate import CertificateError, verify
from medagentrx.models.replies import SECRET, Replies
from medagentrx.protocol import attestation
from medagentrx.store import names
from tests.keys.ward import WHO
from tests.server.servers import in_thread
from tests.support import META, run


def gate(folder, key, **source):
    return verify(folder / "model.onnx", folder / "certificate.json", key, **source)


def forged(ward, stolen, *, hands_on=False, model=True, **changes):
    """The true release's folder, signed anew by a thief, with another model or other claims."""
    folder, first = shutil.copytree(ward.folder / "release", ward.folder / "forged"), ward.first_key
    if model:
        ward.model("worse", [-1, 0, 0]).replace(folder / "model.onnx")
    signer, keys = stolen, Keys(first)
    if hands_on:
        signer = Ed25519PrivateKey.generate()
        keys = keys.then(keys.next(("any", 99, "0" * 64), stolen, signer, None))
    for name, kind in (("certificate.json", attestation.RELEASE), ("status.json", attestation.STATUS)):
        said = attestation.opened((folder / name).read_bytes(), kind, first, name)
        if kind == attestation.RELEASE:
            digest = sha256((folder / "model.onnx").read_bytes())
            said = replace(said, digest=digest, predicate={**said.predicate, **changes})
        envelope = attestation.signed(attestation.with_keys(said, keys), signer.sign, keys.signing)
        (folder / name).write_bytes(attestation.to_bytes(envelope))
    return folder


def test_the_first_key_verifies_certificates_old_and_new_from_every_source(ward, another_machine):
    before = (ward.folder / "release/certificate.json").read_bytes()
    assert b"key_handovers" not in base64.b64decode(json.loads(before)["payload"])
    with in_thread(ward) as served:
        ran = ward.run("key", "rotate")
        assert ran.code == 0, ran.err
        old, new, second = (
            ward.folder / "release",
            ward.export("again"),
            replay(ward.ledger).verified.later_keys[0],
        )
        assert run("ledger", "export", ward.ledger, "--out", ward.folder / "all.zip").code == 0
        assert gate(old, ward.first_key).standing_from == str(ward.ledger)
        for source in (
            {"url": served.url},
            {"status": new / "status.json"},
            {"ledger": ward.folder / "all.zip"},
            {"offline": True},
        ):
            another_machine()
            assert gate(old, ward.first_key, **source).signed_by == ward.first_key
            assert (
                gate(new, ward.first_key, **source).signed_by
                == gate(new, second, **source).signed_by
                == second
            )
    assert replay(ward.folder / "all.zip", public_key=ward.first_key).verified.later_keys == (second,)
    assert run("ledger", "key", ward.ledger).out == ward.plan.with_name("public-key.pem").read_text()
    with pytest.raises(CertificateError, match="export the file again"):
        gate(old, second)
    with pytest.raises(CertificateError, match="Check the key"):
        gate(new, ward.new_key("stranger"))


@pytest.mark.parametrize(
    ("forgery", "said"),
    [
        ({}, "does not say what the study released"),
        ({"model": False, "inputs": ["dose", "lab", "age"]}, "does not say what the study released"),
        ({"hands_on": True}, "two successors"),
    ],
)
def test_a_stolen_key_certifies_nothing_to_a_gate_that_hears_from_the_study(
    ward, another_machine, forgery, said
):
    stolen = read_signing_key(ward.signing_key)
    ward.study.rotate_key(**WHO)
    folder, true = forged(ward, stolen, **forgery), ward.export("again")
    for source in ({"ledger": ward.ledger}, {"status": true / "status.json"}):
        another_machine()
        with pytest.raises(CertificateError, match=said):
            gate(folder, ward.first_key, **source)
        assert gate(true, ward.first_key, **source), "the forgery must not have poisoned the gate's memory"


@pytest.mark.parametrize(("hands_on", "said"), [(False, "has been retired"), (True, "two successors")])
def test_a_forged_status_passes_only_a_gate_that_never_heard_of_the_rotation(
    ward, another_machine, hands_on, said
):
    stolen, second = read_signing_key(ward.signing_key), ward.study.rotate_key(**WHO).public_key
    folder, true = forged(ward, stolen, hands_on=hands_on), ward.export("again")
    another_machine()
    gate(true, ward.first_key)
    with pytest.raises(CertificateError, match=said):
        gate(folder, ward.first_key)
    another_machine()
    with pytest.raises(CertificateError, match="Check the key"):
        gate(folder, second)
    with pytest.raises(CertificateError):  # the true certificate itself tells of the rotation
        gate(true, ward.first_key, status=folder / "status.json")
    assert gate(folder, ward.first_key), "this is the limit that the guide states"
    assert gate(true, second)


def test_a_key_that_is_kept_elsewhere_is_left_alone_and_its_successor_is_too(ward):
    old, new = ward.signing_key.rename(ward.folder / "old.key"), ward.folder / "new.key"
    study, content = Study.open(ward.plan, signing_key=old), old.read_bytes()
    for options, said in (
        ({}, "--new-key"),
        ({"new_key": ward.plan.parent / "agent/k"}, "agent's folder"),
        ({"new_key": ward.signing_key}, "own files"),
        ({"new_key": ward.folder / "Lead.key"}, "an approver's key"),
        ({"new_key": ward.safe}, "as the recovery key"),
        ({"new_key": old}, "signs the ledger already"),
    ):
        with pytest.raises((InputError, LedgerError), match=said):
            study.rotate_key(**WHO, **options)
    assert ward.entries()[-1]["kind"] == "approval"
    assert f"Destroy {old}" in study.rotate_key(**WHO, new_key=new).messages[0]
    assert (old.read_bytes(), ward.signing_key.exists()) == (content, False)
    assert study.roll_back(**WHO).release == 0
    with pytest.raises(LedgerError, match="was retired"):
        Study.open(ward.plan, signing_key=old).roll_back(**WHO)
    with pytest.raises(LedgerError, match="this plan has one"):
        Study.open(ward.plan, ledger=ward.folder / "mistyped.jsonl", signing_key=old)


def test_a_rotation_ends_no_check_and_keeps_what_an_endpoint_has_answered(ward):
    def replies():
        return Replies(names.replies(ward.ledger), read_signing_key(ward.signing_key).sign(SECRET))

    replies().once("a judge's verdict", lambda: "the first draw")
    waiting, look = ward.check("v3", [1, 0.49, 0.4]), {"model_meta": META, "request_id": "1"}
    answer = ward.study.submit(model=ward.model("v4"), **look)
    ward.study.rotate_key(**WHO)
    assert replies().once("a judge's verdict", lambda: "a second draw") == "the first draw"
    again = ward.study.submit(model=ward.model("v4"), **look)
    assert again == answer and ward.sign(waiting)
    assert replay(ward.ledger, receipts=[answer.receipt, again.receipt]).looks == 1
