"""New databases, empty or migrated. The real migrations make one of each kind, and the rest are its copies."""

import tempfile
from functools import cache
from pathlib import Path

from tests.support.postgres import new_database


def _migrated(url):
    from app.storage.db.database import Database
    from app.storage.db.migrate import migrate

    database = Database(url)
    try:
        migrate(database)
    finally:
        database.close()
    return url


@cache
def _sqlite_template():
    with tempfile.TemporaryDirectory() as folder:
        _migrated(f"sqlite:///{folder}/template.db")
        return Path(folder, "template.db").read_bytes()


@cache
def _postgres_template(server_url):
    return _migrated(new_database(server_url)).rpartition("/")[2]


def migrated_sqlite(folder):
    path = Path(folder, "test.db")
    path.touch(mode=0o600)
    path.write_bytes(_sqlite_template())
    return f"sqlite:///{path}"


class SqliteFiles:
    kind = "sqlite"

    def __init__(self, folders):
        self._folders = folders

    def __call__(self):
        return f"sqlite:///{self._folders.mktemp('database')}/test.db"

    def migrated(self):
        return migrated_sqlite(self._folders.mktemp("database"))


class OnPostgres:
    kind = "postgres"

    def __init__(self, server_url):
        self._url = server_url

    def __call__(self):
        return new_database(self._url)

    def migrated(self):
        return new_database(self._url, template=_postgres_template(self._url))
