"""Dashboard sessions. The browser holds a random token, and the database its hash.

A session names its key by an HMAC of the key's hash under the token. So it ends when the key is revoked or
AFTERCAST_API_KEY changes, and the database alone is no help in guessing that key.
"""

import hmac
import secrets
from typing import NamedTuple

from app.services.keys import Caller, Keyring, hashed
from app.services.runtime.context import Context
from app.storage import sessions

LIFETIME_SECONDS = 12 * 3600


class Session(NamedTuple):
    token: str
    signature: str

    def caller(self, keyring: Keyring) -> Caller | None:
        """None once its key is no longer in use."""
        callers = keyring.callers.items()
        return next((caller for key_hash, caller in callers if _sign(self.token, key_hash) == self.signature), None)


def start(context: Context, key: str, replaced: str) -> str:
    """Gives the token. `replaced` is the one that the browser had before."""
    token = secrets.token_hex(24)
    with context.database.write() as tx:
        sessions.end(tx, hashed(replaced.encode()))
        sessions.create(tx, hashed(token.encode()), _sign(token, hashed(key.encode())), LIFETIME_SECONDS)
    return token


def find(context: Context, token: str) -> Session | None:
    with context.database.read() as tx:
        signature = sessions.signature_of(tx, hashed(token.encode()))
    return Session(token, signature) if signature else None


def end(context: Context, token: str) -> None:
    with context.database.write() as tx:
        sessions.end(tx, hashed(token.encode()))


def _sign(token: str, key_hash: str) -> str:
    return hmac.digest(token.encode(), key_hash.encode(), "sha256").hex()
