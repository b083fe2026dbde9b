"""Every error as an RFC 9457 problem document."""

from http import HTTPStatus
from typing import NotRequired, get_args

import msgspec
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.routing import compile_path
from typing_extensions import TypedDict

from app.api.dependencies import RequestContext
from app.errors import Problem, RowError
from app.logs import log_failure
from app.schemas.common import bad_options
from app.services.idempotency import Reply
from app.services.runtime.threads import is_no_thread, no_thread

MEDIA_TYPE = "application/problem+json"

_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class ProblemDocument(TypedDict):
    """An error. `code` is stable, `detail` says what to do, and `errors` shows the first 20 bad cells.

    Under /v2, `error` repeats `detail`, where clients of the inference protocol look for it.
    """

    title: str
    status: int
    code: str
    detail: str
    errors: NotRequired[list[RowError]]
    error: NotRequired[str]


def describe_error(context: RequestContext, error: Exception) -> tuple[ProblemDocument, dict[str, str]]:
    """The document and its headers. An error that nothing foresaw is logged, and not shown."""
    if isinstance(error, RequestValidationError):
        errors = error.errors()
        known = _option_names(context, errors[0]["loc"][0]) if all(len(each["loc"]) == 2 for each in errors) else []
        error = bad_options(({**found, "loc": found["loc"][1:]} for found in errors), known)
    elif is_no_thread(error):
        error = no_thread()
    status, headers = 500, {}
    if isinstance(error, Problem):
        status, problem, headers = error.status, error, _HEADERS.get(error.status, {})
    elif isinstance(error, HTTPException):
        status, headers = error.status_code, dict(error.headers or {})
        if status == 405:
            headers = {"allow": _allowed_methods(context)}
        problem = Problem(HTTPStatus(status).name.lower(), f"{error.detail}. /docs lists what the service offers.")
    else:
        log_failure(f"request={context.id.decode()} failed", error)
        problem = Problem("internal_error", "The service failed. Its log has the cause, under the X-Request-ID.")
    context.error_code = problem.code
    if problem.rejected_rows:
        context.scope["state"]["metrics"].count_rejected(context.model_in_path(), problem.rejected_rows)
    document = ProblemDocument(title=HTTPStatus(status).phrase, status=status, code=problem.code, detail=problem.detail)
    if problem.errors:
        document["errors"] = problem.errors
    if context.path.startswith("/v2"):
        document["error"] = problem.detail
    return document, headers


def _option_names(context: RequestContext, place: str) -> list[str]:
    """Those that the route takes in its `body` or its `query`."""
    dependant = context.scope["route"].dependant
    kinds = [each.field_info.annotation for each in getattr(dependant, f"{place}_params", ())]
    return [name for kind in kinds for each in (kind, *get_args(kind)) for name in getattr(each, "model_fields", ())]


def _allowed_methods(context: RequestContext) -> str:
    """Starlette names only those of the first route that has this path. Static files have no route."""
    routes = iter_route_contexts(context.scope["app"].routes)
    matching = [route for route in routes if route.path and compile_path(route.path)[0].match(context.path)]
    methods = {method for route in matching for method in route.methods or ()} or {"GET"}
    return ", ".join(sorted(methods | {"HEAD"} if "GET" in methods else methods))


def problem_reply(context: RequestContext, error: Exception) -> Reply:
    document, headers = describe_error(context, error)
    return Reply(msgspec.json.encode(document), document["status"], MEDIA_TYPE, tuple(headers.items()))
