"""Keep a large reply for an Idempotency-Key in pieces"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "reply_pieces",
        *(sa.Column(name, _NAME, nullable=False) for name in ("owner", "key")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("token", "start")),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("owner", "key", "token", "start", name=op.f("reply_pieces_pk")),
    )
