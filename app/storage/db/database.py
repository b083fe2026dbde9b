"""Transactions on either database, with every outage turned into one error."""

import math
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import exc, text

from app.errors import Unavailable
from app.storage.db import tables
from app.storage.db.engines import SQLITE_LOG_BYTES, is_full, is_locked, is_outage, open_engine, reason_of
from app.storage.db.sql import now, upsert
from app.storage.db.transaction import RawCursor, Transaction

LOCK_TIMEOUT = 10.0

# SQLite's own wait backs off to 100 ms, and would sleep through the gaps that an upload leaves for predictions.
LOCK_POLL = 0.0003

# For so many seconds after a sign of other writers, a long job leaves the lock free for as long as it held it.
SHARING_SECONDS = 0.5

# A long read pauses for predictions once it has worked for the first, and for at most the second, in seconds.
MIN_PAUSE, MAX_PAUSE = 0.005, 0.05

TRIM_MILLISECONDS = 250

_DATA_VERSION = text("PRAGMA data_version")
_PROBE = upsert(tables.probes)
_TAKE_A_MEGABYTE = text("CREATE TEMPORARY TABLE room ON COMMIT DROP AS SELECT generate_series(1, 30000)")
_REUSABLE_BYTES = text("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size")


class Locked(Unavailable):
    """Another writer held SQLite's lock for longer than the caller would wait. Nothing was begun."""


class Database:
    def __init__(self, address: str) -> None:
        self.engine = open_engine(address)
        self.embedded = self.engine.name == "sqlite"
        self.address = f"sqlite:///{self.engine.url.database}" if self.embedded else address
        self._writer: Transaction | None = None
        self._writer_lock = threading.Lock()
        self._own = threading.local()
        self._others_wrote = self._yielded = -math.inf
        self._data_version: object = None
        self._copied = 0
        self._was_full = False

    def close(self) -> None:
        with self._writer_lock:
            if self._writer is not None:
                self._writer.connection.close()
                self._writer = None
        self.engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """One snapshot, which holds up no writer."""
        with self._pooled("BEGIN" if self.embedded else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") as tx:
            tx.read_only = True
            yield tx

    @contextmanager
    def write(self, lock_timeout: float = LOCK_TIMEOUT) -> Iterator[Transaction]:
        """All or nothing, and on disk when the block ends. `lock_timeout` is how long to wait for SQLite's one lock."""
        deadline = time.monotonic() + lock_timeout
        if not lock_timeout:  # Only the commit of small requests can't wait.
            self._others_wrote = deadline
        if not self.embedded:
            self._own.began = time.monotonic()
            with self._pooled("BEGIN ISOLATION LEVEL READ COMMITTED") as tx:
                yield tx
            return
        if not self._writer_lock.acquire(timeout=lock_timeout):
            raise _locked()
        try:
            tx = self._begin_immediate(deadline)
            if lock_timeout:
                self._own.began = time.monotonic()
            cursor = tx.raw.cursor
            try:
                yield tx
                cursor.execute("COMMIT")
            finally:
                if cursor.connection.in_transaction:
                    cursor.execute("ROLLBACK")
        except Exception as error:
            self.raise_outage(error)
            raise
        finally:
            self._writer_lock.release()

    @property
    def is_shared(self) -> bool:
        """Whether predictions or another process wrote just now, and would wait for a long job's transactions."""
        return time.monotonic() < self._others_wrote + SHARING_SECONDS

    def yield_lock(self) -> None:
        """Called after each transaction of a long job, so that a writer who waits for SQLite's lock gets it.

        One turn between two of the job's is too few for a caller who sends one request after another. Postgres
        has no such lock, but there the pause leaves the GIL to the process's predictions.
        """
        moment = time.monotonic()
        held = moment - vars(self._own).pop("began", moment)
        if self.embedded and self._writer_lock.acquire(blocking=False):
            try:
                # It changes with each commit of another process.
                before, self._data_version = self._data_version, self._writer and self._writer.raw.value(_DATA_VERSION)
                if before != self._data_version and moment < self._yielded + SHARING_SECONDS:
                    self._others_wrote = moment
            except Exception as error:
                if not is_outage(self.engine, error):  # The job's next transaction will tell of an outage.
                    raise
            finally:
                self._writer_lock.release()
        time.sleep(LOCK_POLL * 1.5 + self.is_shared * min(held, SHARING_SECONDS))
        self._yielded = time.monotonic()

    def yield_processor(self, tx: Transaction, resumed: float) -> float:
        """Called between the parts of a long read, which shares the GIL with the process's predictions.

        If any came since the read `resumed`, it pauses for as long as it has worked. It gives when it last resumed.
        """
        if (worked := time.monotonic() - resumed) < MIN_PAUSE:
            return resumed
        if tx.read_only and self._others_wrote > resumed:
            time.sleep(min(worked, MAX_PAUSE))
        return time.monotonic()

    def trim_log(self) -> None:
        """SQLite starts its log anew only at a moment with no reader, which a busy service may never have.

        Readers that begin after a whole checkpoint do not use the log, so a short pause in writing gives that moment.
        """
        log = Path(f"{self.engine.url.database}-wal")
        if self.embedded and log.exists() and log.stat().st_size > SQLITE_LOG_BYTES:
            self.clear_log()

    def clear_log(self) -> bool:
        """Empties SQLite's log, which holds pages as they were before. False where a reader still needs it."""
        if not self.embedded:
            return True
        try:
            with closing(self.engine.raw_connection()) as connection:
                connection.detach()
                cursor = connection.cursor()
                cursor.execute(f"PRAGMA busy_timeout = {TRIM_MILLISECONDS}")
                # The bulk is copied while writers go on. A reader that began before the last try is a long one, such
                # as a backup, and waiting for it would hold up the writers in vain.
                _, pages, copied = cursor.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                if copied == self._copied and copied != pages:
                    return False
                busy, _, self._copied = cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                return not busy
        except Exception as error:
            self.raise_outage(error)
            raise

    def check_free_space(self, spare: int) -> None:
        """On SQLite even erasing takes room, so a long job stops while `spare` bytes are left on the disk."""
        if not self.has_free_space(spare):
            raise Unavailable("database_unavailable", "The database's disk is too full for this table. Make room.")

    def has_free_space(self, spare: int) -> bool:
        if not self.embedded or self._free_bytes() >= spare:
            return True
        with self.read() as tx:
            return bool(tx.value(_REUSABLE_BYTES) >= spare)

    def probe(self) -> None:
        """Refuses unless writes work. One row may fit where no request does, so a full disk must show new room."""
        full = self._was_full
        with self.write(lock_timeout=3) as tx:
            tx.run(_PROBE[tx.dialect], id=0, probed_at=now())
            if full and not self.embedded:
                tx.run(_TAKE_A_MEGABYTE)
        if full:
            if self.embedded and self._free_bytes() < 2**20:
                raise Unavailable("database_unavailable", "The database's disk is full. Make room.")
            self._was_full = False

    def _free_bytes(self) -> int:
        return shutil.disk_usage(str(self.engine.url.database)).free

    def raise_outage(self, error: Exception) -> None:
        cause = error.orig if isinstance(error, exc.DBAPIError) and error.orig else error
        if isinstance(cause, exc.TimeoutError):
            raise Unavailable("overloaded", "Every database connection is in use. Try again shortly.") from error
        if is_outage(self.engine, cause):
            self._was_full |= is_full(cause)
            reason = reason_of(cause)
            raise Unavailable("database_unavailable", f"The database failed: {reason}. Try again shortly.") from error

    def _begin_immediate(self, deadline: float) -> Transaction:
        if self._writer is None:
            self._writer = self._connect()
            self._writer.raw.cursor.execute("PRAGMA busy_timeout = 0")
        while True:
            try:
                self._writer.raw.cursor.execute("BEGIN IMMEDIATE")
                return self._writer
            except Exception as error:
                if not is_locked(error):
                    raise
                if time.monotonic() >= deadline:
                    raise _locked() from error
            time.sleep(LOCK_POLL)

    @contextmanager
    def _pooled(self, begin: str) -> Iterator[Transaction]:
        try:
            tx = self._begin(begin)
            try:
                yield tx
                tx.raw.cursor.execute("COMMIT")
            except BaseException:
                try:
                    tx.raw.cursor.execute("ROLLBACK")
                except Exception:
                    tx.connection.invalidate()
                raise
            finally:
                tx.connection.close()
        except Exception as error:
            self.raise_outage(error)
            raise

    def _begin(self, begin: str) -> Transaction:
        """After a restart of Postgres all pooled connections are dead, which is no reason to fail a request."""
        tx = self._connect()
        if self.embedded:
            tx.raw.cursor.execute(begin)
            return tx
        from app.storage.db import postgres

        try:
            postgres.begin(tx.connection, tx.raw.cursor, begin)
        except self.engine.dialect.loaded_dbapi.OperationalError:
            tx.connection.invalidate()
            self.engine.dispose()
            tx = self._connect()
            postgres.begin(tx.connection, tx.raw.cursor, begin)
        return tx

    def _connect(self) -> Transaction:
        connection = self.engine.connect()
        cursor = connection.connection.cursor(**{"described": False} if self.embedded else {"binary": True})
        return Transaction(connection, RawCursor(cursor, self.engine.name))


def _locked() -> Locked:
    return Locked("database_locked", "The database is locked by another writer. Try again shortly.")
