"""When history was loaded. Its entries carry the caller's times, which do not say when they came."""

from sqlalchemy import insert, select

from app.storage.db.sql import given, now
from app.storage.db.tables import history_loads as loads
from app.storage.db.transaction import Transaction

_ADD = insert(loads)
_SINCE = select(loads.c.first, loads.c.stop).where(loads.c.model_id == given("model"), loads.c.at >= given("since"))


def record(tx: Transaction, model_id: int, first: int, stop: int) -> None:
    tx.raw.run(_ADD, model_id=model_id, first=first, stop=stop, at=now())


def since(tx: Transaction, model_id: int, time: int) -> list[tuple[int, int]]:
    """The ranges of positions that were loaded from this time on, ascending."""
    return sorted(tx.raw.rows(_SINCE, model=model_id, since=time))
