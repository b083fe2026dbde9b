"""What every use case is given."""

from app.services.catalog import Catalog
from app.services.memo import Memo
from app.settings import Settings
from app.storage.database import Database
from app.tabular.plain_rows import Shape

SUMMARY_BYTES = 128 * 2**20


class Context:
    """One for each process."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database)
        self.catalog = Catalog(self.database)
        self.memo = Memo(SUMMARY_BYTES)
        self.shapes: dict[object, Shape] = {}
