"""`aftercast backup`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from app.cli.display import note, progress
from app.cli.server import DatabaseOption, settings_from


def backup(target: Annotated[Path, Argument(help="A new file.")], database: DatabaseOption = None) -> None:
    """Copy a SQLite database, also while it is being served. To restore, serve the copy."""
    from app.services.maintenance import back_up

    with progress(f"Copying to {target}"):
        back_up(settings_from(database=database), target)
    note(f"Wrote {target}.")
