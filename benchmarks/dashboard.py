"""What a page costs: the dashboard at 1,000 entries, and a check report at a million rows.

With `--picture`, it draws docs/dashboard.png instead.
"""

import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from medagentrx.audit.replay import replay
from medagentrx.report import write_check_report
from tests.report.browser import chromium, tab
from tests.report.sites import blurred, rich_site
from tests.server.dashboard.hosting import hosted
from tests.support import META, better, cohort


def seconds(work, *arguments):
    """Processor time of the whole process, so the server's thread counts and other programs do not."""
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def dashboard(folder):
    site = rich_site(folder, looks=600, data={})
    guard = site.guard(seed=0)

    def look(n):
        guard.submit(candidate=blurred(n % 50 / 50)(site.table), model_meta=META | {"version": f"1.{n}"})

    for n in range(499):
        look(n)
    whole = seconds(replay, site.ledger)
    with hosted(site.ledger, role="supervisor") as client:

        def load(path=""):
            return seconds(lambda: client.get(f"/dashboard{path}").raise_for_status())

        rows = {"Overview, with all of the ledger to read": [load()], "Overview": [load() for _ in range(9)]}
        stamp = re.search(r'data-stamp="&#34;(\w+)', client.get("/dashboard").text)[1]
        rows["An open page that asks for changes, with none"] = [
            seconds(lambda: client.get("/dashboard", headers={"If-None-Match": f'"{stamp}"'}))
            for _ in range(9)
        ]
        client.post("/dashboard/open")
        load("/runs/3")
        rows["A run not opened before"] = [load(f"/runs/{entry}") for entry in range(981, 999, 2)]
        for n in range(5):
            look(n)
            rows.setdefault("Overview, after a new look", []).append(load())
            rows.setdefault("A run, after a new look", []).append(load(f"/runs/{1002 + 2 * n}"))
    print("| At 1,000 entries | Processor time | Share of a replay |\n|---|--:|--:|")
    for name, times in (rows | {"Replay": [whole]}).items():
        print(f"| {name} | {statistics.median(times):.2f} s | {statistics.median(times) / whole:.1%} |")


def reports(folder):
    print("\n| Rows | report.html | Time to write it, over the check's |\n|--:|--:|--:|")
    for rows in (10_000, 1_000_000):
        site = rich_site(folder / str(rows), rows=rows)
        checking = seconds(site.check, better(site.table))
        writing = seconds(write_check_report, site.ledger, site.entries("check")[0]["seq"], site.folder)
        size = (site.folder / "report.html").stat().st_size
        print(f"| {rows:,} | {size / 1000:.0f} kB | {writing / checking:.2f} |")


def picture(folder):
    """A search of 30 looks and its formal check. The release set is sealed, so the looks are not closed."""
    sealed = cohort(4000, 1, "s")
    site = rich_site(folder, looks=40, release=sealed)
    guard = site.guard(seed=0)
    for n in range(30):
        candidate = blurred(0.9 - n / 40 + 0.15 * (n % 3))(site.table)
        guard.submit(candidate, META | {"version": f"2.0-{n + 1}"})
    sets = {"previous": sealed, "release_set": sealed, "test_set": site.table}
    site.check(blurred(0.2)(sealed), META | {"version": "2.0"}, by="Clinical lead", **sets)
    tokens = {"token": ("supervisor", "supervisor")}
    with hosted(site.ledger, tokens) as client, chromium() as browser, tab(browser) as page:
        page.set_viewport_size({"width": 1100, "height": 1200})
        page.goto(f"{client.base_url}/dashboard")
        page.fill("[name=token]", "token")
        page.click("text='Sign in'")
        page.wait_for_selector("#pause:visible")
        page.screenshot(path=Path(__file__).parents[1] / "docs" / "dashboard.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if "--picture" in sys.argv:
            picture(scratch)
        else:
            dashboard(Path(scratch, "dashboard"))
            reports(Path(scratch))
