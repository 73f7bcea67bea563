"""A chat server on loopback, whose model is a function of the last message."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from medagentrx.models.canary import QUESTIONS


@dataclass
class Fault:
    status: int
    headers: dict = field(default_factory=dict)
    said: str = "fault"


class CutOff(str):
    pass


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = body["messages"][-1]["content"]
        server.key = self.headers["Authorization"]
        if server.down:
            reply = server.down
        elif text in (*QUESTIONS, "Hello."):
            reply = server.canary(body)
        else:
            server.asked.append(body)
            reply = server.model(text)
        if isinstance(reply, Fault):
            return self.send(reply.status, {"error": {"message": reply.said}}, reply.headers)
        ending = "length" if isinstance(reply, CutOff) else "stop"
        choice = {"index": 0, "finish_reason": ending, "message": {"role": "assistant", "content": reply}}
        self.send(200, {"model": f"{body['model']}-1", "system_fingerprint": "b1", "choices": [choice]}, {})

    def send(self, status, body, headers):
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(model):
    """`asked` has each request but the canary's. Set `weights` to move that, or `down` to a `Fault`."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.model, server.asked, server.weights, server.down = model, [], "first", None
        server.canary = lambda body: f"{server.weights}: {body['messages'][-1]['content']}"
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
