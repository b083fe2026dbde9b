"""Deleting a dataset, which the models fitted on it outlive."""

from app.errors import Conflict, listed
from app.services.datasets.datasets import find
from app.services.models.leakage import LeakageFilter
from app.services.models.registry import find_model
from app.services.runtime.context import Context
from app.storage import datasets, models, versions


def delete(context: Context, name: str, force: bool) -> None:
    if force:
        _save_fingerprints(context, name)
    with context.database.write() as tx:
        row = find(tx, name)
        datasets.lock(tx, row.id)
        if not force and (fitted := versions.fitted_on(tx, row.id)):
            raise Conflict(
                "dataset_in_use",
                f"The dataset {name} is what {listed(fitted)} was fitted on. With `force=true` it is deleted all the "
                "same: such a model still predicts, but has no residuals to show.",
            )
        datasets.remove(tx, row.id)


def _save_fingerprints(context: Context, name: str) -> None:
    """So that its rows are still known as trained on when they come again."""
    filters = []
    with context.database.read() as tx:
        for ref in versions.fitted_on(tx, find(tx, name).id):
            model_row, number = find_model(tx, ref)
            if versions.status_of(tx, model_row.id, number or 0) == "ready":
                version = context.registry.version(tx, model_row, number)
                filters.append((version, LeakageFilter(context, tx, version)))
    while filters:
        version, leakage = filters.pop()
        save = leakage.fingerprint_writer([field.name for field in version.model.inputs], always=True)
        with context.database.write() as tx:
            if models.lock(tx, version.model_id):
                save(tx)
