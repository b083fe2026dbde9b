"""The reports that have been asked for, whose summaries the background job then keeps up to date."""

from typing import Any, Literal

import msgspec

from app.schemas.common import Options
from app.services.ledger.snapshot import LedgerSnapshot

Report = Literal["performance", "drift", "page"]


class WatchedReport(msgspec.Struct):
    """This is stored. One that a later release can't read is dropped."""

    report: Report
    version: int | None
    options: dict[str, Any]


def watch(ledger: LedgerSnapshot, report: Report, version: int | None, options: Options) -> None:
    """After it has been answered. Requests that differ only in the ends of their window count as one."""
    if ledger.context.on_progress is None:
        given = options.model_dump(mode="json", exclude_defaults=True)
        key = [(name, name in ("since", "until") or value) for name, value in given.items()]
        ledger.lookup.watch((report, version, key), WatchedReport(report, version, given))
