"""What an operator does to the database itself, with or without a running service."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from app.settings import Settings
from app.storage.db import backup
from app.storage.db.database import Database
from app.storage.db.migrate import migrate


@contextmanager
def migrated(settings: Settings) -> Iterator[Database]:
    with closing(Database(settings.database)) as database:
        migrate(database)
        yield database


def back_up(settings: Settings, target: Path) -> None:
    with closing(Database(settings.database)) as database:
        backup.back_up(database, target)
