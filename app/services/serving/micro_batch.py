"""Micro-batching: requests for the ledger are merged, scored together and committed in one transaction.

Plain tables for one model with the same options become one table. A table that fails is bisected and tried again, so
that in the end a bad request fails alone, with its own row numbers.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import msgspec

from app.errors import Problem
from app.schemas.common import RawOptions
from app.schemas.predictions import RowOptions
from app.services.idempotency import IdempotencyKey, stored_reply, write_batch_once
from app.services.models.registry import Version
from app.services.runtime.context import Context
from app.services.serving import staged_commit
from app.services.serving.plain_tables import Columns, NeedsInference, PlainTable, options_of, parse_table, read_tables
from app.services.serving.unmerged import ReadTable, prepare_cells, prepare_upload
from app.services.serving.work import admit
from app.storage.db.database import LOCK_TIMEOUT
from app.storage.db.transaction import Transaction
from app.storage.ledger import locks, staging
from app.storage.ledger.locks import ModelBusy
from app.storage.models import ModelRow
from app.tabular.upload import Upload

R = TypeVar("R")
T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)

# More rows than this would hold SQLite's one lock for too long. After so many interrupted tries, they do hold it.
MAX_UNSTAGED_ROWS = 5000
STAGED_TRIES = 3

_MODEL_ID = attrgetter("version.model_id")


class BatchRequest(msgspec.Struct, Generic[R, T]):
    """`render` makes this request's answer from the result's rows `start` up to `stop`: with a key, a `Reply`."""

    ref: str
    table: Upload | Columns
    query: RawOptions
    render: Callable[[R, int, int], T]
    idempotency_key: IdempotencyKey | None = None


class Job(Protocol[R_co]):
    """A table that has been read and checked, outside the lock. `commit` stores nothing if it raises."""

    count: int
    has_subjects: bool

    @property
    def unrecorded(self) -> R_co | None:
        """The result, where there is nothing to commit."""

    def commit(self, tx: Transaction, model_row: ModelRow) -> R_co: ...


class BatchHandler(NamedTuple, Generic[R]):
    options: type[RowOptions]
    prepare: Callable[[Context, Version, Any, ReadTable], Job[R]]


class _Member(msgspec.Struct, Generic[R]):
    request: BatchRequest[R, Any]
    parsed: PlainTable | None = None
    answer: object = None


class _Group(msgspec.Struct, Generic[R]):
    """Requests that were merged into one job."""

    members: list[_Member[R]]
    version: Version
    job: Job[R]

    def render(self, result: R) -> list[Any]:
        answers, start = [], 0
        for member in self.members:
            stop = start + (self.job.count if member.parsed is None else member.parsed.count)
            answers.append(member.request.render(result, start, stop))
            start = stop
        return answers


def submit(context: Context, handler: BatchHandler[R], request: BatchRequest[R, T]) -> T:
    """One request alone."""
    answer = MicroBatch(context, handler, [request], context.registry.resolve).finish_alone()
    if isinstance(answer, Exception):
        raise answer
    return cast(T, answer)


class MicroBatch(Generic[R]):
    """The requests of one commit. They are read and scored as it is made, before any lock is taken."""

    def __init__(
        self,
        context: Context,
        handler: BatchHandler[R],
        requests: Sequence[BatchRequest[R, Any]],
        resolve: Callable[[str], Version],
    ) -> None:
        self._context, self._handler, self._resolve = context, handler, resolve
        self._members = list(map(_Member, requests))
        self._replay_stored()
        groups = chain.from_iterable(map(self._prepare, self._merge()))
        # Replicas take their locks in the same order, and so never deadlock.
        self._groups = sorted(groups, key=_MODEL_ID)

    def finish(self, lock_timeout: float = LOCK_TIMEOUT, wait: bool = True) -> list[object]:
        """Commits, and gives each request's answer or exception. It may be called again after `Locked`.

        Unless it may `wait`, the requests for a model that another write has are answered with `ModelBusy`.
        """
        deadline = 0.0
        while self._groups:
            with self._context.database.write(lock_timeout) as tx:
                self._write(tx, wait)
            self.answers()
            self._groups = [group for group, _ in self._busy] if wait else []
            for _, busy in self._busy if wait else ():
                deadline = deadline or time.monotonic() + staging.WAIT_SECONDS
                staging.wait_until_free(self._context.database, busy.model_id, deadline)
        return [member.answer for member in self._members]

    def begin(self) -> Callable[[], None] | None:
        """`finish` with no waiting, up to the commit. It gives the function that commits, which any thread may call."""
        if not self._groups:
            return None
        with ExitStack() as stack:
            self._write(stack.enter_context(self._context.database.write(0)), wait=False)
            return stack.pop_all().close

    def answers(self) -> list[object]:
        """Renders what has been written. No answer may leave before the commit has ended."""
        for group, result in self._written:
            _answer(group.members, group.render(result))
        for group, busy in self._busy:
            _answer(group.members, [busy] * len(group.members))
        return [member.answer for member in self._members]

    def _write(self, tx: Transaction, wait: bool) -> None:
        self._busy: list[tuple[_Group[R], ModelBusy]] = []
        self._written = [each for group in self._groups for each in self._commit(tx, group, wait)]

    def finish_alone(self) -> object:
        """`finish` for one request, which on SQLite is stored in steps where it is large."""
        (member,) = self._members
        in_file = isinstance(member.request.table, Upload) and not isinstance(member.request.table.content, bytes)
        for _ in range(STAGED_TRIES):
            if not (self._groups and self._context.database.embedded):
                break
            (group,) = self._groups
            # A few rows have come as far as a place with no limits where their subjects are large.
            is_heavy = in_file or (group.job.has_subjects and self._context.max_seconds == math.inf)
            if not is_heavy and group.job.count <= MAX_UNSTAGED_ROWS:
                break
            with suppress(staging.Interrupted):
                return self._commit_staged(group)
            if self._context.registry.is_outdated(group.version):
                self._groups = self._prepare([member])
        return self.finish()[0]

    def _commit_staged(self, group: _Group[R]) -> Any:
        deadline, keys = time.monotonic() + staging.WAIT_SECONDS, _keys(group.members)
        with staging.staged_write(self._context.database, group.version.model_id, deadline) as staged:
            if staged.model_row.revision != group.version.revision:
                raise staging.Interrupted
            result = group.job.commit(staged, staged.model_row)
            if keys:
                return staged_commit.publish_once(staged, keys[0], group.render(result)[0])
            staged_commit.publish(staged)
        return group.render(result)[0]

    def _replay_stored(self) -> None:
        if keyed := [member for member in self._members if member.request.idempotency_key]:
            with self._context.database.read() as tx:
                for member, key in zip(keyed, _keys(keyed), strict=True):
                    try:
                        member.answer = stored_reply(tx, key)
                    except Problem as problem:
                        member.answer = problem

    def _merge(self) -> Iterable[list[_Member[R]]]:
        """The unanswered requests, in lists that can each be read as one table."""
        merged: dict[Hashable, list[_Member[R]]] = defaultdict(list)
        for place, member in enumerate(self._members):
            request = member.request
            if member.answer is not None:
                continue
            try:
                member.parsed = parse_table(
                    self._context, self._handler.options, request.ref, request.table, request.query
                )
            except Problem as problem:
                member.answer = problem
                continue
            # Skipped rows are reported by their number within their own request.
            if member.parsed is None or member.parsed.options.on_error == "skip":
                merged[place] = [member]
            else:
                merged[member.parsed.merge_key, request.idempotency_key is None].append(member)
        return merged.values()

    def _prepare(self, members: list[_Member[R]]) -> list[_Group[R]]:
        """Gives what is left to commit. Requests that fail, or record nothing, are answered here."""
        try:
            version = self._resolve(members[0].request.ref)
        except Problem as problem:
            _answer(members, [problem] * len(members))
            return []
        try:
            group = _Group(members, version, self._job(members, version))
        except Exception as error:
            if len(members) == 1 and isinstance(error, Problem) and self._context.registry.is_outdated(version):
                return self._prepare(members)
            return self._bisect(members, error)
        if (result := group.job.unrecorded) is None:
            return [group]
        _answer(members, group.render(result))
        return []

    def _bisect(self, members: list[_Member[R]], error: Exception) -> list[_Group[R]]:
        if len(members) == 1:
            members[0].answer = error
            return []
        return self._prepare(members[: len(members) // 2]) + self._prepare(members[len(members) // 2 :])

    def _job(self, members: list[_Member[R]], version: Version) -> Job[R]:
        context, (kind, prepare) = self._context, self._handler
        request, parsed, table = members[0].request, members[0].parsed, members[0].request.table
        if isinstance(table, Columns) and table.decode_again and table.for_version != version.key:
            if len(members) > 1:
                raise NeedsInference
            request = members[0].request = table.decode_again(version)
            members[0].parsed = parse_table(context, kind, request.ref, request.table, request.query)
            return self._job(members, version)
        if parsed is not None:
            tables = [member.parsed for member in members if member.parsed]
            if (count := sum([table.count for table in tables])) > 1:
                admit(context, version.model, parsed.options, count)
            try:
                joined = partial(read_tables, context, kind, request.ref, tables)
                return prepare(context, version, parsed.options, joined)
            except NeedsInference:
                if len(members) > 1:
                    raise
        alone = partial(prepare, context, version)
        if isinstance(table, Upload):
            return prepare_upload(context, version.model, kind, request.query, table, alone)
        options, _ = options_of(kind, request.query, None)
        return prepare_cells(context, version.model, options, table.cells, table.rows, alone)

    def _commit(self, tx: Transaction, group: _Group[R], wait: bool) -> list[tuple[_Group[R], R]]:
        """Gives the results that are still to be rendered. A keyed request's reply is stored with its write."""
        members, version, job = group.members, group.version, group.job
        try:
            model_row = locks.lock(tx, version.model_id, wait)
        except ModelBusy as busy:
            self._busy.append((group, busy))
            return []
        if model_row is None or model_row.revision != version.revision:
            # A promotion or a deletion came between the lookup and the lock.
            self._context.registry.invalidate()
            again = self._prepare(members)
        else:
            try:
                if members[0].request.idempotency_key is None:
                    return [(group, job.commit(tx, model_row))]
                _answer(members, write_batch_once(tx, _keys(members), lambda: group.render(job.commit(tx, model_row))))
                return []
            except Problem as problem:
                again = self._bisect(members, problem)
        return [each for group in again for each in self._commit(tx, group, wait)]


def _keys(members: list[_Member[R]]) -> list[IdempotencyKey]:
    return [member.request.idempotency_key for member in members if member.request.idempotency_key]


def _answer(members: list[_Member[R]], answers: Sequence[object]) -> None:
    for member, answer in zip(members, answers, strict=True):
        member.answer = answer
