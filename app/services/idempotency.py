"""`Idempotency-Key`: a write commits with its result, which a retry gets instead of writing again."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from app.errors import Conflict, Invalid, Problem, quoted
from app.services.runtime.context import Context
from app.services.runtime.spooled_body import SpooledBody
from app.storage import idempotency
from app.storage.db.transaction import Transaction
from app.storage.idempotency import StoredReply

T = TypeVar("T")

# The media type of a kept reply that is one line of JSON, and then a CSV file.
JSON_THEN_CSV = "application/vnd.aftercast.json-then-csv"


class Reply(NamedTuple):
    """A result as a transport has rendered it. That of a prediction or an actual is stored in this form."""

    body: bytes | SpooledBody
    status: int = 200
    media_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()


class IdempotencyKey(NamedTuple):
    """A key, whose it is, and the hash of the request that carried it. `sent_hash` is that of its bytes as sent.

    `model` is the one in the request's path, if any. An erasure searches that model's replies.
    """

    owner: str
    key: str
    request_hash: str
    sent_hash: str = ""
    model: str = ""


def stored_result(context: Context, key: IdempotencyKey | None) -> Any:
    """What `write_once` gave for this key before, or None. It is asked before any work is done."""
    if key is None:
        return None
    with context.database.read() as tx:
        reply = stored_reply(tx, key)
    return reply and msgspec.json.decode(bytes(reply.body))


def write_once(tx: Transaction, key: IdempotencyKey | None, write: Callable[[], T]) -> T:
    """Commits the key with its write, whose result is a JSON document. A request that fails stores neither."""
    if key is None:
        return write()
    (reply,) = write_batch_once(tx, [key], lambda: [Reply(msgspec.json.encode(write()))])
    result: T = msgspec.json.decode(bytes(reply.body))
    return result


def write_batch_once(tx: Transaction, keys: Sequence[IdempotencyKey], write: Callable[[], list[Reply]]) -> list[Reply]:
    """For requests that share one write. Where there are several, a key that is in use fails them all."""
    with tx.savepoint(Problem):
        for key in sorted(keys):
            while not idempotency.claim(tx, key.owner, key.key, key.request_hash, key.model):
                if len(keys) > 1:
                    raise Conflict("idempotency_key_in_use", "These requests must be tried apart.")
                if reply := stored_reply(tx, key):
                    return [reply]
        replies = write()
        for key, reply in zip(keys, replies, strict=True):
            idempotency.save(tx, key.owner, key.key, StoredReply(bytes(reply.body), *reply[1:]))
        return replies


def stored_reply(tx: Transaction, key: IdempotencyKey) -> Reply | None:
    found = idempotency.find(tx, key.owner, key.key)
    if found is None:
        return None
    request_hash, stored = found
    if stored is None:
        detail = f"The request with the Idempotency-Key {quoted(key.key)} was carried out, and its reply has since been"
        raise Conflict("reply_erased", f"{detail} erased with some of its rows. Nothing was done again.")
    if request_hash not in (key.request_hash, key.sent_hash):
        raise Invalid(
            "idempotency_key_reused",
            f"The Idempotency-Key {quoted(key.key)} was used with another path, query or body. Use a new key.",
        )
    return Reply(stored.body, stored.status, stored.media_type, stored.headers)
