"""The dashboard's first page for a study of 10,000 entries, over that of a short one.

Each study is served by `medagentrx serve`, and its page is asked for as soon as the address is printed.
Times are those that the visitor waits. The long ledger is filled with real looks, which takes a minute or
two. `--keep` saves that on the next run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from unittest import mock

import httpx

from benchmarks.looks import AUROC_ALONE, META, Workload
from medagentrx.guard import Guard
from medagentrx.store.ledger import Ledger

COMMAND = [sys.executable, "-m", "medagentrx"]
FIRST = "The first page after the server starts"


def grown(work, folder, entries):
    guard = Guard(plan := work.plan(str(folder), AUROC_ALONE), previous=work.previous)
    with Ledger(folder / "ledger.jsonl").peek() as state:
        missing = range(state.last_look, entries // 2 - 1)
    with mock.patch.object(os, "fsync"):  # only while the ledger is filled
        for number in missing:
            guard.submit(work.candidate(), META | {"version": f"1.{number}"})
    create = [*COMMAND, "token", "create", "--role", "auditor", "--ledger", folder / "ledger.jsonl"]
    return plan, guard, subprocess.run(create, capture_output=True, text=True, check=True).stdout.strip()


@contextmanager
def served(work, plan, token):
    serve = [*COMMAND, "serve", plan, "--previous", work.previous, "--port", "0", "--rate", "100000"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url, headers = server.stdout.readline().strip(), {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", metavar="FOLDER", help="an existing one, in which to keep the long ledger")
    options = parser.parse_args()
    times = defaultdict(lambda: ([], []))

    @contextmanager
    def timing(name, which):
        began = time.perf_counter()
        yield
        times[name][which].append(time.perf_counter() - began)

    def load(name, which, client):
        with timing(name, which):
            page = client.get("/dashboard").raise_for_status()
        assert "Looks left" in page.text and "nothing on this page is proven" not in page.text

    with tempfile.TemporaryDirectory() as folder:
        work = Workload(folder, 200)
        long = grown(work, Path(options.keep or folder, "long").resolve(), options.entries)
        studies = grown(work, Path(folder, "short"), 100), long
        for _ in range(options.rounds):
            with ExitStack() as stack:
                clients = []
                for which, (plan, _, token) in enumerate(studies):
                    with timing("The server's own start", which):
                        clients.append(stack.enter_context(served(work, plan, token)))
                    load(FIRST, which, clients[-1])
                # Turn about, so that both see the same load.
                for which in (0, 1) * 15:
                    load("The same page again", which, clients[which])
                for which in (0, 1) * 2:
                    studies[which][1].submit(work.candidate(), META)
                    load("The same page after a new look", which, clients[which])
    print(f"| | 100 entries | {options.entries:,} entries | Ratio |\n|---|--:|--:|--:|")
    for name, pair in times.items():
        short, long = map(median, pair)
        print(f"| {name} | {1000 * short:,.0f} ms | {1000 * long:,.0f} ms | {long / short:.1f} |")
    short, long = map(median, times[FIRST])
    sys.exit(0 if long <= 2 * short else "The first page takes more than twice that of a short study.")


if __name__ == "__main__":
    main()
