import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.api.routers.test_operations import scrape
from tests.faults.rig import connect, eventually, spawned
from tests.support.server import serving
from tests.support.sockets import head, reply_on, sent

pytestmark = pytest.mark.slow


def test_after_sigterm_connections_are_refused_while_a_request_is_finished():
    with serving(workers=2) as server:

        def is_refused():
            try:
                socket.create_connection(("127.0.0.1", server.port)).close()
            except ConnectionError as error:
                return isinstance(error, ConnectionRefusedError)

        request = head("POST", f"/v1/models/{server.api.line()}/predictions", 9, more="Expect: 100-continue\r\n")
        with sent(server.port, request) as slow:
            assert b"100 Continue" in slow.recv(100)
            server.process.send_signal(signal.SIGTERM)
            eventually(is_refused, 20)
            assert server.process.poll() is None
            slow.sendall(b'[{"x":1}]')
            assert reply_on(slow).status == 200
        assert server.process.wait(60) == 0


def test_a_dead_workers_queue_depth_is_forgotten():
    with serving(workers=2) as server, ThreadPoolExecutor(20) as callers:

        def depth():
            with suppress(httpx.TransportError), server.client() as client:
                return scrape(client)("aftercast_queue_depth")

        name = server.api.line()
        with connect(server.database) as other:
            other.execute("BEGIN IMMEDIATE")
            # The request that waits for the lock has left the queue, and those after it stay there.
            eventually(lambda: callers.submit(server.api.ask, name, [{"x": 1}]) and (depth() or 0) >= 5)
            for worker in spawned(server):
                worker.kill()
        eventually(lambda: depth() == 0)
