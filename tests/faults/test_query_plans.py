from tests.faults.rig import eventually, sql
from tests.support.postgres import new_database
from tests.support.server import serving

ROWS = 5_000


def test_postgres_looks_ids_up_by_key_however_stale_its_statistics_are(postgres_url):
    """A plan that reads all of a model's ids, and seeks each in the request's list, takes hours on a million."""
    database = new_database(postgres_url)
    with serving(database) as server:
        api, old, new = server.api, server.api.line(), server.api.line()
        sql(database, "ALTER TABLE caller_ids SET (autovacuum_enabled = false)")
        api.predict(old, [{"id": 0, "x": 1}])
        sql(database, "ANALYZE")
        for _ in range(15):
            api.report(old, {0: 1})
        api.predict(new, [{"id": key, "x": 1} for key in range(ROWS)])
        for key in range(5):
            assert api.report(new, {key: 1})["matched"] == 1
    # A session hands in its counts as it ends.
    sessions = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'aftercast'"
    eventually(lambda: not sql(database, sessions))
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'caller_ids'"
    assert 0 < sql(database, read)[0][0] < 100
