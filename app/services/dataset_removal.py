"""Deleting a dataset, which the models fitted on it outlive."""

from app.errors import Conflict, listed
from app.services.catalog import find_head
from app.services.context import Context
from app.services.datasets import find
from app.services.training import Training
from app.storage import datasets, models, versions


def delete(context: Context, name: str, force: bool) -> None:
    if force:
        _keep_fingerprints(context, name)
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


def _keep_fingerprints(context: Context, name: str) -> None:
    """So that its rows are still known as trained on when they come again."""
    trainings = []
    with context.database.read() as tx:
        for ref in versions.fitted_on(tx, find(tx, name).id):
            head, number = find_head(tx, ref)
            if versions.status_of(tx, head.id, number or 0) == "ready":
                version = context.catalog.version(tx, head, number)
                trainings.append((version, Training(context, tx, version)))
    while trainings:
        version, training = trainings.pop()
        keep = training.keeper([field.name for field in version.model.inputs])
        with context.database.write() as tx:
            if models.lock(tx, version.model_id):
                keep(tx)
