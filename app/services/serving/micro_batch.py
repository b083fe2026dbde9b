"""Requests for the ledger, worked on together and committed together.

Plain JSON rows for one model with the same options become one table. Whatever goes wrong with that table, it is halved
and tried again, so that in the end a bad request stands alone, and fails alone with its own row numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import msgspec

from app.columns import Cells, Field
from app.errors import Problem, TooLarge
from app.schemas.common import parse_options
from app.schemas.predictions import RowOptions
from app.services.idempotency import IdempotencyKey, Reply, stored_reply, write_batch_once
from app.services.models.registry import MAX_CACHED_REFS, Version
from app.services.runtime.context import Context
from app.storage import models
from app.storage.db.database import LOCK_TIMEOUT
from app.storage.db.transaction import Transaction
from app.storage.models import ModelRow
from app.tabular.formats.json_body import decode_json
from app.tabular.formats.json_fast import may_repeat_a_key, shape_of
from app.tabular.request_table import RequestTable, read_cells, read_request_table
from app.tabular.upload import Upload, opened

R = TypeVar("R")
T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)

# Reads the request's table by these fields, with the ids in this column.
ReadTable = Callable[[Sequence[Field], str | None], RequestTable]


class Columns(NamedTuple):
    """A table that the transport has decoded itself."""

    cells: Cells
    rows: int


@dataclass(slots=True)
class BatchRequest(Generic[R, T]):
    """`render` makes the reply from the result's rows `start` up to `stop`, which are this request's."""

    ref: str
    table: Upload | Columns
    query: Mapping[str, Any]
    render: Callable[[R, int, int], T]
    idempotency_key: IdempotencyKey | None = None


class Job(Protocol[R_co]):
    """A table that has been read and checked, outside the lock. `commit` stores nothing if it refuses."""

    count: int

    @property
    def unrecorded(self) -> R_co | None:
        """The result, where there is nothing to commit."""

    def commit(self, tx: Transaction, model_row: ModelRow) -> R_co: ...


class BatchHandler(NamedTuple, Generic[R]):
    options: type[RowOptions]
    prepare: Callable[[Context, Version, Any, ReadTable], Job[R]]


@dataclass(slots=True)
class _Member(Generic[R]):
    request: BatchRequest[R, Any]
    rows: list[Any] | None = None
    options: Any = None
    result: Reply | Exception | None = None


class _Prepared(NamedTuple, Generic[R]):
    members: list[_Member[R]]
    version: Version
    job: Job[R]


class _NotPlain(Exception):
    """Rows of several requests can't be read as one table."""


def submit(context: Context, kind: BatchHandler[R], request: BatchRequest[R, T]) -> T:
    """One request alone."""
    (result,) = MicroBatch(context, kind, [request], context.registry.resolve).finish()
    if isinstance(result, Exception):
        raise result
    return cast(T, result)


class MicroBatch(Generic[R]):
    """The requests of one commit."""

    def __init__(
        self,
        context: Context,
        kind: BatchHandler[R],
        requests: Sequence[BatchRequest[R, Any]],
        resolve: Callable[[str], Version],
    ) -> None:
        self._context, self._kind, self._resolve = context, kind, resolve
        self._members = [_Member(request) for request in requests]
        if keyed := [
            (member, member.request.idempotency_key) for member in self._members if member.request.idempotency_key
        ]:
            self._look_up(keyed)
        groups: dict[object, list[_Member[R]]] = {}
        for member in self._members:
            try:
                groups.setdefault(self._open(member), []).append(member)
            except Problem as problem:
                member.result = problem
        waiting = [each for group in groups.values() if group[0].result is None for each in self._prepare(group)]
        # Replicas take their locks in the same order, and so never deadlock.
        self._waiting = sorted(waiting, key=lambda prepared: prepared.version.model_id)

    def finish(self, lock_timeout: float = LOCK_TIMEOUT) -> list[Reply | Exception]:
        """Commits, and gives each request's reply or error. It may be called again after `Locked`."""
        if self._waiting:
            with self._context.database.write(lock_timeout) as tx:
                done = [each for prepared in self._waiting for each in self._commit(tx, prepared)]
            for prepared, result in done:
                _settle(prepared.members, _replies(prepared, result))
        return [member.result for member in self._members]  # type: ignore[misc]

    def _look_up(self, keyed: list[tuple[_Member[R], IdempotencyKey]]) -> None:
        with self._context.database.read() as tx:
            for member, idempotency_key in keyed:
                try:
                    member.result = stored_reply(tx, idempotency_key)
                except Problem as problem:
                    member.result = problem

    def _open(self, member: _Member[R]) -> object:
        """Takes plain rows out of a JSON body. Gives a key, which is the same for requests that may be merged."""
        request, table = member.request, member.request.table
        if member.result or not (isinstance(table, Upload) and is_bare_json(table)):
            return id(member)
        body: bytes = table.content  # type: ignore[assignment]
        # A caller's rows mostly have the shape that they had last time.
        shape = self._context.row_decoders.get((self._kind.options, request.ref))
        rows, beside = shape.decode(body) if shape else None, None
        if rows is None:
            shape, document = None, decode_json(body, self._context.settings)
            rows, beside = (document.pop("rows", None), document) if type(document) is dict else (document, None)
            if type(rows) is not list or not rows or type(rows[0]) is not dict or (beside and "columns" in beside):
                return id(member)
        if may_repeat_a_key(body, len(shape.keys if shape else rows[0])):
            return id(member)
        options = member.options = _options(self._kind.options, request.query, beside)
        if not options.plain or len(rows) > self._context.settings.max_request_rows:
            return id(member)
        member.rows = rows
        return (
            id(member) if options.on_error == "skip" else (request.ref, id(options), shape, not request.idempotency_key)
        )

    def _prepare(self, members: list[_Member[R]]) -> list[_Prepared[R]]:
        try:
            version = self._resolve(members[0].request.ref)
        except Problem as problem:
            for member in members:
                member.result = problem
            return []
        try:
            prepared = _Prepared(members, version, self._job(members, version))
        except Exception as error:
            return self._halve(members, error)
        if (result := prepared.job.unrecorded) is None:
            return [prepared]
        _settle(prepared.members, _replies(prepared, result))
        return []

    def _halve(self, members: list[_Member[R]], error: Exception) -> list[_Prepared[R]]:
        if len(members) == 1:
            members[0].result = error
            return []
        return self._prepare(members[: len(members) // 2]) + self._prepare(members[len(members) // 2 :])

    def _job(self, members: list[_Member[R]], version: Version) -> Job[R]:
        context, first = self._context, members[0]
        table, query = first.request.table, first.request.query
        if first.rows is not None:
            rows = first.rows if len(members) == 1 else [row for member in members for row in member.rows or ()]
            try:
                return self._kind.prepare(context, version, first.options, partial(self._read_plain, first, rows))
            except _NotPlain:
                if len(members) > 1:
                    raise
        if isinstance(table, Columns):
            if table.rows > context.settings.max_request_rows:
                raise TooLarge("too_many_rows", f"The rows are more than {context.settings.limit('max_request_rows')}.")
            options = _options(self._kind.options, query, None)
            return self._kind.prepare(
                context, version, options, partial(read_cells, table.cells, table.rows, keep_cells=True)
            )
        with opened(table, context.settings, dataset=False) as source:
            options = _options(self._kind.options, query, source.options)
            return self._kind.prepare(
                context, version, options, partial(read_request_table, source, options, context.settings)
            )

    def _read_plain(
        self, first: _Member[R], rows: list[Any], fields: Sequence[Field], id_column: str | None
    ) -> RequestTable:
        row_decoders, key = self._context.row_decoders, (self._kind.options, first.request.ref)
        shape = shape_of(rows[0], fields)
        sheet = shape.read(rows, fields, id_column) if shape else None
        if shape is None or sheet is None or len(shape.keys) > self._context.settings.max_columns:
            row_decoders.pop(key, None)
            raise _NotPlain
        if len(row_decoders) >= MAX_CACHED_REFS:
            row_decoders.clear()
        row_decoders[key] = shape
        return sheet

    def _commit(self, tx: Transaction, prepared: _Prepared[R]) -> list[tuple[_Prepared[R], R]]:
        members, version, job = prepared
        model_row = models.lock(tx, version.model_id)
        if model_row is None or model_row.revision != version.revision:
            # A promotion or a deletion came between the lookup and the lock.
            self._context.registry.invalidate()
            again = self._prepare(members)
        else:
            try:
                if members[0].request.idempotency_key is None:
                    return [(prepared, job.commit(tx, model_row))]
                keys = [member.request.idempotency_key for member in members if member.request.idempotency_key]
                _settle(members, write_batch_once(tx, keys, lambda: _replies(prepared, job.commit(tx, model_row))))
                return []
            except Problem as problem:
                again = self._halve(members, problem)
        return [each for prepared in again for each in self._commit(tx, prepared)]


def _replies(prepared: _Prepared[R], result: R) -> list[Reply]:
    replies, start = [], 0
    for member in prepared.members:
        stop = start + (prepared.job.count if member.rows is None else len(member.rows))
        replies.append(member.request.render(result, start, stop))
        start = stop
    return replies


def _settle(members: list[_Member[R]], replies: list[Reply]) -> None:
    for member, reply in zip(members, replies, strict=True):
        member.result = reply


def is_bare_json(upload: Upload) -> bool:
    """JSON that is in memory, in UTF-8 and not compressed."""
    return type(upload.content) is bytes and upload.content_type in _JSON_TYPES and not upload.content_encoding


_JSON_TYPES = {
    "application/json",
    *(f"application/json;{gap}charset={name}-8" for gap in ("", " ") for name in ("utf", "UTF")),
}


def _options(shape: type[RowOptions], query: Mapping[str, Any], body: Mapping[str, Any] | None) -> Any:
    """The same options give the same object, which costs a lookup and not a validation."""
    given = msgspec.json.encode((query, body)) if query or body else b"[{},null]"
    return _remembered(shape, given) if len(given) < 1000 else parse_options(shape, query, body)


@lru_cache(maxsize=256)
def _remembered(shape: type[RowOptions], given: bytes) -> RowOptions:
    return parse_options(shape, *msgspec.json.decode(given))
