"""The one way from a grid to typed chunks, for datasets, appended rows, rows to predict and actuals.

A column's type rests on all of its cells. Each batch is converted by the plans as they stand when it is read, and
is given out or waits in a spool. The batches whose plans a later cell has changed are read a second time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from app.columns import Column, ColumnType, Field, Frame, normal_text, take
from app.errors import ERRORS_SHOWN, Invalid, Notice, RowError, listed, quoted
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.formats.json import json_batch, json_grid, ndjson_grid
from app.tabular.formats.totals import LastRow
from app.tabular.types.batches import Batch, Grid, check_width, chunk_rows, no_rows
from app.tabular.types.cells import Form
from app.tabular.types.conversion import Reader, Survey
from app.tabular.types.infer import Evidence, Plan, TypeInferrer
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


def grid_of(source: Source, options: ReadOptions, settings: Settings) -> Grid:
    """Each reader is imported on first use: a process that sees only short JSON never loads pyarrow."""
    if source.format == "json":
        return json_grid(json_batch(source, settings))
    if source.format == "ndjson":
        return ndjson_grid(source, settings)
    if source.format == "csv":
        from app.tabular.formats.csv import csv_grid

        return csv_grid(source, options, settings)
    if source.format == "parquet":
        from app.tabular.formats.parquet import parquet_grid

        return parquet_grid(source, settings)

    from app.tabular.formats.xlsx import xlsx_grid

    return xlsx_grid(source, options, settings)


def matches(wanted: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """The column for each wanted name that has one: the same, else the only one that differs just in case."""
    wanted, names = list(wanted), set(names)
    found = {name: name for name in wanted if name in names}
    alike: dict[str, tuple[list[str], list[str]]] = {}
    if len(found) < len(wanted):
        for side, group in enumerate((wanted, names)):
            for name in group:
                if name not in found:
                    alike.setdefault(normal_text(name).casefold(), ([], []))[side].append(name)
    return found | {asked[0]: given[0] for asked, given in alike.values() if len(asked) == len(given) == 1}


class TypedTable:
    """A grid read by `fields` where it has them, under their names, and judged in its other columns.

    A `request` (rows to predict, actuals) is held to the limit on rows, lists all of its bad cells, and is never
    refused for a column that is not among the fields. `settings` is None for cells that were accepted before.
    """

    def __init__(
        self,
        grid: Grid,
        options: ReadOptions,
        settings: Settings | None,
        fields: Sequence[Field] = (),
        request: bool = False,
        id_column: str | None = None,
    ) -> None:
        self.grid, self.options, self.settings, self.request, self.id_column = (
            grid,
            options,
            settings,
            request,
            id_column,
        )
        self.fields = {field.name: field for field in fields}
        self.reader = Reader(options, guarded=grid.reading["format"] == "csv")
        self.plans: dict[str, Plan] = {}
        self.warnings: list[Notice] = []
        self.rows = 0
        self._spool: Spool[Chunk] = Spool()
        self._given = 0  # How many of the first batches were given out as they were read, and so are not in the spool.
        self._stale = 0  # How many of the first batches were converted by other plans than the final ones.

    def chunks(self, take_back: Callable[[], None] | None = None) -> Iterator[Chunk]:
        """Finally typed, each with every column. `rows` and `warnings` are set by the end.

        With `take_back`, chunks come while the file is still being read. Where a later cell proves them wrong, it is
        called, and all come again.
        """
        from_sheet = self.grid.reading["format"] in ("csv", "xlsx")
        last = LastRow(self.options.totals_row if from_sheet else bool(self.options.totals_row))
        with closing(self._spool):
            names: list[str] = []
            is_right = take_back is not None and not self.grid.unnamed
            for chunk in self._scan(last):
                names = names or list(self.plans)
                is_right = is_right and self._stands(names) and not chunk.errors
                if is_right:
                    yield from self._whole(chunk)
                    self._given += 1
                else:
                    self._keep(chunk)
            if self._given == 0:
                take_back = None
            if last.held and not last.totals_row:
                row = self._convert(self._surveys(last.held), 1, 0).frame
                if not last.is_total(row, (chunk.frame for chunk in self._replay(last))):
                    is_right = False
                    for chunk in self._scan(last := LastRow(False)):
                        self._keep(chunk)
            if last.held:
                label = f", labelled {quoted(last.label)}," if last.label else ""
                detail = f"The last row{label} was left out as a total. `totals_row=false` keeps it."
                self.warnings.append({"code": "totals_row", "detail": detail})
            elif last.above_notes is not None:
                detail = f"Row {last.above_notes} looks like a total, but rows follow it, so it is data. Delete those."
                self.warnings.append({"code": "total_kept", "detail": detail})
            if not (is_right and self._stands(names)):
                if take_back:
                    take_back()
                yield from self._replay(last)

    def _stands(self, names: list[str]) -> bool:
        """Whether all that has been converted is as it would be now, with these columns and every field."""
        return bool(names) and not self._stale and names == list(self.plans) and self.fields.keys() <= set(names)

    def _keep(self, chunk: Chunk) -> None:
        size = sum(c.values.nbytes + sum(map(len, c.levels)) + 60 * len(c.levels) for c in chunk.frame.values())
        self._spool.append(chunk, size + 200 * len(chunk.frame))

    def _scan(self, last: LastRow) -> Iterator[Chunk]:
        self._spool.close()
        self.rows = self._given = self._stale = 0
        self.plans = {}
        judge = TypeInferrer(self.options, self.grid.reading, lenient=self.request)
        evidence: dict[str, Evidence] = {}
        known = {**self.fields, IDS: Field(IDS, "text")}
        batches = forms = 0
        for batch in last.without(self.grid.batches()):
            surveys = self._surveys(batch)
            if not surveys.keys() <= evidence.keys():
                evidence |= {name: Evidence() for name in surveys if name not in evidence}
                known = self._declared(evidence) | known
            self._check_limits(self.rows + batch.count, len(evidence) - (IDS in evidence))
            judge.quoted |= batch.quoted
            for name, survey in surveys.items():
                if name not in known or known[name].type != "text" or (judge.reads_words and survey.has_na()):
                    evidence[name].add(survey.sightings(), self.rows)
            # Counts alone seldom change a plan, and the last judgement, below, has the final word.
            if forms < (forms := sum(1 + len(seen.counts) for seen in evidence.values())):
                self._adopt(judge.plans(evidence, known), evidence, batches)
            batches += 1
            if any(self.plans[name] != _DECIMALS for name in batch.unspelt):
                self._stale = batches
            yield self._convert(surveys, batch.count, self.rows)
            self.rows += batch.count
        if batches > 1:
            self._adopt(judge.plans(evidence, known), evidence, batches)
        self.grid.settled = frozenset()
        self._conclude(evidence)

    def _adopt(self, plans: dict[str, Plan], evidence: dict[str, Evidence], converted: int) -> None:
        if not self.settings:  # With no request to refuse, an ambiguous cell is a bad cell.
            plans = {name: Plan(plan.type, "?", plan.unit) if plan.doubt else plan for name, plan in plans.items()}
        if any(plans[name] != plan for name, plan in self.plans.items()):
            self._stale = converted
        self.plans = plans
        ids = matches([self.id_column] if self.id_column else [], plans).values()
        self.grid.settled = frozenset(
            name
            for name, plan in plans.items()
            if plan == _DECIMALS and name not in ids and not self.reader.by_cell and _is_settled(evidence[name])
        )

    def _check_limits(self, rows: int, width: int) -> None:
        if self.settings:
            check_width(width, self.settings)
            if self.request:
                check_rows(max(rows, self.grid.rows), self.settings)
            # However sparse the file, each cell takes room in the table.
            check_size(rows * width, "max_body_bytes" if self.request else "max_dataset_bytes", self.settings)

    def _declared(self, names: Iterable[str]) -> dict[str, Field]:
        types: dict[str, ColumnType] = dict.fromkeys(self.grid.texts, "text")
        types.update(self.options.types)
        return {name: Field(name, types[asked]) for asked, name in matches(types, names).items()}

    def _surveys(self, batch: Batch) -> dict[str, Survey]:
        renamed = {name: wanted for wanted, name in matches(self.fields, batch.columns).items()}
        surveys = {renamed.get(name, name): Survey(piece, self.reader) for name, piece in batch.pieces.items()}
        for name in matches([self.id_column] if self.id_column else [], surveys).values():
            surveys[IDS] = surveys[name] if name in self.fields else surveys.pop(name)
        return surveys

    def _convert(self, surveys: dict[str, Survey], count: int, first_row: int) -> Chunk:
        chunk = Chunk(count, {})
        bad: set[int] = set()
        for name, survey in surveys.items():
            if name not in self.plans:
                continue
            unasked = self.request and name not in self.fields and name != IDS
            chunk.frame[name], faults = survey.convert(self.plans[name], nested_as_text=unasked)
            if len(chunk.errors) > _ERRORS_IN_FULL:  # From here on, one error a row is enough.
                faults = {row: detail for row, detail in faults.items() if row not in bad}
            bad.update(() if unasked else faults)
            shown = islice(faults.items(), 0 if unasked else None if self.request else ERRORS_SHOWN)
            column = self.id_column if name == IDS else name
            chunk.errors += (RowError(row=first_row + row, column=column, detail=detail) for row, detail in shown)
        return chunk

    def _conclude(self, evidence: dict[str, Evidence]) -> None:
        """Refuses what is still ambiguous at the end of the file, and says how the rest was read."""
        if self.settings and not (self.rows and (self.plans or self.request)):
            raise no_rows()
        if doubt := next((plan.doubt for plan in self.plans.values() if plan.doubt), None):
            raise doubt
        declared = dict(self.options.types)
        found = matches(declared, [*self.plans, *([self.id_column] if self.id_column else [])])
        for asked, type in declared.items():
            if asked not in found and not self.request:
                detail = f"`types` names {quoted(asked)}, but the columns are {listed(list(self.plans))}."
                raise Invalid("unknown_column", detail)
            if (fixed := self.fields.get(found.get(asked, ""))) and fixed.type != type:
                raise Invalid("wrong_type", f"The column {quoted(asked)} is {fixed.type}, and `types` can't change it.")

        self.warnings = list(self.grid.warnings.values())
        for name in self.grid.unnamed:
            if name in evidence and not evidence[name].counts and name not in self.fields:
                del self.plans[name]
            else:
                self.warnings.append({"code": "unnamed_column", "detail": f"A column with no name is now {name}."})
        for name, plan in self.plans.items():
            if plan.notice and name != IDS and (not self.request or name in self.fields):
                self.warnings.append({"code": plan.notice[0], "detail": f"The column {quoted(name)} {plan.notice[1]}"})
        styles = {
            plan.style if form.style != "ymd" else "ymd"
            for name, plan in self.plans.items()
            for form in evidence[name].counts
            if form.kind == plan.type and form.style not in ("", "digits", "padded", "long")
        }
        usual = "." if self.grid.reading["format"] == "csv" else None
        self.grid.reading["decimal"] = self.options.decimal or next((s for s in ",." if s in styles), usual)
        order = next((order for order in ("dmy", "mdy", "ymd") if order in styles), None)
        self.grid.reading["date_format"] = self.options.date_format or order

    def _replay(self, last: LastRow) -> Iterator[Chunk]:
        again = max(self._given, self._stale)
        for chunk in chain(self._converted_again(last, again), islice(self._spool, again - self._given, None)):
            yield from self._whole(chunk)

    def _whole(self, chunk: Chunk) -> Iterator[Chunk]:
        """With every column, and cut to the size that this width allows."""
        step = chunk_rows(len(self.plans))
        for start in range(0, chunk.count, step):
            count = min(step, chunk.count - start)
            part = chunk.frame if count == chunk.count else take(chunk.frame, slice(start, start + count))
            frame = {name: part.get(name) or _absent(plan.type, count) for name, plan in self.plans.items()}
            yield Chunk(count, frame, [] if start else chunk.errors)

    def _converted_again(self, last: LastRow, count: int) -> Iterator[Chunk]:
        row = 0
        for batch in islice(last.without(self.grid.batches()), count):
            yield self._convert(self._surveys(batch), batch.count, row)
            row += batch.count


def _is_settled(seen: Evidence) -> bool:
    """Whether a column has proved its decimal point, and has no word for missing that parsing floats would trip on."""
    return Form("number", ".") in seen.counts and all(form.kind == "number" for form in seen.counts)


def _absent(type: ColumnType, count: int) -> Column:
    return Column(type, np.full(count, -1, np.int32) if type == "text" else np.full(count, np.nan))
