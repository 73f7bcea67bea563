"""What a page costs: the dashboard at 1,000 entries, and a check report at a million rows."""

import statistics
import tempfile
import time
from pathlib import Path

from medagentrx.audit.replay import replay
from medagentrx.report import write_check_report
from tests.report.sites import blurred, rich_site
from tests.service.dashboard.hosting import hosted
from tests.support import META, better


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
    with hosted(site.ledger) as client:

        def load(path=""):
            return seconds(lambda: client.get(f"/dashboard{path}").raise_for_status())

        rows = {"Overview, first load": [load()], "Overview": [load() for _ in range(9)]}
        load("/runs/3")
        rows["A run not opened before"] = [load(f"/runs/{entry}") for entry in range(981, 999, 2)]
        for n in range(5):
            look(n)
            rows.setdefault("Overview, after a new look", []).append(load())
            rows.setdefault("A run, after a new look", []).append(load(f"/runs/{1001 + 2 * n}"))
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        dashboard(Path(scratch, "dashboard"))
        reports(Path(scratch))
