"""A look at a prompt against a bare concurrent client, on a server that takes a fixed time for each call.

    python -m benchmarks.prompts [--cases 1000] [--delay 0.2]

The look is timed whole: the canary, the calls, the grading, the tests and the ledger. It exits with 1 if it
takes over 1.2 times as long as the bare client.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
from openai import OpenAI

from medagentrx import Study
from medagentrx.endpoint_spec import EndpointSpec

MOST = 1.2


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(self.server.delay)
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "yes"}}
        body = json.dumps({"model": "small", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def bare(url, notes):
    def answer(note):
        messages = [{"role": "user", "content": note}]
        return client.chat.completions.create(model="small", messages=messages).choices[0].message.content

    with OpenAI(base_url=url, api_key="none") as client, ThreadPoolExecutor(EndpointSpec.concurrency) as pool:
        answer("Hello.")
        began = time.monotonic()
        list(pool.map(answer, notes))
        return time.monotonic() - began


def look(url, notes, folder):
    answers = ["yes" if number % 4 else "no" for number in range(len(notes))]
    cases = pd.DataFrame({"row_id": range(len(notes)), "note": notes, "y_true": answers, "y_pred": "yes"})
    options = {"task": "graded", "grader": "exact", "inputs": "note", "reuse": "adjusted"}
    study = Study.create(
        cases, out=folder / "study", endpoint=url, endpoint_models="small", quiet=True, **options
    )
    (prompt := folder / "v2.prompt.yaml").write_text(
        'model: small\nmessages: [{role: user, content: "{note}"}]'
    )
    began = time.monotonic()
    assert study.submit(model=prompt, model_meta={"version": "2", "modification_id": "M1"}).looks_used == 1
    return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--delay", type=float, default=0.2)
    options = parser.parse_args()
    notes = [
        f"Note {number}. " + "The patient is comfortable at rest. " * 30 for number in range(options.cases)
    ]
    with Server(("127.0.0.1", 0), Handler) as server, tempfile.TemporaryDirectory() as folder:
        server.delay, url = options.delay, f"http://127.0.0.1:{server.server_port}/v1"
        serving = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        serving.start()
        theirs, ours = bare(url, notes), look(url, notes, Path(folder))
        serving.terminate()
    print(f"{options.cases:,} cases: bare {theirs:.1f} s, a look {ours:.1f} s, ratio {ours / theirs:.2f}")
    sys.exit(ours > MOST * theirs)


if __name__ == "__main__":
    main()
