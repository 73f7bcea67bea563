"""A fault that anyone has found shows on every page, until a replay clears it."""

import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger_store.entry import sha256
from ledger_store.head import Head
from medagentrx.report.audit import Confirmation, audit
from medagentrx.server.dashboard import evidence_watch, replays
from medagentrx.server.dashboard.faults import Faults
from tests.report.sites import searched, signed_anew
from tests.server.dashboard.hosting import hosted, replayed, text_of
from tests.server.servers import in_thread, wait_for
from tests.support import META, Site, better, cohort

PATHS = (
    "",
    "/releases",
    "/patients",
    "/findings",
    "/cards",
    "/runs/9",
    "/runs/11",
    "/cards/11",
    "/open",
    "/runs/99",
    "/verification",
)
REASSURANCES = ("Every answer replays", "unaltered", "came out the same")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("sound"), cohort(400))
    searched(site)
    assert site.check(better(site.table)).entry == 11
    return site


@pytest.fixture
def site(original, tmp_path):
    site = Site(tmp_path, original.table)
    shutil.copytree(original.folder, tmp_path, dirs_exist_ok=True)
    return site


@pytest.fixture
def quick_replays(monkeypatch):
    """The same replay, without the second that a new process takes to start."""
    monkeypatch.setattr(replays, "_apart", lambda ledger, receipts: audit(ledger, receipts=receipts))


def scores_of(site):
    return site.folder / "ledger.jsonl.evidence" / site.entries("look")[0]["inputs"]["candidate"]["scores"]


def edited(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def in_doubt(client):
    for path in PATHS:
        reply = client.get(f"/dashboard{path}")
        said = text_of(reply)
        assert reply.status_code < 500 and "nothing on this page is proven" in said, path
        assert not any(each in said for each in (*REASSURANCES, "Did you mean")), path
    assert client.get("/dashboard/runs/11?download=report.html").status_code == 409
    return said


def signed_by_a_stranger(site):
    head = Head.from_bytes((path := site.folder / "ledger.jsonl.head").read_bytes())
    forged = Head.signed(Ed25519PrivateKey.generate(), head.ledger, head.length, head.last_hash)
    path.write_bytes(forged.to_bytes())


def appended(site, text):
    site.ledger.write_bytes(site.ledger.read_bytes() + text)


def unsigned_entry(site):
    last = site.ledger.read_bytes().splitlines()[-1]
    entry = site.entries("reservation")[0] | {"seq": 12, "prev_hash": sha256(last)}
    appended(site, json.dumps(entry).encode() + b"\n")


CHANGES = {
    "a stranger's head": (signed_by_a_stranger, "key"),
    "half a line": (lambda site: appended(site, b'{"format"'), "Half a line"),
    "an unsigned entry": (unsigned_entry, "past the signed head"),
    "a byte of the log": (lambda site: edited(site.ledger, b'"1.0a"', b'"9.9z"'), "Entry 2"),
    "a letter of the plan": (lambda site: edited(site.ledger, b"alpha_total", b"alpha_tatal"), "Entry 0"),
    "the head": (lambda site: (site.folder / "ledger.jsonl.head").write_bytes(b"{}"), "head"),
    "evidence": (lambda site: scores_of(site).write_bytes(b"swapped"), "was changed"),
    "lost evidence": (lambda site: scores_of(site).unlink(), "is missing"),
    "the noise key": (lambda site: (site.folder / "ledger.jsonl.noise-key").write_text("00"), "noise key"),
    "a rollback": (lambda site: signed_anew(site.ledger, site.entries()[:6]), "rolled back or written anew"),
    "a new signing": (lambda site: signed_anew(site.ledger, site.entries()), "rolled back or written anew"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_a_replay_shows_everywhere_until_it_is_undone_and_replayed(
    site, change, quick_replays
):
    (make, named), sound = CHANGES[change], site.snapshot()
    with hosted(site.ledger) as client:
        assert client.get("/dashboard/runs/3").status_code == 200 and "Every answer replays" in replayed(
            client
        )
        make(site)
        assert named in in_doubt(client)
        assert (
            "fails its audit" in replayed(client)
            and "The last replay failed" in client.get("/dashboard").text
        )
        for path, content in sound.items():
            path.write_bytes(content)
        assert "nothing on this page is proven" in client.get("/dashboard").text
        assert "Every answer replays" in replayed(client)
        said = text_of(client.get("/dashboard"))
        assert "in all of them were worked out again" in said and "proven" not in said
    assert site.snapshot() == sound


def test_an_edit_is_found_though_a_new_entry_came_with_it(site):
    with hosted(site.ledger) as client:
        assert "Looks left" in client.get("/dashboard").text
        site.guard().submit(better(site.table), META)
        edited(site.ledger, b'"1.0a"', b'"9.9z"')
        assert "Entry 2" in in_doubt(client)


@pytest.mark.parametrize("download", [False, True])
def test_among_many_files_a_changed_one_is_found_behind_a_page_and_before_a_download(
    site, monkeypatch, download
):
    monkeypatch.setattr(evidence_watch, "WAITED_FOR", 0)
    monkeypatch.setattr(evidence_watch, "_SECONDS_APART", 3600 if download else 0)
    with hosted(site.ledger) as client:
        assert "proven" not in client.get("/dashboard").text
        scores_of(site).write_bytes(b"swapped")
        if download:
            assert "proven" not in client.get("/dashboard").text
            assert client.get("/dashboard/runs/11?download=report.html").status_code == 409
        wait_for(lambda: "nothing on this page is proven" in client.get("/dashboard").text)


def test_a_broken_chain_hides_every_figure(site):
    with hosted(site.ledger) as client:
        assert "Looks left" in client.get("/dashboard").text
        edited(site.ledger, b'"1.0a"', b'"9.9z"')
        assert not any(
            "Looks left" in (text := client.get(f"/dashboard{p}").text) or "<svg" in text for p in PATHS
        )


@pytest.mark.parametrize("signed", [False, True])
def test_a_plan_that_was_changed_before_the_start_is_a_fault_and_no_typing_mistake(site, signed):
    edited(site.ledger, b"alpha_total", b"alpha_tatal")
    if signed:
        signed_anew(site.ledger, site.entries())
    with hosted(site.ledger) as client:
        assert "Entry 0" in in_doubt(client)


def test_a_fault_that_a_runs_page_finds_reaches_the_others_and_outlasts_a_restart(site):
    sound = scores_of(site).read_bytes()
    scores_of(site).write_bytes(b"swapped")
    with hosted(site.ledger) as client:
        assert "unaltered" in client.get("/dashboard").text  # only a replay hashes all the evidence
        assert "was changed" in client.get("/dashboard/runs/3").text
        in_doubt(client)
    scores_of(site).write_bytes(sound)
    with hosted(site.ledger) as client:
        assert "was changed" in in_doubt(client)
        assert "Every answer replays" in replayed(client)
        site.guard().submit(better(site.table), META)
        assert "in the first 12 were worked out again" in text_of(client.get("/dashboard"))
        assert "Not covered: 2 later entries" in client.get("/dashboard/verification").text


def test_a_fault_that_a_programs_request_met_is_shown_though_it_was_undone(site):
    with in_thread(site, pad=0) as served:
        sound = site.ledger.read_bytes()
        edited(site.ledger, b'"1.0a"', b'"9.9z"')
        assert served.request("auditor", "GET", "/v1/entries").status_code == 500
        site.ledger.write_bytes(sound)
        assert "nothing on this page is proven" in served.request("auditor", "GET", "/dashboard").text


def test_a_replay_clears_only_what_it_could_have_seen(original, tmp_path):
    faults, passed = Faults(tmp_path / "ledger.jsonl"), audit(original.ledger)
    faults.note("a hash differs")
    faults.note("an answer differs", by_replay=True)
    begun = faults.mark()
    faults.note("seen meanwhile")
    faults.settle(Confirmation("verified", passed.verified, reason="A validator is not installed."), begun)
    assert [each.text for each in faults.known] == ["an answer differs", "seen meanwhile"]
    faults.settle(passed, faults.mark())
    assert faults.known == Faults(tmp_path / "ledger.jsonl").known == ()
    (tmp_path / "ledger.jsonl.faults").write_text("[")
    assert "cannot be read" in Faults(tmp_path / "ledger.jsonl").known[0].text
