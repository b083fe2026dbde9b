"""The calls that read and erase recorded predictions."""

from collections.abc import Mapping
from typing import Any, Unpack

from aftercast import frames
from aftercast.calls.models import model_path
from aftercast.encoding import id_in_path
from aftercast.options.predictions import ErasePredictionOptions, PruneLedgerOptions, ReadLedgerOptions
from aftercast.replies.predictions import Entry, Erased, Pruned
from aftercast.requests import Requests, Target, needs_json
from aftercast.steps import Pages, Steps, call, listing


class Deleted(Pruned, Erased):
    """A pruning has no `learnt_by`, and an erasure has only that and `deleted`."""


class LedgerCalls(Requests):
    @listing
    def ledger(self, ref: str, **options: Unpack[ReadLedgerOptions]) -> Pages[Entry]:
        """The recorded predictions, oldest first."""
        return self._pages(Entry, model_path(ref, "/predictions"), options)

    @call
    def export_ledger(self, ref: str, to: Target, **options: Unpack[ReadLedgerOptions]) -> Steps[Any]:
        """The ledger as a frame of "pandas", "polars" or "arrow", or written to a .csv or .parquet file."""
        if options.get("limit") is not None or options.get("cursor") is not None:
            raise ValueError("An export is whole. For a `limit` or a `cursor`, iterate over `ledger`.")
        if not needs_json(to):
            return (yield from self._table(to, "GET", model_path(ref, "/predictions"), options))
        entries = yield from self._all_items(model_path(ref, "/predictions"), options)
        return frames.from_rows(map(_flat, entries), _COLUMNS, times=("predicted_at", "actual_at"))

    @call
    def next_changed_since(self, ref: str) -> Steps[str]:
        """The `changed_since` for the next sync. Ask for it before this sync's export, so that it misses no change."""
        query = {"changed_since": "1970-01-01", "limit": 1}
        page: dict[str, Any] = yield from self._fetch(dict, "GET", model_path(ref, "/predictions"), query)
        return str(page["next_changed_since"])

    @call
    def prediction(self, ref: str, id: str | int) -> Steps[Entry]:
        """One recorded prediction, with its inputs and every value that was reported for it."""
        return self._fetch(Entry, "GET", model_path(ref, f"/predictions/{id_in_path(id)}"))

    @call
    def delete_predictions(self, ref: str, **options: Unpack[PruneLedgerOptions]) -> Steps[Deleted]:
        """Prunes the entries from before `until`, or erases those that match `where` with every copy of them."""
        return self._fetch(Deleted, "DELETE", model_path(ref, "/predictions"), options)

    @call
    def erase_prediction(self, ref: str, id: str | int, **options: Unpack[ErasePredictionOptions]) -> Steps[Erased]:
        """Erases one entry with its actual, and every copy that the service made of them."""
        return self._fetch(Erased, "DELETE", model_path(ref, f"/predictions/{id_in_path(id)}"), options)


_NOT_EXPORTED = ("inputs", "history", "level", "subject")
_COLUMNS = [name for name in Entry.__annotations__ if name not in (*_NOT_EXPORTED, "label")]


def _flat(entry: Mapping[str, Any]) -> dict[str, Any]:
    """As in an export, an input named like a column of the ledger is `inputs.NAME`."""
    own = {name: value for name, value in entry.items() if name not in _NOT_EXPORTED}
    inputs: dict[str, Any] = {}
    for name, value in entry["inputs"].items():
        column = name
        while column.casefold() in own or (column != name and column in entry["inputs"]):
            column = f"inputs.{column}"
        inputs[column] = value
    return own | inputs
