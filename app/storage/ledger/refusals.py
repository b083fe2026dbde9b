"""Rows that `on_error=skip` left without a prediction, and their totals by hour. Writes need the model's lock.

No value of such a row is kept: only which training bin each input fell in, and a hash of its id to know a retry by.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import delete, func, insert, select, tuple_

from app.columns import Ints, Mask
from app.storage.db.sql import Among, as_json, given, upsert
from app.storage.db.tables import refusal_totals, refusals, refused_ids
from app.storage.db.transaction import Transaction
from app.storage.models import ModelRow

HOUR = 3_600_000_000
# Bounds that leave out no time, and no version.
_EVER, _LAST_VERSION = 2**62, 2**31
PRUNED_AT_ONCE = 1000
_LISTED_AT_ONCE = 4096
_ERASED_AT_ONCE = 10_000


class Refusal(NamedTuple):
    """`column` is the first that was at fault. `bins` has a byte for each of the version's inputs."""

    time: int
    id_hash: int | None
    cause: str
    column: str | None
    bins: bytes


class Refusals(NamedTuple):
    """The refused rows of one request, with an array for each field of `Refusal`. Either all have ids, or none."""

    times: Ints
    id_hashes: Ints | None
    causes: NDArray[Any]
    columns: NDArray[Any]
    bins: NDArray[np.uint8]


_ROW, _TOTAL = refusals.c, refusal_totals.c
_VERSIONS = given("first"), given("last")
_MINE = _ROW.model_id == given("model")
_MY_TOTALS = (_TOTAL.model_id == given("model")) & _TOTAL.version.between(*_VERSIONS)
_WINDOW = _MINE & (_ROW.version == given("version")) & (_ROW.time >= given("since")) & (_ROW.time < given("until"))
_KEY = _ROW["model_id", "version", "time", "write_counter", "number"]
_THESE_IDS = Among(refused_ids.c.model_id == given("model"), refused_ids.c.hash, "hashes")

_KNOWN = select(refused_ids.c.hash).where(_THESE_IDS)
_INSERT, _INDEX, _ADD = insert(refusals), insert(refused_ids), upsert(refusal_totals, add="rows")
_LATEST = (
    select(*_ROW[Refusal._fields]).where(_WINDOW).order_by(*(key.desc() for key in _KEY[2:])).limit(given("count"))
)
_COUNT = select(func.count()).where(_WINDOW)
_REFUSING_VERSIONS = select(_TOTAL.version).where(_MY_TOTALS).distinct()
_SUM = select(func.sum(_TOTAL.rows)).where(_MY_TOTALS, _TOTAL.hour >= given("since"), _TOTAL.hour < given("until"))
_BY_CAUSE = select(_TOTAL.cause, func.sum(_TOTAL.rows)).where(_MY_TOTALS).group_by(_TOTAL.cause)
_OLDEST = select(*_KEY[2:]).where(_WINDOW).order_by(*_KEY[2:]).limit(PRUNED_AT_ONCE)
_UP_TO = tuple_(*_KEY[2:]) <= tuple_(given("last_time"), given("last_write"), given("last_number"))
_DROP = (
    delete(refusals).where(_MINE, _ROW.version == given("version"), _UP_TO).returning(*_ROW["time", "cause", "id_hash"])
)
_ERASE = delete(refusals).where(_MINE).returning(*_ROW["version", "time", "cause", "id_hash"])
_DROP_TOTALS = delete(refusal_totals).where(_MY_TOTALS, _TOTAL.hour < given("until"))
_UNINDEX = delete(refused_ids).where(_THESE_IDS)
_DROP_EMPTY_TOTALS = delete(refusal_totals).where(_MY_TOTALS, _TOTAL.rows <= 0)


def hash_of(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def record(tx: Transaction, model_row: ModelRow, version: int, rows: Refusals) -> None:
    """Stores the rows, but for those whose ids have been refused before. Of rows with one id, the last is stored."""
    model, write = model_row.id, model_row.write_counter
    new = np.arange(len(rows.times))
    if rows.id_hashes is not None:
        new = np.argsort(rows.id_hashes, kind="stable")
        hashes = rows.id_hashes[new]
        is_last = np.append(hashes[1:] != hashes[:-1], True)[: len(hashes)]
        new = new[is_last]
        hashes = hashes[is_last]
        unknown = ~_are_known(tx, model, hashes)
        new = new[unknown]
        hashes = hashes[unknown]
        tx.raw.many(_INDEX, ((model, id_hash) for id_hash in _listed(hashes)))
        del hashes
        new.sort()
    # In the order of the table's key, so that each of its pages is written once.
    new = new[np.argsort(rows.times[new], kind="stable")]
    parts = [new[start : start + _LISTED_AT_ONCE] for start in range(0, len(new), _LISTED_AT_ONCE)]
    fields = (row for part in parts for row in _fields(rows, part))
    tx.raw.many(_INSERT, ((model, version, row[0], write, at, *row[1:]) for at, row in enumerate(fields)))
    causes = (pair for part in parts for pair in zip(rows.times[part].tolist(), rows.causes[part], strict=True))
    _add(tx, model, version, causes, 1)


def _fields(rows: Refusals, part: Ints) -> Iterator[tuple[Any, ...]]:
    id_hashes = [None] * len(part) if rows.id_hashes is None else rows.id_hashes[part].tolist()
    times, bins = rows.times[part].tolist(), map(bytes, rows.bins[part])
    return zip(times, id_hashes, rows.causes[part], rows.columns[part], bins, strict=True)


def _are_known(tx: Transaction, model_id: int, hashes: Ints) -> Mask:
    """`hashes` are distinct and in order."""
    known = np.zeros(len(hashes), bool)
    for start in range(0, len(hashes), _LISTED_AT_ONCE):
        found = tx.raw.rows(_KNOWN, model=model_id, hashes=as_json(hashes[start : start + _LISTED_AT_ONCE].tolist()))
        known[np.searchsorted(hashes, np.array([id_hash for (id_hash,) in found], np.int64))] = True
    return known


def _listed(values: NDArray[Any]) -> Iterator[Any]:
    """As Python's values, of which only a few exist at a time."""
    for start in range(0, len(values), _LISTED_AT_ONCE):
        yield from values[start : start + _LISTED_AT_ONCE].tolist()


def _add(tx: Transaction, model_id: int, version: int, rows: Iterable[tuple[int, str]], sign: int) -> None:
    totals = Counter((time // HOUR, cause) for time, cause in rows)
    tx.raw.many(_ADD[tx.dialect], [(model_id, version, *key, sign * count) for key, count in totals.items()])


def latest(tx: Transaction, model_id: int, version: int, count: int, since: int | None = None) -> list[Refusal]:
    """Newest first."""
    found = tx.raw.rows(_LATEST, model=model_id, version=version, count=count, **_window(since, None))
    return list(map(Refusal._make, found))


def count(tx: Transaction, model_id: int, version: int | None, since: int | None, until: int | None) -> int:
    """Whole hours come from the totals, so only the rows in the two hours at the window's ends are counted here."""
    start, stop = _window(since, until).values()
    first_hour, last_hour = -(-start // HOUR), stop // HOUR
    total = int(tx.raw.value(_SUM, model=model_id, since=first_hour, until=last_hour, **_versions(version)) or 0)
    if since is None and until is None:
        return total
    ends = [(start, first_hour * HOUR), (last_hour * HOUR, stop)] if first_hour <= last_hour else [(start, stop)]
    for number in [version] if version else versions(tx, model_id):
        total += sum(tx.raw.value(_COUNT, model=model_id, version=number, since=a, until=b) for a, b in ends)
    return total


def by_cause(tx: Transaction, model_id: int) -> dict[str, int]:
    return {cause: int(rows) for cause, rows in tx.raw.rows(_BY_CAUSE, model=model_id, **_versions(None))}


def versions(tx: Transaction, model_id: int, only: int | None = None) -> list[int]:
    return [number for (number,) in tx.raw.rows(_REFUSING_VERSIONS, model=model_id, **_versions(only))]


def any_before(tx: Transaction, model_id: int, version: int | None, until: int, or_totals: bool) -> bool:
    return any(
        tx.raw.rows(_LATEST, model=model_id, version=number, count=1, **_window(None, until))
        for number in versions(tx, model_id, version)
    ) or (or_totals and bool(tx.raw.value(_SUM, model=model_id, **_window(None, until // HOUR), **_versions(version))))


def prune_some(
    tx: Transaction, model_id: int, version: int | None, until: int | None, keep_totals: bool = False
) -> int:
    """Deletes some of the rows before `until`, and says how many: 0 when none is left."""
    for number in versions(tx, model_id, version):
        if oldest := tx.raw.rows(_OLDEST, model=model_id, version=number, **_window(None, until)):
            time, write, last = oldest[-1]
            gone = tx.rows(_DROP, model=model_id, version=number, last_time=time, last_write=write, last_number=last)
            _forget(tx, model_id, number, gone, keep_totals)
            return len(gone)
    if not keep_totals:
        tx.run(_DROP_TOTALS, model=model_id, until=_EVER if until is None else until // HOUR, **_versions(version))
    return 0


def hashes_among(tx: Transaction, model_id: int, ids: Iterable[str]) -> list[int]:
    """The hashes of those of the ids under which a row was refused."""
    if not versions(tx, model_id):
        return []
    hashes = np.unique(np.fromiter(map(hash_of, ids), np.int64))
    known: list[int] = hashes[_are_known(tx, model_id, hashes)].tolist()
    return known


def erase(tx: Transaction, model_id: int, known: list[int]) -> int:
    """Deletes the rows that were refused under the ids with these hashes."""
    gone = [
        row
        for start in range(0, len(known), _ERASED_AT_ONCE)
        for row in tx.rows(_ERASE.where(_ROW.id_hash.in_(known[start : start + _ERASED_AT_ONCE])), model=model_id)
    ]
    for number in {row.version for row in gone}:
        _forget(tx, model_id, number, [row for row in gone if row.version == number], keep_totals=False)
    return len(gone)


def _forget(tx: Transaction, model_id: int, version: int, gone: Sequence[Any], keep_totals: bool) -> None:
    if not keep_totals:
        _add(tx, model_id, version, ((row.time, row.cause) for row in gone), -1)
        tx.run(_DROP_EMPTY_TOTALS, model=model_id, **_versions(version))
    tx.run(_UNINDEX, model=model_id, hashes=as_json([row.id_hash for row in gone if row.id_hash is not None]))


def _window(since: int | None, until: int | None) -> dict[str, int]:
    return {"since": -_EVER if since is None else since, "until": _EVER if until is None else until}


def _versions(version: int | None) -> dict[str, int]:
    return {"first": version or 0, "last": version or _LAST_VERSION}
