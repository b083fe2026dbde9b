"""How a call is written once for both clients: as a generator that yields what it needs done, and does no I/O itself.

`Client` carries the steps out as they come and `AsyncClient` awaits them. Each sends the result back into the
generator, or throws the exception into it.
"""

from collections.abc import Callable, Coroutine, Generator
from dataclasses import dataclass
from functools import update_wrapper, wraps
from types import MethodType
from typing import IO, Any, Concatenate, Generic, Literal, ParamSpec, Protocol, TypeVar, cast, overload

import httpx

from aftercast.files import Stream
from aftercast.listings import AsyncListing, Listing

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(slots=True)
class Send:
    """One try of a request. The body of a successful reply goes to `sink` where there is one, and else is read."""

    method: str
    url: httpx.URL
    headers: dict[str, str]
    body: bytes | Stream | None
    sink: IO[bytes] | None


@dataclass(slots=True)
class Sleep:
    seconds: float


@dataclass(slots=True)
class Compute:
    """Work that would hold up an event loop."""

    function: Callable[[], Any]


Steps = Generator[Send | Sleep | Compute, Any, T]


def computed(function: Callable[[], T]) -> Steps[T]:
    return cast(T, (yield Compute(function)))


@dataclass
class Pages(Generic[T]):
    """A list that comes a page at a time. `following` gives the next page's items, and None after the last.

    `first_page` is filled with that page's other fields.
    """

    following: Callable[[], Steps[list[T] | None]]
    first_page: dict[str, Any]


class Blocking(Protocol):
    _awaited: Literal[False]


class Awaiting(Protocol):
    _awaited: Literal[True]


class _Method:
    """Gives each client a method that hands what the function returns to one of that client's own."""

    runner: str

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)  # type: ignore[arg-type]
        runner = self.runner

        @wraps(function)
        def blocking(client: Any, /, *arguments: Any, **options: Any) -> Any:
            return getattr(client, runner)(function(client, *arguments, **options))

        self.blocking = self.awaited = blocking

    def bind(self, client: Any, owner: Any) -> Any:
        method = self.awaited if getattr(owner, "_awaited", False) else self.blocking
        return method if client is None else MethodType(method, client)


class call(_Method, Generic[P, T]):
    """Makes a method that returns `Steps[T]` give a `T` on `Client`, and a coroutine of one on `AsyncClient`."""

    runner = "_run"

    def __init__(self, function: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        super().__init__(function)

        # A real coroutine function, as mocks and task groups look for one.
        @wraps(function)
        async def awaited(client: Any, /, *arguments: Any, **options: Any) -> Any:
            return await self.blocking(client, *arguments, **options)

        self.awaited = awaited

    @overload
    def __get__(self, client: Blocking, owner: Any) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: Awaiting, owner: Any) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Any, owner: Any) -> Any:
        return self.bind(client, owner)


class listing(_Method, Generic[P, T]):
    """Makes a method that returns `Pages[T]` give an iterator on `Client`, and an async one on `AsyncClient`."""

    runner = "_iterate"

    def __init__(self, function: Callable[Concatenate[Any, P], Pages[T]]) -> None:
        super().__init__(function)

    @overload
    def __get__(self, client: Blocking, owner: Any) -> Callable[P, Listing[T]]: ...
    @overload
    def __get__(self, client: Awaiting, owner: Any) -> Callable[P, AsyncListing[T]]: ...
    def __get__(self, client: Any, owner: Any) -> Any:
        return self.bind(client, owner)
