"""Delete a dataset, a model or version, old predictions, or an actual."""

from typing import Annotated

from typer import Argument, Option

from app.cli.connection import Api
from app.cli.display import facts, note, show
from app.cli.parameters import Name, Ref


def delete_dataset(
    api: Api,
    name: Name,
    force: Annotated[bool, Option("--force", help="Although a model was fitted on it, which still predicts.")] = False,
) -> None:
    """Delete a dataset."""
    api.client.delete_dataset(name, force=force)
    note(f"Deleted the dataset {name}.")


def delete_model(
    api: Api, ref: Ref, force: Annotated[bool, Option("--force", help="With its recorded predictions.")] = False
) -> None:
    """Delete a version, or with a bare name the whole model."""
    api.client.delete_model(ref, force=force)
    note(f"Deleted {ref}.")


def delete_predictions(
    api: Api,
    ref: Ref,
    until: Annotated[str, Option(metavar="TIME", help="Erase those made before this time.")],
    force: Annotated[bool, Option("--force", help="Also those that still wait for an actual.")] = False,
) -> None:
    """Erase old predictions with their actuals."""
    show(api.client.delete_predictions(ref, until=until, force=force), api.json, facts)


def delete_actual(
    api: Api,
    name: Name,
    id: Annotated[str, Argument(help="The prediction's id.")],
    subject: Annotated[bool, Option("--subject", help="ID is a subject, all of whose predictions wait again.")] = False,
) -> None:
    """Withdraw an actual. Its prediction waits again."""
    api.client.withdraw_actual(name, id, subject=subject)
    note(f"Withdrew the actual of {id}.")
