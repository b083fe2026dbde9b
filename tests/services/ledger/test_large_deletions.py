"""Deleting, pruning and erasing take many transactions, and remove what one would."""

import pytest
from sqlalchemy import func, select

from app.storage import models
from app.storage.db import deletion
from app.storage.db.database import Database
from app.storage.db.sql import given
from app.storage.db.tables import subjects
from tests.faults.rig import eventually, spawned, sql
from tests.support.server import ok, serving

ROWS = 18_000
LATER = {"until": "2100-01-01", "force": "true"}

pytestmark = pytest.mark.slow


def settle(api, ref, ids, error, **options):
    rows = [{"id": row, "x": row, "shop": f"s{row % 3}"} for row in ids]
    entries = api.predict(ref, rows, **options)
    api.report(ref.partition(":")[0], {entry["id"]: entry["prediction"] + error for entry in entries})


def counts(api, name):
    result = api.performance(name)
    return result["predictions"], result["metrics"]["mspe"], result["pending_actuals"], result["rows_refused"]


def test_a_version_an_erasure_and_pruning_each_take_just_their_own_rows(api):
    name = api.line()
    api.line(3, name, live=True)
    for version, ids in ((1, range(ROWS)), (2, range(ROWS, ROWS + 9000)), (1, range(-5, 0))):
        settle(api, f"{name}:{version}", ids, version)
    api.predict(f"{name}:1", [{"id": f"bad-{row}", "x": None} for row in range(2500)], on_error="skip")
    api.report(name, {f"early-{row}": 1 for row in range(4500)})
    path = f"/v1/models/{name}/predictions"

    assert api.delete(f"/v1/models/{name}:1?force=true").status_code == 204
    assert counts(api, name) == (9000, 4, 4500, 0)
    assert ok(api.delete(path, params={"where": "shop:s1"}))["deleted"] == 3000
    left = api.read_all(f"models/{name}/predictions", limit=1000)
    assert [int(entry["id"]) for entry in left] == [row for row in range(ROWS, ROWS + 9000) if row % 3 != 1]
    pruned = ok(api.delete(path, params=LATER | {"keep_totals": "true"}))
    assert (pruned["deleted"], pruned["deleted_pending_actuals"]) == (6000, 4500)
    assert counts(api, name) == (6000, 4, 0, 0)
    assert not any(entry.get("replayed") for entry in api.predict(name, [{"id": row, "x": -1} for row in (0, ROWS)]))


def test_a_step_is_bounded_in_rows_and_in_bytes_and_a_deleted_model_leaves_no_row(server, api):
    name, other = api.line(), api.line()
    database = Database(server.database)
    sizes = [10] * 2500 + [deletion.STEP_BYTES * 2] + [deletion.STEP_BYTES // 3] * 4
    rows = deletion.StepwiseDelete(subjects, subjects.c.model_id == given("model"), "subject")
    with database.write() as tx:
        own, others = (models.find(tx, each).id for each in (name, other))
        for model_id in (own, others):
            stored = [(model_id, f"{at:05}", b"", bytes(size)) for at, size in enumerate(sizes)]
            tx.raw.many(subjects.insert(), stored)
        assert list(iter(lambda: rows.step(tx, model=own), 0)) == [2000, 500, 1, 3, 1]
        assert tx.value(select(func.count()).where(subjects.c.model_id == others)) == len(sizes)
    database.close()
    api.delete(f"/v1/models/{other}").raise_for_status()
    eventually(lambda: not sql(server.database, f"SELECT 1 FROM models WHERE id = {others}"))
    assert not sql(server.database, f"SELECT 1 FROM subjects WHERE model_id = {others}")


def test_a_few_rows_for_large_subjects_are_written_by_a_worker():
    with serving() as server:
        api, name = server.api, server.api.line()
        for subject in range(24):
            api.predict(name, [{"s": subject, "x": 1}] * 5000, subject_column="s")
        assert not spawned(server)
        api.predict(name, [{"s": subject, "x": 1} for subject in range(24)], subject_column="s")
        assert spawned(server)
        actuals = [{"s": subject, "actual": 5} for subject in range(24)]
        assert ok(api.post(f"/v1/models/{name}/actuals?subject_column=s", json=actuals))["matched"] == 24
        assert counts(api, name) == (24 * 5001, 9, 0, 0)
