"""From a template to a reply that is safe to show, and from an error to a page."""

import asyncio
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import msgspec
from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from app.api.auth import LOGIN, is_page
from app.api.dependencies import RequestContext
from app.api.problems import describe_error, problem_reply
from app.api.routing import StrictRoute, as_response
from app.dashboard import assets, formatting
from app.errors import Problem, Unauthorized

if TYPE_CHECKING:
    from jinja2 import Environment

# Plotly adds an empty <style> element and fills it through the CSS object model. This is the hash of no text.
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "content-security-policy": _POLICY,
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def new_router() -> APIRouter:
    return APIRouter(include_in_schema=False, route_class=StrictRoute)


async def page(context: RequestContext, template: str, problem: Problem | None = None, /, **values: Any) -> Response:
    """`problem` is an error to show beside the form that caused it. It gives the page its status."""
    if problem:
        context.error_code = problem.code
    body = await asyncio.to_thread(_render, context, template, {"problem": problem, **values})
    return HTMLResponse(body, problem.status if problem else 200, HEADERS)


def redirect(context: RequestContext, path: str) -> Response:
    return Response(status_code=303, headers=HEADERS | {"location": context.root_path + path})


def error_response(context: RequestContext, error: Exception) -> Response:
    """A page under the dashboard's paths, and a problem document elsewhere."""
    if not is_page(context.path):
        return as_response(problem_reply(context, error))
    problem, headers = describe_error(context, error)
    if isinstance(error, Unauthorized):
        query = context.scope["query_string"].decode("latin-1")
        wanted = quote(context.path, safe="/:") + (f"?{query}" if query else "")
        back = f"?{urlencode({'next': wanted})}" if context.scope["method"] == "GET" and wanted != "/" else ""
        return redirect(context, LOGIN + back)
    return HTMLResponse(_render(context, "error.html", {"problem": problem}), problem["status"], HEADERS | headers)


def _render(context: RequestContext, template: str, values: dict[str, Any]) -> bytes:
    root = context.root_path

    def url(path: str, **query: Any) -> str:
        given = {name: value for name, value in query.items() if value}
        return f"{root}{path}?{urlencode(given)}" if given else f"{root}{path}"

    common = {
        "url": url,
        "static": lambda name: url(f"/ui/static/{name}", v=assets.fingerprint(name)),
        "path": context.path,
        "ref": context.scope.get("path_params", {}).get("ref"),
        "admin": context.caller is not None and context.caller.may("admin"),
        "signed_in": context.caller is not None and context.service.keys.keyring.required,
    }
    return _environment().get_template(template).render(common | values).encode(errors="replace")


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader

    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(formatting.FILTERS)
    environment.globals["map_style_ids"] = assets.map_style_ids
    # msgspec writes NaN and infinity as null, which a browser can parse.
    environment.policies["json.dumps_function"] = lambda value, **_: msgspec.json.encode(value).decode()
    return environment
