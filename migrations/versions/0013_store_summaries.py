"""Store the summaries of ledgers"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create(
        "summaries",
        ["kind", "level", "first"],
        *_required(_NAME, "kind"),
        *_required(sa.BigInteger(), "level", "first", "last", "size"),
        *_required(sa.LargeBinary(), "stamp", "data"),
    )
    op.create_index("summaries_first_index", "summaries", ["model_id", "first", "last", "size"])
    _create(
        "summary_kinds",
        ["kind"],
        *_required(_NAME, "kind"),
        *_required(sa.Text(), "epoch"),
        *_required(sa.BigInteger(), "used_at"),
        sqlite_with_rowid=False,
    )
    _create(
        "watched_reports",
        ["key"],
        *_required(_NAME, "key"),
        *_required(sa.Text(), "request"),
        *_required(sa.BigInteger(), "used_at"),
    )


def _create(table: str, key: list[str], *columns: sa.Column[Any], **options: Any) -> None:
    op.create_table(
        table,
        *_required(sa.BigInteger(), "model_id"),
        *columns,
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name=op.f(f"{table}_model_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model_id", *key, name=op.f(f"{table}_pk")),
        **options,
    )


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]
