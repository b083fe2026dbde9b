"""Each test that takes `connect` or `client` runs on both clients."""

import inspect
from contextlib import ExitStack
from functools import partial

import httpx
import pytest
from anyio.from_thread import start_blocking_portal

from aftercast import AsyncClient, Client
from tests.support.server import new_name


class Awaited:
    """An `AsyncClient` on another thread's event loop, to be called like a `Client`."""

    def __init__(self, client, portal):
        self.client, self.portal = client, portal

    def __getattr__(self, name):
        method = getattr(self.client, name)

        async def collect(*arguments, **options):
            return iter([item async for item in method(*arguments, **options)])

        awaitable = method if inspect.iscoroutinefunction(method) else collect
        return lambda *arguments, **options: self.portal.call(partial(awaitable, *arguments, **options))


@pytest.fixture(params=["sync", "async"])
def connect(request, service):
    """Makes a client. `through` is a function of each request that stands in for the network."""
    with ExitStack() as stack:

        def connect(url=service.url, through=None, **options):
            kind, http = (Client, httpx.Client) if request.param == "sync" else (AsyncClient, httpx.AsyncClient)
            options = {"warn": False} | options
            client = kind(url, http=through and http(transport=httpx.MockTransport(through)), **options)
            if kind is Client:
                return stack.enter_context(client)
            portal = stack.enter_context(start_blocking_portal())
            return Awaited(stack.enter_context(portal.wrap_async_context_manager(client)), portal)

        yield connect


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture(scope="session")
def houses(service, sales):
    """Makes a model of the first 200 sales, and gives its name."""
    dataset = service.api.upload(sales[:200].to_dict("records"))
    return lambda **options: service.api.fit(dataset, "price ~ sqft + age + region", new_name(), **options)["name"]
