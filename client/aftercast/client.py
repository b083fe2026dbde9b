"""The two clients. They differ only in how they carry out the steps of a call."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, TypeVar, cast

import httpx

from aftercast.calls.automation import AutomationCalls
from aftercast.calls.datasets import DatasetCalls
from aftercast.calls.ledger import LedgerCalls
from aftercast.calls.metrics import MetricCalls
from aftercast.calls.models import ModelCalls
from aftercast.calls.operations import OperationCalls
from aftercast.calls.predictions import PredictionCalls
from aftercast.connection import new_http, timeouts
from aftercast.files import CHUNK_BYTES, Stream
from aftercast.listings import AsyncListing, Listing
from aftercast.steps import Compute, Pages, Send, Sleep, Steps

T = TypeVar("T")

TIMEOUT_SECONDS = 600
RETRIES = 4
CLEAN_UP_SECONDS = 5


class _Calls(DatasetCalls, ModelCalls, PredictionCalls, LedgerCalls, MetricCalls, AutomationCalls, OperationCalls):
    _extensions: Mapping[str, Any]

    def _request(self, send: Send, defaults: httpx.Headers | None, content: Any) -> httpx.Request:
        """Built here, as httpx's own merging of URLs, headers and cookies takes a third of a call's time."""
        headers = send.headers if defaults is None else httpx.Headers(defaults)
        if defaults is not None:
            headers.update(send.headers)
        return httpx.Request(send.method, send.url, headers=headers, content=content, extensions=self._extensions)


def _is_wanted(send: Send, reply: httpx.Response) -> bool:
    """Whether the reply's body is the table that the sink waits for, and not an error or another server's page."""
    return reply.is_success and reply.headers.get("content-type", "").startswith(send.headers["Accept"])


class Client(_Calls):
    """Calls a running service. Make one and keep it: it holds connections open, and threads may share it.

    `url` and `key` default to AFTERCAST_URL and AFTERCAST_API_KEY. `timeout` is the longest silence in seconds, and
    `retries` how often a request is sent again. `warn` passes replies' warnings on as `AftercastWarning`. `http` is
    an httpx client of your own, for certificates, proxies or headers, which is then yours to close.
    """

    _awaited: Literal[False] = False

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float | None = TIMEOUT_SECONDS,
        retries: int = RETRIES,
        warn: bool = True,
        http: httpx.Client | None = None,
    ) -> None:
        super().__init__(url or (str(http.base_url) if http else None), key, retries, warn)
        self._extensions = {"timeout": timeouts(timeout).as_dict()}
        self._http, self._defaults = http or new_http(httpx.Client, self._url), http.headers if http else None

    def close(self) -> None:
        if self._defaults is None:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps[T]) -> T:
        resume: Any = steps.send
        outcome = None
        while True:
            try:
                step = resume(outcome)
            except StopIteration as end:
                return cast(T, end.value)
            try:
                resume, outcome = steps.send, self._carry_out(step)
            except BaseException as error:
                resume, outcome = steps.throw, error

    def _carry_out(self, step: Send | Sleep | Compute) -> Any:
        if isinstance(step, Sleep):
            return time.sleep(step.seconds)
        if isinstance(step, Compute):
            return step.function()
        content: bytes | Iterable[bytes] | None = step.body.chunks() if isinstance(step.body, Stream) else step.body
        reply = self._http.send(self._request(step, self._defaults, content), stream=True)
        try:
            if step.sink and _is_wanted(step, reply):
                for chunk in reply.iter_bytes():
                    step.sink.write(chunk)
            else:
                reply.read()
        finally:
            reply.close()
        return reply

    def _iterate(self, pages: Pages[T]) -> Listing[T]:
        return Listing(lambda: self._run(pages.following()), pages.first_page)


class AsyncClient(_Calls):
    """`Client` for asyncio: await its calls, and read its lists with `async for`."""

    _awaited: Literal[True] = True

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float | None = TIMEOUT_SECONDS,
        retries: int = RETRIES,
        warn: bool = True,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        super().__init__(url or (str(http.base_url) if http else None), key, retries, warn)
        self._extensions = {"timeout": timeouts(timeout).as_dict()}
        self._http, self._defaults = http or new_http(httpx.AsyncClient, self._url), http.headers if http else None

    async def aclose(self) -> None:
        if self._defaults is None:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, steps: Steps[T], resume: Any = None, outcome: Any = None) -> T:
        resume = resume or steps.send
        while True:
            try:
                step = resume(outcome)
            except StopIteration as end:
                return cast(T, end.value)
            try:
                resume, outcome = steps.send, await self._carry_out(step)
            except Exception as error:
                resume, outcome = steps.throw, error
            except GeneratorExit:
                raise
            except BaseException as cancellation:
                import anyio

                # The call may have something to undo, such as a fit, before it passes the cancellation on.
                with anyio.move_on_after(CLEAN_UP_SECONDS, shield=True):
                    await self._run(steps, steps.throw, cancellation)
                raise

    async def _carry_out(self, step: Send | Sleep | Compute) -> Any:
        import anyio

        if isinstance(step, Sleep):
            return await anyio.sleep(step.seconds)
        if isinstance(step, Compute):
            return await anyio.to_thread.run_sync(step.function)
        content = step.body.chunks_async() if isinstance(step.body, Stream) else step.body
        reply = await self._http.send(self._request(step, self._defaults, content), stream=True)
        try:
            if step.sink and _is_wanted(step, reply):
                async for chunk in reply.aiter_bytes(CHUNK_BYTES):
                    await anyio.to_thread.run_sync(step.sink.write, chunk)
            else:
                await reply.aread()
        finally:
            await reply.aclose()
        return reply

    def _iterate(self, pages: Pages[T]) -> AsyncListing[T]:
        return AsyncListing(lambda: self._run(pages.following()), pages.first_page)
