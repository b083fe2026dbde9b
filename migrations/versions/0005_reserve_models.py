"""Let a large write reserve its model"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "reservations",
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("model_id", "token", "lease_until")),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name=op.f("reservations_model_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model_id", name=op.f("reservations_pk")),
        sqlite_with_rowid=False,
    )
