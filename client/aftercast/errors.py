"""What a call raises, and what it warns of."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from aftercast.replies.common import RowError


class AftercastError(Exception):
    """A problem document. `status` is None where no reply came, and `errors` lists the first 20 bad cells.

    Where a write may have been carried out, sending it again with this `idempotency_key` makes it count once.
    """

    def __init__(self, status: int | None, code: str, detail: str, errors: Iterable[Mapping[str, Any]] = ()) -> None:
        self.status = status
        self.code = code
        self.detail = detail
        self.errors = [RowError(error) for error in errors]
        self.idempotency_key: str | None = None
        self.request_id: str | None = None
        # The body of the service's reply, where there was one.
        self.document: dict[str, Any] | None = None
        super().__init__(status, code, detail, self.errors)

    def __str__(self) -> str:
        return f"{self.detail} [{self.code}]"


class AftercastWarning(UserWarning):
    """One of a reply's `warnings`, such as a doubt about how a file was read."""


def warn_of(reply: Mapping[str, Any]) -> None:
    """Python's warning points at the line that made the call."""
    for notice in reply.get("warnings") or ():
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("aftercast."):
            frame, level = frame.f_back, level + 1
        warnings.warn(f"{notice['detail']} [{notice['code']}]", AftercastWarning, stacklevel=level)
