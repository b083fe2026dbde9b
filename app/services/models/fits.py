"""Fitting the next version of a model: while the caller waits, or in the background."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from app.columns import Field
from app.errors import Conflict, Notice, Problem, Unavailable
from app.schemas.fits import FitOptions, FitRequest
from app.schemas.models import Failure, VersionReport
from app.services.automation import events
from app.services.automation.events import NOBODY, Author
from app.services.datasets.datasets import Dataset, find, snapshot
from app.services.datasets.stored_rows import StoredRows, StoredTable
from app.services.idempotency import IdempotencyKey, write_once
from app.services.models import fit_spec
from app.services.models.fit_size import FitSize, fit_size
from app.services.models.fit_spec import FitSpec, column_types, report_json
from app.services.models.model_columns import outcome_of, same_outcome
from app.services.models.promotion import make_live, traffic_refused
from app.services.models.recorded_ids import RecordedIds
from app.services.models.refit_rows import RecordedRows, copy_recorded
from app.services.models.straddling import straddles_alarm
from app.services.runtime.context import Context
from app.services.runtime.preemption import preemption_point
from app.stats.models.model import Model
from app.storage import dataset_chunks, datasets, erasures, models, versions
from app.storage.dataset_chunks import StagedRows
from app.storage.db.sql import as_json
from app.storage.db.transaction import Transaction
from app.storage.models import ModelRow
from app.tabular.lines import Lines

PROGRESS_SECONDS = 0.25


@dataclass(frozen=True)
class FitPlan:
    """A fit that has passed every check that needs no rows. `fields` are the columns that its formula may use."""

    name: str
    options: FitOptions
    live: bool
    fields: list[Field]
    dataset: Dataset | None = None
    dataset_id: int | None = None
    coefficients: dict[str, float] | None = None
    recorded: RecordedRows | None = None
    force: bool = False
    author: Author = NOBODY

    @property
    def size(self) -> FitSize:
        rows = (self.dataset.table.rows if self.dataset else 0) + (self.recorded.max_rows if self.recorded else 0)
        size = fit_size(self.options, self.fields, rows)
        # A refit first reads and copies recorded rows, which takes far longer than the fit that was sized.
        return "long" if size == "short" and self.recorded else size

    @property
    def heavy(self) -> bool:
        return self.size != "light"

    def spec(self, recorded_rows: int = 0) -> FitSpec:
        table = self.dataset.table if self.dataset else StoredTable([], [])
        refit_of = self.recorded.version if self.recorded else None
        return FitSpec(
            self.options, column_types(table.fields), column_types(self.fields), table.rows, recorded_rows, refit_of
        )


class _Fitted(NamedTuple):
    """A model, and for a refit its staged copy of the recorded rows, with that copy's columns.

    `objection` is why it must not go live, where that was asked for. `straddling` is a refit's warning.
    """

    model: Model
    copy: StagedRows | None = None
    copy_fields: Sequence[Field] = ()
    objection: Notice | None = None
    straddling: Notice | None = None


class PendingVersion(NamedTuple):
    """A version that is being fitted in the background."""

    model_id: int
    number: int


def plan_fit(context: Context, request: FitRequest) -> FitPlan:
    from app.stats.models.external import check_external
    from app.stats.models.fitting import check_fit

    options = request.options()
    if request.dataset is None:
        return FitPlan(request.name, options, request.live, [], coefficients=request.coefficients, force=request.force)
    with context.database.read() as tx:
        dataset = snapshot(tx, find(tx, request.dataset))
    with dataset.lines.in_errors():
        (check_fit if options.external is None else check_external)(options, dataset.table.fields, context.settings)
    return FitPlan(
        request.name, options, request.live, list(dataset.table.fields), dataset, dataset.id, force=request.force
    )


def fit_now(context: Context, plan: FitPlan, key: IdempotencyKey | None) -> VersionReport:
    """Nothing is stored, and no number is taken, until the fit has succeeded."""

    def add() -> VersionReport:
        model_row, number = add_version(tx, plan)
        return _described(tx, _finish(context, tx, model_row, number, plan, fitted), number)

    with _fitted(context, plan, lambda _: preemption_point()) as fitted, context.database.write() as tx:
        report = write_once(tx, key, add)
    context.registry.invalidate()
    return report


def begin(context: Context, plan: FitPlan, key: IdempotencyKey | None) -> tuple[VersionReport, PendingVersion | None]:
    """Stores a version with the status `fitting`. There is no pending version when this is a retry."""
    begun: list[PendingVersion] = []

    def add() -> VersionReport:
        model_row, number = add_version(tx, plan)
        begun.append(PendingVersion(model_row.id, number))
        return _described(tx, model_row, number)

    with context.database.write() as tx:
        report = write_once(tx, key, add)
    return report, next(iter(begun), None)


def complete(context: Context, plan: FitPlan, pending: PendingVersion) -> None:
    """Fits a version that `begin` stored. Deleting the version stops it at its next report of progress."""
    reported = time.monotonic()

    def report(progress: float) -> None:
        nonlocal reported
        if time.monotonic() - reported >= PROGRESS_SECONDS:
            with context.database.write() as tx:
                if not versions.report_progress(tx, *pending, progress):
                    raise _cancelled()
            reported = time.monotonic()

    with _fitted(context, plan, report) as fitted, context.database.write() as tx:
        model_row = models.lock(tx, pending.model_id)
        if model_row is None:
            raise _cancelled()
        _finish(context, tx, model_row, pending.number, plan, fitted)
    context.registry.invalidate()


def mark_failed(context: Context, pending: PendingVersion, problem: Problem, author: Author = NOBODY) -> None:
    """Marks a version as failed, if it is still fitting. After an outage, `fail_abandoned` does it."""
    failure = Failure(status=problem.status, code=problem.code, detail=problem.detail, errors=problem.errors)
    with suppress(Unavailable), context.database.write() as tx:
        model_row = models.lock(tx, pending.model_id)
        if model_row and versions.status_of(tx, *pending) == "fitting":
            versions.fail(tx, *pending, as_json({"error": failure}))
            text = f"{model_row.name}:{pending.number} failed to fit ({problem.code}). Its `error` says why."
            events.record(tx, "version.failed", text, author, model_row.name, pending.number, code=problem.code)


def fail_abandoned(context: Context) -> None:
    with context.database.read() as tx:
        expired = versions.expired(tx)
    for model_id, number in expired:
        problem = Problem("interrupted", "The process that was fitting this version stopped. Send the fit again.")
        mark_failed(context, PendingVersion(model_id, number), problem)


@contextmanager
def _fitted(context: Context, plan: FitPlan, progress: Callable[[float], None]) -> Iterator[_Fitted]:
    """All that is worked out before the model's lock is taken."""
    with _trained(context, plan, progress) as fitted:
        guarded = plan.live and not plan.force
        yield fitted._replace(
            objection=traffic_refused(context, plan.name, fitted.model) if guarded else None,
            straddling=straddles_alarm(context, plan.recorded, plan.dataset) if plan.recorded else None,
        )


@contextmanager
def _trained(context: Context, plan: FitPlan, progress: Callable[[float], None]) -> Iterator[_Fitted]:
    from app.stats.models.external import external_model
    from app.stats.models.fitting import fit
    from app.stats.models.from_coefficients import known_equation
    from app.stats.search.search import search

    tables, lines = ([plan.dataset.table], plan.dataset.lines) if plan.dataset else ([], Lines())

    def fit_to(rows: StoredRows, unsent: Collection[str] = ()) -> Model:
        options = plan.options.model_copy(update={"exclude": [*plan.options.exclude, *unsent]})
        with lines.in_errors():
            model = (fit if options.target is None else search)(options, plan.fields, rows, context.settings, progress)
        if model.report:
            model.report["warnings"] = list(map(lines.in_warning, model.report["warnings"]))
        return model

    if plan.options.external is not None:
        with lines.in_errors():
            model = external_model(
                plan.options, plan.fields, StoredRows(context, tables) if tables else None, context.settings
            )
        yield _Fitted(model)
    elif plan.coefficients is not None:
        yield _Fitted(known_equation(plan.options, plan.coefficients, context.settings))
    elif plan.recorded is None:
        yield _Fitted(fit_to(StoredRows(context, tables)))
    else:
        with dataset_chunks.staging(context.database) as staged:
            fields, unsent = copy_recorded(context, plan.recorded, plan.fields, plan.dataset, staged)
            copy = StoredTable(staged.chunks, fields)
            ids = RecordedIds(context, plan.recorded.model_id, copy, sum(table.rows for table in tables))
            with ids.in_errors():
                model = fit_to(StoredRows(context, [*tables, copy]), unsent)
            if model.report:
                model.report["warnings"] = list(map(ids.in_warning, model.report["warnings"]))
            yield _Fitted(model, staged, fields)


def add_version(tx: Transaction, plan: FitPlan) -> tuple[ModelRow, int]:
    """Takes the next number, for a version with the status `fitting`."""
    model_row = models.lock_or_create(tx, plan.name)
    if plan.recorded and plan.recorded.model_id != model_row.id:
        raise Conflict("model_deleted", f"{plan.name} was deleted while it was being refitted.")
    number = models.take_version_number(tx, model_row)
    versions.begin(tx, model_row.id, number, plan.dataset_id, plan.spec().to_json())
    return model_row, number


def _finish(
    context: Context, tx: Transaction, model_row: ModelRow, number: int, plan: FitPlan, fitted: _Fitted
) -> ModelRow:
    model, staged, fields, objection, straddling = fitted
    if plan.recorded and plan.recorded.last_erasure != erasures.last(tx, model_row.id):
        raise Conflict("rows_erased", f"Entries of {plan.name} were erased while it was being refitted. Refit again.")
    if model_row.live_version is not None:
        _check_same_outcome(model_row.name, context.registry.version(tx, model_row, None).model, model)
    recorded_id, recorded_rows = None, 0
    if staged and staged.rows:
        recorded_id, recorded_rows = datasets.create_hidden(tx, staged.rows, as_json(column_types(fields))), staged.rows
        staged.publish(tx, recorded_id, 0)
    report, family = model.describe(), model.outcome.family
    settled = plan.options.model_copy(
        update={
            "formula": report["formula"],
            # The next search chooses its own family among those of numbers.
            "family": family.name if plan.options.target is None or family.has_labels else plan.options.family,
            "positive": model.outcome.positive,
            "tz": model.zone or plan.options.tz,
        }
    )
    spec = replace(plan, options=settled).spec(recorded_rows).to_json()
    report["warnings"] = [*filter(None, (objection, straddling)), *report["warnings"]]
    if not versions.finish(tx, model_row.id, number, recorded_id, spec, report_json(report), model.to_bytes()):
        raise _cancelled()
    refit_of = plan.recorded.version if plan.recorded else None
    text = f"{model_row.name}:{number} was made{f', as a refit of version {refit_of}' if refit_of else ''}."
    events.record(tx, "version.created", text, plan.author, model_row.name, number, refit_of=refit_of)
    if model_row.live_version is not None and (objection or not plan.live):
        return model_row
    make_live(tx, model_row, number, plan.author)
    return model_row._replace(live_version=number)


def _check_same_outcome(name: str, live: Model, new: Model) -> None:
    if not same_outcome(live, new):
        raise Conflict(
            "other_outcome",
            f"{name} predicts {outcome_of(live)}, and this version would predict {outcome_of(new)}. "
            "Actuals belong to the name, so give this model a name of its own.",
        )


def _described(tx: Transaction, model_row: ModelRow, number: int) -> VersionReport:
    row = versions.find(tx, model_row.id, number)
    assert row is not None
    return fit_spec.describe(tx, model_row, row)


def _cancelled() -> Conflict:
    return Conflict("cancelled", "The version was deleted while it was being fitted.")
