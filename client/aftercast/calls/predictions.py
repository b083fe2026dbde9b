"""The calls for predictions and actuals."""

from collections.abc import Coroutine, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, overload

from aftercast import frames
from aftercast.calls.models import model_path
from aftercast.encoding import id_in_path
from aftercast.files import File, Location
from aftercast.frames import Frame
from aftercast.options.predictions import PredictOptions, ReportActualsOptions, WithdrawActualOptions
from aftercast.replies.predictions import ActualsReport
from aftercast.requests import Requests, Target, keyed, needs_json
from aftercast.results import PredictionEntry, PredictionList
from aftercast.steps import Awaiting, Blocking, Steps, call, computed
from aftercast.tables import Row, Table, table_body

F = TypeVar("F", bound=Frame)
T = TypeVar("T")
_Later = Coroutine[Any, Any, T]
_Rows = Iterable[Row] | Location | File


class _Options(PredictOptions, total=False):
    idempotency_key: str | None


# What `predict` gives depends on what it takes, which a ParamSpec can't pass on.
class _Predict(Protocol):
    @overload
    def __call__(self, ref: str, rows: Table, *, to: Target, **options: Unpack[_Options]) -> Any: ...
    @overload
    def __call__(self, ref: str, rows: F, **options: Unpack[_Options]) -> F: ...
    @overload
    def __call__(self, ref: str, rows: Row, **options: Unpack[_Options]) -> PredictionEntry: ...
    @overload
    def __call__(self, ref: str, rows: _Rows, **options: Unpack[_Options]) -> PredictionList: ...


class _PredictLater(Protocol):
    @overload
    def __call__(self, ref: str, rows: Table, *, to: Target, **options: Unpack[_Options]) -> _Later[Any]: ...
    @overload
    def __call__(self, ref: str, rows: F, **options: Unpack[_Options]) -> _Later[F]: ...
    @overload
    def __call__(self, ref: str, rows: Row, **options: Unpack[_Options]) -> _Later[PredictionEntry]: ...
    @overload
    def __call__(self, ref: str, rows: _Rows, **options: Unpack[_Options]) -> _Later[PredictionList]: ...


if TYPE_CHECKING:

    class _predict_call:
        def __init__(self, function: Any) -> None: ...
        @overload
        def __get__(self, client: Blocking, owner: Any) -> _Predict: ...
        @overload
        def __get__(self, client: Awaiting, owner: Any) -> _PredictLater: ...
        def __get__(self, client: Any, owner: Any) -> Any: ...
else:
    _predict_call = call


class PredictionCalls(Requests):
    @_predict_call
    def predict(
        self,
        ref: str,
        rows: Table,
        *,
        to: Target | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[PredictOptions],
    ) -> Steps[Any]:
        """Predicts each row, in order, and records the predictions.

        One dict gives one entry, and a frame gives a frame of its own library, with its index. Anything else gives a
        list of entries. `to` asks for a frame of "pandas", "polars" or "arrow", or writes a .csv or .parquet file.
        """
        what_if = options.get("record") is False and not idempotency_key
        how: dict[str, Any] = {"harmless": True} if what_if else {"headers": keyed(idempotency_key)}
        path = model_path(ref, "/predictions")
        with ExitStack() as stack:
            body = yield from table_body(rows, stack)
            to = body.library if to is None else to
            if to is not None and not needs_json(to):
                frame = yield from self._table(to, "POST", path, options, body, **how)
            else:
                reply = self._with_warnings((yield from self._fetch(dict, "POST", path, options, body, **how)))
                if to is None:
                    return PredictionList(reply)[0] if body.one_row else PredictionList(reply)
                frame = yield from computed(lambda: frames.from_rows(map(_flat, reply["predictions"]), _COLUMNS))
        if body.library == to == "pandas":
            frame.index = rows.index  # type: ignore[union-attr]
        return frame

    @call
    def report_actuals(
        self, name: str, actuals: Table, *, idempotency_key: str | None = None, **options: Unpack[ReportActualsOptions]
    ) -> Steps[ActualsReport]:
        """Reports what really happened: a table, or one dict, with `id` and `actual`."""
        path, headers = model_path(name, "/actuals"), keyed(idempotency_key)
        with ExitStack() as stack:
            body = yield from table_body(actuals, stack)
            return self._with_warnings(
                (yield from self._fetch(ActualsReport, "POST", path, options, body, headers=headers))
            )

    @call
    def withdraw_actual(self, name: str, id: str | int, **options: Unpack[WithdrawActualOptions]) -> Steps[None]:
        """Takes an actual back. Its prediction waits again."""
        return self._delete(model_path(name, f"/actuals/{id_in_path(id)}"), options)


_COLUMNS = ("id", "prediction", "lower", "upper", "extrapolated")


def _flat(entry: Mapping[str, Any]) -> dict[str, Any]:
    """An entry with the columns that the service gives it in a table."""
    if "error" in entry:
        return {"error": f"{entry['error']['column']}: {entry['error']['detail']}"}
    flat = {name: value for name, value in entry.items() if not isinstance(value, list | dict)}
    if "filled" in entry:
        flat["filled"] = ", ".join(entry["filled"])
    flat |= dict(zip(("confidence_lower", "confidence_upper"), entry.get("confidence", ()), strict=False))
    return flat | {f"contributions.{term}": share for term, share in entry.get("contributions", {}).items()}
