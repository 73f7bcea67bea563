"""Notices to a real webhook and a real mail server, both on loopback."""

import json
import re
import shutil
import socket
import threading
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from standardwebhooks import Webhook, WebhookVerificationError

from ledger_store.files import replace_durably
from medagentrx import Study
from medagentrx.notifications import outbox
from tests.life.years import BAD, FIRST, GOOD, Hospital
from tests.server.servers import in_thread, wait_for
from tests.support import META, Site, better, run, worse


@pytest.fixture
def hook():
    hook = SimpleNamespace(got=[], tried=[], status=lambda body: 204)

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            status = hook.status(body)
            hook.tried.append(self.headers["webhook-id"])
            hook.got += [(body, dict(self.headers))] * (status == 204)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        hook.url = f"http://127.0.0.1:{server.server_port}/private-path"
        hook.events = lambda: [json.loads(body)["type"] for body, _ in hook.got]
        yield hook
        server.shutdown()


def notify(site, *arguments):
    return run("notify", *arguments, "--ledger", site.ledger)


def spend_the_looks(site):
    site.guard().submit(worse(site.table), META)


def test_commands_send_a_signed_notice_of_a_waiting_check_and_of_its_release(tmp_path, hook):
    key = run("key", "new", tmp_path / "lead").out.strip()
    site = Site(tmp_path / "study", max_updates=3, approvals={"release": 1, "approvers": {"Lead": key}})
    secret = notify(site, "add", "ward", "--webhook", hook.url, "--link", "https://guard.test/").out.strip()
    better(site.table).to_parquet(candidate := tmp_path / "candidate.parquet")
    (meta := tmp_path / "model.yaml").write_text(json.dumps(META | {"version": "agents-own-words"}))
    assert (
        run("check", site.plan, "--candidate", candidate, "--model-meta", meta, "--by", "Analyst").code == 4
    )

    ((body, headers),) = hook.got
    (entry,) = (each for each in site.entries() if each.get("verdict") == "PENDING")
    assert Webhook(secret).verify(body, headers) == {
        "type": "check_waiting",
        "timestamp": entry["recorded_at"],
        "text": "TEST: A check waits for a decision",
        "data": {
            "study": "TEST",
            "entry": entry["seq"],
            "url": f"https://guard.test/dashboard/runs/{entry['seq']}",
        },
    }
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body.replace(b"TEST", b"BEST"), headers)

    signing = "--by", "Lead", "--key", tmp_path / "lead", "--reason", "Sound."
    assert run("approve", site.plan, "--entry", entry["seq"], *signing).code == 0
    assert notify(site, "send").code == 0
    assert hook.events() == ["check_waiting", "release"]
    assert outbox.Outbox(site.ledger).path.stat().st_mode & 0o777 == 0o600


def test_an_alarm_and_a_rollback_are_mailed_with_no_figure_and_the_past_is_not(tmp_path):
    mails = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append(message_from_bytes(envelope.content))
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    site = Hospital(tmp_path, sealed=1200)
    site.check(GOOD)
    address = f"mailto://127.0.0.1:{port}?from=guard@hospital.test&to=leads@hospital.test"
    assert notify(site, "add", "leads", "--apprise", address).out == ""
    site.add(600, BAD, before=FIRST)
    assert Study.open(site.plan).monitor().alarms
    Study.open(site.plan).roll_back(by="Lead", reason="Patient 1234 was missed.")
    assert notify(site, "send").code == 1  # the mail server is not up yet
    (server := Controller(Mailbox(), hostname="127.0.0.1", port=port)).start()
    try:
        assert notify(site, "send").code == 0
    finally:
        server.stop()
    assert [each["subject"].partition(": ")[2] for each in mails] == [
        "There is an alarm about the model in service",
        "A model has been rolled back",
    ]
    for mail in mails:
        text = "".join(
            part.get_payload(decode=True).decode() for part in mail.walk() if not part.is_multipart()
        )
        assert not re.search(r"\d", re.sub(r"entry \d+|\d{4}-\d\d-\d\d", "", text)), text


@pytest.mark.parametrize("status", [500, 307])
def test_a_failed_delivery_waits_and_changes_no_commands_result(tmp_path, hook, status):
    site = Site(tmp_path, looks=1)
    notify(site, "add", "ward", "--webhook", hook.url, "--event", "looks_spent")
    hook.status = lambda _: status
    worse(site.table).to_parquet(candidate := tmp_path / "candidate.parquet")
    (meta := tmp_path / "model.yaml").write_text(json.dumps(META))
    ran = run("submit", site.plan, "--candidate", candidate, "--model-meta", meta, "--json")
    assert (ran.code, ran.json["allowed"]) == (1, False) and "will be tried again" in ran.err
    listed = notify(site, "list", "--json")
    assert listed.json[0]["waiting"] == 1 and str(status) in listed.json[0]["failure"]
    assert "private-path" not in listed.out + ran.err
    hook.status = lambda _: 204
    assert [notify(site, "send").code for _ in range(2)] == [0, 0]
    assert hook.events() == ["looks_spent"] and len(hook.tried) == 2 and len(set(hook.tried)) == 1


def test_a_refused_notice_holds_up_no_other_and_can_be_handed_on(tmp_path, hook):
    site = Site(tmp_path, looks=1)
    notify(site, "add", "old", "--webhook", hook.url)
    spend_the_looks(site)
    hook.status = lambda body: 400 if b"looks_spent" in body else 204
    assert notify(site, "send").code == 1 and hook.events() == ["checks_spent"]
    hook.status = lambda _: 204
    notify(site, "add", "new", "--webhook", hook.url)
    assert "now wait for new" in notify(site, "remove", "old", "--hand-to", "new").out
    assert notify(site, "send").code == 0 and hook.events() == ["checks_spent", "looks_spent"]


@pytest.mark.parametrize("written", [False, True])
@pytest.mark.parametrize("write", range(3))
def test_a_kill_at_any_write_of_the_outbox_loses_no_notice(tmp_path, hook, monkeypatch, write, written):
    site, writes = Site(tmp_path, looks=1), iter(range(3))
    notify(site, "add", "ward", "--webhook", hook.url)
    spend_the_looks(site)

    def dying(path, data):
        dies = next(writes) == write
        if written or not dies:
            replace_durably(path, data)
        if dies:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(outbox, "replace_durably", dying)
        outbox.Outbox(site.ledger).send()
    assert notify(site, "send").code == 0
    assert set(hook.events()) == {"looks_spent", "checks_spent"} and len(set(hook.tried)) == 2


def test_what_happens_after_a_backup_is_restored_is_told_though_its_entries_have_old_numbers(tmp_path, hook):
    site = Site(tmp_path / "study", looks=2, max_updates=2)
    notify(site, "add", "ward", "--webhook", hook.url, "--event", "release")
    with pytest.MonkeyPatch.context() as elsewhere:  # the account's memory is lost with the entries
        elsewhere.setenv("XDG_STATE_HOME", str(tmp_path / "lost"))
        spend_the_looks(site)
        backup = shutil.copytree(site.folder, tmp_path / "backup", ignore=shutil.ignore_patterns("*.notify"))
        spend_the_looks(site)
        assert notify(site, "send").code == 0 and not hook.got
    shutil.copytree(backup, site.folder, dirs_exist_ok=True)
    read = json.loads(outbox.Outbox(site.ledger).path.read_text())["mark"]["length"]
    assert site.check(better(site.table)).entry < read
    assert notify(site, "send").code == 0 and hook.events() == ["release"]


def test_a_backup_does_not_bring_back_an_address_that_was_removed(tmp_path, hook):
    site = Site(tmp_path / "study", max_updates=2)
    notify(site, "add", "ward", "--webhook", hook.url)
    backup = shutil.copytree(site.folder, tmp_path / "backup")
    assert notify(site, "remove", "ward").code == 0
    shutil.copytree(backup, site.folder, dirs_exist_ok=True)
    assert site.check(better(site.table))
    assert "There is no address" in notify(site, "send").err and not hook.tried
    assert notify(site, "add", "ward", "--webhook", hook.url).code == 0
    assert notify(site, "test", "ward").code == 0


def test_a_server_sends_by_itself_and_no_look_waits_for_it(tmp_path, hook):
    site, answered = Site(tmp_path, looks=1), threading.Event()
    hook.status = lambda _: 204 if answered.wait(60) and hook.tried else 503
    with in_thread(site, pad=0) as served:
        notify(site, "add", "ward", "--webhook", hook.url, "--event", "looks_spent")
        served.guard().submit(worse(site.table), META)
        assert not hook.tried
        answered.set()
        wait_for(lambda: hook.got)
    assert hook.events() == ["looks_spent"] and len(hook.tried) == 2


def test_a_trial_notice_says_whether_it_arrived(tmp_path, hook):
    site = Site(tmp_path)
    notify(site, "add", "ward", "--webhook", hook.url)
    assert notify(site, "test", "ward").code == 0 and hook.events() == ["test"]
    hook.status = lambda _: 403
    assert notify(site, "test", "ward").code == 1


@pytest.mark.parametrize(
    "arguments",
    [
        "a",
        "a --webhook ftp://127.0.0.1",
        "a --webhook http://ward.test",
        "a --apprise nothing://known",
        "a --webhook URL --event look",
        "<b> --webhook URL",
    ],
)
def test_an_address_that_cannot_work_is_not_added(tmp_path, hook, arguments):
    site = Site(tmp_path)
    assert notify(site, "add", *arguments.replace("URL", hook.url).split()).code == 3
    assert notify(site, "list", "--json").json == []
