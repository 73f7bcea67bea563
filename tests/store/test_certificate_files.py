"""What a certificate and a status file say, and which files an export may replace."""

import base64
import json
from datetime import datetime, timedelta

import pytest
from sklearn.dummy import DummyClassifier

from medagentrx import InputError
from medagentrx.models import Model
from medagentrx.protocol import attestation
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import Conditions, ScoresRef
from medagentrx.protocol.records import Rollback
from medagentrx.store import certification
from medagentrx.store.ledger import Ledger
from tests.protocol.books import TODAY, Books, inputs

MODELS = [Model.of(DummyClassifier().fit([[0], [0]], [0, number])).content for number in (1, 2)]


@pytest.fixture
def ledger(tmp_path):
    """Two models were released, the first with one known answer."""
    books, evidence, ledger = Books(), Evidence({}.__getitem__), Ledger(tmp_path / "ledger.jsonl")
    with ledger.hold(books.plan):
        for known, content in zip((1, 0), MODELS, strict=True):
            ran = Conditions(("numpy 2",), True, ("no", "yes"), None, known, "author" if known else None)
            candidate = ScoresRef(
                evidence.add(b"scores %d" % known), model=evidence.add(content), conditions=ran
            )
            ledger.append(books.check(1.0, inputs(evidence.add(b"labels"), None, candidate)), evidence)
    return ledger


def said(content):
    return json.loads(base64.b64decode(json.loads(content)["payload"]))


def updates(ledger):
    with ledger.peek() as state:
        return state.updates


def test_a_certificate_names_its_study_and_how_its_model_was_run(ledger):
    first, second = (certification.certificate_of(ledger, each) for each in updates(ledger))
    statement, envelope = said(first), json.loads(first)
    assert (envelope["payloadType"], statement["_type"], statement["predicateType"]) == (
        "application/vnd.in-toto+json",
        "https://in-toto.io/Statement/v1",
        "urn:medagentrx:release:v1",
    )
    assert envelope["signatures"][0]["keyid"] == attestation.key_id(ledger.public_key)
    assert (
        statement["predicate"].items()
        >= {
            "study": {"id": ledger.study},
            "known_answers": {"checked": True, "rows": 1, "from": "author"},
            "libraries": ["numpy 2"],
            "outputs": ["no", "yes"],
        }.items()
    )
    assert said(second)["predicate"]["known_answers"] == {"checked": False, "rows": 0, "from": None}


def test_nothing_is_signed_that_names_no_digest_or_is_no_json(ledger):
    for digest, figure, error in (
        ("a name", 1, attestation.CertificateError),
        ("e" * 64, float("nan"), ValueError),
    ):
        with pytest.raises(error, match=r"not a SHA-256|Out of range"):
            statement = attestation.Statement(attestation.RELEASE, "2", digest, {"figure": figure})
            attestation.signed(statement, ledger.sign, ledger.public_key)


@pytest.mark.parametrize("hours", [None, 0.5, 24 * 366])
def test_a_status_file_names_the_last_release_and_expires(ledger, hours):
    statement = said(certification.status_file(ledger, *[hours] * bool(hours)))
    issued, expires = (datetime.fromisoformat(statement["predicate"][key]) for key in ("issued", "expires"))
    assert (statement["predicateType"], expires - issued) == (
        "urn:medagentrx:status:v1",
        timedelta(hours=hours or 24),
    )
    assert statement["subject"][0]["digest"]["sha256"] == updates(ledger)[1].entry_hash


def test_no_status_file_lasts_over_a_year_or_comes_from_no_ledger(ledger, tmp_path):
    for hours in (0, 24 * 366 + 1):
        with pytest.raises(InputError, match="a year at most"):
            certification.status_file(ledger, hours)
    with pytest.raises(InputError, match="There is no ledger"):
        certification.status_file(Ledger(tmp_path / "none.jsonl"))


def test_an_export_is_of_the_release_that_is_named_or_else_the_one_in_service(ledger, tmp_path):
    def exported(**named):
        return MODELS.index(certification.export(ledger, tmp_path / "to" / "deploy", **named)[1].read_bytes())

    texts = [certification.certificate_of(ledger, each) for each in updates(ledger)]
    assert [exported(), exported(number=1), *(exported(text=each) for each in texts)] == [1, 0, 0, 1]
    for number in (0, 3):
        with pytest.raises(InputError, match="has 2 releases"):
            exported(number=number)
    with ledger.held():
        ledger.append(Rollback(0, 2, "Lead", "Alarm.", TODAY))
    with pytest.raises(InputError, match="the first model is in service"):
        exported()
    assert exported(number=2) == 1
    with pytest.raises(InputError, match="has 0 releases"):
        certification.export(Ledger(tmp_path / "none.jsonl"), tmp_path)


@pytest.mark.parametrize("theirs", ['{"payload":"of another kind"}', "About application/vnd.in-toto+json"])
def test_a_file_that_only_has_the_same_name_is_neither_replaced_nor_removed(ledger, tmp_path, theirs):
    certificate, _, status = certification.export(ledger, tmp_path / "out")
    status.write_text(theirs)
    with pytest.raises(InputError, match="is no status file"):
        certification.export(ledger, status.parent)
    certification.clear(status.parent)
    assert (certificate.exists(), status.read_text()) == (False, theirs)
    with pytest.raises(InputError, match="Cannot write in"):
        certification.export(ledger, status)
