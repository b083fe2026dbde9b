"""SQLAlchemy's execution and the driver's cursor, within one transaction."""

from contextlib import closing

import pytest
from sqlalchemy import insert, select
from sqlalchemy.exc import IntegrityError

from app.storage.db.database import Database
from app.storage.db.migrate import migrate
from app.storage.db.tables import datasets, probes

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


def test_a_failed_statement_does_not_quote_its_parameters(opened):
    with pytest.raises(IntegrityError) as failure, opened.write() as tx:
        for _ in range(2):
            tx.run(insert(datasets), name="twice", rows=0, created_at=0, description="private")
    assert "private" not in str(failure.value)
