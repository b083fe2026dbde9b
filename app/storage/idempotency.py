"""The first reply to each `Idempotency-Key`, kept for a day."""

import msgspec
from sqlalchemy import Text, delete, select, update

from app.storage.db.database import Database
from app.storage.db.sql import DatabaseTime, given, insert_or_skip
from app.storage.db.tables import replies
from app.storage.db.transaction import Transaction

TTL_MICROSECONDS = 24 * 3600 * 1_000_000

_THIS = (replies.c.owner == given("whose", Text)) & (replies.c.key == given("which", Text))
_EXPIRED = replies.c.created_at < DatabaseTime() - TTL_MICROSECONDS
_GET = select(replies.c.request_hash, replies.c.reply).where(_THIS, ~_EXPIRED)
_FREE = delete(replies).where(_THIS, _EXPIRED)
_CLAIM = insert_or_skip(replies, created_at=DatabaseTime())
_SAVE = update(replies).where(_THIS)
_OLDEST = select(replies.c.created_at).where(_EXPIRED).order_by(replies.c.created_at).limit(1000)
_SWEEP = delete(replies).where(replies.c.created_at <= given("until"))


class StoredReply(msgspec.Struct, array_like=True):
    """Stored as a MessagePack array, in this order."""

    body: bytes
    status: int
    media_type: str
    headers: tuple[tuple[str, str], ...]


def find(tx: Transaction, owner: str, key: str) -> tuple[str, StoredReply] | None:
    """The hash of the request that used the key, and its reply."""
    rows = tx.raw.rows(_GET, whose=owner, which=key)
    return (rows[0][0], msgspec.msgpack.decode(rows[0][1], type=StoredReply)) if rows else None


def claim(tx: Transaction, owner: str, key: str, request_hash: str) -> bool:
    """False when the key is in use. Postgres first waits for a rival that has claimed it and not yet committed."""
    tx.raw.run(_FREE, whose=owner, which=key)
    return bool(tx.raw.run(_CLAIM[tx.dialect], owner=owner, key=key, request_hash=request_hash))


def save(tx: Transaction, owner: str, key: str, reply: StoredReply) -> None:
    tx.raw.run(_SAVE, whose=owner, which=key, reply=msgspec.msgpack.encode(reply))


def sweep(database: Database) -> None:
    while True:
        with database.read() as tx:
            oldest = tx.rows(_OLDEST)
        if not oldest:
            return
        with database.write() as tx:
            tx.run(_SWEEP, until=oldest[-1][0])
        database.yield_lock()
