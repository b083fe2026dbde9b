"""Delete a dataset, a model or version, predictions, or an actual."""

from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from app.cli.connection import Api
from app.cli.display import facts, note, show
from app.cli.parameters import Name, Reason, Ref, Where


def delete_dataset(
    api: Api,
    name: Name,
    force: Annotated[bool, Option("--force", help="Although a model was fitted on it, which still predicts.")] = False,
) -> None:
    """Delete a dataset."""
    api.client.delete_dataset(name, force=force)
    note(f"Deleted the dataset {name}.")


def delete_model(
    api: Api,
    ref: Ref,
    force: Annotated[bool, Option("--force", help="With its recorded predictions.")] = False,
    reason: Reason = None,
) -> None:
    """Delete a version, or with a bare name the whole model."""
    api.client.delete_model(ref, force=force, reason=reason)
    note(f"Deleted {ref}.")


def delete_predictions(
    api: Api,
    ref: Ref,
    until: Annotated[str | None, Option(metavar="TIME", help="Only those made before this time.")] = None,
    force: Annotated[bool, Option("--force", help="Prune also those that still wait for an actual.")] = False,
    keep_totals: Annotated[bool, Option("--keep-totals", help="Keep the history of performance and alarms.")] = False,
    where: Where = None,
    id: Annotated[str | None, Option(help="Erase this one prediction.")] = None,
    reason: Reason = None,
) -> None:
    """Prune old predictions with --until, or erase some, and every copy of them, with --where or --id."""
    if id is not None and (until or where or keep_totals):
        raise BadParameter("--id goes with no --until, --where or --keep-totals.")
    if id is not None:
        show(api.client.erase_prediction(ref, id, reason=reason), api.json, facts)
    elif until or where:
        options: Any = {"where": where, "force": force, "keep_totals": keep_totals, "reason": reason}
        show(api.client.delete_predictions(ref, until=until, **options), api.json, facts)
    else:
        raise BadParameter("Give --until, --where or --id.")


def delete_actual(
    api: Api,
    name: Name,
    id: Annotated[str, Argument(help="The prediction's id.")],
    subject: Annotated[bool, Option("--subject", help="ID is a subject, all of whose predictions wait again.")] = False,
) -> None:
    """Withdraw an actual. Its prediction waits again."""
    api.client.withdraw_actual(name, id, subject=subject)
    note(f"Withdrew the actual of {id}.")
