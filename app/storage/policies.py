"""Each model's policy, as JSON."""

from sqlalchemy import select

from app.storage.db.automation_tables import policies
from app.storage.db.sql import given, upsert
from app.storage.db.transaction import Transaction

_GET = select(policies.c.policy).where(policies.c.model_id == given("model"))
_PUT = upsert(policies)


def find(tx: Transaction, model_id: int) -> str:
    """With none stored, the policy that asks for nothing."""
    return str(tx.value(_GET, model=model_id) or "{}")


def save(tx: Transaction, model_id: int, policy: str) -> None:
    tx.run(_PUT[tx.dialect], model_id=model_id, policy=policy)
