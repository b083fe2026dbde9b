"""The stored summaries of ledgers. What they hold, and when one is good, is for `services/summaries` to say.

Summaries hold users' values, so none may be added for rows that are being removed. Both sides take `lock` first.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Integer, LargeBinary, Text, bindparam, case, cast, delete, func, select, tuple_

from app.storage.db.database import Database
from app.storage.db.sql import given, now, upsert
from app.storage.db.summary_tables import summaries, summary_kinds, watched_reports
from app.storage.db.tables import datasets, models, partitions, versions
from app.storage.db.transaction import Transaction
from app.storage.models import ModelRow

# The `last` of a summary of all that a model has, which any write puts out of date.
END = 2**40
# A range of summaries is read without the data of those that are larger.
SMALL_BYTES = 2**15
STEP_BYTES = 2**20
_STEP_ROWS = 256
_POSTGRES_LOCK = int.from_bytes(b"asum")


class Row(NamedTuple):
    model_id: int
    kind: str
    level: int
    first: int
    last: int
    size: int
    stamp: bytes
    data: bytes


class KindRow(NamedTuple):
    kind: str
    epoch: str
    used_at: int


class ReportRow(NamedTuple):
    key: str
    request: str
    used_at: int


_S = summaries.c
_MINE = _S.model_id == given("model")
_OF_KIND = _MINE & (_S.kind == given("which", Text))
_OF_LEVEL = _OF_KIND & (_S.level == given("height"))
_GET = select(_S.data).where(_OF_LEVEL, _S.first == given("start"), _S.stamp == given("state", LargeBinary))
_RANGE = select(_S.first, _S.stamp, case((_S.size <= SMALL_BYTES, _S.data))).where(
    _OF_LEVEL, _S.first >= given("start"), _S.first < given("stop")
)
_BYTES = select(func.sum(_S.size)).where(_MINE)
_BYTES_BY_KIND = select(_S.kind, func.sum(_S.size)).where(_MINE).group_by(_S.kind)
_SOME = select(_S.level, _S.first, _S.size).where(_OF_KIND).order_by(_S.level, _S.first).limit(_STEP_ROWS)
_DROP_SOME = delete(summaries).where(_OF_KIND, tuple_(_S.level, _S.first) <= tuple_(given("height"), given("start")))
_DROP_COVERING = delete(summaries).where(_MINE, _S.first <= given("start"), _S.last >= given("stop"))
_PUT, _PUT_KIND, _PUT_REPORT = upsert(summaries), upsert(summary_kinds), upsert(watched_reports)

_MY_KINDS, _MY_REPORTS = summary_kinds.c.model_id == given("model"), watched_reports.c.model_id == given("model")
_KINDS = select(*summary_kinds.c[KindRow._fields]).where(_MY_KINDS).order_by(summary_kinds.c.used_at)
_DROP_KIND = delete(summary_kinds).where(_MY_KINDS, summary_kinds.c.kind == given("which", Text))
_REPORTS = select(*watched_reports.c[ReportRow._fields]).where(_MY_REPORTS).order_by(watched_reports.c.used_at)
_DROP_REPORT = delete(watched_reports).where(_MY_REPORTS, watched_reports.c.key == given("which", Text))

_LOCK = select(func.pg_advisory_xact_lock(cast(_POSTGRES_LOCK, Integer), cast(given("model"), Integer)))
_MODEL = select(models).where(models.c.id == given("model"), models.c.name.is_not(None))
_KEEP_MODEL = _MODEL.with_for_update(read=True, key_share=True)
_CHANGED = select(partitions.c.partition, partitions.c.write_counter).where(
    partitions.c.model_id == given("model"), partitions.c.write_counter > given("since")
)
_WITHOUT_DATASET = select(*versions.c["model_id", "number"]).where(
    versions.c.model_id.in_(bindparam("ids", expanding=True)),
    versions.c.dataset_id.is_not(None),
    ~select(datasets.c.id).where(datasets.c.id == versions.c.dataset_id).exists(),
)


def get(tx: Transaction, model_id: int, kind: str, level: int, first: int, stamp: bytes) -> bytes | None:
    data: bytes | None = tx.raw.value(_GET, model=model_id, which=kind, height=level, start=first, state=stamp)
    return data


def between(
    tx: Transaction, model_id: int, kind: str, level: int, start: int, stop: int
) -> dict[int, tuple[bytes, bytes | None]]:
    """By first partition: the stamp, and the data where it is small."""
    rows = tx.raw.rows(_RANGE, model=model_id, which=kind, height=level, start=start, stop=stop)
    return {first: (stamp, data) for first, stamp, data in rows}


def lock(tx: Transaction, model_id: int) -> None:
    """Unlike the model's own lock, this holds up no prediction on Postgres. SQLite has one writer anyway."""
    if tx.dialect == "postgresql":
        tx.raw.rows(_LOCK, model=model_id % 2**31)


def lock_to_add(tx: Transaction, model_id: int) -> ModelRow | None:
    """None once the model has been deleted."""
    lock(tx, model_id)
    return next(map(ModelRow._make, tx.raw.rows(_KEEP_MODEL, model=model_id)), None)


def put(tx: Transaction, rows: Iterable[Row]) -> None:
    """Each one's kind must be marked as used in the same transaction."""
    tx.raw.many(_PUT[tx.dialect], rows)


def total_bytes(tx: Transaction, model_id: int) -> int:
    return int(tx.raw.value(_BYTES, model=model_id) or 0)


def bytes_by_kind(tx: Transaction, model_id: int) -> dict[str, int]:
    return {kind: int(size) for kind, size in tx.raw.rows(_BYTES_BY_KIND, model=model_id)}


def kinds(tx: Transaction, model_id: int) -> list[KindRow]:
    """The least recently used comes first."""
    return list(map(KindRow._make, tx.raw.rows(_KINDS, model=model_id)))


def mark_used(tx: Transaction, model_id: int, epoch: str, used: Iterable[str]) -> None:
    tx.raw.many(_PUT_KIND[tx.dialect], [(model_id, kind, epoch, now()) for kind in sorted(used)])


def drop_covering(tx: Transaction, model_id: int, partition: int = END) -> None:
    """In the transaction that removes rows of this partition, or with none given anything else of the model's."""
    lock(tx, model_id)
    tx.raw.run(_DROP_COVERING, model=model_id, start=0 if partition == END else partition, stop=partition)


def drop_kinds(database: Database, model_id: int, unwanted: Iterable[str]) -> None:
    """In transactions short enough to let predictions through. A kind is listed until its last summary has gone."""
    left = list(unwanted)
    while left:
        with database.write() as tx:
            lock(tx, model_id)
            budget = STEP_BYTES
            while left and budget > 0:
                some = tx.raw.rows(_SOME, model=model_id, which=left[-1])
                if not some:
                    tx.raw.run(_DROP_KIND, model=model_id, which=left.pop())
                    continue
                for place in some:
                    if (budget := budget - max(place[2], STEP_BYTES // _STEP_ROWS)) <= 0:
                        break
                tx.raw.run(_DROP_SOME, model=model_id, which=left[-1], height=place[0], start=place[1])
        database.yield_lock()


def drop_all(database: Database, model_id: int) -> None:
    with database.write() as tx:
        lock(tx, model_id)
        unwanted = [row.kind for row in kinds(tx, model_id)]
    drop_kinds(database, model_id, unwanted)


def reports(tx: Transaction, model_id: int) -> list[ReportRow]:
    """The least recently asked for comes first."""
    return list(map(ReportRow._make, tx.raw.rows(_REPORTS, model=model_id)))


def put_report(tx: Transaction, model_id: int, report: ReportRow) -> None:
    tx.raw.many(_PUT_REPORT[tx.dialect], [(model_id, *report)])


def drop_reports(tx: Transaction, model_id: int, keys: Iterable[str]) -> None:
    for key in keys:
        tx.raw.run(_DROP_REPORT, model=model_id, which=key)


def changed_partitions(tx: Transaction, model_id: int, since: int) -> dict[int, int]:
    """Those that have changed, other than by growing, since the write_counter was this: each with when it last did."""
    return dict(tx.raw.rows(_CHANGED, model=model_id, since=since))


def versions_without_dataset(tx: Transaction, model_ids: Sequence[int]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {model_id: [] for model_id in model_ids}
    for model_id, number in sorted(tx.rows(_WITHOUT_DATASET, ids=model_ids)):
        found[model_id].append(number)
    return found
