"""The front page and a scrape among many small models."""

import asyncio
from types import SimpleNamespace

import pytest

from app.schemas.ledger import PruneOptions
from app.services.automation import scheduler
from app.services.erasure.erasure import erase_matching
from app.services.ledger.snapshot import LedgerSnapshot, snapshots_of
from app.services.monitoring import version_status
from app.services.views.overview import overview
from app.storage import models
from app.storage.db.transaction import RawCursor, Transaction

pytestmark = pytest.mark.slow


def add_models(shop, count):
    for _ in range(count):
        shop.open("y")
        shop.serve(shop.rows(30))


def read_all(shop):
    return overview(shop.context, "", 0, 1), list(version_status.of_models(shop.context))


def test_models_that_are_read_together_find_the_same_summaries_as_alone(shop):
    add_models(shop, 2)
    erase_matching(shop.context, shop.name, PruneOptions(where=["store:north"]))
    shop.open("y")
    shop.serve(shop.rows(30), subject_column="store", answered=0)
    with shop.context.database.read() as tx:
        rows = models.page(tx, "", 10)
        together = [(each.lookup.epoch, each.has_subjects) for each in snapshots_of(shop.context, tx, rows)]
        alone = [LedgerSnapshot(shop.context, tx, row) for row in rows]
        assert together == [(each.lookup.epoch, each.has_subjects) for each in alone]
    assert len(set(together)) == 3


def test_unchanged_models_take_no_query_of_their_own_on_postgres(shop, monkeypatch):
    statements, counts = [], []
    for kind in RawCursor, Transaction:
        monkeypatch.setattr(kind, "_execute", lambda *given, run=kind._execute: statements.append(1) or run(*given))
    for _ in range(2):
        add_models(shop, 3)
        read_all(shop)
        statements.clear()
        read_all(shop)
        counts.append(len(statements))
    # On SQLite, each of the two reads looks for each model's redo log.
    assert counts[1] - counts[0] == (6 if shop.context.database.embedded else 0)


def test_an_idle_service_works_out_the_statuses_after_a_start(shop, monkeypatch):
    monkeypatch.setattr(scheduler, "WARMED_AT_ONCE", 2)
    monkeypatch.setattr(scheduler, "POLL_SECONDS", 0)
    add_models(shop, 5)
    before = list(version_status.of_models(shop.context))
    shop.restart()
    asyncio.run(scheduler.Scheduler(SimpleNamespace(context=shop.context, jobs=0))._warm_statuses())
    shop.reads = 0
    assert list(version_status.of_models(shop.context)) == before
    assert shop.reads == 0
