"""A consistent copy of a running SQLite database."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from app.errors import Conflict, Invalid, NotFound, Unavailable
from app.storage.db.database import Database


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
            with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(draft)) as copy:
                original.backup(copy)
            os.replace(draft, target)
    except (OSError, sqlite3.Error) as error:
        raise Unavailable("backup_failed", f"The backup to {target} failed: {error}.") from error
