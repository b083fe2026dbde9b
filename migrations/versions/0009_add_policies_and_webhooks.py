"""Add policies, background jobs and webhooks"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "policies",
        *_required(sa.BigInteger(), "model_id"),
        *_required(sa.Text(), "policy"),
        _belongs_to("policies", "model"),
        sa.PrimaryKeyConstraint("model_id", name=op.f("policies_pk")),
    )
    op.create_table(
        "jobs",
        *_required(sa.BigInteger(), "model_id"),
        *_required(_NAME, "kind"),
        *_required(sa.BigInteger(), "claim", "holder", "held_until", "seen"),
        sa.Column("due_at", sa.BigInteger()),
        *_required(sa.Text(), "state"),
        _belongs_to("jobs", "model"),
        sa.PrimaryKeyConstraint("model_id", "kind", name=op.f("jobs_pk")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "webhooks",
        *_required(sa.BigInteger().with_variant(sa.Integer(), "sqlite"), "id"),
        *_required(sa.Text(), "url", "secret", "types"),
        sa.Column("model", _NAME),
        *_required(sa.BigInteger(), "created_at", "failed_attempts", "given_up"),
        sa.PrimaryKeyConstraint("id", name=op.f("webhooks_pk")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "deliveries",
        *_required(sa.BigInteger(), "webhook_id", "event_id", "attempts"),
        *(sa.Column(name, sa.BigInteger()) for name in ("attempted_at", "due_at", "status")),
        sa.Column("error", sa.Text()),
        _belongs_to("deliveries", "webhook"),
        sa.ForeignKeyConstraint(["event_id"], ["events.id"], name=op.f("deliveries_event_id_fk")),
        sa.PrimaryKeyConstraint("webhook_id", "event_id", name=op.f("deliveries_pk")),
        sqlite_with_rowid=False,
    )
    op.create_index("deliveries_due_at_index", "deliveries", ["webhook_id", "due_at", "event_id"])


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _belongs_to(table: str, owner: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        [f"{owner}_id"], [f"{owner}s.id"], name=op.f(f"{table}_{owner}_id_fk"), ondelete="CASCADE"
    )
