"""Make, list and revoke API keys. These work on the database itself, with or without a running service."""

from typing import Annotated, Literal

from typer import Argument, Option

from app.cli.display import note, show, table
from app.cli.parameters import Json, Reason
from app.cli.server import DatabaseOption, settings_from

KeyName = Annotated[str, Argument(help="Whose it is, such as checkout or grafana.")]


def keys_create(
    name: KeyName,
    scope: Annotated[
        list[Literal["predict", "read", "admin"]],
        Option(help="predict posts predictions and actuals, read reads, admin does all. Repeatable."),
    ],
    model: Annotated[
        str | None, Option(metavar="NAME", help="The key reaches this model alone, and no dataset.")
    ] = None,
    reason: Reason = None,
    database: DatabaseOption = None,
) -> None:
    """Make a key and print it. From then on, every call to the service needs a key."""
    from app.services import keys, maintenance

    with maintenance.migrated(settings_from(database=database)) as opened:
        print(keys.create(opened, name, scope, reason, model))
    note(f"Made the key {name} in {opened.engine.url.database}. Keep it now: only its hash is stored.")


def keys_list(database: DatabaseOption = None, json: Json = False) -> None:
    """List the keys, revoked ones too."""
    from app.services import keys, maintenance

    with maintenance.migrated(settings_from(database=database)) as opened:
        show(keys.listing(opened), json, lambda found: table(found, empty="No key has been made in this database."))


def keys_revoke(name: KeyName, reason: Reason = None, database: DatabaseOption = None) -> None:
    """Revoke a key. When this returns, no process takes it."""
    from app.services import keys, maintenance

    with maintenance.migrated(settings_from(database=database)) as opened:
        keys.revoke(opened, name, reason)
    note(f"Revoked the key {name}.")
