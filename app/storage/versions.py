"""A model's versions. A fit in the background is just such a row, with a status and a lease."""

from typing import NamedTuple

from sqlalchemy import Text, delete, func, insert, select, update

from app.schemas.models import Status
from app.storage import datasets
from app.storage.db.leases import LEASE_END
from app.storage.db.sql import DatabaseTime, given, insert_or_skip, now
from app.storage.db.tables import fingerprints, models, versions
from app.storage.db.transaction import Transaction
from app.storage.ledger import pruned


class VersionRow(NamedTuple):
    """`spec` is what was asked for, and `report` what came of it: the fit's description, or its error."""

    model_id: int
    number: int
    status: Status
    progress: float
    created_at: int
    dataset_id: int | None
    recorded_id: int | None
    spec: str
    report: str | None


_MINE = versions.c.model_id == given("model")
_THIS = _MINE & (versions.c.number == given("version"))
_FITTING = _THIS & (versions.c.status == "fitting")
_ROWS = select(*(versions.c[name] for name in VersionRow._fields))
_GET = _ROWS.where(_THIS)
_PAGE = _ROWS.where(_MINE, versions.c.number > given("after")).order_by(versions.c.number).limit(given("count"))
_NEWEST = select(func.max(versions.c.number)).where(_MINE)
_STATUS = select(versions.c.status).where(_THIS)
_DATA = select(versions.c.data).where(_THIS)
_FITTED_ON = (
    select(models.c.name, versions.c.number)
    .join_from(versions, models)
    .where(versions.c.dataset_id == given("dataset"), versions.c.status != "failed")
    .order_by(models.c.name, versions.c.number)
)
_BEGIN = insert(versions).values(status="fitting", progress=0.0, lease_until=LEASE_END)
_RENEW = update(versions).where(_FITTING).values(lease_until=LEASE_END)
_END = update(versions).where(_FITTING)
_EXPIRED = select(versions.c.model_id, versions.c.number).where(versions.c.lease_until < DatabaseTime())
_REWRITE = update(versions).where(_THIS)
_DELETE = delete(versions).where(_THIS)

_FINGERPRINTS = (fingerprints.c.model_id == given("model")) & (fingerprints.c.version == given("version"))
_GET_FINGERPRINTS = select(fingerprints.c.data).where(_FINGERPRINTS, fingerprints.c.subject == given("subject", Text))
_HAS_FINGERPRINTS = _GET_FINGERPRINTS.with_only_columns(fingerprints.c.version)
_COUNT_FINGERPRINTS = select(func.count()).where(_FINGERPRINTS)
_PUT_FINGERPRINTS = insert_or_skip(fingerprints)
_DELETE_FINGERPRINTS = delete(fingerprints).where(_FINGERPRINTS)


def find(tx: Transaction, model_id: int, number: int) -> VersionRow | None:
    return next(map(VersionRow._make, tx.rows(_GET, model=model_id, version=number)), None)


def page(tx: Transaction, model_id: int, after: int, count: int) -> list[VersionRow]:
    return list(map(VersionRow._make, tx.rows(_PAGE, model=model_id, after=after, count=count)))


def newest(tx: Transaction, model_id: int) -> int | None:
    number: int | None = tx.value(_NEWEST, model=model_id)
    return number


def status_of(tx: Transaction, model_id: int, number: int) -> Status | None:
    status: Status | None = tx.value(_STATUS, model=model_id, version=number)
    return status


def data_of(tx: Transaction, model_id: int, number: int) -> bytes:
    return bytes(tx.value(_DATA, model=model_id, version=number))


def fitted_on(tx: Transaction, dataset_id: int) -> list[str]:
    return [f"{name}:{number}" for name, number in tx.rows(_FITTED_ON, dataset=dataset_id)]


def begin(tx: Transaction, model_id: int, number: int, dataset_id: int | None, spec: str) -> None:
    tx.run(_BEGIN, model_id=model_id, number=number, created_at=now(), dataset_id=dataset_id, spec=spec)


def renew(tx: Transaction, model_id: int, number: int) -> None:
    tx.run(_RENEW, model=model_id, version=number)


def report_progress(tx: Transaction, model_id: int, number: int, progress: float) -> bool:
    """False once the fit has been cancelled or given up."""
    return bool(tx.run(_RENEW, model=model_id, version=number, progress=progress))


def finish(
    tx: Transaction, model_id: int, number: int, recorded_id: int | None, spec: str, report: str, data: bytes
) -> bool:
    result = {"recorded_id": recorded_id, "spec": spec, "report": report, "data": data}
    return bool(tx.run(_END, model=model_id, version=number, status="ready", progress=1.0, lease_until=None, **result))


def fail(tx: Transaction, model_id: int, number: int, report: str) -> None:
    tx.run(_END, model=model_id, version=number, status="failed", lease_until=None, report=report)


def expired(tx: Transaction) -> list[tuple[int, int]]:
    """The fits whose process no longer renews their lease."""
    return tx.rows(_EXPIRED)


def rewrite(tx: Transaction, version: VersionRow, report: str, data: bytes | None) -> None:
    """Only an erasure changes a version that has ended. It must also revise the model."""
    tx.run(_REWRITE, model=version.model_id, version=version.number, report=report, data=data)


def remove(tx: Transaction, version: VersionRow) -> None:
    tx.run(_DELETE, model=version.model_id, version=version.number)
    tx.run(_DELETE_FINGERPRINTS, model=version.model_id, version=version.number)
    pruned.remove_version(tx, version.model_id, version.number)
    if version.recorded_id is not None:
        datasets.remove(tx, version.recorded_id)


def remove_fingerprints(tx: Transaction, model_id: int, number: int, but: str | None) -> None:
    tx.run(_DELETE_FINGERPRINTS.where(fingerprints.c.subject != (but or "")), model=model_id, version=number)


def fingerprints_of(tx: Transaction, model_id: int, number: int, subject: str) -> bytes | None:
    data: bytes | None = tx.value(_GET_FINGERPRINTS, model=model_id, version=number, subject=subject)
    return data


def has_fingerprints(tx: Transaction, model_id: int, number: int, subject: str) -> bool:
    return tx.value(_HAS_FINGERPRINTS, model=model_id, version=number, subject=subject) is not None


def count_fingerprints(tx: Transaction, model_id: int, number: int) -> int:
    return int(tx.value(_COUNT_FINGERPRINTS, model=model_id, version=number))


def save_fingerprints(tx: Transaction, model_id: int, number: int, subject: str, data: bytes) -> None:
    tx.run(_PUT_FINGERPRINTS[tx.dialect], model_id=model_id, version=number, subject=subject, data=data)
