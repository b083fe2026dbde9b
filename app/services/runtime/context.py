"""The settings, database and caches that every use case is given."""

import math
from collections.abc import Callable
from copy import copy
from typing import Self

from app.errors import TooLarge
from app.services.models.registry import ModelRegistry
from app.services.runtime.cache import LruCache
from app.services.summaries.store import SummaryStore
from app.settings import Settings
from app.storage.db.database import Database
from app.tabular.formats.json_fast import RowDecoder

SUMMARY_BYTES = 128 * 2**20


class Context:
    """One for each process, which has a `limited` view of it for each place where work must be brief."""

    max_seconds = math.inf
    # Set for background work, which it may end by raising.
    on_progress: Callable[[], None] | None = None

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database)
        self.registry = ModelRegistry(self.database)
        self.cache = LruCache(SUMMARY_BYTES)
        self.summaries = SummaryStore(self.database)
        self.row_decoders: dict[object, RowDecoder] = {}

    def limited(self, max_bytes: int, max_rows: int, max_seconds: float) -> Self:
        """The same database and caches under lower limits. What they refuse as `TooLarge` is run elsewhere."""
        lower = {"max_body_bytes": max_bytes, "max_dataset_bytes": max_bytes, "max_request_rows": max_rows}
        view = copy(self)
        view.max_seconds = max_seconds
        view.settings = self.settings.model_copy(
            update={name: min(limit, getattr(self.settings, name)) for name, limit in lower.items()}
        )
        return view

    def forget(self, model_id: int) -> None:
        """Drops all that is cached of a model. Out-of-date values are never read, but would linger in memory."""
        self.cache.drop_all(model_id)
        self.summaries.forget(model_id)
        self.registry.forget(model_id)

    @property
    def late_admit(self) -> Callable[[float], None] | None:
        """`admit` for work whose size takes a query to learn. None where no work is refused."""
        return None if self.max_seconds == math.inf else self.admit

    def admit(self, seconds: float) -> None:
        """Called with an estimate of some work's processor time, before anything is stored or sent."""
        if seconds > self.max_seconds:
            raise TooLarge("too_large", "This work must run in a process of its own.")
