"""Backups, and a database from a newer release."""

import subprocess

from app.services.maintenance import migrated
from app.settings import Settings
from tests.faults.callers import Callers
from tests.faults.rig import eventually, filled, loose_segments, outwait_leases, small_disk, sql, sqlite_file
from tests.support.postgres import free_port, new_database, programs
from tests.support.server import aftercast, require, serving


def restored_copy(database, folder):
    """Backs up and restores as the manual says, and gives the copy's URL."""
    if sqlite_file(database):
        done = aftercast("backup", folder / "copy.db", database=database)
        assert done.returncode == 0, done.stderr
        return f"sqlite:///{folder}/copy.db"
    tools, target = require(programs(), "Postgres"), new_database(database)
    subprocess.run([tools / "pg_dump", "--format=custom", "--file", folder / "dump", database], check=True)
    subprocess.run([tools / "pg_restore", "--no-owner", "--dbname", target, folder / "dump"], check=True)
    return target


def test_a_backup_under_load_is_one_moment_of_the_service_and_carries_on_from_there(database, tmp_path):
    with serving(database) as original:
        callers = Callers(original)
        with callers.calling():
            eventually(lambda: callers.actuals and callers.appended)
            before, appended = dict(callers.served), list(callers.appended)
            backup = restored_copy(database, tmp_path)
        name = callers.model
        (later,) = original.api.predict(name, [{"x": 1}])
        ledger = original.api.read_all(f"models/{name}/predictions", limit=10_000)
        assert not callers.counts["503"]

    with serving(backup) as restored:
        api = restored.api
        kept = api.read_all(f"models/{name}/predictions", limit=10_000)
        assert before.keys() <= {entry["id"] for entry in kept}
        for entry, source in zip(kept, ledger, strict=False):
            assert [entry[part] for part in ("id", "inputs", "prediction")] == [
                source[part] for part in ("id", "inputs", "prediction")
            ]
            assert entry["history"] == source["history"][: len(entry["history"])]
        rows = [row["tag"] for row in api.read_all(f"datasets/{callers.log}/rows", limit=10_000)][1:]
        assert rows[: len(appended)] == appended and rows == callers.appended[: len(rows)]

        # The copy gives out the same positions again, and must not take the original's id for one of its own.
        api.settle(name, [{"x": 1}] * (len(ledger) - len(kept) + 1), [3] * (len(ledger) - len(kept) + 1))
        assert api.report(name, {later["id"]: 1})["pending"] == 1
        assert api.post(f"/v1/models/{name}/refit").json()["version"] == 3
        api.upload([{"x": 1}])
        outwait_leases(backup)
        eventually(lambda: not loose_segments(backup))


def test_a_backup_that_fails_leaves_no_file_and_overwrites_none(tmp_path):
    database = f"sqlite:///{tmp_path}/test.db"
    with migrated(Settings(database=database)), small_disk(1) as disk:
        with filled(disk):
            failed = aftercast("backup", disk / "copy.db", database=database)
        assert failed.returncode and "full" in failed.stderr
        assert not list(disk.iterdir())
        (disk / "copy.db").write_text("precious")
        assert aftercast("backup", disk / "copy.db", database=database).returncode
        assert (disk / "copy.db").read_text() == "precious"


def test_a_database_from_a_newer_release_is_refused_and_untouched(database):
    with migrated(Settings(database=database)):
        pass
    sql(database, "UPDATE alembic_version SET version_num = '9999'")
    sql(database, "INSERT INTO segments (first_row, lease_until, chunk_rows) VALUES (0, 1, '[]')")

    def state():
        if path := sqlite_file(database):
            return {file.name: file.read_bytes() for file in path.parent.iterdir()}
        tables = sql(database, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return {table: sql(database, f"SELECT xmin::text, * FROM {table}") for (table,) in tables}

    before = state()
    for command in (["serve", "--port", free_port()], ["keys", "create", "late", "--scope", "read"]):
        refused = aftercast(*command, database=database)
        assert refused.returncode and "newer release" in " ".join(refused.stderr.split())
        assert "Traceback" not in refused.stderr
    assert state() == before
