"""A table to store as a dataset, or to append to one."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

from app.columns import Frame
from app.errors import ERRORS_SHOWN, Invalid, Notice, bad_rows, listed, quoted
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.summary import ColumnSummary
from app.tabular.types.batches import Batch
from app.tabular.types.reader import TypedTable, open_table
from app.tabular.upload import Source


class Table:
    """`rows`, `columns` (of these rows alone), `warnings`, `reading` and `lines` are final after `chunks`."""

    def __init__(self, typed: TypedTable, known: Sequence[ColumnSummary] | None) -> None:
        self._typed, self._known = typed, known
        self.rows = 0
        self.columns: list[ColumnSummary] = []
        self.warnings: list[Notice] = []
        self.reading, self.lines = typed.raw.reading, typed.raw.lines

    def chunks(self, rollback: Callable[[], None]) -> Iterator[Frame]:
        """The typed rows. Some chunks may be followed by an error, or by a call of `rollback` and all chunks anew."""
        names: list[str] = []

        def start_again() -> None:
            names.clear()
            self.rows, self.columns = 0, []
            rollback()

        for chunk in self._typed.chunks(start_again):
            names = names or self._names()
            if chunk.errors:
                raise bad_rows(chunk.errors)
            summaries = [ColumnSummary.of(name, chunk.frame[name]) for name in names]
            self.columns = list(map(ColumnSummary.merged, self.columns, summaries)) if self.columns else summaries
            self.rows += chunk.count
            yield {name: chunk.frame[name] for name in names}

        warnings = self._typed.warnings
        if self._known is None and (alike := _alike(names)):
            warnings.append({"code": "similar_columns", "detail": f"The columns {listed(alike)} differ only in case."})
        for place, column in enumerate(self.columns):
            plan = self._typed.plans[column.name]
            column.stray, column.zone = plan.stray, plan.zone
            if alike := _alike([*column.levels, *(self._known[place].levels if self._known else ())]):
                detail = f"In the column {quoted(column.name)}, {listed(alike)} differ only in letter case or form."
                warnings.append({"code": "similar_levels", "detail": f"{detail} Each is a category of its own."})
        self.warnings = warnings[: 5 * ERRORS_SHOWN]

    def _names(self) -> list[str]:
        found = self._typed.plans
        if self._known is None:
            return list(found)
        names = [column.name for column in self._known]
        lacking, extra = [name for name in names if name not in found], sorted(found.keys() - set(names))
        if lacking or extra:
            causes = [f"lack {listed(lacking)}"] * bool(lacking) + [f"have {listed(extra)} too"] * bool(extra)
            raise Invalid(
                "other_columns",
                f"The rows {' and '.join(causes)}. Send the dataset's columns, empty where unknown: {listed(names)}.",
            )
        return names


def read_dataset(
    source: Source,
    options: ReadOptions,
    settings: Settings,
    known: Sequence[ColumnSummary] | None = None,
    on_batch: Callable[[], None] = lambda: None,
) -> Table:
    """With `known`, the rows are read by those columns' types and levels, and come in their order.

    `on_batch` is called for each batch that is read, and may raise to stop.
    """
    fields, raw = [column.field() for column in known or ()], open_table(source, options, settings)
    read = raw.batches

    def batches() -> Iterator[Batch]:
        for batch in read():
            on_batch()
            yield batch

    raw.batches = batches
    return Table(TypedTable(raw, options, settings, fields), known)


def _alike(texts: Iterable[str]) -> list[str]:
    groups: dict[str, set[str]] = {}
    for text in texts:
        key = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
        groups.setdefault(key.lstrip("0") if key.isdigit() else key, set()).add(text)
    return [text for group in groups.values() if len(group) > 1 for text in sorted(group)]
