"""From a raw table to typed chunks, for datasets, appended rows, rows to predict and actuals.

A column's type rests on all of its cells. Each batch is converted by the plans as they stand when it is read, and
is yielded or waits in a spool. The batches whose plans a later cell has changed are read a second time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice

from app.columns import Column, ColumnType, Field, Frame, match_names, take
from app.errors import ERRORS_SHOWN, Invalid, Notice, RowError, listed, quoted
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.formats.json import read_json, read_ndjson
from app.tabular.formats.totals import TotalsRow
from app.tabular.types.batches import Batch, RawTable, check_width, chunk_rows, no_rows
from app.tabular.types.conversion import CellParser, ParsedChunk
from app.tabular.types.infer import FormatCounts, Plan, TypeInferrer, has_words
from app.tabular.types.spool import Spool
from app.tabular.upload import Source, check_rows, check_size

# The ids come as one more text column, since their own may also be an input. No real name holds a NUL.
IDS = "\0ids"
_DECIMALS = Plan("number", ".")
_ERRORS_IN_FULL = 10_000


@dataclass
class Chunk:
    count: int
    frame: Frame
    errors: list[RowError] = field(default_factory=list)


def open_table(source: Source, options: ReadOptions, settings: Settings) -> RawTable:
    if source.format == "json":
        return read_json(source, settings)
    if source.format == "ndjson":
        return read_ndjson(source, settings)
    # Imported on first use: a process that sees only short JSON never loads pyarrow.
    from app.tabular.formats import csv, parquet, xlsx

    readers = {"csv": csv.read_csv, "parquet": parquet.read_parquet, "xlsx": xlsx.read_xlsx}
    return readers[source.format](source, options, settings)


class TypedTable:
    """A raw table read by `fields` where it has them, under their names, with the other columns' types inferred.

    A `request` (rows to predict, actuals) is held to the limit on rows, lists all of its bad cells, and is never
    refused for a column that is not among the fields. `settings` is None for cells that were accepted before.
    """

    def __init__(
        self,
        raw: RawTable,
        options: ReadOptions,
        settings: Settings | None,
        fields: Sequence[Field] = (),
        request: bool = False,
        id_column: str | None = None,
    ) -> None:
        self.raw, self.options, self.settings = raw, options, settings
        self.request, self.id_column = request, id_column
        self.fields = {field.name: field for field in fields}
        self.parser = CellParser(options, escaped=raw.reading["format"] == "csv")
        self.plans: dict[str, Plan] = {}
        self.warnings: list[Notice] = []
        self.rows = 0
        self._spool: Spool[Chunk] = Spool()
        self._yielded = 0  # How many of the first batches were yielded as they were read, and so are not in the spool.
        self._stale = 0  # How many of the first batches were converted by other plans than the final ones.

    def chunks(self, rollback: Callable[[], None] | None = None) -> Iterator[Chunk]:
        """Finally typed, each with every column. `rows` and `warnings` are set by the end.

        With `rollback`, chunks come while the file is still being read. Where a later cell proves them wrong, it is
        called, and all come again.
        """
        may_have_total = self.raw.reading["format"] in ("csv", "xlsx")
        last = TotalsRow(self.options.totals_row if may_have_total else bool(self.options.totals_row), self.request)
        with closing(self._spool), self.raw.lines.in_errors():
            names: list[str] = []
            streaming = rollback is not None and not self.raw.unnamed
            for chunk in self._scan(last):
                names = names or list(self.plans)
                streaming = streaming and self._is_current(names) and not chunk.errors
                if streaming:
                    yield from self._with_all_columns(chunk)
                    self._yielded += 1
                else:
                    self._spool_chunk(chunk)
            if self._yielded == 0:
                rollback = None
            if last.held and not last.totals_row:
                row = self._convert(self._parse(last.held), 1, 0).frame
                if not last.is_total(row, (chunk.frame for chunk in self._replay(last))):
                    streaming = False
                    for chunk in self._scan(last := TotalsRow(False)):
                        self._spool_chunk(chunk)
            self.warnings += last.warnings(self.raw.lines, self.rows)
            if not (streaming and self._is_current(names)):
                if rollback:
                    rollback()
                yield from self._replay(last)

    def _is_current(self, names: list[str]) -> bool:
        """Whether all that has been converted is as it would be now, with these columns and every field."""
        return bool(names) and not self._stale and names == list(self.plans) and self.fields.keys() <= set(names)

    def _spool_chunk(self, chunk: Chunk) -> None:
        size = sum(c.values.nbytes + sum(map(len, c.levels)) + 60 * len(c.levels) for c in chunk.frame.values())
        self._spool.append(chunk, size + 200 * len(chunk.frame))

    def _scan(self, last: TotalsRow) -> Iterator[Chunk]:
        self._spool.close()
        self.rows = self._yielded = self._stale = 0
        self.plans = {}
        inferrer = TypeInferrer(self.options, self.raw.reading, lenient=self.request)
        formats: dict[str, FormatCounts] = {}
        known = {**self.fields, IDS: Field(IDS, "text")}
        batches = forms = 0
        waiting: list[tuple[Batch, dict[str, ParsedChunk], int]] = []

        def convert_waiting() -> Iterator[Chunk]:
            nonlocal batches
            while waiting:
                batch, columns, first_row = waiting.pop(0)
                batches += 1
                if any(self.plans[name] != _DECIMALS for name in batch.as_floats):
                    self._stale = batches
                yield self._convert(columns, batch.count, first_row)

        for batch in last.without(self.raw.batches()):
            columns = self._parse(batch)
            if not columns.keys() <= formats.keys():
                formats |= {name: FormatCounts() for name in columns if name not in formats}
                given = self._given_types(formats)
                inferrer.declared = self.raw.types.keys() - given.keys() - known.keys()
                known = {name: Field(name, type) for name, type in (self.raw.types | given).items()} | known
            self._check_limits(self.rows + batch.count, len(formats) - (IDS in formats))
            inferrer.quoted |= batch.quoted
            for name, parsed in columns.items():
                is_text = name in known and known[name].type == "text"
                if is_text and name in inferrer.declared and not self.request:  # It may yet look like numbers.
                    is_text = has_words(formats[name])
                if not is_text or (inferrer.infers_missing_words and parsed.has_na()):
                    formats[name].add(parsed.format_counts(), self.rows)
            # Counts alone seldom change a plan, and the plans are made once more at the end.
            if forms < (forms := sum(1 + len(seen.counts) for seen in formats.values())):
                self._update_plans(inferrer.plans(formats, known), formats, batches)
            waiting.append((batch, columns, self.rows))
            self.rows += batch.count
            # Small first batches wait for a full one, as plans made from so few rows would often change.
            if batches or len(waiting) > self.raw.small_batches:
                yield from convert_waiting()
        yield from convert_waiting()
        if batches > 1:
            self._update_plans(inferrer.plans(formats, known), formats, batches)
        self.raw.decimal_columns = frozenset()
        self._finish(formats)

    def _update_plans(self, plans: dict[str, Plan], formats: dict[str, FormatCounts], converted: int) -> None:
        if not self.settings:  # With no request to refuse, an ambiguous cell is a bad cell.
            plans = {name: Plan(plan.type, "?", plan.unit) if plan.ambiguity else plan for name, plan in plans.items()}
        if any(plans[name] != plan for name, plan in self.plans.items()):
            self._stale = converted
        self.plans = plans
        ids = match_names([self.id_column] if self.id_column else [], plans).values()
        self.raw.decimal_columns = frozenset(
            name
            for name, plan in plans.items()
            if plan == _DECIMALS and name not in ids and not self.parser.by_cell and _has_decimal_point(formats[name])
        )

    def _check_limits(self, rows: int, width: int) -> None:
        if self.settings:
            check_width(width, self.settings)
            if self.request:
                check_rows(max(rows, self.raw.rows), self.settings)
            # However sparse the file, each cell takes room in the table.
            check_size(rows * width, "max_body_bytes" if self.request else "max_dataset_bytes", self.settings)

    def _given_types(self, names: Iterable[str]) -> dict[str, ColumnType]:
        types = dict(self.options.types)
        return {name: types[asked] for asked, name in match_names(types, names).items()}

    def _parse(self, batch: Batch) -> dict[str, ParsedChunk]:
        renamed = {name: wanted for wanted, name in match_names(self.fields, batch.columns).items()}
        columns = {renamed.get(name, name): ParsedChunk(chunk, self.parser) for name, chunk in batch.chunks.items()}
        for name in match_names([self.id_column] if self.id_column else [], columns).values():
            columns[IDS] = columns[name] if name in self.fields else columns.pop(name)
        return columns

    def _convert(self, columns: dict[str, ParsedChunk], count: int, first_row: int) -> Chunk:
        chunk = Chunk(count, {})
        bad: set[int] = set()
        for name, parsed in columns.items():
            if name not in self.plans:
                continue
            extra = self.request and name not in self.fields and name != IDS
            chunk.frame[name], errors = parsed.convert(self.plans[name], nested_as_text=extra)
            if len(chunk.errors) > _ERRORS_IN_FULL:  # From here on, one error a row is enough.
                errors = {row: detail for row, detail in errors.items() if row not in bad}
            bad.update(() if extra else errors)
            shown = islice(errors.items(), 0 if extra else None if self.request else ERRORS_SHOWN)
            column = self.id_column if name == IDS else name
            found = (RowError(row=first_row + row, column=column, detail=detail) for row, detail in shown)
            chunk.errors += map(self.raw.lines.error, found)
        return chunk

    def _finish(self, formats: dict[str, FormatCounts]) -> None:
        """Refuses what is still ambiguous at the end of the file, and says how the rest was read."""
        if self.settings and not (self.rows and (self.plans or self.request)):
            raise no_rows()
        if ambiguity := next((plan.ambiguity for plan in self.plans.values() if plan.ambiguity), None):
            raise ambiguity
        declared = dict(self.options.types)
        found = match_names(declared, [*self.plans, *([self.id_column] if self.id_column else [])])
        for asked, type in declared.items():
            if asked not in found and not self.request:
                detail = f"`types` names {quoted(asked)}, but the columns are {listed(list(self.plans))}."
                raise Invalid("unknown_column", detail)
            if (fixed := self.fields.get(found.get(asked, ""))) and fixed.type != type:
                raise Invalid("wrong_type", f"The column {quoted(asked)} is {fixed.type}, and `types` can't change it.")

        self.warnings = list(self.raw.warnings.values())
        for name in self.raw.unnamed:
            if name in formats and not formats[name].counts and name not in self.fields:
                del self.plans[name]
            else:
                self.warnings.append({"code": "unnamed_column", "detail": f"A column with no name is now {name}."})
        for name, plan in self.plans.items():
            if plan.notice and name != IDS and (not self.request or name in self.fields):
                detail, row = f"The column {quoted(name)} {plan.notice[1]}", plan.stray[0] if plan.stray else None
                self.warnings.append(self.raw.lines.warning(plan.notice[0], detail, row))
        styles = {
            plan.style if form.style != "ymd" else "ymd"
            for name, plan in self.plans.items()
            for form in formats[name].counts
            if form.kind == plan.type and form.style not in ("", "digits", "padded", "long")
        }
        usual = "." if self.raw.reading["format"] == "csv" else None
        self.raw.reading["decimal"] = self.options.decimal or next((s for s in ",." if s in styles), usual)
        order = next((order for order in ("dmy", "mdy", "ymd") if order in styles), None)
        self.raw.reading["date_format"] = self.options.date_format or order

    def _replay(self, last: TotalsRow) -> Iterator[Chunk]:
        again = max(self._yielded, self._stale)
        for chunk in chain(self._converted_again(last, again), islice(self._spool, again - self._yielded, None)):
            yield from self._with_all_columns(chunk)

    def _with_all_columns(self, chunk: Chunk) -> Iterator[Chunk]:
        """With every column, and cut to the size that this width allows."""
        step = chunk_rows(len(self.plans))
        for start in range(0, chunk.count, step):
            count = min(step, chunk.count - start)
            part = chunk.frame if count == chunk.count else take(chunk.frame, slice(start, start + count))
            frame = {name: part.get(name) or Column.of_missing(plan.type, count) for name, plan in self.plans.items()}
            yield Chunk(count, frame, [] if start else chunk.errors)

    def _converted_again(self, last: TotalsRow, count: int) -> Iterator[Chunk]:
        row = 0
        for batch in islice(last.without(self.raw.batches()), count):
            yield self._convert(self._parse(batch), batch.count, row)
            row += batch.count


def _has_decimal_point(seen: FormatCounts) -> bool:
    """Whether a column has proved its decimal point, and has no word for missing that parsing floats would trip on."""
    has_point = any(form.style == "." and not form.unit for form in seen.counts)
    return has_point and all(form.kind == "number" for form in seen.counts)
