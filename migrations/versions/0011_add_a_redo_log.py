"""Add a redo log for large writes"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "redo_log",
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("model_id", "number")),
        sa.Column("statement", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name=op.f("redo_log_model_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model_id", "number", name=op.f("redo_log_pk")),
    )
