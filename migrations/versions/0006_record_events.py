"""Record events"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("type", name, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("model", name),
        sa.Column("version", sa.BigInteger()),
        sa.Column("actor", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("events_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index("events_model_index", "events", ["model", "id"])
    op.create_index("events_type_index", "events", ["type", "id"])
    op.create_index("events_at_index", "events", ["at"])
