"""The recovery key replaces a signing key or an approver. It gives nothing back, and its use shows."""

import re
import shutil
import subprocess
import tarfile
import zipfile
from dataclasses import replace

import pytest

from ledger_store import VerificationError
from ledger_store.head import public_hex, read_signing_key
from medagentrx import InputError, LedgerError, Study
from medagentrx.audit import history
from medagentrx.audit.replay import replay
from medagentrx.plan.loader import parse_plan
from medagentrx.protocol import recovery_key, revisions
from medagentrx.protocol.records import KeyChange, Rollback
from medagentrx.protocol.stored_format import body_of
from medagentrx.report import write_check_report
from medagentrx.store.ledger import Ledger
from medagentrx.store.new_keys import NewKey
from tests.keys.ward import WHO
from tests.support import META, Site, better, cohort, run
from tests.test_docs import DOCS, in_this_process
from tools.walkthrough import follow

USED = "used the recovery key to replace"


def budgets(ward):
    return replace(history.status(ward.ledger), recoveries=(), revision=0)


def test_init_says_to_move_the_key_and_no_agent_export_or_backup_gets_it(tmp_path):
    cohort().to_csv(table := tmp_path / "cohort.csv", index=False)
    ran = run("init", table, "--out", study := tmp_path / "study")
    assert f"Move the recovery key, {study / 'recovery.key'}, off this machine" in ran.out
    assert "still lies" in run("status", study / "ledger.jsonl").out
    listed = run("key", "list", study / "ledger.jsonl")
    assert public_hex(read_signing_key(study / "recovery.key")) in listed.out and "still lies" in listed.err
    assert run("ledger", "export", study / "ledger.jsonl", "--out", tmp_path / "all.zip").code == 0
    with zipfile.ZipFile(tmp_path / "all.zip") as bundle:
        given = [
            *map(bundle.read, bundle.namelist()),
            *(each.read_bytes() for each in (study / "agent").iterdir()),
        ]
    assert not any(b"PRIVATE KEY" in each for each in given)
    backing_up = re.search("flock .*", (DOCS / "guides/custodian/deployment.md").read_text())[0]
    subprocess.run(backing_up.replace("/backup/", "../").split(), cwd=study, check=True)
    with tarfile.open(tmp_path / "guard.tar.gz") as backup:
        assert {"./ledger.jsonl.signing-key", "./recovery.key"} & {*backup.getnames()} == {
            "./ledger.jsonl.signing-key"
        }
    for place, said in ((tmp_path / "b/agent/r.key", "agent's folder"), (table, "never overwritten")):
        assert said in run("init", table, "--out", tmp_path / "b", "--recovery-key", place).err
    theirs = run("key", "new", tmp_path / "theirs.key").out.strip()
    assert run("init", table, "--out", tmp_path / "b", "--recovery-key", theirs).code == 0
    assert run("key", "list", tmp_path / "b/ledger.jsonl", "--json").json["recovery_key"] == theirs
    assert not (tmp_path / "b/recovery.key").exists()


def test_a_lost_key_is_replaced_with_nothing_given_back_and_every_report_shows_it(ward, tmp_path):
    ward.study.submit(model=ward.model("v4"), model_meta=META)
    ward.study.erase_data(["r00100"], **WHO)
    waiting = ward.check("v3", [1, 0.49, 0.4])
    before = budgets(ward)
    assert "is not lost" in ward.run("key", "recover", "--recovery-key", ward.safe).err
    ward.signing_key.unlink()
    assert "`medagentrx key recover` replaces it" in ward.run("rollback").err
    assert "not this study's" in ward.run("key", "recover", "--recovery-key", ward.folder / "Lead.key").err
    assert "Name the recovery key's file" in ward.run("key", "recover", "--recovery-key", tmp_path / "k").err
    assert ward.run("key", "recover", "--recovery-key", ward.safe).code == 0
    assert budgets(ward) == before

    released = ward.sign(waiting)
    ward.study.submit(model=ward.model("v4"), model_meta=META)
    assert released and USED in " ".join(released.messages)
    write_check_report(ward.ledger, waiting.entry, tmp_path / "check")
    assert run("ledger", "report", ward.ledger, "--out", tmp_path / "audit.html").code == 0
    assert run("dossier", ward.ledger, "--out", tmp_path / "dossier").code == 0
    pages = [
        tmp_path / "audit.html",
        *(tmp_path / "check").glob("*.[hjm]*"),
        *tmp_path.glob("dossier/dossier.*"),
    ]
    assert len(pages) == 6 and all(USED in page.read_text() for page in pages)
    assert USED in run("status", ward.plan).out
    verified = run("model", "verify", ward.export("new") / "model.onnx", "--public-key", ward.first_key)
    assert verified.code == 0 and "recovery key replaced the signing key" in verified.out
    assert replay(ward.ledger, public_key=ward.first_key).looks == 2


def test_an_old_backup_without_its_key_is_recovered_and_gives_nothing_back(ward):
    backup = shutil.copytree(
        ward.plan.parent, ward.folder / "backup", ignore=shutil.ignore_patterns("*signing-key")
    )
    ward.study.submit(model=ward.model("v4"), model_meta=META)
    ward.replace_lead()
    ward.study.roll_back(**WHO)
    with pytest.raises(InputError, match="older copy"):
        Study.open(backup).recover_key(ward.safe, **WHO)
    shutil.rmtree(ward.plan.parent)
    backup.rename(ward.plan.parent)
    assert "ledger recover" in ward.study.recover_key(ward.safe, **WHO).messages[0]
    with pytest.raises(VerificationError, match="is behind"):
        ward.study.submit(model=ward.model("v4"), model_meta=META)
    ward.study.recover(**WHO)
    now = history.status(ward.ledger)
    assert (now.looks_used, now.in_service, now.revision, len(now.recoveries)) == (1, 0, 2, 2)
    assert replay(ward.ledger, public_key=ward.first_key).restorations


def test_a_backup_from_before_a_recovery_still_shows_it_and_retires_the_old_key_again(ward):
    backup = shutil.copytree(ward.plan.parent, ward.folder / "backup")
    ward.signing_key.unlink()
    ward.study.recover_key(ward.safe, **WHO)
    shutil.rmtree(ward.plan.parent)
    backup.rename(ward.plan.parent)
    done = ward.study.recover(**WHO)
    now = public_hex(read_signing_key(ward.signing_key))
    assert now != ward.first_key and now in done.messages[0] and now in done.receipt
    assert USED in history.status(ward.ledger).recoveries[0]
    assert ward.sign(ward.check("v3", [1, 0.49, 0.4])) and replay(ward.ledger, public_key=ward.first_key)


def test_an_older_head_put_back_before_a_recovery_undoes_no_look_or_rollback(ward, another_machine):
    head = ward.ledger.with_name("ledger.jsonl.head")
    earlier = head.read_bytes()
    ward.study.submit(model=ward.model("v4"), model_meta=META)
    ward.study.roll_back(**WHO)
    head.write_bytes(earlier)
    ward.signing_key.unlink()
    another_machine()
    ward.study.recover_key(ward.safe, **WHO)
    assert ward.entries()[-1]["set_aside"] >= 3
    with pytest.raises(VerificationError, match="is behind"):
        ward.check("v3")
    ward.study.recover(**WHO)
    assert (ward.study.status().looks_used, ward.study.status().in_service) == (1, 0)
    replay(ward.ledger)


def test_a_successor_takes_the_sole_approvers_place(ward):
    waiting, key = ward.check("v3", [1, 0.49, 0.4]), ward.new_key("Dr Ó")
    before = replace(budgets(ward), pending_checks=())
    asked = "key", "replace-approver", "--recovery-key", ward.safe, "--approver", f"Dr Ó={key}", "--leaves"
    assert "not one of the plan's approvers: Lead" in ward.run(*asked, "Nobody").err
    assert "would end a check" in ward.run(*asked, "lead").err
    assert ward.run(*asked, "lead", "--end-check", waiting.entry).code == 0
    assert budgets(ward) == before
    checked = ward.check("v3", [1, 0.49, 0.4])
    with pytest.raises(InputError, match="not one of the plan's approvers"):
        ward.sign(checked)
    assert f"{USED} an approver" in " ".join(ward.sign(checked, "Dr Ó").messages)
    assert replay(ward.ledger).checks == 3


@pytest.mark.parametrize("successor", ["Lead", "Successor"])
def test_a_declined_model_stays_declined(ward, successor):
    first = ward.check("v3", [1, 0.49, 0.4])
    ward.study.decline(
        by="Lead", reason="It reads a late input.", key=ward.folder / "Lead.key", entry=first.entry
    )
    ward.replace_lead(successor)
    again = ward.check("v3", [1, 0.49, 0.4])
    with pytest.raises(InputError, match="declined this very model"):
        ward.sign(again, successor)
    assert ward.sign(ward.check("v4", [1, 0.51, 0.4]), successor, end_checks=[again.entry])


@pytest.mark.parametrize("fault", ["looser too", "a second approver", "another signer", "another reason"])
def test_a_replay_refuses_any_other_revision_under_the_recovery_keys_name(ward, fault):
    lead, key = public_hex(read_signing_key(ward.folder / "Lead.key")), ward.new_key("Other")
    text = ward.plan.read_text().replace("revision: 1", "revision: 2")
    text = text.replace(lead, f'{lead}"\n    "Other": "{key}' if fault == "a second approver" else key)
    text = text.replace("alpha_total: 0.025", "alpha_total: 0.2") if fault == "looser too" else text
    signer = read_signing_key(ward.folder / "Other.key" if fault == "another signer" else ward.safe)
    with (ledger := Ledger(ward.ledger)).held() as state:
        plan = parse_plan(text.encode(), "plan")
        said = recovery_key.statement(
            state, plan, "Custodian", "Gone." if fault == "another reason" else "Due."
        )
        made = {"by": "Custodian", "reason": "Due.", "recovery_signature": signer.sign(said).hex()}
        ledger.append(replace(revisions.adopt(state, plan), **made))
    with pytest.raises(VerificationError, match=r"nothing else|not signed with the study's recovery key"):
        replay(ward.ledger)


@pytest.mark.parametrize("fault", ["recovered", "handover.recovery_key", "handover"])
def test_a_replay_refuses_a_change_of_keys_that_its_entry_hides(ward, fault):
    new, rollback = NewKey.made(ward.signing_key), body_of(Rollback(0, 1, "Custodian", "Due.", "2026-01-01"))
    with (ledger := Ledger(ward.ledger)).held():
        if fault == "recovered":
            ledger.hand_over(
                KeyChange("Custodian", "Due.", ""), new.signer, new.file, read_signing_key(ward.safe)
            )
        elif fault == "handover":
            ledger._writer.hand_over("rollback", rollback, new.signer, new.file)
        else:
            ledger._writer.append("rollback", rollback, {}, recovery_key=public_hex(new.signer))
    with pytest.raises(VerificationError) as raised:
        replay(ward.ledger)
    assert raised.value.field == fault


def test_another_recovery_key_counts_only_once_the_approver_has_signed(ward):
    ran = ward.run("key", "add-recovery", "--recovery-key", new := ward.folder / "new.key")
    assert (ran.code, "approve --revision 2" in ran.out, "off this machine" in ran.out) == (4, True, True)
    with pytest.raises(InputError, match="not this study's recovery key"):
        ward.study.replace_approver(new, leaves="Lead", name="Me", public_key=ward.new_key("Me"), **WHO)
    assert ward.study.approve_plan(by="Lead", reason="Agreed.", key=ward.folder / "Lead.key", revision=2)
    ward.signing_key.unlink()
    with pytest.raises(InputError, match="not this study's recovery key"):
        ward.study.recover_key(ward.safe, **WHO)
    ward.study.recover_key(new, **WHO)
    replay(ward.ledger, public_key=ward.first_key)


@pytest.mark.parametrize("has_approver", [False, True])
def test_a_study_without_one_adds_it(tmp_path, has_approver):
    approvers = {"Lead": run("key", "new", tmp_path / "lead.key").out.strip()}
    site = Site(tmp_path, cohort(300), **{"approvals": {"approvers": approvers}} if has_approver else {})
    site.guard().submit(candidate=better(site.table), model_meta=META)
    study, key = Study.open(site.plan), site.ledger.with_name("ledger.jsonl.signing-key")
    with pytest.raises(InputError, match="has no recovery key"):
        study.recover_key(key, **WHO)
    added = study.add_recovery_key(tmp_path / "safe.key", **WHO)
    assert (added.in_force, bool(added.loosened)) == (not has_approver, has_approver)
    if has_approver:
        study.approve_plan(by="Lead", reason="Agreed.", key=tmp_path / "lead.key", revision=2)
    key.unlink()
    with pytest.raises(LedgerError, match="key recover"):
        Study.open(site.plan).roll_back(**WHO)
    study.recover_key(tmp_path / "safe.key", **WHO)
    study.submit(candidate=better(site.table), model_meta=META)
    assert replay(site.ledger).looks == 2


def test_the_guide_runs_as_written(tmp_path, monkeypatch):
    cohort().to_csv(tmp_path / "cohort.csv", index=False)
    (tmp_path / "safe").mkdir()
    lead = f"Clinical lead={run('key', 'new', tmp_path / 'lead.key').out.strip()}"
    options = "--approver", lead, "--recovery-key", tmp_path / "safe/recovery.key"
    assert run("init", tmp_path / "cohort.csv", "--out", tmp_path / "study", *options).code == 0
    monkeypatch.chdir(tmp_path / "study")

    def execute(line):
        if "key recover" in line:
            (tmp_path / "study/ledger.jsonl.signing-key").unlink()
        return in_this_process(line)

    follow(DOCS / "guides/custodian/keys.md", execute)
    assert len(replay("ledger.jsonl").verified.later_keys) == 2
    assert (len((now := history.status("ledger.jsonl")).recoveries), now.revision) == (2, 3)
