"""The options that a version was made with, to show them and to start a form from."""

from typing import Any

from app.services.models.fit_spec import FitSpec
from app.services.models.registry import find_model
from app.services.names import unknown_version
from app.services.runtime.context import Context
from app.storage import versions


def given_options(context: Context, name: str, number: int) -> dict[str, Any]:
    """Only those that differ from their defaults."""
    with context.database.read() as tx:
        row = versions.find(tx, find_model(tx, name)[0].id, number)
    if row is None:
        raise unknown_version(name, number)
    return FitSpec.of(row).options.model_dump(exclude_defaults=True)
