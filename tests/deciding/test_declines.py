"""A decline ends what waited, gives nothing back, and cannot be got round."""

import json
import shutil

import pytest

from ledger_store.head import read_signing_key
from medagentrx import InputError
from medagentrx.audit.history import state_of, status
from medagentrx.audit.replay import ReplayError, replay
from medagentrx.protocol import approvals, declines
from medagentrx.protocol.people import statement
from medagentrx.report import write_audit_report, write_check_report, write_dossier
from medagentrx.study.acts.checks import ApprovalRequest
from medagentrx.study.acts.declines import DeclineRequest
from tests.deciding.ward import TABLE, Ward, model
from tests.naming import every_check
from tests.protocol.books import SEALED, TODAY
from tests.protocol.journal import Journal
from tests.server.servers import in_thread
from tests.support import META, run, worse
from tests.texts.cases import cases, created, outputs

FRAIL = "It misses the frail."


@pytest.fixture
def ward(tmp_path):
    return Ward(tmp_path / "study", files=("Lead", "Deputy"))


def test_the_command_ends_the_check_whose_report_it_names_and_gives_nothing_back(ward, tmp_path):
    entry, out = ward.held(1, request_id="ci").entry, tmp_path / "out"
    write_check_report(ward.ledger, entry, out)
    before, signer = status(ward.ledger), ("--by", "Lead", "--key", ward.keys["Lead"], "--reason", FRAIL)
    unnamed = run("decline", ward.plan, *signer)
    assert unnamed.code == 3 and "Name what you decline" in unnamed.err
    ran = run("decline", ward.plan, *signer, "--out", out)
    assert (ran.code, ran.out.splitlines()[0]) == (0, f"Declined version 2.1, in entry {entry + 1}.")
    after = status(ward.ledger)
    assert (after.pending_checks, after.releases) == ((), ())
    for name in ("alpha_used", "alpha_remaining", "checks_remaining", "looks_remaining", "surprise_bits"):
        assert getattr(after, name) == getattr(before, name)
    assert "Declined by an approver" in (out / "report.html").read_text()
    assert json.loads((out / "report.json").read_text())["hold"]["state"] == "declined"
    for again in (lambda: ward.approve(entry, "Deputy"), lambda: ward.decline(entry, "Deputy")):
        with pytest.raises(InputError, match=r"has ended.*Lead declined version 2\.1"):
            again()
    with pytest.raises(InputError, match="declined by Lead"):  # a pipeline must not go on waiting
        ward.held(1, request_id="ci")
    assert replay(ward.ledger).checks == 1


def test_only_an_approvers_own_signature_of_this_very_decline_counts(ward):
    entry, other = ward.held(1).entry, ward.held(2).entry
    state, key, before = state_of(ward.ledger), read_signing_key(ward.keys["Lead"]), ward.ledger.read_bytes()
    subject = declines.subject_of(state, entry, None)
    signature = key.sign(statement(subject, "Lead", FRAIL, "decline")).hex()
    approval = key.sign(
        statement(approvals.subject_of(state, approvals.waiting(state, entry).result), "Lead", FRAIL)
    )
    right = {"by": "Lead", "reason": FRAIL, "entry": entry, "signature": signature}
    for wrong in (
        {"signature": None},
        {"signature": approval.hex()},
        {"entry": other},
        {"by": "Deputy"},
        {"by": "Scientist"},
        {"reason": "Another."},
    ):
        with pytest.raises(InputError, match=r"not signed|not one of"):
            ward.study._send(DeclineRequest(**right | wrong))
    with pytest.raises(InputError, match="not signed"):
        ward.study._send(ApprovalRequest(**right))
    assert ward.ledger.read_bytes() == before
    ward.study._send(DeclineRequest(**right))
    assert [each.entry for each in state_of(ward.ledger).held.values()] == [other]


def test_a_replay_finds_a_decline_that_its_approver_did_not_sign(ward, monkeypatch):
    entry = ward.held(1).entry
    with monkeypatch.context() as patch:
        patch.setattr("medagentrx.protocol.people.require_signed", lambda *_: None)
        ward.study.decline(by="Lead", reason=FRAIL, entry=entry)
    with pytest.raises(ReplayError, match="not signed"):
        replay(ward.ledger)


def test_a_declined_model_is_released_only_by_the_one_who_declined_it(ward):
    twin = ward.held(1, by="Another scientist").entry
    ward.decline(ward.held(1).entry, "Lead")
    with pytest.raises(InputError, match="No check is waiting"):
        ward.approve(twin, "Deputy")
    # Under another version, and after a revision that needs nobody's signature.
    assert ward.revise(lambda plan: plan["plan"].update(device="Sepsis alert"))
    again = ward.check(model(1), META | {"version": "3"}, by="Scientist")
    assert "LIFE-010" in again.warnings and any("This very model" in each for each in again.messages)
    with pytest.raises(InputError, match="Lead declined this very model"):
        ward.approve(again.entry, "Deputy")
    assert ward.approve(again.entry, "Lead").verdict == "ACCEPTED"
    assert replay(ward.ledger).checks == 3


@pytest.mark.parametrize("since", ["an erasure", "a spreadsheet"])
def test_declined_scores_are_known_again(ward, since):
    ward.decline(ward.held(1).entry, "Lead")
    scores = model(1)
    if since == "an erasure":
        ward.study.erase_data([TABLE["row_id"][7]], by="Custodian", reason="They asked.")
    else:
        scores = scores.round(12)
    with pytest.raises(InputError, match="Lead declined this very model"):
        ward.approve(ward.check(scores, by="Scientist").entry, "Deputy")
    assert ward.approve(ward.held(2).entry, "Deputy", end_checks=every_check(ward))
    replay(ward.ledger)


def test_declined_outputs_are_known_again_after_an_erasure(tmp_path):
    study = created(tmp_path, table := cases(), max_updates=2, max_gain=0.001)
    study.decline(by="Lead", reason=FRAIL, entry=study.check(outputs(table, 0.9), META).entry)
    study.erase_data(table["row_id"].to_pylist()[:8], reason="They asked.")
    with pytest.raises(InputError, match="Lead declined this very model"):
        study.approve(by="Deputy", reason="Read.", entry=study.check(outputs(table, 0.9), META).entry)
    replay(tmp_path / "ledger.jsonl")


def test_taking_the_decliner_out_of_the_plan_releases_nothing(ward):
    ward.decline(ward.held(1).entry, "Lead")
    assert ward.revise(lambda plan: plan["approvals"]["approvers"].pop("Lead"))
    with pytest.raises(InputError, match="Lead declined this very model"):
        ward.approve(ward.held(1).entry, "Deputy")


def test_each_of_two_decliners_must_sign_though_the_plan_asks_for_one(ward):
    ward.decline(ward.held(1).entry, "Lead")
    ward.decline(ward.held(1).entry, "Deputy")
    entry = ward.held(1).entry
    assert state_of(ward.ledger).hold_at(entry).needed == 2
    assert [ward.approve(entry, by).verdict for by in ("Deputy", "Lead")] == ["PENDING", "ACCEPTED"]


def declined(journal, result):
    entry = journal.state.held[result.look].entry
    journal.enter(declines.decline(journal.state, journal.plan, entry, None, "Lead", FRAIL, TODAY, None))


def test_a_plan_that_needs_no_approval_still_waits_after_a_decline_until_the_next_release():
    journal = Journal()
    journal.release("first")
    journal.roll_back()  # so that the next pass is held
    declined(journal, journal.passes("declined", model="bytes"))
    near = journal.passes("a little different")
    assert [each.message[:13] for each in near.warnings if each.check == "LIFE-010"] == ["Another model"]
    journal.approve(near, "Deputy")
    assert journal.passes("a third").verdict == "ACCEPTED"
    journal.add("fresh")
    for same in (journal.passes("declined"), journal.passes("scores on other rows", "fresh", model="bytes")):
        with pytest.raises(InputError, match="Lead declined this very model"):
            journal.approve(same, "Deputy")


def test_a_stage_of_a_check_that_began_before_the_decline_is_held_too():
    journal = Journal()
    journal.release("first")
    journal.roll_back()
    waiting = journal.passes("new")
    journal.undecided()
    declined(journal, waiting)
    journal.add("fresh")
    stage = journal.conclude(journal.reserve("check", journal.on(SEALED, "fresh"), continues=True), 1)
    assert stage.verdict == "PENDING"
    with pytest.raises(InputError, match="Lead declined this very model"):
        journal.approve(stage, "Deputy")


@pytest.mark.parametrize("check_is_lost", [False, True])
def test_an_old_backup_does_not_undo_a_decline(ward, tmp_path, check_is_lost):
    ward.guard().submit(worse(TABLE), META)
    entry = None if check_is_lost else ward.held(1).entry
    shutil.copytree(ward.folder, tmp_path / "backup")
    ward.decline(entry or ward.held(1).entry, "Lead")
    shutil.rmtree(ward.folder)
    shutil.copytree(tmp_path / "backup", ward.folder)
    assert any("decline by Lead" in each for each in ward.study.recover(by="Custodian", reason="Disk.").lost)
    assert status(ward.ledger).pending_checks == ()
    with pytest.raises(InputError, match="Lead declined this very model"):
        ward.approve(ward.held(1).entry, "Deputy")
    replay(ward.ledger)


def test_every_later_report_shows_it(ward, tmp_path):
    ward.decline(ward.held(1).entry, "Lead")
    failed = ward.check(worse(TABLE), by="Scientist")
    released = ward.approve(ward.held(2).entry, "Deputy")
    texts = [" ".join(each.messages) for each in (failed, released)]
    for each in (failed, released):
        out = write_check_report(ward.ledger, each.entry, tmp_path / str(each.entry)).parent
        texts += [(out / name).read_text() for name in ("report.html", "report.json", "model-card.md")]
    write_audit_report(ward.ledger, tmp_path / "audit.html")
    write_dossier(ward.ledger, tmp_path / "dossier")
    texts += [(tmp_path / name).read_text() for name in ("audit.html", "dossier/dossier.html")]
    texts.append(run("ledger", "show", ward.ledger, "--json").out)
    assert [number for number, text in enumerate(texts) if FRAIL not in text] == []


def test_a_declined_revision_ends_and_its_signatures_never_count_again(tmp_path):
    ward = Ward(tmp_path, files=("Lead", "Deputy"), release=2)
    ward.guard().submit(worse(TABLE), META)
    old = ward.plan.read_bytes()
    assert not ward.propose()
    looser = ward.plan.read_bytes()
    assert not ward.study.approve_plan(by="Lead", reason="Read.", key=ward.keys["Lead"], revision=2)
    ran = run(
        "decline",
        ward.plan,
        "--by",
        "Deputy",
        "--key",
        ward.keys["Deputy"],
        "--reason",
        "No.",
        "--revision",
        2,
    )
    assert ran.code == 0 and "Revision 2 is in change-plan.revision-2.yaml" in ran.out
    assert (ward.plan.read_bytes(), (tmp_path / "change-plan.revision-2.yaml").read_bytes()) == (old, looser)
    assert (status(ward.ledger).revision, status(ward.ledger).proposed_revision) == (1, None)
    ward.plan.write_bytes(looser)
    with pytest.raises(InputError, match="no longer waits"):
        ward.study.approve_plan(by="Deputy", reason="Read.", key=ward.keys["Deputy"], revision=2)
    with pytest.raises(InputError, match=r"Deputy declined revision 2.*raise `plan.revision` to 3"):
        ward.study.adopt_plan(by="Custodian", reason="The margin was too tight.")
    replay(ward.ledger)


def test_an_approver_declines_from_another_machine_and_the_token_is_recorded(ward):
    entry = ward.held(1).entry
    with in_thread(ward, pad=0) as served:
        served.guard("approver").decline(by="Lead", reason=FRAIL, key=ward.keys["Lead"], entry=entry)
    assert [(each["by"], each["caller"]) for each in ward.entries("decline")] == [("Lead", "approver")]
    replay(ward.ledger)


def test_with_no_approvers_another_token_cannot_type_the_decliners_name(tmp_path):
    ward = Ward(tmp_path, performance={"max_gain": 0.001})
    with in_thread(ward, pad=0) as served:
        served.guard("approver").decline(by="Lead", reason=FRAIL, entry=ward.held(1).entry)
        said = {"by": "Lead", "reason": "I was wrong.", "entry": ward.held(1).entry}
        with pytest.raises(InputError, match="supervisor cannot approve it in their name"):
            served.guard("supervisor").approve(**said)
        assert served.guard("approver").approve(**said)
    replay(ward.ledger)
