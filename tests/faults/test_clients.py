"""Too many clients, slow ones, vanishing ones, and SIGTERM among them."""

import asyncio
import http.client
import socket
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import uvicorn

from app.api.server import connection
from tests.faults.callers import Callers
from tests.faults.rig import (
    CSV,
    connect,
    digits_csv,
    eventually,
    failures,
    long_only,
    loose_segments,
    memory_cap,
    sized,
    sqlite_file,
)
from tests.support.server import new_name, ok, problem, serving
from tests.support.sockets import head, reply_on, sent

QUICK_ON = "sqlite"


@pytest.fixture(scope="module")
def server(empty_database):
    with serving(empty_database(), max_queue=50) as running:
        yield running
        assert not failures(running)


def stalled_export(port, path):
    reader = socket.socket()
    reader.settimeout(60)
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    reader.connect(("127.0.0.1", port))
    reader.sendall(head("GET", path, 0, more="Accept: text/csv\r\n"))
    return reader


def is_dropped(client):
    with suppress(ConnectionError):
        while client.recv(2**20):
            pass
    return True


def stalled_requests(name):
    whole = head("POST", f"/v1/models/{name}/predictions", 100)
    return [b"", whole[:30], whole, whole + b'[{"x":', head("POST", "/v1/models", 100)]


def test_overload_is_refused_at_once_in_bounded_memory_and_what_was_accepted_is_stored(server, api):
    name, body = api.line(), b'[{"x": 1, "note": "%s"}]' % (b"n" * 200_000)
    request = head("POST", f"/v1/models/{name}/predictions", len(body)) + body
    with ExitStack() as stack, memory_cap(server, 150) as growth, connect(server.database) as other:
        other.execute("BEGIN IMMEDIATE" if sqlite_file(server.database) else "BEGIN; LOCK TABLE models IN SHARE MODE")
        clients = [stack.enter_context(sent(server.port, request)) for _ in range(sized(300, 900))]
        # The last is answered while the database still holds up the first.
        last = reply_on(clients.pop())
        assert (last.status, last.headers["retry-after"]) == (503, "1")
        problem(api.ask(name, [{"x": 1}]), 503, "overloaded", "AFTERCAST_MAX_QUEUE")
        ok(api.get("/healthz"))
        other.execute("ROLLBACK")
        statuses = Counter(reply_on(client).status for client in clients)
    print(f"\n{dict(statuses)}, grew by {growth[0]:.0f} MB")
    assert set(statuses) == {200, 503}
    assert api.performance(name)["predictions"] == statuses[200]


def test_overload_of_other_work_is_refused_too(server, api):
    name, body = api.line(), b'{"version": 1}'
    request = head("PUT", f"/v1/models/{name}/live", len(body)) + body
    with ExitStack() as stack, memory_cap(server, 150), connect(server.database) as other:
        other.execute("BEGIN IMMEDIATE" if sqlite_file(server.database) else "BEGIN; LOCK TABLE models IN SHARE MODE")
        clients = [stack.enter_context(sent(server.port, request)) for _ in range(550)]
        assert reply_on(clients.pop()).status == 503
        assert api.predict(name, [{"x": 1}], record=False)[0]["prediction"] == 2
        other.execute("ROLLBACK")
        assert {reply_on(client).status for client in clients} == {200, 503}


def test_stalled_clients_hold_nobody_up_and_fill_no_memory(server, api):
    name, dataset = api.line(), new_name()
    ok(api.put(f"/v1/datasets/{dataset}", content=digits_csv(50_000, 10), headers=CSV), 201)
    almost = head("POST", f"/v1/models/{name}/predictions", 10**6) + b" " * (10**6 - 1)
    with ExitStack() as stack:
        with memory_cap(server, 120):
            for request in stalled_requests(name) * 40 + [almost] * 200:
                stack.enter_context(sent(server.port, request))
            api.predict(name, [{"x": 1}] * 20_000)
        # More than there are threads or database connections ask for an export, and read none of it.
        for path in [f"/v1/datasets/{dataset}/rows", f"/v1/models/{name}/predictions"] * sized(2, 45):
            assert stack.enter_context(stalled_export(server.port, path)).recv(12) == b"HTTP/1.1 200"
        api.settle(name, [{"x": 1}], [3])
        api.upload([{"x": 1}])
        assert api.performance(name)["predictions"] == 20_001


@long_only
def test_a_silent_client_is_dropped_after_half_a_minute(server, api):
    with ExitStack() as stack:
        started = time.monotonic()
        clients = [stack.enter_context(sent(server.port, request)) for request in stalled_requests(api.line())]
        assert all(map(is_dropped, clients))
        assert 30 <= time.monotonic() - started < 60


def test_only_a_client_that_stalls_is_dropped(monkeypatch):
    for name, seconds in {"TICK_SECONDS": 0.05, "SILENT_SECONDS": 0.5, "UNREAD_SECONDS": 0.5}.items():
        monkeypatch.setattr(connection, name, seconds)

    async def app(scope, receive, send):
        while (await receive()).get("more_body"):
            pass
        await asyncio.sleep(1 if scope["path"] == "/slow" else 0)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": bytes(2**25 if scope["path"] == "/large" else 1)})

    config = uvicorn.Config(app, http=connection.Connection, lifespan="off", log_config=None, timeout_keep_alive=60)
    service = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool, ExitStack() as stack:
        pool.submit(service.run, [listener])
        stack.callback(setattr, service, "should_exit", True)
        requests = [head("POST", "/", 15), head("GET", "/slow", 0), head("GET", "/", 0), head("GET", "/large", 0)]
        trickling, waiting, idle, deaf, *stalled = (
            stack.enter_context(sent(listener.getsockname()[1], data)) for data in requests + stalled_requests("a")
        )
        assert reply_on(idle).status == 200
        for _ in range(15):
            time.sleep(0.1)
            trickling.sendall(b"x")
        idle.sendall(head("GET", "/", 0))
        assert [reply_on(client).status for client in (trickling, waiting, idle)] == [200] * 3
        assert all(map(is_dropped, stalled))
        eventually(lambda: len(service.server_state.connections) == 3)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply_on(deaf)


def test_endless_headers_are_cut_off(server, api):
    with memory_cap(server, 50), sent(server.port, b"GET /healthz HTTP/1.1\r\nX-Note: ") as client:
        with pytest.raises(ConnectionError):
            for _ in range(200):
                client.sendall(b"n" * 2**20)
        ok(api.get("/healthz", headers={"X-Note": "n" * 60_000}))


@pytest.mark.parametrize("rows", [100, 200_000])
@pytest.mark.parametrize("chunked", [False, True])
def test_an_upload_that_breaks_off_at_the_end_of_a_row_stores_nothing(server, api, rows, chunked):
    body, new, old = digits_csv(rows, 10), new_name(), new_name()
    ok(api.put(f"/v1/datasets/{old}", content=digits_csv(5, 10), headers=CSV), 201)
    for method, path in (("PUT", f"/v1/datasets/{new}"), ("POST", f"/v1/datasets/{old}/rows")):
        start, refused = head(method, path, len(body) + 20, "text/csv"), server.log().count("broken_off")
        if chunked:
            start = start.replace(b"Content-Length: %d" % (len(body) + 20), b"Transfer-Encoding: chunked")
        with sent(server.port, start + (b"%x\r\n%s\r\n" % (len(body), body) if chunked else body)) as client:
            client.shutdown(socket.SHUT_WR)
            is_dropped(client)
        eventually(lambda refused=refused: server.log().count("broken_off") > refused)
    problem(api.get(f"/v1/datasets/{new}"), 404)
    assert api.read(f"datasets/{old}")["rows"] == 5
    assert not loose_segments(server.database)


def test_an_export_that_cannot_be_finished_breaks_off_and_never_looks_whole(server, api):
    path = f"/v1/datasets/{new_name()}"
    ok(api.put(path, content=digits_csv(1_000_000, 10), headers=CSV), 201)
    with stalled_export(server.port, f"{path}/rows") as reader:
        reply = http.client.HTTPResponse(reader)
        reply.begin()
        ok(api.delete(path), 204)
        eventually(lambda: not loose_segments(server.database))
        with pytest.raises(http.client.IncompleteRead):
            reply.read()


def test_clients_that_vanish_before_their_reply_harm_nobody_and_leave_no_file_open(server, api):
    name, body = api.line(), b'[{"x": 1}, {"x": 2}, {"x": 3}]'
    sockets = len(server.processes()[0].net_connections())
    for turn in range(100):
        with sent(server.port, head("POST", f"/v1/models/{name}/predictions", len(body)) + body) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", turn % 2, 0))
        api.predict(name, [{"x": 0}])
    counts = Counter(entry["inputs"]["x"] for entry in api.read_all(f"models/{name}/predictions"))
    assert counts[0] == 100 and counts[1] == counts[2] == counts[3]
    eventually(lambda: len(server.processes()[0].net_connections()) <= sockets + 1)


def test_sigterm_under_load_finishes_what_was_accepted(server, api):
    callers, body = Callers(server), digits_csv(100_000, 10)
    with callers.calling():
        for _ in range(sized(1, 10)):
            name = new_name()
            request = head("PUT", f"/v1/datasets/{name}", len(body), "text/csv", "Expect: 100-continue\r\n")
            with sent(server.port, request) as client:
                assert client.recv(100).startswith(b"HTTP/1.1 100"), "From here on, the upload is accepted."
                client.sendall(body[:-20])
                time.sleep(0.5)
                with ThreadPoolExecutor() as pool:
                    stops = server.log().count("Shutting down")
                    stopping = pool.submit(server.stop)
                    eventually(lambda stops=stops: server.log().count("Shutting down") > stops)
                    client.sendall(body[-20:])
                    assert reply_on(client).status == 201
                    assert stopping.result() in (0, -15)
            server.start()
            assert api.read(f"datasets/{name}")["rows"] == 100_000
    callers.audit(api)
    assert api.performance(callers.model)["predictions"] == len(callers.served), "One was stored and not answered."
