"""The settings, database and caches that every use case is given."""

from app.services.models.registry import ModelRegistry
from app.services.runtime.cache import LruCache
from app.settings import Settings
from app.storage.db.database import Database
from app.tabular.formats.json_fast import RowDecoder

SUMMARY_BYTES = 128 * 2**20


class Context:
    """One for each process."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database)
        self.registry = ModelRegistry(self.database)
        self.cache = LruCache(SUMMARY_BYTES)
        self.row_decoders: dict[object, RowDecoder] = {}
