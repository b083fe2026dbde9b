"""Link predictions to their subjects"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    for table, key, values in (
        ("subjects", sa.Column("subject", name, nullable=False), ("report", "members")),
        ("subject_pages", sa.Column("page", sa.BigInteger(), nullable=False), ("links", "names")),
    ):
        op.create_table(
            table,
            sa.Column("model_id", sa.BigInteger(), nullable=False),
            key,
            *(sa.Column(value, sa.LargeBinary(), nullable=False) for value in values),
            sa.ForeignKeyConstraint(["model_id"], ["models.id"], name=op.f(f"{table}_model_id_fk"), ondelete="CASCADE"),
            sa.PrimaryKeyConstraint("model_id", key.name, name=op.f(f"{table}_pk")),
            sqlite_with_rowid=table != "subjects",
        )
