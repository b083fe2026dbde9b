"""Datasets by name. Their rows are in `segments`."""

from typing import NamedTuple

from sqlalchemy import Text, delete, insert, select, update

from app.storage.db.sql import given, insert_or_skip, now
from app.storage.db.tables import datasets
from app.storage.db.transaction import Transaction


class DatasetRow(NamedTuple):
    id: int
    name: str | None
    rows: int
    created_at: int
    description: str


_THIS = datasets.c.id == given("dataset")
_BY_ID = select(datasets).where(_THIS)
_BY_NAME = select(datasets).where(datasets.c.name == given("name", Text))
_NAME = select(datasets.c.name).where(_THIS)
_PAGE = select(datasets).where(datasets.c.name > given("after", Text)).order_by(datasets.c.name).limit(given("count"))
_CREATE = insert_or_skip(datasets)
_CREATE_HIDDEN = insert(datasets).returning(datasets.c.id)
_LOCK = update(datasets).where(_THIS).values(rows=datasets.c.rows).returning(*datasets.c)
_CHANGE = update(datasets).where(_THIS)
_DELETE = delete(datasets).where(_THIS)


def find(tx: Transaction, name: str) -> DatasetRow | None:
    return next(map(DatasetRow._make, tx.rows(_BY_NAME, name=name)), None)


def by_id(tx: Transaction, dataset_id: int) -> DatasetRow | None:
    return next(map(DatasetRow._make, tx.rows(_BY_ID, dataset=dataset_id)), None)


def name_of(tx: Transaction, dataset_id: int) -> str | None:
    name: str | None = tx.value(_NAME, dataset=dataset_id)
    return name


def page(tx: Transaction, after: str, count: int) -> list[DatasetRow]:
    return list(map(DatasetRow._make, tx.rows(_PAGE, after=after, count=count)))


def create(tx: Transaction, name: str, rows: int, description: str) -> DatasetRow | None:
    """None when the name is taken."""
    created = tx.run(_CREATE[tx.dialect], name=name, rows=rows, created_at=now(), description=description)
    return find(tx, name) if created else None


def create_hidden(tx: Transaction, rows: int, description: str) -> int:
    return int(tx.value(_CREATE_HIDDEN, rows=rows, created_at=now(), description=description))


def lock(tx: Transaction, dataset_id: int) -> DatasetRow | None:
    return next(map(DatasetRow._make, tx.rows(_LOCK, dataset=dataset_id)), None)


def grow(tx: Transaction, dataset_id: int, rows: int, description: str) -> None:
    tx.run(_CHANGE, dataset=dataset_id, rows=rows, description=description)


def remove(tx: Transaction, dataset_id: int) -> None:
    """Its segments are left to `dataset_chunks.sweep`."""
    tx.run(_DELETE, dataset=dataset_id)
