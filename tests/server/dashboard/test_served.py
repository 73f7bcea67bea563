"""The dashboard as `serve` gives it: downloads, and pages in place of JSON."""

import io
import re
from zipfile import ZipFile

import pytest

from medagentrx import certificate
from medagentrx.report import write_check_report
from tests.certifying.clinic import Clinic
from tests.server.dashboard.hosting import BROWSER
from tests.server.servers import in_thread
from tests.support import META, Site, better, cohort, run

TABLE = cohort(400)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with in_thread(Site(tmp_path_factory.mktemp("served"), TABLE), pad=0) as served:
        yield served


def test_a_released_models_files_are_those_that_the_commands_write(tmp_path):
    clinic = Clinic(tmp_path, "--max-updates", 2)
    with in_thread(clinic, pad=0) as served:

        def get(entry, name):
            return served.request("auditor", "GET", f"/dashboard/runs/{entry}", params={"download": name})

        failed = served.guard("supervisor").check(model=clinic.model("worse", [0, 0, 1]), model_meta=META)
        result = served.guard("supervisor").check(model=clinic.model("second"), model_meta=META)
        write_check_report(clinic.ledger, result.entry, tmp_path / "out")
        for name in ("report.html", "report.json", "model-card.md"):
            reply = get(result.entry, name)
            assert reply.content == (tmp_path / "out" / name).read_bytes()
            assert reply.headers["content-disposition"] == f'attachment; filename="{name}"'
        (tmp_path / "certificate.json").write_bytes(get(result.entry, "certificate.json").content)
        assert (tmp_path / "certificate.json").read_text() == result.certificate
        certificate.verify(
            clinic.model("second"), tmp_path / "certificate.json", served.study.ledger.public_key
        )
        listed = served.request("auditor", "GET", "/v1/releases").json()
        assert run("releases", clinic.plan, "--json").json == {"current": 1, "releases": listed}
        assert run("dossier", clinic.plan, "--out", tmp_path / "dossier").code == 0
        with ZipFile(io.BytesIO(get(result.entry, "dossier.zip").content)) as archive:
            written = {each.name: each.read_bytes() for each in (tmp_path / "dossier").iterdir()}
            assert {name: archive.read(name) for name in archive.namelist()} == written
        assert get(failed.entry, "dossier.zip").status_code == 404
        assert get(failed.entry, "report.html").status_code == 200
        for entry, name in (
            (failed.entry, "certificate.json"),
            (result.entry, "../ledger.jsonl"),
            (0, "report.html"),
        ):
            assert get(entry, name).status_code == 404


def test_the_printed_address_leads_a_browser_to_the_dashboard(served):
    for path in ("", "/dashboard/", "/dashboard/sign-in"):
        reply = served.request(None, "GET", path, BROWSER, follow_redirects=True)
        assert reply.url.path.startswith("/dashboard") and 'name="token"' in reply.text


@pytest.mark.parametrize(
    "path", ["/", "/absent", "/dashboard/absent", "/v1/health", "/v1/status", "/v1/checks"]
)
def test_a_browser_gets_a_page_where_a_program_gets_json(served, path):
    java = {"Accept": "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"}
    plain, page = served.request(None, "GET", path), served.request(None, "GET", path, BROWSER)
    assert served.request(None, "GET", path, java).json() == plain.json()
    assert served.request("agent", "GET", path, BROWSER).headers["content-type"] == "application/json"
    if path == "/":
        assert (plain.status_code, page.headers["location"]) == (404, "/dashboard")
    else:
        assert page.status_code == plain.status_code and 'href="/dashboard"' in page.text
        assert (
            page.headers["content-type"].startswith("text/html")
            and page.headers["cache-control"] == "no-store"
        )


def test_a_browser_saves_the_openapi_document(served):
    reply = served.request(None, "GET", "/openapi.json", BROWSER)
    assert reply.headers["content-disposition"].startswith("attachment") and "paths" in reply.json()


def test_others_at_the_same_address_do_not_crowd_out_a_signed_in_browser(tmp_path):
    with in_thread(Site(tmp_path, TABLE), pad=0, rate=2) as served:
        cookie = served.request(None, "POST", "/dashboard/sign-in", data={"token": served.tokens["auditor"]})
        crowded = [served.request(None, "GET", "/dashboard", BROWSER) for _ in range(2)][-1]
        assert (
            crowded.status_code == 429 and "<h1>Too many" in crowded.text and crowded.headers["retry-after"]
        )
        own = BROWSER | {"Cookie": cookie.headers["set-cookie"].split(";")[0]}
        assert [served.request(None, "GET", "/dashboard", own).status_code for _ in range(3)] == [
            200,
            200,
            429,
        ]


def test_a_page_that_has_not_changed_is_not_sent_again(served):
    def asked(stamp):
        return served.request("auditor", "GET", "/dashboard", {"If-None-Match": stamp})

    stamp = '"{}"'.format(re.search(r'data-stamp="&#34;(\w+)', asked("").text)[1])
    assert asked(stamp).status_code == 304 and asked(stamp).headers["x-as-of"].endswith("UTC")
    served.guard().submit(better(TABLE), META)
    assert asked(stamp).status_code == 200
