"""A clinical lead on her phone: a real browser, a virtual authenticator, the provider, and no terminal."""

import socket
from contextlib import ExitStack, contextmanager

import pytest

from medagentrx import Study
from medagentrx.audit.replay import replay
from medagentrx.certificate import verify
from tests.accessibility import PHONE, scrolling_sideways, violations
from tests.certifying.clinic import TRUTH, Clinic
from tests.report.browser import chromium
from tests.server.dashboard.proxy import proxy
from tests.server.provider import provider, sign_in
from tests.server.servers import in_thread
from tests.support import META

ROLES = {"leads": "approver", "scientists": "supervisor"}
AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def hospital():
    with provider() as hospital:
        hospital.add("ada", groups=["leads"])
        hospital.add("sam", groups=["scientists"])
        yield hospital


@contextmanager
def phone(browser):
    # The proxy's certificate is self-signed.
    with browser.new_context(viewport={"width": PHONE, "height": 800}, ignore_https_errors=True) as context:
        page = context.new_page()
        device = context.new_cdp_session(page)
        device.send("WebAuthn.enable")
        its = device.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})
        page.unlocks = lambda yes: device.send("WebAuthn.setUserVerified", its | {"isUserVerified": yes})
        yield page


@pytest.mark.parametrize("behind_nginx", [False, True])
def test_a_lead_enrols_declines_one_check_and_signs_the_next(
    browser, hospital, tmp_path, monkeypatch, behind_nginx
):
    monkeypatch.setattr("medagentrx.power.advice.advice_on_power", lambda folder: "")
    clinic = Clinic(tmp_path, "--max-updates", 3, "--margin", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    public = f"https://localhost:{port}" if behind_nginx else None

    def at(heading):
        page.wait_for_selector(f"h1:has-text('{heading}'), h2:has-text('{heading}')")
        assert scrolling_sideways(page) == []

    def decide(choice, reason):
        page.click("nav >> text=Overview")
        assert "Clinical lead must sign" in page.inner_text("#waiting")
        page.click("#waiting a")
        page.fill("[name=reason]", reason)
        page.click(f"button:text-is('{choice}')")
        at(choice)

    with ExitStack() as stack:
        served = stack.enter_context(
            in_thread(clinic, pad=0, provider=hospital, roles=ROLES, public_url=public)
        )
        if behind_nginx:
            stack.enter_context(proxy(tmp_path, served.url, port))
        page, scientist = stack.enter_context(phone(browser)), served.guard("supervisor")

        page.goto(Study.open(clinic.plan).invite("Clinical lead", url=served.public_url, by="Custodian").link)
        sign_in(page, "ada")
        page.click("button:text-is('Make my passkey')")
        at("Your passkey is ready")

        assert (
            scientist.check(model=clinic.model("second", 0.95 * TRUTH), model_meta=META).verdict == "PENDING"
        )
        decide("Decline", "Too few alerts\nfor the frail.")
        page.click("text=Decline with my passkey")
        at("Declined by an approver")

        assert not scientist.check(model=clinic.model("third"), model_meta=META | {"version": "3"})
        decide("Sign", "This one mends it.")
        assert behind_nginx or violations(page) == []
        page.unlocks(False)
        page.click("text=Sign with my passkey")
        page.wait_for_selector("#failed")
        assert not clinic.entries("approval")
        page.unlocks(True)
        page.click("text=Sign with my passkey")
        at("Accepted after approval")
        assert "Too few alerts for the frail." in page.inner_text("#declined")
        with page.expect_download() as download:
            page.click("a[href$='certificate.json']")
        download.value.save_as(tmp_path / "certificate.json")
        files = tmp_path / "third.onnx", tmp_path / "certificate.json", clinic.study / "public-key.txt"
        assert verify(*files, ledger=clinic.ledger).predicate["approved_by"] == ["Clinical lead"]

        if not behind_nginx:  # a supervisor withdraws it again, and is not asked for a token
            page = stack.enter_context(phone(browser))
            page.goto(f"{served.public_url}/dashboard/releases")
            sign_in(page, "sam")
            page.click("text=Roll back to an earlier model")
            page.fill("[name=reason]", "Wards report missed cases.")
            page.click("text=Go on")
            page.click("text=Roll back now")
            page.wait_for_selector("text=was rolled back by sam@hospital.test")
    decisions = [(each["by"], each["caller"]) for each in clinic.entries("decline", "approval")]
    assert decisions == [("Clinical lead", "ada@hospital.test")] * 2
    assert replay(clinic.ledger).checks == 2
