"""The client has all that the service's OpenAPI document has, but for the inference protocol, which has its own."""

import inspect
import io
import json
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from typing import get_args

import httpx
import pytest

from aftercast import AsyncClient, Client
from app.main import app
from tests.support.server import ROOT

DOCUMENT = app.openapi()
ROUTES = {
    (method.upper(), path): operation
    for path, methods in DOCUMENT["paths"].items()
    for method, operation in methods.items()
    if not path.startswith("/v2")
}
CALLS = [name for name in dir(Client) if not name.startswith("_") and name != "close"]


class Sent(Exception):
    """Ends a call at its first request."""


def requests_of(call, arguments):
    """A call's request with its required arguments, and one with each of the others. By default they are text."""
    parameters = inspect.signature(call).parameters.values()
    required = {each.name for each in parameters if each.default is each.empty and each.kind != each.VAR_KEYWORD}
    optional = {each.name for each in parameters if each.default is not each.empty}
    for each in parameters:
        if each.kind == each.VAR_KEYWORD:
            optional |= get_args(each.annotation)[0].__annotations__.keys()
    for names in [required, *(required | {name} for name in optional)]:
        try:
            with suppress(ValueError):
                list(call(**{name: arguments.get(name, "x") for name in names}))
        except Sent as sent:
            yield sent.args[0]


@pytest.fixture(scope="module")
def reached(tmp_path_factory):
    """For each route that some call reaches, all that calls can send to it."""

    def record(request):
        raise Sent(request)

    (path := tmp_path_factory.mktemp("client") / "table.json.gz").write_text("{}")
    table = str(path)
    arguments = {"table": table, "rows": table, "actuals": table, "to": io.BytesIO(), "limit": 1, "id": 1}
    client, found = Client("127.0.0.1:1", http=httpx.Client(transport=httpx.MockTransport(record))), defaultdict(set)
    for request in (request for name in CALLS for request in requests_of(getattr(client, name), arguments)):
        (route,) = (
            (method, path)
            for method, path in ROUTES
            if method == request.method and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path), request.url.path)
        )
        found[route] |= {*request.url.params, *request.headers, *json.loads(request.content or "{}")}
    return found


def options_of(operation):
    names = {each["name"].lower() for each in operation.get("parameters", ()) if each["in"] != "path"}
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
    for name in re.findall(r"#/components/schemas/(\w+)", json.dumps(body)):
        names |= DOCUMENT["components"]["schemas"][name]["properties"].keys()
    return names - {"rows", "columns"}  # The table itself.


@pytest.mark.parametrize("route", ROUTES, ids=" ".join)
def test_a_call_reaches_each_route_with_each_of_its_options(reached, route):
    assert route in reached, "Add a call to client/aftercast/calls."
    assert options_of(ROUTES[route]) - reached[route] == set(), "Run `make client`."


def test_the_types_are_those_of_the_services_schemas():
    check = [sys.executable, ROOT / "scripts/generate-client-types", "--check"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_both_clients_and_the_manual_have_every_call():
    manual = (ROOT / "docs/client.md").read_text()
    assert [name for name in CALLS if not hasattr(AsyncClient, name) or f"`{name}(" not in manual] == []
