"""The first reply to each `Idempotency-Key`, kept for a day."""

from collections.abc import Iterator

import msgspec
from sqlalchemy import Text, delete, insert, select, true, tuple_, update

from app.storage.db.database import Database
from app.storage.db.deletion import StepwiseDelete
from app.storage.db.sql import DatabaseTime, given, insert_or_skip
from app.storage.db.tables import replies, reply_pieces, reservations
from app.storage.db.transaction import Transaction

TTL_MICROSECONDS = 24 * 3600 * 1_000_000
PIECE_BYTES = 2**19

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
_ANY_EXPIRED = select(replies.c.created_at).where(_EXPIRED).limit(1)
_SWEEP = StepwiseDelete(replies, true(), "created_at", "owner", "key", below=_EXPIRED, rows=1000)

_PIECE = reply_pieces.c
_OF_KEY = (_PIECE.owner == given("whose", Text)) & (_PIECE.key == given("which", Text))
_OF_WRITE = _OF_KEY & (_PIECE.token == given("write"))
_ADD_PIECE = insert(reply_pieces)
_PIECES = select(_PIECE.data).where(_OF_WRITE).order_by(_PIECE.start)
_DROP_PIECES = delete(reply_pieces).where(_OF_KEY)
_DROP_PIECE = delete(reply_pieces).where(_OF_WRITE, _PIECE.start == given("at"))
_LOOSE_PIECES = select(*_PIECE["owner", "key", "token", "start"]).where(
    _PIECE.token.not_in(select(reservations.c.token)),
    ~select(replies.c.key).where(replies.c.owner == _PIECE.owner, replies.c.key == _PIECE.key).exists(),
)


class StoredReply(msgspec.Struct, array_like=True, omit_defaults=True):
    """Stored as a MessagePack array, in this order. Where `pieces` has a token, the body is in those pieces."""

    body: bytes
    status: int
    media_type: str
    headers: tuple[tuple[str, str], ...]
    pieces: int | None = None


def find(tx: Transaction, owner: str, key: str) -> tuple[str, StoredReply | None] | None:
    """The hash of the request that used the key, and its reply: None once that has been erased."""
    rows = tx.raw.rows(_GET, whose=owner, which=key)
    return (rows[0][0], _decoded(tx, owner, key, rows[0][1])) if rows else None


def _decoded(tx: Transaction, owner: str, key: str, data: bytes | None) -> StoredReply | None:
    reply = None if data is None else msgspec.msgpack.decode(data, type=StoredReply)
    if reply and reply.pieces is not None:
        reply.body = b"".join([piece for (piece,) in tx.raw.rows(_PIECES, whose=owner, which=key, write=reply.pieces)])
    return reply


def of_model(tx: Transaction, model: str, since: int) -> Iterator[tuple[str, str, StoredReply | None]]:
    """The owner, the key and the reply of each request to this model from a time on."""
    after = {"time": since, "whose": "", "which": ""}
    while rows := tx.rows(_OF_MODEL, name=model, **after):
        yield from ((owner, key, _decoded(tx, owner, key, data)) for _, owner, key, data in rows)
        after = dict(zip(after, rows[-1][:3], strict=True))


def forget_reply(tx: Transaction, owner: str, key: str) -> None:
    tx.run(_SAVE, whose=owner, which=key, reply=None, request_hash="")
    tx.run(_DROP_PIECES, whose=owner, which=key)


def remove(tx: Transaction, owner: str, key: str) -> None:
    tx.run(_REMOVE, whose=owner, which=key)
    tx.run(_DROP_PIECES, whose=owner, which=key)


def claim(tx: Transaction, owner: str, key: str, request_hash: str, model: str = "") -> bool:
    """False when the key is in use. Postgres first waits for a rival that has claimed it and not yet committed."""
    tx.raw.run(_FREE, whose=owner, which=key)
    return bool(tx.raw.run(_CLAIM[tx.dialect], owner=owner, key=key, request_hash=request_hash, model=model))


def save(tx: Transaction, owner: str, key: str, reply: StoredReply) -> None:
    tx.raw.run(_SAVE, whose=owner, which=key, reply=msgspec.msgpack.encode(reply))


def save_piece(tx: Transaction, owner: str, key: str, token: int, start: int, piece: bytes) -> None:
    tx.raw.run(_ADD_PIECE, owner=owner, key=key, token=token, start=start, data=piece)


def sweep_pieces(database: Database) -> None:
    """Erases those whose reply has expired, or whose write ended unfinished. Only SQLite has any."""
    with database.read() as tx:
        loose = tx.raw.rows(_LOOSE_PIECES)
    for owner, key, token, start in loose:
        with database.write() as tx:
            tx.raw.run(_DROP_PIECE, whose=owner, which=key, write=token, at=start)
        database.yield_lock()


def sweep(database: Database) -> None:
    if database.embedded:
        sweep_pieces(database)
    while True:
        with database.read() as tx:
            if not tx.rows(_ANY_EXPIRED):
                return
        with database.write() as tx:
            _SWEEP.step(tx)
        database.yield_lock()
