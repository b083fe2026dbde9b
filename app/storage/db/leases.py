"""Work in progress is leased by the database's clock, so that what a dead process left can be cleared."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from app.errors import Problem
from app.storage.db.database import Database
from app.storage.db.sql import DatabaseTime
from app.storage.db.transaction import Transaction

LEASE_SECONDS = 15
LEASE_END = DatabaseTime() + LEASE_SECONDS * 1_000_000


@contextmanager
def renewing(
    database: Database, renew: Callable[[Transaction], object], seconds: int = LEASE_SECONDS
) -> Iterator[None]:
    """Keeps a lease alive while the block runs. The holder learns of a lost lease when it next writes."""
    done = threading.Event()

    def heartbeat() -> None:
        while not done.wait(seconds / 5):
            with suppress(Problem), database.write() as tx:
                renew(tx)

    threading.Thread(target=heartbeat, name="lease", daemon=True).start()
    try:
        yield
    finally:
        done.set()
