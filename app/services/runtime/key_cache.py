"""The API keys as this process last read them."""

import asyncio
from contextlib import suppress
from functools import partial

from app.errors import Unavailable
from app.services.keys import Keyring
from app.services.runtime.executor import Executor

IDLE_REFRESH_SECONDS = 5


class KeyCache:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._read = partial(Keyring, executor.context.settings, executor.context.database)
        self.keyring = self._read()

    async def refresh(self) -> Keyring:
        """Only SQLite is near enough to be asked from the event loop."""
        embedded = self._executor.context.database.embedded
        self.keyring = self._read() if embedded else await self._executor.single_flight("keys", self._read)
        return self.keyring

    async def keep_recent(self) -> None:
        """Also in an idle process, as /metrics goes by the last keys read while the database is down."""
        while True:
            await asyncio.sleep(IDLE_REFRESH_SECONDS)
            with suppress(Unavailable):
                await self.refresh()
