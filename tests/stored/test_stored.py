"""What each release has stored opens whole in this one, and gives the same answers."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.support.server import PROGRAMS, ROOT, environment, ok, serving

DUMPS = sorted(Path(__file__).parent.glob("*.sql"))
# The changelog says that these have widened: the errors behind them are heavy-tailed.
WIDENED = {
    "0001 models/plain/performance?every=month.metrics.mspe_interval",
    "0001 models/plain/performance?by=version.metrics.mspe_interval",
}


def restore(dump, database):
    """For Postgres, the schema of the dump's revision is built by the migrations, and the rows are copied over."""
    on_sqlite = database.startswith("sqlite")
    with closing(sqlite3.connect(database.removeprefix("sqlite:///") if on_sqlite else ":memory:")) as source:
        source.executescript(dump.read_text(encoding="utf-8"))
        if on_sqlite:
            return
        (revision,) = source.execute("SELECT version_num FROM alembic_version").fetchone()
        subprocess.run(
            [PROGRAMS / "alembic", "upgrade", revision], cwd=ROOT, env=environment(database=database), check=True
        )
        names = [name for (name,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        with psycopg.connect(database) as target:
            target.execute("SET session_replication_role = replica")
            for name in set(names) - {"alembic_version", "sqlite_sequence"}:
                for row in source.execute(f"SELECT * FROM {name}"):
                    target.execute(f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(row))})", row)
            for name, last in source.execute("SELECT name, seq FROM sqlite_sequence"):
                target.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", (name, last))


def assert_holds(then, now, place):
    """A later release may add fields, and another processor may round differently."""
    if place in WIDENED:
        assert now[0] <= then[0] * (1 + 1e-8) and then[1] < now[1], place
    elif isinstance(then, dict):
        for key, value in then.items():
            assert_holds(value, now[key], f"{place}.{key}")
    elif isinstance(then, list):
        for index, pair in enumerate(zip(then, now, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-8, abs=1e-10) if isinstance(then, float) else then), place


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_a_stored_database_gives_the_same_answers_and_goes_on(dump, database):
    restore(dump, database)
    head, *exchanges = map(json.loads, dump.with_suffix(".jsonl").read_text().splitlines())
    keys = head["throwaway_keys"]
    with serving(database) as server, server.client(keys["valid"]) as api, server.client(keys["revoked"]) as revoked:
        assert [client.get("/v1/models").status_code for client in (server.api, revoked)] == [401, 401]
        for exchange in exchanges:
            method, path, body = exchange["ask"]
            if path == "evaluations" and "actuals" in body:  # The changelog's step, for a replay of every row.
                body = {"since": "1900-01-01"} | body
            answer = ok(api.request(method, f"/v1/{path}", json=body))
            assert_holds(exchange["answer"], answer, f"{dump.stem} {path}")
            for entry in answer["items"] if path.endswith("/predictions") and method == "GET" else ():
                assert api.read(f"{path}/{entry['id']}") == entry
        api.predict("plain", [{"id": "early", "a": 1, "b": 1}])
        assert api.read("models/plain/predictions/early")["actual"] == 21
        assert ok(api.post("/v1/models/plain/refit"), 201)["version"] == 3
