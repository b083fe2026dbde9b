"""The SQLite that opens the file is the one that we bring."""

import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import insert, select, text

from app.errors import Unavailable
from app.storage.db import sqlite_driver
from app.storage.db.database import Database
from app.storage.db.migrate import migrate
from app.storage.db.tables import datasets

WITHOUT_SQLITE3 = """
import sys
from pathlib import Path
sys.modules["sqlite3"] = sys.modules["_sqlite3"] = None
from app.services import keys, maintenance
from app.settings import Settings
with maintenance.migrated(Settings(database="sqlite:///a.db")) as database:
    keys.create(database, "kept", ["read"])
    maintenance.back_up(Settings(database="sqlite:///a.db"), Path("b.db"))
with maintenance.migrated(Settings(database="sqlite:///b.db")) as database:
    print(keys.listing(database)[0]["name"])
"""


@pytest.fixture
def opened(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/test.db")) as opened:
        migrate(opened)
        yield opened


def test_it_has_the_fix_for_the_write_ahead_log(opened):
    with opened.read() as tx:
        assert tuple(map(int, tx.value(text("SELECT sqlite_version()")).split("."))) >= (3, 51, 3)


def test_migrations_and_backups_never_use_the_systems_sqlite(tmp_path):
    done = subprocess.run([sys.executable, "-c", WITHOUT_SQLITE3], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "kept\n", done.stderr


def test_a_build_on_an_unfixed_sqlite_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_driver, "sqlite_version_info", (3, 51, 2))
    with pytest.raises(Unavailable, match="can lose commits"):
        migrate(Database(f"sqlite:///{tmp_path}/test.db"))


def test_a_result_with_no_rows_has_its_columns_and_erased_rows_are_overwritten(opened, tmp_path):
    with opened.write() as tx:
        assert list(tx.connection.execute(select(datasets.c.name)).keys()) == ["name"]
        assert tx.run(insert(datasets), name="a", rows=0, created_at=0, description="private " * 5000) == 1
    with opened.write() as tx:
        assert [tx.run(datasets.delete()) for _ in range(2)] == [1, 0]
    opened.close()
    assert b"private" not in (tmp_path / "test.db").read_bytes()
