"""Delete a dataset, a model or version, old predictions, or an actual."""

from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option

from app.cli.client import Api
from app.cli.display import facts, note, show
from app.cli.parameters import Name, Ref


def delete_dataset(
    api: Api,
    name: Name,
    force: Annotated[bool, Option("--force", help="Although a model was fitted on it, which still predicts.")] = False,
) -> None:
    """Delete a dataset."""
    api.request("DELETE", f"datasets/{name}", force=force)
    note(f"Deleted the dataset {name}.")


def delete_model(
    api: Api, ref: Ref, force: Annotated[bool, Option("--force", help="With its recorded predictions.")] = False
) -> None:
    """Delete a version, or with a bare name the whole model."""
    api.request("DELETE", f"models/{ref}", force=force)
    note(f"Deleted {ref}.")


def delete_predictions(
    api: Api,
    ref: Ref,
    until: Annotated[str, Option(metavar="TIME", help="Erase those made before this time.")],
    force: Annotated[bool, Option("--force", help="Also those that still wait for an actual.")] = False,
) -> None:
    """Erase old predictions with their actuals."""
    show(api.request("DELETE", f"models/{ref}/predictions", until=until, force=force), api.json, facts)


def delete_actual(
    api: Api,
    name: Name,
    id: Annotated[str, Argument(help="The prediction's id.")],
    subject: Annotated[bool, Option("--subject", help="ID is a subject, all of whose predictions wait again.")] = False,
) -> None:
    """Withdraw an actual. Its prediction waits again."""
    # Left as they are, the dots of an id such as `..` would be resolved as a path's.
    escaped = quote(id, safe="", errors="replace").replace(".", "%2E")
    api.request("DELETE", f"models/{name}/actuals/{escaped}", subject=subject)
    note(f"Withdrew the actual of {id}.")
