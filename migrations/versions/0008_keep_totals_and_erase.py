"""Keep the totals of pruned predictions, note erasures and loads of history, and tie keys and replies to a model"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    _create("history_loads", keys=["stop"], numbers=["first", "at"])
    _create("pruned_totals", keys=["version", "write_counter"], numbers=[], has_data=True)
    _create("pruned_alarms", keys=["version"], numbers=[], has_data=True)
    _create("erasures", keys=[], numbers=["write_counter"])
    for table in ("replies", "api_keys"):
        op.add_column(table, sa.Column("model", sa.Text().with_variant(sa.Text(collation="C"), "postgresql")))


def _create(table: str, keys: list[str], numbers: list[str], has_data: bool = False) -> None:
    op.create_table(
        table,
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("model_id", *keys, *numbers)),
        *([sa.Column("data", sa.LargeBinary(), nullable=False)] if has_data else []),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name=op.f(f"{table}_model_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model_id", *keys, name=op.f(f"{table}_pk")),
        sqlite_with_rowid=has_data,
    )
