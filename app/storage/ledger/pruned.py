"""What `keep_totals` leaves of pruned predictions. These structs are a stored format: MessagePack, with their names."""

from collections.abc import Iterator

import msgspec
import numpy as np
from sqlalchemy import delete, func, select

from app.schemas.monitoring import Cause
from app.storage.db.sql import given, upsert
from app.storage.db.tables import pruned_alarms, pruned_totals
from app.storage.db.transaction import Transaction

# A quarter hour of one version: the time of its first prediction, and how many were made, waiting, scored and voided.
# For the subjects first scored in it, each with n squared errors that sum to S: their number, Σ n², Σ n S and Σ S².
PERIOD = np.dtype([("time", "<i8"), ("counts", "<i8", 4), ("subjects", "<f8", 4)])
# Consecutive rows of one period, and the sum of their squared errors.
STRETCH = np.dtype([("period", "<i4"), ("time", "<i8"), ("rows", "<f8"), ("sum", "<f8")])
# How many rows of one period had their label and probability in one cell of the AUC's histogram.
CELL = np.dtype([("period", "<i4"), ("cell", "<u2"), ("rows", "<u2")])


class StoredTotals(msgspec.Struct):
    """Arrays of the types above. `sums` has a row of float64 for each period: its family's sufficient statistics."""

    periods: bytes
    sums: bytes
    stretches: bytes
    cells: bytes


class StoredAlarm(msgspec.Struct):
    """A version's detector after the outcomes predicted before `until`, and its transitions: (after, time, cause)."""

    until: int
    transitions: list[tuple[int, int, Cause | None]]
    evidence: tuple[int, ...]
    times: tuple[float, ...]
    seen: int
    alarmed: bool
    raised_after: int
    quiet: int
    learnt_at: int
    window: bytes
    # When the last alarm rose, if that still stood and no policy ignored it.
    shown: int | None = None


_TOTALS, _ALARMS = pruned_totals.c, pruned_alarms.c
_MY_TOTALS, _MY_ALARMS = _TOTALS.model_id == given("model"), _ALARMS.model_id == given("model")
_THIS = _MY_TOTALS & (_TOTALS.version == given("version")) & (_TOTALS.write_counter == given("write"))
_KEYS = select(_TOTALS.version, _TOTALS.write_counter).where(_MY_TOTALS).order_by(_TOTALS.write_counter)
_GET = select(_TOTALS.data).where(_THIS)
_STAMP = select(func.sum(func.length(_TOTALS.data)), func.max(_TOTALS.write_counter)).where(_MY_TOTALS)
_DROP = delete(pruned_totals).where(_THIS)
_DROP_VERSION = delete(pruned_totals).where(_MY_TOTALS, _TOTALS.version == given("version"))
_GET_ALARMS = select(_ALARMS.version, _ALARMS.data).where(_MY_ALARMS)
_DROP_ALARM = delete(pruned_alarms).where(_MY_ALARMS, _ALARMS.version == given("version"))
_PUT, _PUT_ALARM = upsert(pruned_totals), upsert(pruned_alarms)


def stamp(tx: Transaction, model_id: int) -> tuple[int, int] | None:
    """It changes whenever the totals do. None where there are none."""
    ((size, last),) = tx.raw.rows(_STAMP, model=model_id)
    return (int(size), last) if size else None


def has_totals(tx: Transaction, model_id: int, version: int | None) -> bool:
    return any(version in (None, number) for number, _ in tx.raw.rows(_KEYS, model=model_id))


def totals(tx: Transaction, model_id: int) -> Iterator[tuple[int, int, StoredTotals]]:
    """Each with its version, and the write that stored it."""
    for version, write in tx.raw.rows(_KEYS, model=model_id):
        data = tx.raw.value(_GET, model=model_id, version=version, write=write)
        yield version, write, msgspec.msgpack.decode(data, type=StoredTotals)


def add_totals(tx: Transaction, model_id: int, version: int, write: int, stored: StoredTotals) -> None:
    data = msgspec.msgpack.encode(stored)
    tx.run(_PUT[tx.dialect], model_id=model_id, version=version, write_counter=write, data=data)


def remove_totals(tx: Transaction, model_id: int, version: int, write: int) -> None:
    tx.run(_DROP, model=model_id, version=version, write=write)


def alarms(tx: Transaction, model_id: int) -> dict[int, StoredAlarm]:
    stored = tx.raw.rows(_GET_ALARMS, model=model_id)
    return {version: msgspec.msgpack.decode(data, type=StoredAlarm) for version, data in stored}


def save_alarm(tx: Transaction, model_id: int, version: int, alarm: StoredAlarm) -> None:
    tx.run(_PUT_ALARM[tx.dialect], model_id=model_id, version=version, data=msgspec.msgpack.encode(alarm))


def remove_alarm(tx: Transaction, model_id: int, version: int) -> None:
    tx.run(_DROP_ALARM, model=model_id, version=version)


def remove_version(tx: Transaction, model_id: int, version: int) -> None:
    tx.run(_DROP_VERSION, model=model_id, version=version)
    remove_alarm(tx, model_id, version)
