"""From a template to a reply that is safe to show, and from an error to a page."""

import asyncio
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import msgspec
from fastapi import APIRouter, Response

from app.api.auth import LOGIN, is_page
from app.api.dependencies import RequestContext
from app.api.problems import problem_reply
from app.api.routing import respond
from app.dashboard import assets, wording
from app.errors import Problem, Unauthorized
from app.services.idempotency import Reply

if TYPE_CHECKING:
    from jinja2 import Environment

HTML = "text/html; charset=utf-8"

# Plotly adds an empty <style> element and fills it through the CSS object model. This is the hash of no text.
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = (
    ("content-security-policy", _POLICY),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
)


def new_router() -> APIRouter:
    return APIRouter(include_in_schema=False)


async def page(call: RequestContext, template: str, problem: Problem | None = None, /, **values: Any) -> Response:
    """`problem` is a refusal to show beside the form that caused it. It gives the page its status."""
    if problem:
        call.code = problem.code
    body = await asyncio.to_thread(_render, call, template, {"problem": problem, **values})
    return respond(call, Reply(body, problem.status if problem else 200, HTML, HEADERS))


def redirect(call: RequestContext, path: str) -> Response:
    return Response(status_code=303, headers=dict(HEADERS) | {"location": call.scope["root_path"] + path})


def refusal(call: RequestContext, error: Exception) -> Reply:
    """A page under the dashboard's paths, and a problem document elsewhere."""
    reply = problem_reply(call, error)
    if not is_page(call.path):
        return reply
    if isinstance(error, Unauthorized):
        query = call.scope["query_string"].decode("latin-1")
        wanted = quote(call.path, safe="/:") + (f"?{query}" if query else "")
        back = f"?{urlencode({'next': wanted})}" if call.scope["method"] == "GET" and wanted != "/" else ""
        return Reply(b"", 303, HTML, (*HEADERS, ("location", LOGIN + back)))
    return Reply(_render(call, "error.html", {"problem": reply.json()}), reply.status, HTML, HEADERS + reply.headers)


def _render(call: RequestContext, template: str, values: dict[str, Any]) -> bytes:
    root = call.scope["root_path"]

    def url(path: str, **query: Any) -> str:
        given = {name: value for name, value in query.items() if value}
        return f"{root}{path}?{urlencode(given)}" if given else f"{root}{path}"

    common = {
        "url": url,
        "static": lambda name: url(f"/ui/static/{name}", v=assets.stamp(name)),
        "path": call.path,
        "admin": call.caller is not None and call.caller.may("admin"),
        "signed_in": call.caller is not None and call.service.keyring.required,
    }
    return _environment().get_template(template).render(common | values).encode(errors="replace")


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader

    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(wording.FILTERS)
    environment.globals["map_style_ids"] = assets.map_style_ids
    # msgspec writes NaN and infinity as null, which a browser can parse.
    environment.policies["json.dumps_function"] = lambda value, **_: msgspec.json.encode(value).decode()
    return environment
