"""With no key, a proxy on the same machine and the machine's other accounts are refused."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from app.api import peers
from tests.faults.rig import eventually
from tests.support.postgres import free_port
from tests.support.programs import ACCOUNT, nginx
from tests.support.server import Client, environment, ok, problem, require, serving
from tests.support.sockets import head, reply_on, sent


@pytest.fixture(scope="module", params=["aftercast serve", "uvicorn"])
def keyless(request, service, tmp_path_factory):
    if request.param == "aftercast serve":
        yield service.api
        return
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "app.main:app", "--port", str(port)]
    with (
        subprocess.Popen(command, env=environment(), cwd=tmp_path_factory.mktemp("uvicorn")) as process,
        Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as api,
    ):

        def answers():
            with suppress(httpx.ConnectError):
                return api.get("/readyz")

        try:
            eventually(answers)
            yield api
        finally:
            process.terminate()


def need_root():
    require(os.geteuid() == 0, "A second account, which only root may use,")


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_what_a_stock_nginx_forwards_is_refused(keyless, version):
    if version == "1.1":
        need_root()
    name = keyless.line()
    with (
        nginx(f"http://127.0.0.1:{keyless.base_url.port}", f"proxy_http_version {version};") as url,
        Client(base_url=url, headers={"Host": "public.example"}, trust_env=False, timeout=60) as visitor,
    ):
        for reply in (visitor.get("/v1/datasets"), visitor.delete(f"/v1/models/{name}"), visitor.ask(name, [{"x": 1}])):
            problem(reply, 403, "local_only", "keys create")
    assert keyless.performance(name)["predictions"] == 0


def test_with_a_key_nginx_is_served():
    with serving(api_key="k") as server, nginx(server.url) as url, server.client("k") as visitor:
        visitor.base_url = url
        assert visitor.predict(visitor.line(), [{"x": 2}])[0]["prediction"] == 4


def test_http_1_0_is_refused_from_our_own_account_too(keyless):
    request = head("POST", f"/v1/models/{keyless.line()}/predictions", 9) + b'[{"x":1}]'
    for version, status in ((b"HTTP/1.1", 200), (b"HTTP/1.0", 403)):
        with sent(keyless.base_url.port, request.replace(b"HTTP/1.1", version)) as client:
            assert reply_on(client).status == status


def test_another_account_is_refused_also_from_a_port_that_ours_has_just_used(keyless):
    need_root()
    url, port = keyless.base_url.join("/v1/models"), free_port()
    # The server closes first, so that the client's port is free at once.
    with socket.create_connection(("127.0.0.1", url.port), source_address=("127.0.0.1", port)) as own:
        own.sendall(head("GET", url.path, 0, more="Connection: close\r\n"))
        assert own.makefile("rb").read().startswith(b"HTTP/1.1 200")
    command = ["curl", "-qs", "--noproxy", "*", "--local-port", str(port), str(url)]
    assert b"local_only" in subprocess.run(command, user=ACCOUNT, capture_output=True).stdout
    ok(keyless.get(url))


@pytest.mark.parametrize("netlink", [True, False])
@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_a_sockets_owner_is_known_until_it_is_closed(monkeypatch, netlink, host):
    def unavailable(*_):
        raise OSError

    monkeypatch.setattr(peers, "_read_table" if netlink else "_ask_kernel", unavailable)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = listener.getsockname()
        with socket.create_connection((host, server[1])):
            accepted, client = listener.accept()
            assert peers.owner(client, server) == os.geteuid()
        with accepted:
            assert peers.owner(client, server) is None
        assert peers.owner(server, client) is None, "A listener is no connection"
