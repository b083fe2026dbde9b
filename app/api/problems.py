"""Every error as an RFC 9457 problem document."""

from http import HTTPStatus
from typing import NotRequired

import msgspec
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from app.api.dependencies import RequestContext
from app.errors import Problem, RowError
from app.schemas.common import bad_options
from app.services.idempotency import Reply

MEDIA_TYPE = "application/problem+json"

_HEADERS = {401: (("www-authenticate", "Bearer"),), 503: (("retry-after", "1"),)}


class ProblemDocument(TypedDict):
    """A refusal. `code` is stable, `detail` says what to do, and `errors` shows the first 20 bad cells.

    Under /v2, `error` repeats `detail`, where clients of the inference protocol look for it.
    """

    title: str
    status: int
    code: str
    detail: str
    errors: NotRequired[list[RowError]]
    error: NotRequired[str]


def problem_reply(call: RequestContext, error: Exception) -> Reply:
    headers: tuple[tuple[str, str], ...] = ()
    if isinstance(error, RequestValidationError):
        error = bad_options({**found, "loc": found["loc"][1:]} for found in error.errors())
    if isinstance(error, Problem):
        status, problem = error.status, error
    elif isinstance(error, HTTPException):
        status, headers = (
            error.status_code,
            tuple((name.lower(), value) for name, value in (error.headers or {}).items()),
        )
        problem = Problem(HTTPStatus(status).name.lower(), f"{error.detail}. /docs lists what the service offers.")
    else:
        status, problem = (
            500,
            Problem("internal_error", "The service failed. Its log has the cause, under the X-Request-ID."),
        )
    call.code = problem.code
    document: ProblemDocument = {
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": problem.code,
        "detail": problem.detail,
    }
    if problem.errors:
        document["errors"] = problem.errors
    if call.path.startswith("/v2"):
        document["error"] = problem.detail
    return Reply(msgspec.json.encode(document), status, MEDIA_TYPE, headers + _HEADERS.get(status, ()))
