"""The calls for datasets."""

from contextlib import ExitStack
from typing import Any, Unpack

from aftercast import frames
from aftercast.encoding import name_in_path
from aftercast.options.datasets import (
    AppendRowsOptions,
    DeleteDatasetOptions,
    ListDatasetsOptions,
    ReadRowsOptions,
    StoreDatasetOptions,
)
from aftercast.replies.datasets import DatasetReport
from aftercast.requests import Requests, Target, keyed, needs_json
from aftercast.steps import Pages, Steps, call, listing
from aftercast.tables import Table, table_body


def _path(name: str, rest: str = "") -> str:
    return f"v1/datasets/{name_in_path(name)}{rest}"


class DatasetCalls(Requests):
    @call
    def upload(self, name: str, table: Table, **options: Unpack[StoreDatasetOptions]) -> Steps[DatasetReport]:
        """Stores a frame, rows or a file as a dataset. Other content under a name that is in use is an error."""
        with ExitStack() as stack:
            body = yield from table_body(table, stack)
            query: dict[str, Any] = {**options}
            if body.digits and isinstance(types := query.get("types") or {}, dict):
                query["types"] = dict.fromkeys(body.digits, "text") | types
            return self._with_warnings((yield from self._fetch(DatasetReport, "PUT", _path(name), query, body)))

    @call
    def append(
        self, name: str, table: Table, *, idempotency_key: str | None = None, **options: Unpack[AppendRowsOptions]
    ) -> Steps[DatasetReport]:
        """Adds rows to a dataset, read by the types that it has."""
        path, headers = _path(name, "/rows"), keyed(idempotency_key)
        with ExitStack() as stack:
            body = yield from table_body(table, stack)
            return self._with_warnings(
                (yield from self._fetch(DatasetReport, "POST", path, options, body, headers=headers))
            )

    @listing
    def datasets(self, **options: Unpack[ListDatasetsOptions]) -> Pages[DatasetReport]:
        """The datasets, by name."""
        return self._pages(DatasetReport, "v1/datasets", options)

    @call
    def dataset(self, name: str) -> Steps[DatasetReport]:
        """Each column's type, missing count and range or commonest levels."""
        return self._fetch(DatasetReport, "GET", _path(name))

    @listing
    def rows(self, name: str, **options: Unpack[ReadRowsOptions]) -> Pages[dict[str, Any]]:
        """A dataset's rows, each as a dict."""
        return self._pages(dict, _path(name, "/rows"), options)

    @call
    def export_rows(self, name: str, to: Target) -> Steps[Any]:
        """A dataset as a frame of "pandas", "polars" or "arrow", or written to a .csv or .parquet file."""
        if not needs_json(to):
            return (yield from self._table(to, "GET", _path(name, "/rows")))
        columns = (yield from self._fetch(DatasetReport, "GET", _path(name))).columns
        rows = yield from self._all_items(_path(name, "/rows"), {})
        times = [column.name for column in columns if column.type == "datetime"]
        return frames.from_rows(rows, [column.name for column in columns], times)

    @call
    def delete_dataset(self, name: str, **options: Unpack[DeleteDatasetOptions]) -> Steps[None]:
        """Deletes a dataset. One that a model was fitted on needs `force`, and the model then still predicts."""
        return self._delete(_path(name), options)
