"""API keys, as hashes. A revoked key stays, so that revoking the last one does not open the service."""

from typing import NamedTuple

from sqlalchemy import Text, select, update

from app.storage.db.sql import given, insert_or_skip, now
from app.storage.db.tables import api_keys
from app.storage.db.transaction import Transaction


class KeyRow(NamedTuple):
    id: int
    name: str
    hash: str
    scopes: str
    created_at: int
    revoked_at: int | None
    model: str | None


_ALL = select(api_keys).order_by(api_keys.c.id)
_CREATE = insert_or_skip(api_keys)
_REVOKE = update(api_keys).where(api_keys.c.name == given("key", Text), api_keys.c.revoked_at.is_(None))


def every(tx: Transaction) -> list[KeyRow]:
    return list(map(KeyRow._make, tx.raw.rows(_ALL)))


def create(tx: Transaction, name: str, key_hash: str, scopes: str, model: str | None = None) -> bool:
    """False when a key of that name is in use."""
    return bool(tx.run(_CREATE[tx.dialect], name=name, hash=key_hash, scopes=scopes, created_at=now(), model=model))


def revoke(tx: Transaction, name: str) -> bool:
    return bool(tx.run(_REVOKE, key=name, revoked_at=now()))
