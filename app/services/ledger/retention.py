"""Pruning old entries, with or without keeping their totals and alarms."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from app.columns import Ints, time_text
from app.schemas.common import microseconds
from app.schemas.ledger import Pruned, PruneOptions
from app.services.automation import events
from app.services.automation.events import NOBODY, Author
from app.services.ledger.snapshot import LedgerSnapshot, Selection, open_snapshot
from app.services.monitoring import drift, pruned_totals
from app.services.names import unknown_model
from app.services.runtime.context import Context
from app.storage import models, versions
from app.storage.ledger import actuals, pruned, refusals, summaries, writer
from app.storage.ledger.blocks import BLOCK_ROWS
from app.storage.ledger.locks import ledger_transaction
from app.storage.ledger.pruned import StoredAlarm
from app.storage.ledger.reader import LedgerSlice


def prune(context: Context, ref: str, options: PruneOptions, author: Author = NOBODY) -> Pruned:
    """Commits a few blocks at a time, so that predictions go on. A request that is cut short can be sent again.

    Where nothing is old enough, it only reads.
    """
    assert not options.where, "that is an erasure"
    until = microseconds(options.until) or 0
    with open_snapshot(context, ref) as (ledger, number):
        pruning = _Pruning(context, ledger.model_row, Selection(number, None, until), options, author)
        partitions = [
            partition.number
            for partition in ledger.partitions(pruning.selection)
            if len(ledger.load(partition, pruning.selection)[1])
        ]
        alarms = drift.alarms_before(ledger, number, until) if options.keep_totals and partitions else {}
        totals = None if options.keep_totals else pruned_totals.kept(ledger)
        has_totals = totals is not None and pruning.selection.mask(totals.entries).any()
        has_pending = options.force and number is None and actuals.any_pending(ledger.tx, ledger.model_row.id, until)
        has_refused = refusals.any_before(ledger.tx, ledger.model_row.id, number, until, not options.keep_totals)
    if alarms:
        pruning.keep_alarms(alarms)
    if has_totals:
        pruning.drop_totals(until)
    result: Pruned = {"deleted": sum(map(pruning.prune_partition, partitions)), "deleted_pending_actuals": 0}
    if has_pending:
        result["deleted_pending_actuals"] = sum(iter(pruning.prune_some_pending, 0))
    if has_refused and (refused := sum(iter(pruning.prune_some_refused, 0))):
        result["deleted_rows_refused"] = refused
    return result


class _Pruning:
    def __init__(
        self, context: Context, model_row: models.ModelRow, selection: Selection, options: PruneOptions, author: Author
    ) -> None:
        self._context, self._model_row, self._options, self._author = context, model_row, options, author
        self.selection, self._deleted = selection, 0

    @contextmanager
    def step(self) -> Iterator[LedgerSnapshot]:
        """A transaction under the model's lock. The event commits with the first in which anything goes."""
        before, name = self._deleted, self._model_row.name
        with ledger_transaction(self._context.database, name, write=True) as tx:
            model_row = models.lock(tx, self._model_row.id)
            if model_row is None:
                raise unknown_model(name)
            yield LedgerSnapshot(self._context, tx, model_row)
            summaries.drop_covering(tx, model_row.id)
            if self._deleted and not before:
                number, until, kept = self.selection.version, time_text(self.selection.until or 0), self._options
                text = f"The ledger of {name}{f':{number}' if number else ''} was pruned of rows from before {until}."
                text += " Their totals are kept." if kept.keep_totals else ""
                events.record(
                    tx, "ledger.pruned", text, self._author, name, number, until=until, keep_totals=kept.keep_totals
                )
        self._context.database.yield_lock()

    def count(self, deleted: int) -> int:
        self._deleted += deleted
        return deleted

    def keep_alarms(self, alarms: dict[int, StoredAlarm]) -> None:
        """From here on the alarm passes over the older rows, so it reads the same while they go."""
        with self.step() as ledger:
            stored = pruned.alarms(ledger.tx, ledger.model_row.id)
            for number, alarm in alarms.items():
                is_later = number not in stored or stored[number].until < alarm.until
                if is_later and versions.status_of(ledger.tx, ledger.model_row.id, number):
                    pruned.save_alarm(ledger.tx, ledger.model_row.id, number, alarm)

    def drop_totals(self, until: int) -> None:
        with self.step() as ledger:
            tx, model_id = ledger.tx, ledger.model_row.id
            for number, write, stored in pruned.totals(tx, model_id):
                if self.selection.version in (None, number):
                    left = pruned_totals.from_time_on(stored, until)
                    if left != stored:
                        self.count(1)
                        pruned.remove_totals(tx, model_id, number, write)
                        if left:
                            pruned.add_totals(tx, model_id, number, write, left)
            for number, alarm in pruned.alarms(tx, model_id).items():
                if self.selection.version in (None, number) and alarm.until <= until:
                    pruned.remove_alarm(tx, model_id, number)

    def prune_partition(self, partition: int) -> int:
        with self._context.database.read() as tx:
            entries = LedgerSlice.partition(tx, self._model_row.id, partition).entries
            # Larger steps write each page of an index fewer times.
            max_keys = writer.STEP_KEYS if self._context.database.is_shared else BLOCK_ROWS
            steps = writer.in_steps(tx, self._model_row.id, entries["position"][self.selection.mask(entries)], max_keys)
        return sum(self._prune_some(partition, positions) for positions in steps)

    def _prune_some(self, partition: int, positions: Ints) -> int:
        with self.step() as ledger:
            tx, model_row = ledger.tx, ledger.model_row
            loaded = LedgerSlice.partition(tx, model_row.id, partition)
            selected = np.isin(loaded.positions, positions)
            if self._options.keep_totals and ledger.has_subjects:
                # A subject's rows go in one commit, or its totals would count it once for each.
                keys = loaded.links["key"]
                selected |= np.isin(keys, keys[selected]) & self.selection.mask(loaded.entries)
            selected &= self._options.force | ~loaded.waiting
            numbers = loaded.entries["version"]
            for number in np.unique(numbers[selected]).tolist() if self._options.keep_totals else ():
                rows = np.flatnonzero(selected & (numbers == number))
                totals = pruned_totals.totals_of(ledger, ledger.version(number).model.outcome.family, loaded, rows)
                pruned.add_totals(tx, model_row.id, number, model_row.write_counter, totals)
            return self.count(writer.erase(tx, model_row, loaded.entries, selected))

    def prune_some_pending(self) -> int:
        with self.step() as ledger:
            return self.count(actuals.prune_some_pending(ledger.tx, ledger.model_row, self.selection.until or 0))

    def prune_some_refused(self) -> int:
        number, _, until = self.selection
        with self.step() as ledger:
            return self.count(
                refusals.prune_some(ledger.tx, ledger.model_row.id, number, until, self._options.keep_totals)
            )
