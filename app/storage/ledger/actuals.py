"""Every value reported for a prediction, oldest first. The last one counts, NaN marks a withdrawal, `VOID` none.

Reports are kept by page of positions, so that one actual rewrites a few kilobytes and 100,000 write under a thousand
rows. An actual that came before its prediction waits under its id, or under `SUBJECT` and its subject.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import delete, select

from app.columns import Floats, Ints, sorted_parts, sorting_order
from app.storage import models
from app.storage.db.deletion import StepwiseDelete
from app.storage.db.redo_log import RECORD_ROWS
from app.storage.db.sql import Among, JoinedBytes, as_json, as_keys, given, now, upsert
from app.storage.db.tables import actuals, partitions, pending_actuals
from app.storage.db.transaction import Transaction
from app.storage.ledger.blocks import PARTITION_ROWS, by_partition
from app.storage.models import ModelRow

PAGE_ROWS = 128
_PART_ROWS = 20_000
# The value of a prediction that will never have an outcome. A real one is finite.
VOID = np.inf
# No id holds a control character.
SUBJECT = "\x1f"

REPORT = np.dtype([("position", "<i8"), ("actual", "<f8"), ("time", "<i8")])
Reports = NDArray[np.void]

_MINE = actuals.c.model_id == given("model")
_THESE = Among(_MINE, actuals.c.page, "pages")
_GET = select(actuals.c.page, actuals.c.reports).where(_THESE)
# As one value, because the driver waits for the GIL after each row.
_BETWEEN = select(JoinedBytes(actuals.c.reports)).where(_MINE, actuals.c.page.between(given("first"), given("last")))
_PUT = upsert(actuals)
_DROP = delete(actuals).where(_THESE)
_TOUCH = upsert(partitions)
_WRITE_COUNTERS = select(partitions.c.partition, partitions.c.write_counter).where(
    partitions.c.model_id == given("model")
)

_MY_PENDING = pending_actuals.c.model_id == given("model")
_THESE_PENDING = Among(_MY_PENDING, pending_actuals.c.id, "ids")
_GET_PENDING = select(pending_actuals.c.id, pending_actuals.c.reports).where(_THESE_PENDING)
_PUT_PENDING = upsert(pending_actuals)
_DROP_PENDING = delete(pending_actuals).where(_THESE_PENDING)
_PRUNE_PENDING = StepwiseDelete(
    pending_actuals, _MY_PENDING, "recorded_at", "id", below=pending_actuals.c.recorded_at < given("until")
)
_ANY_PENDING = select(pending_actuals.c.id).where(_MY_PENDING, pending_actuals.c.recorded_at < given("until")).limit(1)
_LATEST_PENDING = (
    select(*pending_actuals.c["id", "recorded_at"])
    .where(_MY_PENDING, pending_actuals.c.recorded_at >= given("since"))
    .order_by(pending_actuals.c.recorded_at.desc())
    .limit(given("count"))
)


def between(tx: Transaction, model_id: int, first: int, last: int) -> Reports:
    """The reports on the pages that hold these positions."""
    pages = tx.raw.value(_BETWEEN, model=model_id, first=first // PAGE_ROWS, last=last // PAGE_ROWS)
    return np.frombuffer(pages or b"", REPORT)


def current(reports: Reports, positions: Ints) -> Floats:
    """The value that counts for each position, or NaN."""
    if not len(reports):
        return np.full(len(positions), np.nan)
    if len(reports) > 1 and np.array_equal(reports["position"], positions) and (np.diff(positions) > 0).all():
        return reports["actual"].copy()  # Each was reported once, in order.
    order = np.argsort(reports["position"], kind="stable")
    reported = reports["position"][order]
    last = np.searchsorted(reported, positions, side="right") - 1
    return np.where(reported[last] == positions, reports["actual"][order[last]], np.nan)


def report(tx: Transaction, model_row: ModelRow, positions: Ints, values: Floats) -> Floats:
    """Records the values that differ from those stored, and gives the stored ones. Positions are distinct."""
    pages = _pages(tx, model_row.id, positions)
    before = current(np.frombuffer(b"".join(pages.values()), REPORT), positions)
    changed = (before != values) & ~(np.isnan(before) & np.isnan(values))
    _append(tx, model_row, pages, new_reports(positions[changed], values[changed]))
    return before


def hold(tx: Transaction, model_row: ModelRow, ids: Sequence[str], values: Floats) -> None:
    """Keeps actuals whose predictions have not come yet. Ids are distinct."""
    held = pending_among(tx, model_row.id, ids)
    reports, size, time = new_reports(np.zeros(len(ids), np.int64), values).tobytes(), REPORT.itemsize, now()
    rows = (
        (model_row.id, text, time, held.get(text, b"") + reports[row * size : (row + 1) * size])
        for row in sorting_order(ids)
        if (text := ids[row]) not in held or np.frombuffer(held[text], REPORT)["actual"][-1] != values[row]
    )
    tx.raw.many(_PUT_PENDING[tx.dialect], rows)
    models.count_pending(tx, model_row.id, len(ids) - len(held))


def pending_among(tx: Transaction, model_id: int, ids: Sequence[str]) -> dict[str, bytes]:
    """The reports that wait under any of these ids."""
    return dict(row for some in _in_parts(ids) for row in tx.raw.rows(_GET_PENDING, model=model_id, ids=some))


def take_pending(tx: Transaction, model_row: ModelRow, ids: Sequence[str]) -> dict[str, bytes]:
    taken: dict[str, bytes] = {}
    for some in _in_parts(ids):
        if found := dict(tx.raw.rows(_GET_PENDING, model=model_row.id, ids=some)):
            tx.raw.run(_DROP_PENDING, model=model_row.id, ids=as_keys(found))
            taken |= found
    if taken:
        models.count_pending(tx, model_row.id, -len(taken))
    return taken


def _in_parts(ids: Sequence[str]) -> Iterator[str]:
    """Lists for `Among`, each short enough for one step of a large write."""
    ordered = sorted(ids)
    return (as_json(ordered[start : start + RECORD_ROWS]) for start in range(0, len(ordered), RECORD_ROWS))


def placed(histories: Sequence[bytes], positions: Ints) -> Reports:
    """Each stored history as the reports of its position."""
    reports = np.frombuffer(b"".join(histories), REPORT).copy()
    reports["position"] = np.repeat(positions, [len(history) // REPORT.itemsize for history in histories])
    return reports


def join_pending(
    tx: Transaction, model_row: ModelRow, ids: Sequence[str] | None, positions: Ints, inherited: Reports | None
) -> None:
    """Gives new predictions the actuals that waited for their ids, and those `inherited` from their subjects."""
    reports = np.empty(0, REPORT) if inherited is None else inherited
    if ids and model_row.pending and (waited := list(_waited_for(tx, model_row, ids, positions))):
        reports = np.concatenate([reports, *waited])
        del waited
        if inherited is not None:
            reports = reports[np.argsort(reports["time"], kind="stable")]
    if len(reports) > _PART_ROWS:
        for part in map(reports.take, by_partition(reports["position"]).values()):
            _append(tx, model_row, _pages(tx, model_row.id, part["position"]), part)
    elif len(reports):
        _append(tx, model_row, _pages(tx, model_row.id, reports["position"]), reports)


def _waited_for(tx: Transaction, model_row: ModelRow, ids: Sequence[str], positions: Ints) -> Iterator[Reports]:
    """Takes the reports that wait under these distinct ids. Very many are taken in parts, to bound their memory."""
    if len(ids) > _PART_ROWS:
        for part in sorted_parts(ids, _PART_ROWS):
            yield from _waited_for(tx, model_row, [ids[row] for row in part.data], positions[part])
    elif taken := take_pending(tx, model_row, ids):
        yield placed([taken.get(text, b"") for text in ids], positions)


def latest_pending(tx: Transaction, model_id: int, since: int, count: int) -> list[tuple[str, int]]:
    """The ids of actuals that have no prediction, and when each came, newest first."""
    rows = tx.raw.rows(_LATEST_PENDING, model=model_id, since=since, count=count)
    return [(text.removeprefix(SUBJECT), time) for text, time in rows]


def any_pending(tx: Transaction, model_id: int, until: int) -> bool:
    return tx.value(_ANY_PENDING, model=model_id, until=until) is not None


def pending_page(
    tx: Transaction, model_id: int, start: int, count: int, ids: Sequence[str] | None = None
) -> list[tuple[str, float, int]]:
    """Actuals that have no prediction, newest first: each one's id, last value and time."""
    columns = pending_actuals.c
    query = select(*columns["id", "reports", "recorded_at"]).where(columns.model_id == model_id)
    query = query if ids is None else query.where(columns.id.in_(ids))
    rows = tx.rows(query.order_by(columns.recorded_at.desc(), columns.id.desc()).offset(start).limit(count))
    return [(text, float(np.frombuffer(reports, REPORT)["actual"][-1]), time) for text, reports, time in rows]


def prune_some_pending(tx: Transaction, model_row: ModelRow, until: int) -> int:
    """Says how many it deleted: 0 when none is left."""
    pruned = _PRUNE_PENDING.step(tx, model=model_row.id, until=until)
    models.count_pending(tx, model_row.id, -pruned)
    return pruned


def erase(tx: Transaction, model_row: ModelRow, positions: Ints) -> None:
    pages = _pages(tx, model_row.id, positions)
    reports = np.frombuffer(b"".join(pages.values()), REPORT)
    tx.run(_DROP, model=model_row.id, pages=as_json(list(pages)))
    _append(tx, model_row, {}, reports[~np.isin(reports["position"], positions)])
    touch(tx, model_row, set(np.unique(positions // PARTITION_ROWS).tolist()))


def write_counters(tx: Transaction, model_id: int) -> dict[int, int]:
    """For each partition that has changed other than by growing, the model's write_counter when it last did."""
    return dict(tx.rows(_WRITE_COUNTERS, model=model_id))


def new_reports(positions: Ints, values: Floats) -> Reports:
    reports = np.empty(len(positions), REPORT)
    reports["position"], reports["actual"], reports["time"] = positions, values, now()
    return reports


def _pages(tx: Transaction, model_id: int, positions: Ints) -> dict[int, bytes]:
    return dict(tx.raw.rows(_GET, model=model_id, pages=as_json(np.unique(positions // PAGE_ROWS).tolist())))


def _append(tx: Transaction, model_row: ModelRow, pages: Mapping[int, bytes], reports: Reports) -> None:
    if not len(reports):
        return
    reports = reports.take(np.argsort(reports["position"], kind="stable"))
    numbers, starts = np.unique(reports["position"] // PAGE_ROWS, return_index=True)
    data = reports.tobytes()
    bounds = pairwise([*(starts * REPORT.itemsize).tolist(), len(data)])
    rows = [
        (model_row.id, page, pages.get(page, b"") + data[a:b])
        for page, (a, b) in zip(numbers.tolist(), bounds, strict=True)
    ]
    tx.raw.many(_PUT[tx.dialect], rows)
    touch(tx, model_row, {page * PAGE_ROWS // PARTITION_ROWS for _, page, _ in rows})


def touch(tx: Transaction, model_row: ModelRow, touched: set[int]) -> None:
    tx.raw.many(_TOUCH[tx.dialect], [(model_row.id, partition, model_row.write_counter) for partition in touched])
