"""The gate exits 0 only for a model that the study vouches for today, and never when it cannot know."""

import json
import os
import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from time_machine import travel

from medagentrx import Study
from medagentrx.certificate import CertificateError, verify
from tests.certifying.clinic import Clinic, patients
from tests.server.servers import in_thread
from tests.support import META, run

WHY = {"by": "Lead", "reason": "A broken input."}


class Crash(BaseException):
    """Stands for the process dying."""


@pytest.fixture(scope="module")
def waiting(tmp_path_factory):
    """A model has passed, and waits for approval."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("medagentrx.power.advice.advice_on_power", lambda folder: "")
        options = "--max-updates", 3, "--max-gain", 0.001
        clinic = Clinic(tmp_path_factory.mktemp("gate"), *options, table=patients(12_000))
    (meta := clinic.folder / "meta.yaml").write_text(json.dumps(META))
    asked = "--model", clinic.model("v2"), "--model-meta", meta, "--out", clinic.folder / "release"
    assert run("check", clinic.plan, *asked).code == 4
    return clinic.folder


def signed():
    return run("approve", "study/change-plan.yaml", "--by", "Lead", "--reason", "Read.", "--out", "release")


@pytest.fixture
def clinic(waiting, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(waiting, tmp_path / "hospital"))
    clinic = object.__new__(Clinic)
    clinic.folder = tmp_path / "hospital"
    clinic.plan, clinic.ledger = (clinic.folder / "study" / n for n in ("change-plan.yaml", "ledger.jsonl"))
    assert signed().code == 0
    clinic.key = clinic.plan.with_name("public-key.txt").read_text().strip()
    return clinic


def gate(key, *more):
    ran = run("model", "verify", "release/model.onnx", "--public-key", key, "--json", *more)
    return ran.code, ran.json["state"]


def withdraw(clinic):
    Study.open(clinic.plan).roll_back(**WHY)


def replace(clinic):
    done = clinic.check(clinic.model("v3", [1.0, 0.49, 0.4]), model_meta=META | {"version": "3"})
    assert done, done.messages


def alarm(clinic):
    new = patients(1500, 5, "n")
    Study.open(clinic.plan).add_data(new.assign(y_true=new["y_true"] | (np.arange(1500) % 2)))
    assert Study.open(clinic.plan).monitor().alarms


@pytest.mark.parametrize(
    ("act", "standing"), [(withdraw, "withdrawn"), (replace, "replaced"), (alarm, "alarmed")]
)
def test_each_source_tells_what_has_become_of_a_model(clinic, another_machine, act, standing):
    with in_thread(clinic, pad=0) as served:
        ways = [
            (clinic.key,),  # the study that this account last wrote to
            ("study/public-key.txt",),
            (clinic.key, "--ledger", clinic.ledger),
            (clinic.key, "--url", served.url),
        ]
        assert {gate(*way) for way in ways} == {(0, "current")}
        act(clinic)
        assert {gate(*way) for way in ways} == {(1, standing)}
        entry = json.loads((clinic.folder / "release/report.json").read_text())["entry"]
        for name in ("report.html", "report.json", "model-card.md"):
            page = served.request("auditor", "GET", f"/dashboard/runs/{entry}?download={name}").text
            assert "Do not put this model into service" in page and "plan lets this model" not in page
    assert run("model", "status", clinic.ledger, "--out", "release/status.json").code == 0
    another_machine()
    assert gate("study/public-key.txt") == gate(clinic.key) == (1, standing)
    assert gate(clinic.key, "--offline") == (0, None)
    with pytest.raises(CertificateError) as refused:
        verify("release/model.onnx", "release/certificate.json", clinic.key)
    assert refused.value.standing == standing


def test_a_fresh_folder_verifies_anywhere_until_its_status_expires(clinic, another_machine):
    with in_thread(clinic, pad=0) as served:
        pass
    run("ledger", "export", clinic.ledger, "--out", "bundle.zip")
    run("model", "status", clinic.ledger, "--out", "long.json", "--hours", 72)
    another_machine()
    night = "--url", served.url, "--status", "long.json"
    assert gate(clinic.key) == gate(clinic.key, *night) == (0, "current")
    assert gate(clinic.key, "--url", served.url) == (3, "unknown")
    with travel(datetime.now(UTC) + timedelta(hours=25)):
        assert gate(clinic.key) == gate(clinic.key, "--ledger", "bundle.zip") == (3, "unknown")
        assert gate(clinic.key, *night) == (0, "current")
    status = clinic.folder / "release/status.json"
    for content in (
        status.read_bytes().replace(b"ey", b"fy", 1),
        status.with_name("certificate.json").read_bytes(),
    ):
        status.write_bytes(content)
        assert gate(clinic.key) == (3, "unknown")
    status.unlink()
    assert gate(clinic.key) == (3, "unknown")


def test_a_restored_backup_vouches_for_nothing(clinic):
    shutil.copytree("study", "backup")
    withdraw(clinic)
    shutil.rmtree("study")
    shutil.copytree("backup", "study")
    assert gate("study/public-key.txt") == (3, "unknown")
    assert run("model", "status", clinic.ledger).code == 3
    Study.open(clinic.plan).recover(**WHY)
    assert gate("study/public-key.txt") == (1, "withdrawn")


def test_the_retry_of_an_approval_that_is_killed_at_any_write_gives_the_certificate(
    waiting, tmp_path, monkeypatch, another_machine
):
    real = os.fsync
    for step in range(1, 8):
        monkeypatch.chdir(shutil.copytree(waiting, tmp_path / str(step)))
        another_machine()
        calls = iter(range(-2, 99))  # the first two write this machine's memory

        def dying(descriptor, step=step, calls=calls):
            if next(calls) == step - 1:
                raise Crash
            real(descriptor)

        with monkeypatch.context() as patched, suppress(Crash):
            patched.setattr(os, "fsync", dying)
            signed()
            pytest.fail("It was not killed.")
        assert (signed().code, gate("study/public-key.txt")) == (0, (0, "current"))


def test_a_certificate_names_its_study_and_securesystemslib_needs_only_the_pem(clinic):
    from securesystemslib.dsse import Envelope
    from securesystemslib.signer import SSlibKey

    pem = run("ledger", "key", clinic.ledger).out
    assert pem == (clinic.folder / "study/public-key.pem").read_text()
    key = SSlibKey.from_crypto(load_pem_public_key(pem.encode()))
    for name in ("certificate.json", "status.json"):
        assert Envelope.from_dict(json.loads((clinic.folder / "release" / name).read_text())).verify([key], 1)
    said = verify("release/model.onnx", "release/certificate.json", pem).predicate
    assert said["study"]["id"] == run("ledger", "verify", clinic.ledger, "--json").json["ledger"]
