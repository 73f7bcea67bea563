"""A server on loopback that speaks the chat protocol and replies as a test tells it to."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SOURCE = "def predict(train, test):\n    return fit(train).predict(test)\n"


def concern(category="data_snooping", severity="high", **changes):
    words = {"evidence": "fit(test)", "problem": "It fits on test rows.", "fix": "Fit on training rows."}
    return {**words, "category": category, "severity": severity, **changes}


def completion(content, finish_reason="stop", **message):
    message = {"role": "assistant", "content": content, **message}
    return json.dumps({"choices": [{"index": 0, "finish_reason": finish_reason, "message": message}]})


def review_of(*concerns):
    return completion(json.dumps({"concerns": concerns}))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(self)
        reply = self.server.reply
        with suppress(ConnectionError):
            reply(self) if callable(reply) else self.send(reply)

    def begin(self, length, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": length, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, text, status=200, **headers):
        self.begin(len(text.encode()), status, **headers)
        self.wfile.write(text.encode())

    @property
    def shown(self):
        return self.body["messages"][-1]["content"]

    def log_message(self, *_):
        pass


@contextmanager
def stub(reply, tls=None):
    """`reply` is a body, or a function of the request that answers it. `tls` is a server's context."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reply, server.requests, server.closing = reply, [], threading.Event()
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
