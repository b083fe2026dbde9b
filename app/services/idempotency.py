"""`Idempotency-Key`: a retry gets the first reply, and does nothing again."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from app.errors import Conflict, Invalid, Problem, quoted
from app.storage import idempotency
from app.storage.db.database import Database
from app.storage.db.transaction import Transaction


class Reply(NamedTuple):
    """The answer to a write, in its final bytes, as it is kept for retries."""

    body: bytes
    status: int = 200
    media_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()

    def json(self) -> Any:
        return msgspec.json.decode(self.body)


class IdempotencyKey(NamedTuple):
    """A key, whose it is, and the hash of the request that carried it."""

    owner: str
    key: str
    request_hash: str


def json_reply(value: object, status: int = 200, headers: tuple[tuple[str, str], ...] = ()) -> Reply:
    return Reply(msgspec.json.encode(value), status, "application/json", headers)


def first_reply(database: Database, retry: IdempotencyKey | None) -> Reply | None:
    """Asked before any work is done."""
    if retry is None:
        return None
    with database.read() as tx:
        return kept_reply(tx, retry)


def once(tx: Transaction, retry: IdempotencyKey | None, write: Callable[[], Reply]) -> Reply:
    """Commits the key with its write. A refused request keeps neither."""
    return write() if retry is None else each_once(tx, [retry], lambda: [write()])[0]


def each_once(tx: Transaction, retries: Sequence[IdempotencyKey], write: Callable[[], list[Reply]]) -> list[Reply]:
    """For requests that share one write. Where there are several, a key that is in use refuses them all."""
    with tx.savepoint(Problem):
        for retry in sorted(retries):
            while not idempotency.claim(tx, *retry):
                if len(retries) > 1:
                    raise Conflict("idempotency_key_in_use", "These requests must be tried apart.")
                if kept := kept_reply(tx, retry):
                    return [kept]
        written = write()
        for retry, reply in zip(retries, written, strict=True):
            idempotency.keep(tx, retry.owner, retry.key, msgspec.msgpack.encode(reply))
        return written


def kept_reply(tx: Transaction, retry: IdempotencyKey) -> Reply | None:
    kept = idempotency.find(tx, retry.owner, retry.key)
    if kept is None:
        return None
    if kept[0] != retry.request_hash:
        raise Invalid(
            "idempotency_key_reused",
            f"The Idempotency-Key {quoted(retry.key)} was used with another path, query or body. Use a new key.",
        )
    return msgspec.msgpack.decode(kept[1], type=Reply)
