"""SQLAlchemy's execution and the driver's cursor, within one transaction."""

import time
from contextlib import closing

import pytest
from sqlalchemy import insert, select
from sqlalchemy.exc import IntegrityError

from app.storage.db.database import MAX_PAUSE, MIN_PAUSE, Database
from app.storage.db.migrate import migrate
from app.storage.db.sql import upsert
from app.storage.db.tables import datasets, models, pending_actuals, probes

ADD, IDS = insert(probes), select(probes.c.id).order_by(probes.c.id)


@pytest.fixture
def opened(database):
    with closing(Database(database)) as opened:
        migrate(opened)
        yield opened


def test_both_ways_of_executing_commit_and_roll_back_together(opened):
    def add(tx, first):
        tx.run(ADD, id=first, probed_at=0)
        tx.raw.run(ADD, id=first + 1, probed_at=0)

    with pytest.raises(IntegrityError), opened.write() as tx:
        add(tx, 1)
        add(tx, 2)
    with opened.write() as tx:
        add(tx, 5)
    with opened.read() as tx:
        assert tx.rows(IDS) == tx.raw.rows(IDS) == [(5,), (6,)]


@pytest.mark.parametrize(("count", "padding"), [(3, 0), (4500, 0), (20, 100_000)])
def test_an_upsert_adds_and_replaces_rows_however_many_and_large(opened, count, padding):
    awkward = ["NULL", "", '{"a,b"}', "\\%s %b", "é 雪"]

    def rows(numbers, time):
        return [
            (1, f"{awkward[n % 5]}{n // 5 or ''}", time + n, bytes([0, n % 256]) * (n % 3 + padding)) for n in numbers
        ]

    first, second = rows(range(count), -1), rows(range(1, count + 1), 2**60)
    with opened.write() as tx:
        tx.run(insert(models), id=1, revision=0, next_version=1, write_counter=0, next_position=0, pending=0)
        for some in first, second:
            tx.raw.many(upsert(pending_actuals)[tx.dialect], iter(some))
    with opened.read() as tx:
        assert sorted(map(tuple, tx.rows(select(pending_actuals)))) == sorted([first[0], *second])


def test_a_failed_statement_does_not_quote_its_parameters(opened):
    with pytest.raises(IntegrityError) as failure, opened.write() as tx:
        for _ in range(2):
            tx.run(insert(datasets), name="twice", rows=0, created_at=0, description="private")
    assert "private" not in str(failure.value)


def test_a_long_read_pauses_only_where_a_prediction_came_meanwhile_and_it_holds_no_lock(opened, monkeypatch):
    def pauses(transaction, resumed):
        with transaction() as tx, monkeypatch.context() as patch:
            patch.setattr(time, "sleep", (slept := []).append)
            opened.yield_processor(tx, resumed)
        return slept

    earlier = time.monotonic() - 1
    assert pauses(opened.read, earlier) == []
    with opened.write(lock_timeout=0):
        pass
    assert pauses(opened.read, earlier) == [MAX_PAUSE]
    assert pauses(opened.write, earlier) == []
    later = time.monotonic()
    time.sleep(2 * MIN_PAUSE)
    assert pauses(opened.read, later) == []
