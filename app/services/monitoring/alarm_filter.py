"""A policy's `alarm`: which of the detector's alarms are too small or too short to be shown."""

import numpy as np

from app.columns import Ints
from app.schemas.policies import Policy
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.summaries.partitions import Summariser, summary
from app.stats.monitoring.lasting_change import BLOCK, Blocks, blocks_of, is_confirmed
from app.storage import policies
from app.storage.ledger.reader import LedgerSlice

_HOUR = 3_600_000_000


def is_ignored(ledger: LedgerSnapshot, number: int, raised: int, cleared: int | None) -> bool:
    """Of an alarm of this version that rose and cleared at these prediction times."""
    rule = Policy.model_validate_json(policies.find(ledger.tx, ledger.model_row.id)).alarm
    expected = ledger.version(number).model.expected_mspe
    if rule is None or expected is None or not (rule.tolerance or rule.hours):
        return False

    def summarise(loaded: LedgerSlice, rows: Ints) -> Blocks:
        rows = rows[ledger.counted(loaded, rows)]
        return blocks_of(loaded.entries["time"][rows], loaded.errors(rows), expected)

    how = Summariser(("error blocks", number), summarise, lambda found: found.nbytes)
    stood = Selection(since=raised, until=None if cleared is None else cleared + 1)
    blocks = [summary(ledger, how, partition, Selection(number)) for partition in ledger.partitions(stood)]
    joined = np.concatenate([np.empty(0, BLOCK), *blocks])
    return not is_confirmed(joined, raised, cleared, rule.tolerance, round(rule.hours * _HOUR))
