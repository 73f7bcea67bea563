"""With an authority in the plan, no formal check or release is misdated or rewritten unseen."""

import base64
import json
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from time_machine import travel

from ledger_store import VerificationError, verify
from ledger_store.entry import sha256
from ledger_store.head import Head, read_signing_key
from medagentrx import LedgerError, PlanError, Study
from medagentrx.audit.replay import replay
from medagentrx.plan.loader import load_plan
from medagentrx.plan.loosening import loosenings
from tests.keys.authority import Authority
from tests.keys.ward import WHO
from tests.life.years import BAD, GOOD, Hospital
from tests.support import META, run


@pytest.fixture
def authority(tmp_path):
    with Authority(tmp_path / "authority").serving() as running:
        yield running


@pytest.fixture
def site(tmp_path, authority):
    timestamps = {"url": authority.url, "roots": authority.root.read_text()}
    return Hospital(tmp_path / "study", timestamps=timestamps, performance={"checks_a_year": 2})


def rewrite(site, change):
    """As a custodian could: change lines, and make the chain and the head anew."""
    head, lines, last = site.ledger.with_name("ledger.jsonl.head"), [], "0" * 64
    for line in site.ledger.read_bytes().splitlines():
        lines.append(re.sub(rb'(?<="prev_hash":")\w+', last.encode(), change(line), count=1))
        last = sha256(lines[-1])
    site.ledger.write_bytes(b"\n".join((*lines, b"")))
    key = read_signing_key(site.ledger.with_name("ledger.jsonl.signing-key"))
    head.write_bytes(Head.signed(key, json.loads(lines[0])["ledger"], len(lines), last).to_bytes())


def test_openssl_and_a_replay_verify_the_stamps_while_the_authority_is_down(site, authority, tmp_path):
    assert site.check(GOOD)
    authority.left = 0
    assert [each["kind"] for each in site.entries() if "stamp" in each] == ["reservation", "check"]
    line = site.ledger.read_bytes().splitlines()[-1]
    (tmp_path / "line").write_bytes(line.rpartition(b',"stamp":"')[0])
    (tmp_path / "stamp").write_bytes(base64.b64decode(json.loads(line)["stamp"]))
    command = ["openssl", "ts", "-verify", "-data", "line", "-in", "stamp", "-CAfile", authority.root]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert "Time stamps that verify: 2." in run("ledger", "replay", site.ledger).out
    assert run("ledger", "report", site.ledger, "--out", tmp_path / "audit.html").code == 0
    assert "CN=Root" in (tmp_path / "audit.html").read_text()


def test_an_outage_spends_nothing_and_stops_no_look_or_rollback(site, authority):
    assert site.check(GOOD)
    authority.left = 0
    study = Study.open(site.plan)
    study.roll_back(**WHO)
    study.submit(candidate=GOOD(site.table), model_meta=META)
    with pytest.raises(LedgerError, match="gave no stamp"):
        site.check(GOOD, "3")
    assert (site.status.checks_used, site.status.in_service, replay(site.ledger).looks) == (1, 0, 1)


@pytest.mark.parametrize(("model", "verdict"), [(GOOD, "ACCEPTED"), (BAD, "FAILED")])
def test_an_outage_within_a_check_tells_no_verdict_and_costs_no_second_check(site, authority, model, verdict):
    authority.left = 1
    with pytest.raises(LedgerError, match="No answer was given"):
        site.check(model)
    assert not site.entries("check")
    authority.left = 1
    assert (site.check(model).verdict, site.status.checks_used, site.replays()) == (verdict, 1, True)


def test_a_clock_that_is_set_forward_buys_no_new_year(site):
    assert not site.check(BAD) and not site.check(BAD, "3")
    assert site.check(GOOD, "4").verdict == "OUTSIDE_PLAN"
    with travel(datetime.now(UTC) + timedelta(days=400)), pytest.raises(LedgerError, match="two clocks"):
        site.check(GOOD, "4")
    assert site.status.checks_used == 2


def test_another_authority_at_the_same_address_is_refused(site, authority, tmp_path):
    authority.folder = Authority(tmp_path / "other").folder
    with pytest.raises(LedgerError, match="not the authority's stamp"):
        site.check(GOOD)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            lambda line: line.replace(b'"salt":"', b'"salt":"0') if b'"kind":"pin"' in line else line,
            "not the",
        ),
        (lambda line: re.sub(rb',"stamp":"[^"]*"', b"", line), "is missing"),
        (lambda line: line[:-1] + b',"alpha":0}' if b'"stamp"' in line else line, "does not end its line"),
    ],
    ids=["an earlier entry", "no stamp", "a member after the stamp"],
)
def test_a_history_that_is_written_anew_verifies_but_does_not_replay(site, another_machine, change, said):
    assert site.check(GOOD)
    rewrite(site, change)
    another_machine()
    verify(site.ledger)
    with pytest.raises(VerificationError, match=said):
        replay(site.ledger)


def test_only_another_root_or_none_loosens_the_plan(site, authority, tmp_path):
    old, ours, other = (
        load_plan(site.plan),
        authority.root.read_text(),
        Authority(tmp_path / "b").root.read_text(),
    )

    def looser(**timestamps):
        site.settings.pop("timestamps", None)
        site.revise(2, **{"timestamps": {"url": authority.url} | timestamps} if timestamps else {})
        return [each.key for each in loosenings(old, load_plan(site.plan))]

    assert looser(roots=ours, url=f"{authority.url}/moved") == []
    assert looser(roots=ours + other) == looser(roots=other) == looser() == ["timestamps.roots"]
    for bad in ({"roots": "none"}, {"roots": ours, "url": "tsa"}):
        with pytest.raises(PlanError, match="timestamps"):
            looser(**bad)
