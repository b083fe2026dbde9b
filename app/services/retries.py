"""`Idempotency-Key`: a retry gets the first reply, and does nothing again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from app.errors import Invalid, Problem, quoted
from app.storage import replies
from app.storage.database import Database
from app.storage.transaction import Transaction


class Reply(NamedTuple):
    """The answer to a write, in its final bytes, as it is kept for retries."""

    body: bytes
    status: int = 200
    media_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()

    def json(self) -> Any:
        return msgspec.json.decode(self.body)


class Retry(NamedTuple):
    """A key, whose it is, and the hash of the request that carried it."""

    owner: str
    key: str
    request_hash: str


def json_reply(value: object, status: int = 200, headers: tuple[tuple[str, str], ...] = ()) -> Reply:
    return Reply(msgspec.json.encode(value), status, "application/json", headers)


def first_reply(database: Database, retry: Retry | None) -> Reply | None:
    """Asked before any work is done."""
    if retry is None:
        return None
    with database.read() as tx:
        return _kept(tx, retry)


def once(tx: Transaction, retry: Retry | None, write: Callable[[], Reply]) -> Reply:
    """Commits the key with its write. A refused request keeps neither."""
    if retry is None:
        return write()
    with tx.savepoint(Problem):
        while not replies.claim(tx, *retry):
            if kept := _kept(tx, retry):
                return kept
        reply = write()
        replies.keep(tx, retry.owner, retry.key, msgspec.msgpack.encode(reply))
        return reply


def _kept(tx: Transaction, retry: Retry) -> Reply | None:
    kept = replies.find(tx, retry.owner, retry.key)
    if kept is None:
        return None
    if kept[0] != retry.request_hash:
        raise Invalid(
            "idempotency_key_reused",
            f"The Idempotency-Key {quoted(retry.key)} was used with another path, query or body. Use a new key.",
        )
    return msgspec.msgpack.decode(kept[1], type=Reply)
