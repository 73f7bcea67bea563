"""The dashboard as its reader has it: left open, on a phone, on paper, and behind a proxy."""

import pytest

from medagentrx import Study
from medagentrx.client import RemoteGuard
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.report import write_audit_report, write_check_report, write_dossier
from tests.accessibility import (
    DESKTOP,
    PHONE,
    broken_names,
    on_paper,
    scrolling_sideways,
    smallest_text,
    too_small_to_tap,
    violations,
)
from tests.report.browser import chromium, tab
from tests.report.sites import harming_women, rich_site, searched
from tests.server.dashboard.firefox import firefox
from tests.server.dashboard.hosting import hosted
from tests.server.dashboard.proxy import proxy
from tests.server.servers import in_thread
from tests.support import META, Site, better, cohort, worse

TABLE = cohort(400)
SAME_AS = """(main, html) => {
    const other = main.cloneNode(false);
    other.innerHTML = html;
    return main.isEqualNode(other);
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def sign_in(page, url, token="supervisor-token"):
    page.goto(url)
    page.fill("[name=token]", token)
    page.click("text='Sign in'")
    page.wait_for_selector("nav")


def later(page, selector):
    for _ in range(1000):
        page.clock.fast_forward(5000)
        if page.is_visible(selector):
            return
        page.wait_for_timeout(20)
    pytest.fail(selector)


def test_every_page_is_accessible_fits_a_phone_and_prints_legibly(browser, tmp_path):
    site = rich_site(tmp_path, rows=1000)
    searched(site, [worse])
    entry = site.check(harming_women(site.table), by="Clinical-informatics").entry
    Study.open(site.plan).add_data(cohort(200, 1, "n"))
    Study.open(site.plan).monitor()

    def judge(*widths):
        for width in (DESKTOP, PHONE):
            page.set_viewport_size({"width": width, "height": 800})
            assert scrolling_sideways(page) == [], page.url
            assert width not in widths or violations(page) == [], page.url
        assert too_small_to_tap(page) == [], page.url
        on_paper(page)
        assert smallest_text(page)[0] >= 9 and scrolling_sideways(page) == [], page.url
        assert not page.locator("button:visible").count() and broken_names(page) == [], page.url
        page.emulate_media(media="screen")

    with hosted(site.ledger) as client, tab(browser) as page:
        home = f"{client.base_url}/dashboard"
        page.goto(home)
        assert violations(page) == []
        sign_in(page, home)
        # The accessibility check is slow, so pages that are built from the same parts share it.
        for path, widths in {
            "": (DESKTOP, PHONE),
            "/runs/3": (),
            f"/runs/{entry}": (PHONE,),
            "/cards": (),
            "/releases": (),
            "/patients": (),
            f"/cards/{entry}": (),
            "/verification": (),
            "/open": (DESKTOP,),
        }.items():
            page.goto(home + path)
            judge(*widths)
        page.click("text='Open the true results'")
        page.goto(f"{home}/patients")
        page.click("text='Open the charts'")
        for path, widths in {"": (), "/runs/3": (), "/findings": (DESKTOP,), "/patients": (PHONE,)}.items():
            page.goto(home + path)
            judge(*widths)
        site.ledger.write_bytes(site.ledger.read_bytes().replace(b'"1.0a"', b'"9.9z"'))
        page.goto(home)
        judge(PHONE)
        on_paper(page)
        assert page.is_visible("#fault") and page.is_visible("#as-of") and not page.blocked


def test_a_page_that_is_left_open_follows_the_ledger_and_says_when_it_cannot(browser, tmp_path):
    site = Site(tmp_path, TABLE)
    guard = site.guard()

    with tab(browser) as page:
        page.clock.install()
        with hosted(site.ledger) as client:
            home = f"{client.base_url}/dashboard"
            sign_in(page, home)
            guard.submit(better(TABLE), META | {"version": "first"})
            later(page, ".history >> text=first")

            page.goto(f"{home}/findings")
            page.fill("[name=candidate]", "half typed")
            page.evaluate("document.getElementById('as-of').textContent = 'long ago'")
            later(page, "#as-of >> text=UTC")
            page.click("text='Pause updates'")
            site.check(worse(TABLE), META | {"version": "second"})
            asked = len(page.asked)
            page.clock.fast_forward(60_000)
            page.focus("[name=candidate]")
            assert len(page.asked) == asked
            page.dispatch_event("#pause", "click")
            later(page, "#flagged >> text=second")
            assert page.input_value(":focus") == "half typed"

            site.ledger.write_bytes(site.ledger.read_bytes().replace(b'"first"', b'"forst"'))
            later(page, "#fault")
            assert "second" not in page.inner_text("main")
        later(page, "#stale")
        assert not page.blocked


def test_an_update_keeps_the_focus_and_the_ticks_and_a_frozen_server_is_noticed(browser, tmp_path):
    site = Site(tmp_path, TABLE)
    guard = site.guard()

    def reported(version, validator):
        guard.report(Finding(Severity.MEDIUM, "Hm.", validator=validator), META | {"version": version})
        later(page, f"main >> text={version}")

    with hosted(site.ledger) as client, tab(browser, PHONE) as page:
        page.clock.install()
        sign_in(page, home := f"{client.base_url}/dashboard")
        reported("first", "middle")
        page.focus(".history a")
        focused = page.evaluate_handle("document.activeElement")
        site.check(worse(TABLE), META | {"version": "second"})  # a line comes at the top, and a row
        later(page, ".history >> text=second")
        assert focused.evaluate("link => link === document.activeElement")
        first = f"{home}/runs/{site.entries('report')[0]['seq']}"
        assert focused.evaluate("link => link.href") == first
        kept = page.inner_html("main")
        assert page.reload() and page.locator("main").evaluate(SAME_AS, kept)

        # On a phone, the whole of a row leads to its page.
        row = page.locator(".history tr", has_text="first")
        row.click(position={"x": 300, "y": row.bounding_box()["height"] - 10})
        page.wait_for_url(first)

        page.goto(f"{home}/findings")
        page.check("[value=middle]")
        page.select_option("[name=severity]", "low")
        page.focus("[value=middle]")
        reported("third", "above")
        assert page.locator(":checked[type=checkbox]").evaluate_all("e => e.map(e => e.value)") == ["middle"]
        assert (page.input_value(":focus"), page.input_value("[name=severity]")) == ("middle", "low")

        unanswered = []
        page.route("**/findings", lambda request: unanswered.append(request))
        later(page, "#stale")
        assert len(unanswered) == 1
        page.unroute("**/findings")
        later(page, "body:has(#stale[hidden])")


def test_two_studies_keep_their_sessions_and_an_ended_one_says_so(browser, tmp_path):
    tokens = {"supervisor-token": ("lead", "supervisor")}
    with hosted(tmp_path / "a", tokens) as one, hosted(tmp_path / "b") as other, tab(browser) as page:
        page.clock.install()
        link = f"{one.base_url}/dashboard/findings?severity=low"
        sign_in(page, link)
        assert page.url == link
        sign_in(page, f"{other.base_url}/dashboard")
        page.click("text='Sign out'")
        page.wait_for_selector("text=Your session has ended")
        assert page.goto(link).status == 200
        tokens.clear()
        page.clock.fast_forward(5000)
        page.wait_for_selector("text=Your session has ended")
        assert page.input_value("[name=next]") == "/dashboard/findings?severity=low"


def test_agents_and_a_browser_work_behind_the_proxy_of_the_manual(browser, tmp_path):
    site = Site(tmp_path / "study", TABLE)
    with (
        in_thread(site, pad=0) as served,
        proxy(tmp_path, served.url) as (url, pem),
        RemoteGuard(url, served.tokens["supervisor"], ca_file=pem) as guard,
        browser.new_context(ignore_https_errors=True) as context,  # the certificate is self-signed
    ):
        page = context.new_page()
        page.clock.install()
        sign_in(page, url, served.tokens["auditor"])
        assert page.url == f"{url}/dashboard" and [each["secure"] for each in context.cookies()] == [True]
        large = tmp_path / "scores.csv"  # over nginx's own limit of 1 MB
        better(TABLE).assign(note="x" * 4000).to_csv(large, index=False)
        entry = guard.check(large, META).entry
        page.clock.fast_forward(5000)
        page.click(f".history a[href$='/{entry}']")
        with page.expect_download() as saved:
            page.click("#downloads >> text='Report'")
        assert saved.value.path().read_text().startswith("<!doctype html>")
        assert page.goto(f"{url}/dashboard/").status == 200 and page.url.startswith(url)


def test_firefox_signs_in_follows_the_ledger_and_opens_the_looks(tmp_path):
    site = Site(tmp_path / "study", TABLE)
    with firefox(tmp_path / "profile") as page, in_thread(site, pad=0) as served:
        page.goto(served.url)
        page.fill("[name=token]", served.tokens["supervisor"])
        page.click("button")
        page.wait_for_text("Looks left")
        served.guard().submit(worse(TABLE), META | {"version": "arrived"})
        page.wait_for_text("arrived")
        page.click("#closed a")
        page.click(".choice button")
        page.wait_for_text("The true results of looks are open")
        entry = served.guard("supervisor").check(better(TABLE), META).entry
        write_audit_report(site.ledger, tmp_path / "audit.html")
        files = (
            write_check_report(site.ledger, entry, tmp_path / "a"),
            write_dossier(site.ledger, tmp_path / "b"),
        )
        paths = (
            "",
            "/runs/3",
            f"/cards/{entry}",
            "/cards",
            "/findings",
            "/releases",
            "/patients",
            "/verification",
        )
        page.command("WebDriver:SetWindowRect", width=PHONE, height=800)
        assert page.evaluate("() => window.innerWidth") == PHONE
        for address in (
            *(each.as_uri() for each in (*files, tmp_path / "audit.html")),
            *(f"{served.url}/dashboard{path}" for path in paths),
        ):
            page.goto(address)
            assert scrolling_sideways(page) == [] and smallest_text(page)[0] >= 9, address
        page.goto(f"{served.url}/v1/status")
        page.wait_for_text("This address is for programs")
