"""A webhook's other end, on loopback."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Call(NamedTuple):
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def event(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            return
        call = Call(self.path, {name.lower(): value for name, value in self.headers.items()}, body, time.monotonic())
        self.server.calls.append(call)
        with suppress(OSError):
            self.send_response(self.server.answer(call))
            self.send_header("Location", "/redirected")
            self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving(answer=lambda call: 204, tls=None):
    """Gives a server with its `url` and the `calls` that it got. `answer` gives each call's status, and may wait."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.calls, server.answer, server.url = [], answer, f"http://127.0.0.1:{server.server_port}/hook"
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
