"""Summaries outlast a restart, go with their rows, and take bounded room and work."""

import threading
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from app.schemas.ledger import PruneOptions
from app.schemas.monitoring import DriftOptions, PerformanceOptions
from app.services.automation import summary_job
from app.services.erasure.erasure import erase_matching
from app.services.ledger.retention import prune
from app.services.models import models
from app.services.monitoring import version_status
from app.services.monitoring.drift import drift
from app.services.monitoring.performance import performance
from app.services.summaries import codec, store
from app.services.views.overview import overview
from app.storage import models as stored_models
from app.storage.db.summary_tables import summaries, summary_kinds, watched_reports

pytestmark = pytest.mark.slow


def report(shop, context=None, **options):
    return performance(context or shop.context, shop.name, PerformanceOptions(**options))


def stored(shop, table=summaries):
    with shop.context.database.read() as tx:
        return tx.rows(select(table))


def is_stored(shop, text):
    return any(text.encode() in row.data for row in stored(shop))


def opened(shop, response="y", rows=4_000):
    shop.open(response)
    return shop.serve(shop.rows(rows))


@pytest.mark.parametrize("response", ["y", "won"])
def test_a_ledger_that_nobody_has_read_is_warm_after_a_restart(shop, response):
    opened(shop, response, 6_000)
    shop.restart()
    shop.run_job()
    shop.restart()
    for options in ({}, {"by": "version"}, {"every": "day"}, {"every": "week"}):
        assert report(shop, **options)["metrics"]["n"] == 6_000
    assert drift(shop.context, shop.name, DriftOptions())["n"] == 6_000
    assert [each.model.scored for each in version_status.of_models(shop.context)] == [6_000]
    assert overview(shop.context, "", 0, 10).totals["predictions"] == 6_000
    assert shop.reads == 0
    assert shop.run_job() == 0


@pytest.mark.parametrize("response", ["y", "won"])
def test_a_report_that_was_asked_for_once_is_kept_up_to_date(shop, response):
    opened(shop, response)
    report(shop, by="w")
    shop.context.summaries.flush()
    shop.restart()
    shop.serve(shop.rows(2_000))
    shop.run_job()
    shop.restart()
    assert [group["key"] for group in report(shop, by="w")["groups"]] == [1, 2, 3]
    assert shop.reads == 0

    shop.context.summaries.flush()
    shop.world.wait(hours=36 * 24)
    shop.serve(shop.rows(10))
    shop.run_job()
    assert stored(shop, watched_reports) == []


@pytest.mark.parametrize("spread", [1, 4])
def test_the_alarm_reads_little_again_after_its_first_actual_comes_last(shop, spread):
    shop.open("y")
    ids = shop.serve(shop.rows(1), answered=0)
    shop.serve(shop.rows(300))
    shop.serve(shop.rows(19_700, spread))
    before = drift(shop.context, shop.name, DriftOptions())
    shop.context.summaries.flush()
    shop.restart()
    shop.world.report(shop.name, ids, [0])
    after = drift(shop.context, shop.name, DriftOptions())
    assert (after["n"], after["status"]) == (20_001, "ok" if spread == 1 else "alarm") == (20_001, before["status"])
    assert shop.reads < 30, "of 79 partitions"


@pytest.mark.parametrize("removal", ["erase", "prune", "version", "model"])
def test_a_value_goes_with_its_rows_even_where_a_replica_is_about_to_store_it(shop, removal):
    shop.open("y")
    shop.serve(shop.rows(5).assign(store="acme"))
    shop.world.fit(shop.training, "y ~ x", shop.name, live=True)
    shop.serve(shop.rows(4_000))
    late = shop.replica()
    report(shop, by="store")
    report(shop, late, by="store")
    shop.context.summaries.flush()
    assert is_stored(shop, "acme")
    if removal == "erase":
        erase_matching(shop.context, shop.name, PruneOptions(where=["store:acme"]))
    elif removal == "prune":
        prune(shop.context, shop.name, PruneOptions(until=shop.start + timedelta(hours=1)))
        assert is_stored(shop, "north")
    else:
        models.delete(shop.context, f"{shop.name}:1" if removal == "version" else shop.name, force=True)
        stored_models.sweep(shop.context.database)
    assert not is_stored(shop, "acme")
    late.summaries.flush()
    assert not is_stored(shop, "acme")


def test_the_aucs_of_a_pruned_ledger_read_only_what_has_changed(shop):
    opened(shop, "won", 10_000)
    kinds = {}, {"by": "version"}, {"every": "day"}, {"every": "day", "by": "version"}
    before = [report(shop, **options) for options in kinds]
    prune(shop.context, shop.name, PruneOptions(until=shop.start + timedelta(hours=20), keep_totals=True))
    for options, old in zip(kinds, before, strict=True):
        new = report(shop, **options)
        for one, other in zip([old, *old["groups"]], [new, *new["groups"]], strict=True):
            bound = other["metrics"]["auc_error"] or 0
            assert one["metrics"]["auc"] == pytest.approx(other["metrics"]["auc"], abs=bound + 1e-12)
    shop.serve(shop.rows(1))
    for options in kinds:
        shop.reads = 0
        report(shop, **options)
        assert shop.reads < 8, "of 33 partitions"


def test_another_release_uses_none_of_the_summaries_and_replaces_them(shop, monkeypatch):
    opened(shop)
    shop.run_job()
    before, expected = {row.kind for row in stored(shop)}, report(shop, every="day")
    monkeypatch.setattr(codec, "method", lambda: "later")
    shop.restart()
    assert report(shop, shop.replica(), every="day") == expected
    assert shop.reads >= 16
    shop.run_job()
    after = {row.kind for row in stored(shop)}
    assert len(after) == len(before)
    assert after.isdisjoint(before)
    assert {row.kind for row in stored(shop, summary_kinds)} == after


def test_a_summary_that_cannot_be_read_is_worked_out_again(shop):
    opened(shop)
    expected = report(shop, by="store")
    shop.context.summaries.flush()
    with shop.context.database.write() as tx:
        assert tx.run(update(summaries), data=b"\x92\xa7unknown\x01")
    shop.restart()
    assert report(shop, by="store") == expected


def test_the_least_used_kinds_make_room_and_long_unused_ones_go(shop, monkeypatch):
    opened(shop)
    monkeypatch.setattr(store, "BASE_BYTES", 600_000)
    monkeypatch.setattr(store, "BYTES_PER_ROW", 0)
    for zone in ("Asia/Kolkata", "Asia/Kathmandu", "Australia/Eucla", "America/St_Johns", "Asia/Kabul"):
        shop.world.wait(hours=25)
        report(shop, every="hour", tz=zone)
        shop.context.summaries.flush()
        assert 0 < sum(row.size for row in stored(shop)) <= 600_000
    assert len(stored(shop, watched_reports)) < 5
    shop.restart()
    assert (report(shop, every="hour", tz="Asia/Kabul")["predictions"], shop.reads) == (4_000, 0)
    shop.world.wait(hours=36 * 24)
    shop.context.summaries.evict(1)
    assert stored(shop) == stored(shop, summary_kinds) == []


def test_a_busy_process_gets_through_a_round_in_short_slices(shop, monkeypatch):
    opened(shop, "won")
    monkeypatch.setattr(summary_job, "SHORT_SLICE", 0)
    assert shop.run_job(is_busy=lambda: True) > 16
    shop.restart()
    assert report(shop, every="day")["metrics"]["auc"] > 0.7
    assert shop.reads == 0


def test_a_few_new_rows_wait_for_the_next_round(shop):
    opened(shop)
    shop.run_job()
    shop.restart()
    shop.serve(shop.rows(1))
    shop.run_job()
    assert shop.reads == 0
    shop.world.wait(hours=1)
    shop.run_job()
    shop.restart()
    assert (report(shop)["predictions"], shop.reads) == (4_001, 0)


def test_a_report_waits_for_no_writer_and_a_warm_one_writes_nothing(shop, monkeypatch):
    opened(shop)
    found = []
    with shop.context.database.write() as tx:
        stored_models.lock(tx, 1)
        reader = threading.Thread(target=lambda: found.append(report(shop, by="store")))
        reader.start()
        reader.join(60)
        assert found
    shop.context.summaries.flush()
    shop.restart()
    monkeypatch.setattr(shop.context.database, "write", pytest.fail)
    assert report(shop, by="store") == found[0]
    shop.context.summaries.flush()
