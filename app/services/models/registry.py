"""Resolves a reference such as `houses:3` to a loaded model, and caches both."""

import time
from dataclasses import dataclass

from app.errors import Conflict
from app.services.names import parse_ref, unknown_model, unknown_version
from app.services.runtime.cache import LruCache
from app.services.runtime.memory import release_memory
from app.stats.models.model import Model
from app.storage import models, versions
from app.storage.db.database import Database
from app.storage.db.transaction import Transaction
from app.storage.models import ModelRow

MODEL_BYTES = 2**30
CACHE_SECONDS = 0.5
MAX_CACHED_REFS = 10_000
# Decoding a model takes three times its size. From this size on, that is given back at once.
_LARGE_BYTES = 2**22


@dataclass(frozen=True, slots=True)
class Version:
    """`revision` is the model's when this was looked up, and `pinned` says that the reference gave the number."""

    name: str
    model_id: int
    number: int
    revision: int
    pinned: bool
    model: Model

    @property
    def ref(self) -> str:
        return f"{self.name}:{self.number}"

    @property
    def key(self) -> tuple[int, int]:
        """Unlike `ref`, this never comes to mean another version."""
        return self.model_id, self.number


def find_model(tx: Transaction, ref: str) -> tuple[ModelRow, int | None]:
    """The model that `ref` names, and the version if it names one."""
    name, number = parse_ref(ref)
    model_row = models.find(tx, name)
    if model_row is None:
        raise unknown_model(name)
    if number is not None and versions.status_of(tx, model_row.id, number) is None:
        raise unknown_version(name, number)
    return model_row, number


def lock_model(tx: Transaction, ref: str) -> tuple[ModelRow, int | None]:
    name, _ = parse_ref(ref)
    found = models.find(tx, name)
    if found is None or models.lock(tx, found.id) is None:
        raise unknown_model(name)
    return find_model(tx, ref)


def check_ready(tx: Transaction, model_row: ModelRow, number: int | None) -> int:
    """The version's number, or the live one's for None."""
    number = number or model_row.live_version or versions.newest(tx, model_row.id)
    if number is None:
        raise unknown_model(model_row.name)
    status = versions.status_of(tx, model_row.id, number)
    if status != "ready":
        state = "is still being fitted" if status == "fitting" else "failed to fit"
        raise Conflict("not_ready", f"{model_row.name}:{number} {state}. See GET /v1/models/{model_row.name}:{number}.")
    return number


def check_served_here(version: Version, consequence: str) -> None:
    if version.model.external:
        raise Conflict("external_model", f"{version.ref} is served elsewhere, so {consequence}.")


def _memory_of(stored_bytes: int) -> int:
    """A large model is nearly all one matrix, and may keep a second of that size. A small one is Python objects."""
    return 2 * stored_bytes + 2 * min(stored_bytes, 2**20)


class ModelRegistry:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._models = LruCache(MODEL_BYTES)
        self._recent: dict[str, tuple[float, Version]] = {}

    def model(self, tx: Transaction, model_id: int, number: int, revision: int | None = None) -> Model:
        """A ready version's id and number are never used again. Only an erasure changes it, in a new `revision`."""
        model: Model | None = self._models.get((model_id, number), revision)
        if model is None:
            data = versions.data_of(tx, model_id, number)
            model, size = Model.from_bytes(data), len(data)
            self._models.put((model_id, number), revision, model, _memory_of(size))
            if size > _LARGE_BYTES:
                del data
                release_memory()
        return model

    def version(self, tx: Transaction, model_row: ModelRow, number: int | None) -> Version:
        ready = check_ready(tx, model_row, number)
        model = self.model(tx, model_row.id, ready, model_row.revision)
        return Version(model_row.name, model_row.id, ready, model_row.revision, number is not None, model)

    def resolve(self, ref: str) -> Version:
        with self._database.read() as tx:
            return self.version(tx, *find_model(tx, ref))

    def recent(self, ref: str) -> Version:
        """As `resolve`, but it may miss what another process did in the last half second."""
        recent, moment = self._recent, time.monotonic()
        entry = recent.get(ref)
        if entry is None or entry[0] < moment:
            if len(recent) >= MAX_CACHED_REFS:
                recent.clear()
            version = self.resolve(ref) if entry is None or self._has_changed(entry[1]) else entry[1]
            entry = recent[ref] = (moment + CACHE_SECONDS, version)
        return entry[1]

    def is_outdated(self, version: Version) -> bool:
        """Whether its model has changed since `recent` gave it. Nothing may be refused by a version that is."""
        if outdated := self._has_changed(version):
            self.invalidate()
        return outdated

    def _has_changed(self, version: Version) -> bool:
        with self._database.read() as tx:
            model_row = models.find(tx, version.name)
        return model_row is None or (model_row.id, model_row.revision) != (version.model_id, version.revision)

    def forget(self, model_id: int) -> None:
        self._models.drop_all(model_id)
        self.invalidate()

    def invalidate(self) -> None:
        # A new dict, so that a lookup which began before the change is stored in the old one.
        self._recent = {}
