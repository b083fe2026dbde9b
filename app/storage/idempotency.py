"""The first reply to each `Idempotency-Key`, kept for a day."""

from collections.abc import Iterator

import msgspec
from sqlalchemy import Text, delete, select, tuple_, update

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
_REMOVE = delete(replies).where(_THIS)
# Replies that were stored before they had a `model` may be any model's.
_OF_MODEL = (
    select(*replies.c["created_at", "owner", "key", "reply"])
    .where(
        (replies.c.model == given("name", Text)) | replies.c.model.is_(None),
        replies.c.created_at >= given("time"),
        tuple_(*replies.c["created_at", "owner", "key"])
        > tuple_(given("time"), given("whose", Text), given("which", Text)),
    )
    .order_by(*replies.c["created_at", "owner", "key"])
    .limit(100)
)
_OLDEST = select(replies.c.created_at).where(_EXPIRED).order_by(replies.c.created_at).limit(1000)
_SWEEP = delete(replies).where(replies.c.created_at <= given("until"))


class StoredReply(msgspec.Struct, array_like=True):
    """Stored as a MessagePack array, in this order."""

    body: bytes
    status: int
    media_type: str
    headers: tuple[tuple[str, str], ...]


def find(tx: Transaction, owner: str, key: str) -> tuple[str, StoredReply | None] | None:
    """The hash of the request that used the key, and its reply: None once that has been erased."""
    rows = tx.raw.rows(_GET, whose=owner, which=key)
    return (rows[0][0], _decoded(rows[0][1])) if rows else None


def _decoded(data: bytes | None) -> StoredReply | None:
    return None if data is None else msgspec.msgpack.decode(data, type=StoredReply)


def of_model(tx: Transaction, model: str, since: int) -> Iterator[tuple[str, str, StoredReply | None]]:
    """The owner, the key and the reply of each request to this model from a time on."""
    after = {"time": since, "whose": "", "which": ""}
    while rows := tx.rows(_OF_MODEL, name=model, **after):
        yield from ((owner, key, _decoded(data)) for _, owner, key, data in rows)
        after = dict(zip(after, rows[-1][:3], strict=True))


def forget_reply(tx: Transaction, owner: str, key: str) -> None:
    tx.run(_SAVE, whose=owner, which=key, reply=None, request_hash="")


def remove(tx: Transaction, owner: str, key: str) -> None:
    tx.run(_REMOVE, whose=owner, which=key)


def claim(tx: Transaction, owner: str, key: str, request_hash: str, model: str = "") -> bool:
    """False when the key is in use. Postgres first waits for a rival that has claimed it and not yet committed."""
    tx.raw.run(_FREE, whose=owner, which=key)
    return bool(tx.raw.run(_CLAIM[tx.dialect], owner=owner, key=key, request_hash=request_hash, model=model))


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
