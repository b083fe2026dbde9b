"""Postgres as people have it: shared, restricted, pooled, and named by any URL that libpq takes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote, urlsplit

import pytest
from sqlalchemy import text

from app.storage.db.database import Database
from app.storage.db.migrate import migrate
from app.storage.db.postgres import connection_parameters
from tests.faults.rig import sql
from tests.support.postgres import free_port, new_database
from tests.support.programs import pgbouncer
from tests.support.server import aftercast, new_name, serving

SETTINGS = "SELECT current_setting('synchronous_commit'), current_setting('lock_timeout'), current_setting('jit')"


@pytest.fixture
def url(postgres_url):
    return new_database(postgres_url)


def refusal(database):
    done = aftercast("serve", "--port", free_port(), database=database)
    assert done.returncode in (1, 3) and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def migrated_revision(url, table="alembic_version"):
    with closing(Database(url)) as opened:
        migrate(opened)
        with opened.read() as tx:
            return tx.value(text(f"SELECT version_num FROM {table}"))


def test_a_role_that_may_not_create_tables_is_told_what_to_grant(url):
    role = new_name()
    sql(url, f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
    sql(url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    theirs = f"postgresql://{role}:secret@{url.partition('@')[2]}"
    assert "GRANT CREATE ON SCHEMA public" in refusal(theirs)
    sql(url, f"GRANT CREATE ON SCHEMA public TO {role}")
    assert migrated_revision(theirs)


@pytest.mark.parametrize(
    ("query", "cause"),
    [("ssl=true", "SSL"), ("pgbouncer=true", '"pgbouncer"'), ("connect_timeout=soon", "connect_timeout")],
)
def test_a_parameter_that_cannot_be_met_is_named(url, query, cause):
    said = refusal(f"{url}?{query}")
    assert cause in said and urlsplit(url).password not in said


def test_a_wrong_password_is_not_called_a_passing_outage(url):
    said = refusal(url.replace(f":{urlsplit(url).password}@", ":mistaken@"))
    assert "password authentication failed" in said and "Try again" not in said and "mistaken" not in said


def test_a_database_in_latin1_is_refused_at_the_start(url):
    name = new_name()
    sql(url, f"CREATE DATABASE {name} ENCODING LATIN1 TEMPLATE template0")
    assert "LATIN1" in refusal(f"{url.rpartition('/')[0]}/{name}")


@pytest.mark.parametrize("theirs", ["3f2a9c1b7d4e", "0001"])
def test_another_applications_alembic_version_is_left_alone(url, theirs):
    sql(url, f"CREATE TABLE alembic_version AS SELECT '{theirs}'::TEXT AS version_num")
    with ThreadPoolExecutor(2) as replicas:
        started = replicas.map(lambda _: aftercast("keys", "list", database=url), range(2))
        assert [each.returncode for each in started] == [0, 0]
    assert migrated_revision(url, "aftercast_version")
    assert sql(url, "SELECT * FROM alembic_version") == [(theirs,)]


def test_another_applications_table_of_the_same_name_needs_a_schema_of_our_own(url):
    sql(url, "CREATE TABLE models (theirs INT)")
    assert '"models" already exists. Give Aftercast a database or a schema' in refusal(url)
    sql(url, "CREATE SCHEMA aftercast")
    assert migrated_revision(f"{url}?options=-csearch_path%3Daftercast", "aftercast.alembic_version")


def test_several_hosts_are_tried_in_turn(url):
    assert migrated_revision(url.replace("@", f"@127.0.0.1:{free_port()},"))


def test_a_socket_is_named_as_the_host_or_in_the_query(url):
    parts, ((folder,),) = urlsplit(url), sql(url, "SHOW unix_socket_directories")
    start = f"postgres://{parts.username}:{parts.password}@"
    assert migrated_revision(f"{start}{quote(folder, safe='')}:{parts.port}{parts.path}")
    assert migrated_revision(f"{start}{parts.path}?host={folder}&port={parts.port}")


@pytest.mark.parametrize(("written", "meant"), [("a/b?c", "a/b?c"), ("100%", "100%"), ("a%40b", "a@b"), ("a:b", "a:b")])
def test_a_password_need_not_be_escaped(written, meant):
    found = connection_parameters(f"postgresql+psycopg://me@corp:{written}@db:5/name")
    assert [found[key] for key in ("user", "password", "host", "port", "dbname")] == [
        "me@corp",
        meant,
        "db",
        "5",
        "name",
    ]


def test_the_settings_hold_in_each_transaction_through_a_pooler_and_do_not_outlast_it(url):
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    with pgbouncer(url) as pooled:
        for address in (url, pooled):
            with closing(Database(address)) as opened:
                for _ in range(8):
                    with opened.write() as first, opened.write() as second, opened.read() as third:
                        assert {tuple(tx.rows(text(SETTINGS))[0]) for tx in (first, second, third)} == {
                            ("on", "30s", "off")
                        }
        assert [sql(pooled, SETTINGS) for _ in range(3)] == [sql(url, SETTINGS)] * 3


def test_the_whole_loop_works_through_pgbouncer_in_transaction_mode(url):
    with pgbouncer(url) as pooled, serving(pooled) as server:
        api = server.api
        name = api.fit([{"x": x, "y": 2 * x + x % 2} for x in range(20)], "y ~ x")["name"]

        def loop(key):
            api.predict(name, [{"id": key, "x": key}])
            assert api.report(name, {key: 1})["matched"] == 1
            return api.performance(name)

        with ThreadPoolExecutor(8) as callers:
            list(callers.map(loop, range(100)))
        assert api.performance(name)["predictions"] == len(api.read_all(f"models/{name}/predictions")) == 100
