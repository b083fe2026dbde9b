"""Record refused rows, and find the latest pending actuals by an index"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _create(
        "refusals",
        ["version", "time", "write_counter", "number"],
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("version", "time", "write_counter", "number")),
        sa.Column("id_hash", sa.BigInteger()),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("column", sa.Text()),
        sa.Column("bins", sa.LargeBinary(), nullable=False),
    )
    _create("refused_ids", ["hash"], sa.Column("hash", sa.BigInteger(), nullable=False))
    _create(
        "refusal_totals",
        ["version", "hour", "cause"],
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.Column("cause", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
    )
    op.create_index("pending_actuals_recorded_at_index", "pending_actuals", ["model_id", "recorded_at"])


def _create(table: str, key: list[str], *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("model_id", sa.BigInteger(), nullable=False),
        *columns,
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name=op.f(f"{table}_model_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model_id", *key, name=op.f(f"{table}_pk")),
        sqlite_with_rowid=False,
    )
