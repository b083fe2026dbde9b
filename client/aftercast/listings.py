"""Lists that come a page at a time, as iterators."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class _Listing(Generic[T]):
    def __init__(self, first_page: dict[str, str]) -> None:
        self._first_page = first_page
        self._items: Iterator[T] = iter(())

    @property
    def next_changed_since(self) -> str | None:
        """Once a ledger with `changed_since` has been read: the one with which the next sync misses nothing."""
        return self._first_page.get("next_changed_since")


class Listing(_Listing[T], Iterator[T]):
    """Asks for the next page when its items are wanted. After an error, reading on asks for that page again."""

    def __init__(self, following: Callable[[], list[T] | None], first_page: dict[str, str]) -> None:
        super().__init__(first_page)
        self._following = following

    def __next__(self) -> T:
        while True:
            for item in self._items:
                return item
            if (page := self._following()) is None:
                raise StopIteration
            self._items = iter(page)


class AsyncListing(_Listing[T], AsyncIterator[T]):
    """A `Listing` for `async for`."""

    def __init__(self, following: Callable[[], Awaitable[list[T] | None]], first_page: dict[str, str]) -> None:
        super().__init__(first_page)
        self._following = following

    async def __anext__(self) -> T:
        while True:
            for item in self._items:
                return item
            if (page := await self._following()) is None:
                raise StopAsyncIteration
            self._items = iter(page)
