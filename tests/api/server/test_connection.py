"""However a request is put on the wire, and so whichever way it takes in, it gets the same answer."""

import json
import re
import socket
import time

import pytest

from tests.support.server import serving
from tests.support.sockets import head, reply_on, sent

OFFER = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"


def request(name, x, more=""):
    body = json.dumps([{"x": x}]).encode()
    return head("POST", f"/v1/models/{name}/predictions?record=false", len(body), more=more) + body


def chunked(data):
    start, body = data.split(b"\r\n\r\n")
    start = re.sub(rb"Content-Length: \d+", b"Transfer-Encoding: chunked", start)
    pieces = (body[:2], body[2:4], body[4:], b"")
    return start + b"\r\n\r\n" + b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)


FORMS = {
    "plain": request,
    "chunked": lambda name, x: chunked(request(name, x)),
    "escaped path": lambda name, x: request(name, x).replace(b"/predictions", b"/%70redictions"),
    "offering HTTP/2": lambda name, x: request(name, x, OFFER),
    "chunked and offering HTTP/2": lambda name, x: chunked(request(name, x, OFFER)),
    "expecting 100": lambda name, x: request(name, x, "Expect: 100-continue\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("x", [3, "three"])
def test_each_form_of_a_request_gets_the_plain_ones_reply(service, form, x):
    name = service.api.line()
    with sent(service.port, request(name, x)) as client:
        plain = reply_on(client)
        assert plain.status == (200 if x == 3 else 422)
        data = FORMS[form](name, x)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for size in (len(data), 7):
            for start in range(0, len(data), size):
                client.sendall(data[start : start + size])
                time.sleep(0.001)
            reply = reply_on(client)
            assert (reply.status, reply.body) == (plain.status, plain.body)
            assert sorted(reply.headers) == sorted(plain.headers)


def test_requests_sent_without_waiting_are_answered_in_order(service):
    name, forms = service.api.line(), [FORMS[form] for form in ("plain", "plain", "offering HTTP/2", "chunked") * 5]
    data = b"".join(form(name, x) for x, form in enumerate(forms)) + request(name, 20, "Connection: close\r\n")
    with sent(service.port, data) as client:
        replies = client.makefile("rb").read()
    assert list(map(float, re.findall(rb'"prediction":([\d.]+)', replies))) == [2 * x for x in range(21)]


@pytest.mark.parametrize("old", [False, True])
def test_a_client_that_wants_no_more_is_answered_and_let_go(old):
    """HTTP/1.0 is served only with a key."""
    with serving(api_key="k") as server:
        data = request(server.api.line(), 1, "Authorization: Bearer k\r\n" + ("" if old else "Connection: close\r\n"))
        with sent(server.port, data.replace(b"HTTP/1.1", b"HTTP/1.0") if old else data) as client:
            assert b'"prediction":2.0' in client.makefile("rb").read()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", "no proxy"),
        (head("POST", "/", 2, more="Transfer-Encoding: chunked\r\n"), "no valid HTTP"),
        (head("GET", "/v1/models/a/performance?by=größe", 0), "Percent-encode"),
    ],
)
def test_what_is_no_request_gets_a_problem_document_too(service, data, cause):
    with sent(service.port, data) as client:
        reply = reply_on(client)
    assert (reply.status, reply.headers["content-type"]) == (400, "application/problem+json")
    assert cause in json.loads(reply.body)["detail"]
