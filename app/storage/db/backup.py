"""A consistent copy of a running SQLite database."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import apsw

from app.errors import Conflict, Invalid, NotFound, Unavailable
from app.storage.db.database import Database
from app.storage.db.engines import is_full
from app.storage.db.sqlite_driver import open_file


def back_up(database: Database, target: Path) -> None:
    """The copy is one snapshot, taken without holding up writers. It appears whole or not at all."""
    if not database.embedded:
        raise Invalid("not_sqlite", "This copies SQLite only. For Postgres, use pg_dump --format=custom.")
    source = Path(str(database.engine.url.database))
    if not source.is_file():
        raise NotFound("unknown_database", f"There is no database at {source}. Name it with --database.")
    if target.exists():
        raise Conflict("backup_exists", f"{target} exists already. Choose another name.")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
            draft = Path(folder) / "copy"
            draft.touch(mode=0o600)
            with (
                closing(open_file(str(source))) as original,
                closing(open_file(str(draft))) as copy,
                copy.backup("main", original, "main") as copying,
            ):
                copying.step()
            os.replace(draft, target)
    except (OSError, apsw.Error) as error:
        raise Unavailable("backup_failed", f"The backup to {target} failed: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    """A step of a backup fails with a code alone, and the message "not an error"."""
    if is_full(error):
        return "the disk is full"
    return str(error).replace("not an error", type(error).__name__)
