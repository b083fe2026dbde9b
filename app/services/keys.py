"""API keys: making and revoking them, and telling whose a key is."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from app.columns import time_text
from app.errors import Conflict, NotFound, quoted
from app.services.automation import events
from app.services.names import NAME, check_name
from app.settings import Settings
from app.storage import keys
from app.storage.db.database import Database

Scope = Literal["predict", "read", "admin"]

# How long a process goes by the keys that it last read.
CACHE_SECONDS = 0.5


class Caller(NamedTuple):
    """`owner` tells one key's `Idempotency-Key`s from another's. Events name the caller by `name`, else by that."""

    owner: str
    scopes: frozenset[str]
    name: str = ""
    # The one model that the key reaches, by name.
    model: str | None = None

    def may(self, scope: Scope) -> bool:
        return scope in self.scopes or "admin" in self.scopes


LOCAL = Caller("local", frozenset({"admin"}))


class KeyReport(TypedDict):
    name: str
    scopes: list[str]
    model: str | None
    created_at: str
    revoked_at: str | None


class Keyring:
    """The keys at one moment. `required` is true once any key has been made, and `callers` is by hash."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.expires = time.monotonic() + CACHE_SECONDS
        with database.read() as tx:
            stored = keys.every(tx)
        self.required = bool(stored or settings.api_key)
        self.callers = {
            key.hash: Caller(str(key.id), frozenset(key.scopes.split()), key.name, key.model)
            for key in stored
            if key.revoked_at is None
        }
        if settings.api_key:
            self.callers[hashed(settings.api_key.get_secret_value().strip().encode())] = Caller(
                "environment", LOCAL.scopes
            )

    def caller(self, key: bytes) -> Caller | None:
        return self.callers.get(hashed(key))


def create(
    database: Database, name: str, scopes: Iterable[Scope], reason: str | None = None, model: str | None = None
) -> str:
    """Gives the key, which is never shown again. When this returns, every process knows it."""
    check_name(name)
    if model is not None:
        check_name(model)
    key, held = f"ac_{secrets.token_hex(24)}", sorted(set(scopes))
    with database.write() as tx:
        if not keys.create(tx, name, hashed(key.encode()), " ".join(held), model):
            raise Conflict("key_exists", f"There is a key named {name} already. Revoke it, or use another name.")
        text = f"The key {name} was made, for {', '.join(held)}{f' on {model} alone' if model else ''}."
        events.record(
            tx, "key.created", text, events.Author(LOCAL.owner, reason), key=name, scopes=held, only_model=model
        )
    time.sleep(CACHE_SECONDS)
    return key


def revoke(database: Database, name: str, reason: str | None = None) -> None:
    """When this returns, no process takes the key."""
    with database.write() as tx:
        if not (NAME.fullmatch(name) and keys.revoke(tx, name)):
            raise NotFound("unknown_key", f"No key named {quoted(name)} is in use. `aftercast keys list` shows them.")
        events.record(tx, "key.revoked", f"The key {name} was revoked.", events.Author(LOCAL.owner, reason), key=name)
    time.sleep(CACHE_SECONDS)


def listing(database: Database) -> list[KeyReport]:
    with database.read() as tx:
        stored = keys.every(tx)
    return [
        {
            "name": key.name,
            "scopes": key.scopes.split(),
            "model": key.model,
            "created_at": time_text(key.created_at),
            "revoked_at": None if key.revoked_at is None else time_text(key.revoked_at),
        }
        for key in stored
    ]


def hashed(key: bytes) -> str:
    """A key is 192 random bits, so a fast hash is enough, and a lookup's timing tells nothing about it."""
    return hashlib.sha256(key).hexdigest()
