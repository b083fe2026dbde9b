"""A client's connection, which is dropped when it stalls. uvicorn times only the pause between two requests.

One slow timer for each connection does it, as a timer for each request would cost a prediction a tenth of its time.
"""

import asyncio
from typing import Any

import msgspec
from httptools import HttpParserError, HttpParserInvalidURLError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from app.api.problems import MEDIA_TYPE, ProblemDocument

TICK_SECONDS = 5.0
# For the whole head of a request to come, and then for each piece of its body.
SILENT_SECONDS = 30.0
# For the client to take any more of its reply.
UNREAD_SECONDS = 300.0

HEAD_BYTES = 2**17


class Connection(HttpToolsProtocol):
    _silent = _unread = 0.0
    _head_bytes = _unsent = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(TICK_SECONDS, self._check_timeouts)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        before = self.scope
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                break
            except HttpParserInvalidURLError:
                return self.send_400_response("The URL is not valid. Percent-encode spaces and all that is not ASCII.")
            except HttpParserError:
                return self.send_400_response("This is no valid HTTP request.")
            except HttpParserUpgrade as stop:
                if self.parser.get_method() == b"CONNECT":
                    return self.send_400_response("This is no proxy.")
                data = self._without_upgrade() + data[stop.args[0] :]
        if self.cycle is not None and self.cycle.scope is self.scope:
            self._silent = self._head_bytes = 0
        elif before is self.scope:
            # All of this was more of an unfinished head, which the parser would keep without limit.
            self._head_bytes += len(data)
            if self._head_bytes > HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The request line and headers are longer than {HEAD_BYTES:,} bytes.")
        return None

    def on_body(self, body: bytes) -> None:
        """A piece that waits alone stays the same object. uvicorn would copy it into a bytearray and out again."""
        cycle: Any = self.cycle
        if cycle and not cycle.body:
            cycle.body = b""
        elif cycle and type(cycle.body) is bytes:
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        body = msgspec.json.encode(ProblemDocument(title="Bad Request", status=400, code="bad_http", detail=msg))
        head = f"content-type: {MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
        self.transport.write(STATUS_LINE[400] + head.encode() + body)
        self.transport.close()

    def _should_upgrade(self) -> bool:
        """So that uvicorn leaves each request that offers another protocol to `data_received`."""
        return True

    def _without_upgrade(self) -> bytes:
        """The head without its offer, to be parsed anew. Java offers HTTP/2 unasked, and would lose its body."""
        line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        self.parser = HttpRequestParser(self)
        return b"\r\n".join([line, *(b"%b: %b" % pair for pair in self.headers if pair[0] != b"upgrade"), b"\r\n"])

    def _check_timeouts(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._unread = self._unread + TICK_SECONDS if unsent and unsent == self._unsent else 0
        self._silent = self._silent + TICK_SECONDS if not unsent and self._awaits_request() else 0
        self._unsent = unsent
        if self._silent > SILENT_SECONDS or self._unread > UNREAD_SECONDS:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(TICK_SECONDS, self._check_timeouts)

    def _awaits_request(self) -> bool:
        if self.timeout_keep_alive_task is not None or self.flow.read_paused:
            return False
        return self.cycle is None or self.cycle.response_complete or self.cycle.more_body
