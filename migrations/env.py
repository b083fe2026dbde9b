"""Alembic's entry point. The service passes its connection; the `alembic` command uses AFTERCAST_DATABASE."""

from alembic import context
from sqlalchemy import Connection

from app.settings import Settings
from app.storage.db import automation_tables, redo_log, summary_tables  # noqa: F401
from app.storage.db.engines import open_engine
from app.storage.db.migrate import version_table
from app.storage.db.tables import metadata


def run(connection: Connection) -> None:
    table = version_table(connection)
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True, version_table=table)
    with context.begin_transaction():
        context.run_migrations()


if given := context.config.attributes.get("connection"):
    run(given)
else:
    with open_engine(Settings().database).begin() as opened:
        run(opened)
