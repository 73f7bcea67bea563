"""An OpenAI-compatible address inside the sandbox. Each request goes up the pipe, and the guard decides."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any


@contextmanager
def relayed(chat: Callable[[bytes], dict[str, Any]]) -> Iterator[dict[str, str]]:
    """Gives the variables by which OpenAI's library and LiteLLM find it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            said = chat(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            content = json.dumps(_completion(said["text"]) if "text" in said else _error(said)).encode()
            self.send_response(200 if "text" in said else 400)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_: Any) -> None:
            pass

    class Server(HTTPServer):
        request_queue_size = 128

    # One request at a time, since there is one pipe. The sandbox has a loopback of its own.
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "none"}
        finally:
            server.shutdown()


def _completion(text: str) -> dict[str, Any]:
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    usage = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 0)
    named = {"id": "guard", "object": "chat.completion", "created": 0, "model": "guard"}
    return {**named, "choices": [choice], "usage": usage}


def _error(said: dict[str, Any]) -> dict[str, Any]:
    return {"error": {"message": said["refused"], "type": "invalid_request_error"}}
