"""The dashboard's sessions, which expire by the database's clock."""

from sqlalchemy import Text, delete, insert, select

from app.storage.db.sql import DatabaseTime, given
from app.storage.db.tables import sessions
from app.storage.db.transaction import Transaction

_THIS = sessions.c.token_hash == given("which", Text)
_EXPIRED = sessions.c.expires_at < DatabaseTime()
_CREATE = insert(sessions).values(expires_at=DatabaseTime() + given("lifetime"))
_FIND = select(sessions.c.signature).where(_THIS, ~_EXPIRED)
_END = delete(sessions).where(_THIS)
_SWEEP = delete(sessions).where(_EXPIRED)


def create(tx: Transaction, token_hash: str, signature: str, seconds: int) -> None:
    tx.run(_SWEEP)
    tx.run(_CREATE, token_hash=token_hash, signature=signature, lifetime=seconds * 1_000_000)


def signature_of(tx: Transaction, token_hash: str) -> str | None:
    signature: str | None = tx.value(_FIND, which=token_hash)
    return signature


def end(tx: Transaction, token_hash: str) -> None:
    tx.run(_END, which=token_hash)
