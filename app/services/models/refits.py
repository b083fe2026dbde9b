"""Planning a refit: a version's formula or search, on its dataset plus the recorded rows that have an actual."""

from app.columns import match_name
from app.errors import Conflict, Invalid, listed
from app.schemas.common import microseconds
from app.schemas.fits import RefitRequest
from app.services.datasets.datasets import find, snapshot
from app.services.models.fit_spec import fields_of
from app.services.models.fits import FitPlan
from app.services.models.leakage import LeakageFilter
from app.services.models.model_columns import used_fields
from app.services.models.refit_rows import RecordedRows
from app.services.models.registry import check_served_here, find_model
from app.services.runtime.context import Context
from app.storage import datasets, erasures


def plan_refit(context: Context, ref: str, request: RefitRequest) -> FitPlan:
    from app.stats.models.fitting import check_fit
    from app.stats.search.options import input_fields

    with context.database.read() as tx:
        model_row, number = find_model(tx, ref)
        version = context.registry.version(tx, model_row, number)
        check_served_here(
            version,
            "it can't be refitted here. Retrain it there and register the next version with `external`, "
            "or fit a version of this name with `target` or `formula` and compare the two",
        )
        leakage = LeakageFilter(context, tx, version)
        dataset_id, dataset, last_erasure = leakage.dataset_id, None, erasures.last(tx, model_row.id)
        if request.dataset is not None:
            dataset = snapshot(tx, find(tx, request.dataset))
            dataset_id = dataset.id
        elif request.include_dataset and dataset_id is not None:
            row = datasets.by_id(tx, dataset_id)
            if row is None:
                raise Conflict(
                    "dataset_deleted",
                    f"The dataset of {version.ref} has been deleted. Name another with `dataset`, "
                    "or fit on the recorded rows alone with `include_dataset: false`.",
                )
            dataset = snapshot(tx, row)

    # An inherited hold-out would fall on the newest rows, which are what a refit is for.
    held_out = {"test_fraction": request.test_fraction, "split": request.split}
    zone = {} if request.tz is None else {"tz": request.tz}
    model, options = version.model, leakage.spec.options.model_copy(update=held_out | zone)
    fields = fields_of(leakage.spec.formula_columns) or [*used_fields(model), model.outcome.column]
    if dataset:
        # `.` stands for the columns that it stood for before, and not for others that this dataset has.
        theirs = {field.name: field for field in dataset.table.fields}
        needed = {field.name for field in (*used_fields(model), model.outcome.column)}
        needed |= {options.cluster} if options.cluster else set()
        if lacking := [name for name in needed if match_name(name, theirs) is None]:
            raise Invalid(
                "missing_column",
                f"The dataset {dataset.name} lacks {listed(sorted(lacking))}, which {version.ref} uses.",
            )
        fields = [theirs.get(match_name(field.name, theirs) or "", field) for field in fields]
        if options.target is not None:
            fields = [field for field in fields if field.name in theirs]
    names = [field.name for field in fields]
    options = options.model_copy(update={"exclude": [name for name in options.exclude if match_name(name, names)]})
    check_fit(options, fields, context.settings)
    others = [] if options.target is None else [field.name for field in input_fields(options, fields)]
    recorded = RecordedRows(
        model_row.name,
        model_row.id,
        version.number,
        microseconds(request.since),
        model_row.next_position,
        options.cluster,
        others,
        last_erasure=last_erasure,
    )
    return FitPlan(
        model_row.name, options, request.live, fields, dataset, dataset_id, recorded=recorded, force=request.force
    )
