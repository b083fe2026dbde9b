import pytest

from tests.faults.rig import eventually, sql
from tests.support.postgres import new_database
from tests.support.server import serving

ROWS = 5_000


def rows_read(database, table):
    # A session hands in its counts as it ends.
    sessions = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'aftercast'"
    eventually(lambda: not sql(database, sessions))
    return sql(database, f"SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = '{table}'")[0][
        0
    ]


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
    assert 0 < rows_read(database, "caller_ids") < 100


@pytest.mark.parametrize("known", [0, 3])
def test_postgres_looks_early_actuals_up_by_id_and_not_by_their_index_of_times(postgres_url, known):
    """While the table is tiny the two cost the same, and that plan would be kept."""
    database = new_database(postgres_url)
    with serving(database) as server:
        api, new = server.api, server.api.line()
        sql(database, "ALTER TABLE pending_actuals SET (autovacuum_enabled = false)")
        for _ in range(known):
            api.report(api.line(), {0: 1})
        sql(database, "ANALYZE")
        for start in range(0, 3000, 100):
            assert api.report(new, dict.fromkeys(range(start, start + 100), 1))["pending"] == 100
        api.report(new, dict.fromkeys(range(10), 2))
    assert 0 < rows_read(database, "pending_actuals") < 10_000
