"""The options that name a running service, and the client's errors in the command line's words."""

import json
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Self

from typer import BadParameter, Option

from aftercast import AftercastError
from app.cli.parameters import Json
from app.errors import Problem, Unavailable

if TYPE_CHECKING:
    from aftercast import Client

# A person at a terminal is soon told that nothing answers.
RETRIES = 2

_ADVICE = {
    "unreachable": " Run `aftercast serve`, or name one with --url.",
    "not_aftercast": " Check --url.",
}


@dataclass
class Api:
    url: Annotated[
        str | None, Option(envvar="AFTERCAST_URL", help="The service's address.", show_default="http://127.0.0.1:8000")
    ] = None
    key: Annotated[
        str | None, Option(envvar="AFTERCAST_API_KEY", help="Other users can see an option, so prefer the variable.")
    ] = None
    json: Json = False

    @cached_property
    def client(self) -> "Client":
        # httpx does without its own command line where that fails to import, and loading it takes as long as ours.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
        from aftercast import Client

        return Client(self.url, self.key, timeout=None, retries=RETRIES, warn=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ValueError):
            raise BadParameter(str(error)) from None
        if isinstance(error, AftercastError):
            if self.json and error.document:
                print(json.dumps(error.document))
            advice = " Here, set AFTERCAST_API_KEY or give --key." if error.status == 401 else ""
            unavailable = error.status in (502, 503, 504) or error.code in ("unreachable", "broken_off")
            detail = error.detail + _ADVICE.get(error.code, advice)
            raise (Unavailable if unavailable else Problem)(error.code, detail, error.errors) from None  # type: ignore[arg-type]
