"""Signing, declining, enrolling and rolling back, through the forms of a real server."""

import hashlib
import json
import re
import time
from contextlib import contextmanager

import pytest
import time_machine

from medagentrx import InputError, PlanError
from medagentrx.audit.export import export
from medagentrx.audit.history import status
from medagentrx.audit.replay import ReplayError, replay
from medagentrx.plan.loader import load_plan
from tests.deciding.ward import (
    ORIGIN,
    PRESENT,
    TABLE,
    Device,
    Ward,
    challenge_on,
    hidden_on,
    in_base64,
    model,
)
from tests.records.ward import blurred, hurting
from tests.server.dashboard.hosting import text_of
from tests.server.servers import in_thread
from tests.support import META, run, worse


class Visit:
    def __init__(self, ward, served):
        self.ward, self.served = ward, served

    def get(self, path, role="approver"):
        return self.served.request(role, "GET", f"/dashboard{path}")

    def post(self, path, form, role="approver", **options):
        return self.served.request(role, "POST", f"/dashboard{path}", data=form, **options)

    def refused(self, path, form, said, role="approver", **options):
        before = self.ward.ledger.read_bytes()
        reply = self.post(path, form, role, **options)
        assert reply.status_code in (401, 403, 422) and said in text_of(reply), text_of(reply)
        assert self.ward.ledger.read_bytes() == before

    def asked(self, number, choice="sign", by="Lead", kind="check", reason="I have read it."):
        return self.post(
            "/decide", {"kind": kind, "number": number, "choice": choice, "by": by, "reason": reason}
        )

    def signed(self, *arguments, **options):
        page = self.asked(*arguments, **options)
        form = hidden_on(page)
        return form | {"signature": self.ward.devices[form["by"]].sign(challenge_on(page))}

    def decide(self, *arguments, **options):
        assert (reply := self.post("/decide", self.signed(*arguments, **options))).status_code == 303, (
            text_of(reply)
        )

    def enrol(self, name):
        path = self.ward.study.invite(name, url=ORIGIN, by="Custodian").link.partition("/dashboard")[2]
        device = self.ward.devices[name] = Device()
        return text_of(self.post(path, {"signature": device.make(challenge_on(self.get(path)))}))


@contextmanager
def visiting(ward):
    with in_thread(ward, pad=0) as served:
        yield Visit(ward, served)


def test_a_signature_serves_for_one_decision_on_one_check_from_one_origin(tmp_path):
    ward = Ward(tmp_path / "study", passkeys=("Lead", "Deputy"))
    first, second, device = ward.held(1).entry, ward.held(2).entry, ward.devices["Lead"]
    with visiting(ward) as visit:
        page = visit.asked(first, reason=" Sûr, «lu» \r\n<deux>\u202e fois. ")
        assert "the check of 2.2, which waits" in text_of(page)
        form = hidden_on(page) | {"signature": device.sign(challenge := challenge_on(page))}
        for wrong in (
            {"number": second, "ends": first},
            {"choice": "decline"},
            {"reason": "Another."},
            {"by": "Deputy"},
            {"signature": ""},
            {"signature": "passkey zz"},
            {"signature": Device().sign(challenge)},
            {"signature": device.sign(challenge, origin="https://guard.example.org:8443")},
            {"signature": device.sign(challenge, flags=PRESENT)},
        ):
            visit.refused("/decide", form | wrong, "not signed with the passkey")
        visit.refused("/decide", form | {"ends": ""}, "this would end it")
        for headers in ({"Origin": "http://localhost:1"}, {"Sec-Fetch-Site": "same-site"}):
            visit.refused("/decide", form, "another site", headers=headers)
        for role, said in {"auditor": "does not allow", "agent": "may not", None: "Sign in"}.items():
            visit.refused("/decide", form, said, role)
        assert visit.post("/decide", form).status_code == 303
        visit.refused("/decide", form, "no longer waiting")
    assert (len(status(ward.ledger).releases), ward.entries("approval")[0]["caller"]) == (1, "approver")

    # The challenge is what the reference says, and a bundle replays with no server.
    [check], [approval], opened = ward.entries("check")[:1], ward.entries("approval"), ward.entries("open")[0]
    line, candidate = ward.ledger.read_bytes().splitlines()[first], check["inputs"]["candidate"]
    said = [opened["noise_commitment"], opened["plan_digest"], check["look"], candidate["scores"], None]
    said += [hashlib.sha256(line).hexdigest(), "Lead", approval["reason"]]
    assert challenge == in_base64(
        hashlib.sha256(f"medagentrx approval\n{json.dumps(said)}".encode()).digest()
    )
    export(ward.ledger, tmp_path / "bundle.zip")
    assert replay(tmp_path / "bundle.zip").checks == 2


def test_a_replay_finds_a_signature_that_a_server_moved_to_another_check(tmp_path, monkeypatch):
    ward = Ward(tmp_path, passkeys=("Lead",))
    first, second = ward.held(1).entry, ward.held(2).entry
    with visiting(ward) as visit, monkeypatch.context() as patch:
        patch.setattr("medagentrx.protocol.assertions.verifies", lambda *_: True)
        assert (
            visit.post("/decide", visit.signed(first) | {"number": second, "ends": first}).status_code == 303
        )
    with pytest.raises(ReplayError, match="not signed with the passkey"):
        replay(ward.ledger)


def test_the_overview_leads_with_who_must_sign_and_two_sign_in_turn(tmp_path):
    ward = Ward(tmp_path, files=("Officer",), passkeys=("Lead", "Deputy"), release=2)
    entry = ward.held(1, by="Deputy").entry
    with visiting(ward) as visit:
        page = visit.get("")
        assert re.search(
            rf'</h1>\s*<section[^>]*id="waiting">.*?href="/dashboard/runs/{entry}"', page.text, re.S
        )
        assert "Officer and Lead must sign." in text_of(page)
        assert ">Sign</button>" in visit.get(f"/runs/{entry}").text
        assert ">Sign</button>" not in visit.get(f"/runs/{entry}", "auditor").text
        assert "Deputy asked for this check" in text_of(visit.asked(entry, by="Deputy"))
        assert "who has a passkey" in text_of(visit.asked(entry, by="Officer"))
        assert "waits for 1 more" in text_of(visit.asked(entry))
        visit.decide(entry)
        assert "Signed so far by Lead. Officer must sign." in text_of(visit.get(""))
        assert ward.approve(entry, "Officer")
        assert 'id="waiting"' not in visit.get("").text
    replay(ward.ledger)


def test_whoever_asked_under_their_account_cannot_sign_under_their_name_in_the_plan(tmp_path):
    ward = Ward(tmp_path, passkeys=("Lead",))
    with visiting(ward) as visit:
        entry = visit.served.guard("supervisor").check(model(1), META).entry
        visit.refused("/decide", visit.signed(entry), "supervisor asked for this check", "supervisor")


def test_nor_can_whoever_asked_for_a_looser_plan_under_that_name(tmp_path):
    ward = Ward(tmp_path, passkeys=("Lead",))
    with visiting(ward) as visit:
        ward.plan.write_text(
            ward.plan.read_text().replace("revision: 1", "revision: 2").replace("0.02\n", "0.2\n")
        )
        assert not ward.study.adopt_plan(by="approver", reason="The margin was too tight.")
        visit.refused("/decide", visit.signed(2, kind="revision"), "approver asked for this revision")


def test_nor_can_whoever_corrected_the_records_that_let_a_model_pass(tmp_path):
    ward = Ward(tmp_path, passkeys=("Lead",))
    middling = blurred(1.0)
    assert ward.check(middling(TABLE), by="Scientist").verdict == "FAILED"
    with visiting(ward) as visit:
        visit.served.guard("supervisor").update_data(hurting(TABLE, middling, 100), reason="An audit.")
        entry = ward.check(middling(TABLE), by="Scientist").entry
        visit.refused("/decide", visit.signed(entry), "supervisor changed the records", "supervisor")


def test_nothing_is_signed_while_the_ledger_is_in_doubt_but_it_can_be_declined(tmp_path):
    ward = Ward(tmp_path, passkeys=("Lead",))
    entry = ward.held(1).entry
    ward.ledger.with_name("ledger.jsonl.faults").write_text('[{"text": "evidence changed", "at": "today"}]')
    with visiting(ward) as visit:
        assert "until a replay passes" in text_of(visit.asked(entry))
        visit.decide(entry, "decline")
        assert "Declined by an approver" in text_of(visit.get(f"/runs/{entry}"))


def test_a_looser_plan_is_shown_as_a_difference_and_its_file_follows_the_decision(tmp_path):
    ward = Ward(tmp_path, passkeys=("Lead", "Deputy"), release=2)
    with visiting(ward) as visit:
        old = ward.plan.read_bytes()
        ward.propose()
        said = text_of(visit.get("/revision"))
        assert "a model could pass that would fail" in said and "criteria[0].margin 0.02 0.05" in said
        assert said.count("Needs a signature. In the test of auroc . The loss to rule out") == 1
        visit.decide(2, "decline", kind="revision")
        assert ward.plan.read_bytes() == old and "Lead declined revision 2" in text_of(visit.get("/revision"))
        ward.revise(lambda plan: plan.update(max_updates=20, plan={"id": "TEST", "revision": 2}))
        ward.plan.write_bytes(old)  # so that work goes on meanwhile
        assert "max_updates 9 20" in text_of(visit.get("/revision"))
        visit.decide(3, kind="revision")
        assert status(ward.ledger).revision == 1
        visit.decide(3, by="Deputy", kind="revision")
        assert (status(ward.ledger).revision, load_plan(ward.plan).max_updates) == (3, 20)
        assert visit.served.guard().submit(worse(TABLE), META).looks_used == 1
    replay(ward.ledger)


def test_a_link_works_once_for_an_approver_at_its_own_origin_until_it_expires(tmp_path):
    ward, device = Ward(tmp_path), Device()
    with visiting(ward) as visit:
        invite = (
            "invite",
            ward.plan,
            "--name",
            "Lead",
            "--url",
            f"{ORIGIN}:443/dashboard/",
            "--by",
            "Custodian",
        )
        replaced, link = (run(*invite).out.splitlines()[0] for _ in range(2))
        assert link.startswith(f"{ORIGIN}/dashboard/enrol/")
        path = link.partition("/dashboard")[2]
        assert not any(path[-20:].encode() in data for data in ward.snapshot().values())
        form = {"signature": device.make(challenge := challenge_on(visit.get(path)))}
        visit.refused(replaced.partition("/dashboard")[2], form, "has expired")
        visit.refused(path, form, "does not allow", "supervisor")
        for wrong in (
            "",
            device.make(challenge, "https://elsewhere.example"),
            device.make(challenge, flags=PRESENT),
        ):
            visit.refused(path, {"signature": wrong}, "not accepted")
        with time_machine.travel(time.time() + 73 * 3600):
            visit.refused(path, form, "has expired")
        assert "is ready" in text_of(visit.post(path, form))
        visit.refused(path, {"signature": Device().make(challenge)}, "has been used")
    approvals = load_plan(ward.plan).approvals
    assert (approvals.release, approvals.loosening, approvals.approvers) == (
        1,
        1,
        {"Lead": str(device.passkey)},
    )
    assert "signed in as approver" in ward.entries("plan")[0]["reason"]


def test_a_further_passkey_counts_only_once_the_present_approvers_sign_for_it(tmp_path):
    ward = Ward(tmp_path, files=("Lead",))
    with visiting(ward) as visit:
        assert "waits for approval" in visit.enrol("lead")
        fingerprint = ward.devices["lead"].passkey.fingerprint
        assert f"the passkey {fingerprint} for {ORIGIN}" in text_of(visit.get("/revision"))
        assert ward.study.approve_plan(by="Lead", reason="It is mine.", key=ward.keys["Lead"], revision=2)
        ward.devices["Lead"] = ward.devices.pop("lead")

        assert "waits for approval" in visit.enrol("Supervisor")
        entry = ward.held(1).entry
        for number, kind in ((entry, "check"), (3, "revision")):
            assert "who has a passkey" in text_of(visit.asked(number, by="Supervisor", kind=kind))
        with pytest.raises(InputError, match="signs in the dashboard"):
            ward.approve(entry, "Lead")  # her file no longer counts
        link = ward.study.invite("Third", url=ORIGIN, by="Custodian").link
        assert "Revision 3 of the plan waits" in text_of(visit.get(link.partition("/dashboard")[2]))
        visit.decide(entry)
        visit.decide(3, kind="revision")
    assert set(load_plan(ward.plan).approvals.approvers) == {"Lead", "Supervisor"}
    replay(ward.ledger)


def test_without_approvers_a_link_ends_no_check_and_a_decision_needs_the_token_again(tmp_path):
    ward = Ward(tmp_path, performance={"max_gain": 0.001})
    with visiting(ward) as visit:
        entry = visit.served.guard("supervisor").check(model(1), META).entry
        invited = ward.study.invite("Lead", url=ORIGIN, by="Custodian")
        assert "would end the check of 2" in invited.messages[-1]
        assert "would end the check of 2" in text_of(visit.get(invited.link.partition("/dashboard")[2]))
        form, tokens = hidden_on(visit.asked(entry, by="Someone else")), visit.served.tokens
        visit.refused("/decide", form, "not the token")
        visit.refused("/decide", form | {"token": tokens["auditor"]}, "not the token")
        visit.refused("/decide", form | {"token": tokens["supervisor"]}, "asked for the check", "supervisor")
        assert visit.post("/decide", form | {"by": "Forged", "token": tokens["approver"]}).status_code == 303
    assert [each["by"] for each in ward.entries("approval")] == ["approver"]


def test_a_supervisor_rolls_back_after_a_second_step_and_only_the_release_that_was_shown(tmp_path):
    ward = Ward(tmp_path, files=("Lead",))
    ward.approve(ward.held(1).entry, "Lead")
    with visiting(ward) as visit:
        assert "/dashboard/rollback" in visit.get("/releases", "supervisor").text
        assert "/dashboard/rollback" not in visit.get("/releases").text
        first = hidden_on(visit.get("/rollback", "supervisor")) | {"to": 0, "reason": "An alarm."}
        page = visit.post("/rollback", first, "supervisor")
        assert "Withdraw version 2.1?" in text_of(page) and not ward.entries("rollback")
        form = hidden_on(page) | {"token": visit.served.tokens["supervisor"]}
        visit.refused("/rollback", form, "does not allow")
        visit.refused("/rollback", form | {"token": ""}, "not the token", "supervisor")
        visit.refused(
            "/rollback", form, "another site", "supervisor", headers={"Origin": "http://localhost:1"}
        )
        assert visit.post("/rollback", form, "supervisor").status_code == 303
        visit.refused("/rollback", form, "has changed since", "supervisor")
    assert [(each["by"], each["withdrawn"], each["to"]) for each in ward.entries("rollback")] == [
        ("supervisor", 1, 0)
    ]


@pytest.mark.parametrize(
    ("name", "url", "said"),
    [
        ("Lead", "http://guard.example.org", "over TLS"),
        ("Lead", "https://127.0.0.1:8750", "host's name"),
        ("Lead", "guard.example.org", "over TLS"),
        ("Lead", "https://guard:port", "not an address"),
        ("x: y", ORIGIN, "cannot be written"),
        (" ", ORIGIN, "person's name"),
    ],
)
def test_a_link_that_could_not_work_is_not_made(tmp_path, name, url, said):
    ward = Ward(tmp_path, files=("Officer",))
    ward.guard().preflight(model(1), META)
    with pytest.raises(InputError, match=said):
        ward.study.invite(name, url=url)


def test_a_plan_cannot_give_two_people_one_passkey(tmp_path):
    key = str(Device().passkey)
    twice = {"Lead": key, "Deputy": key.replace(".org", ".com")}
    with pytest.raises(PlanError, match="one key twice"):
        load_plan(Ward(tmp_path, approvals={"release": 2, "approvers": twice}).plan)
