"""What the routes share: strict options, bodies within the limits, and replies in the format asked for."""

import re
from collections.abc import Callable, Coroutine
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response, params
from fastapi import Path as PathParameter
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import solve_dependencies
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute

from app.api.auth import authorize
from app.api.dependencies import RequestContext
from app.api.replies import TABLE_TYPES, TableFormat
from app.errors import Invalid, TooLarge, listed
from app.services.idempotency import Reply
from app.services.pagination import Export
from app.services.runtime.dispatcher import MAX_INLINE_BYTES
from app.tabular.formats.json_body import decode_json

_ACCEPTED: dict[str, TableFormat | None] = {
    "application/json": None,
    "text/csv": "csv",
    "application/vnd.apache.parquet": "parquet",
    "*/*": None,
}


def path_parameter(example: str, description: str | None = None) -> Any:
    return PathParameter(description=description, openapi_examples={example: {"value": example}})


Name = Annotated[str, path_parameter("houses")]
Ref = Annotated[str, path_parameter("houses", "`houses:3`, or `houses`.")]


class _BufferedRequest(Request):
    """A request whose form or JSON has been read within the service's limits."""

    async def read(self, form: bool) -> None:
        context: RequestContext = self.scope["context"]
        # Signing in takes a form from anyone, so its size is judged before any of it is read.
        length = int(context.header(b"content-length") or 0)
        if form and (b"transfer-encoding" in context.headers or length > MAX_INLINE_BYTES):
            raise TooLarge("too_large", f"A form must state its length, of at most {MAX_INLINE_BYTES:,} bytes.")
        body = await (context.body() if form else context.json_body())
        self._body = body.read_bytes() if isinstance(body, Path) else body
        self._json = decode_json(self._body, context.service.settings) if self._body and not form else None


class StrictRoute(APIRoute):
    """Checks the key before it reads a body. An API route with no options rejects any, so that typos are seen."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        documented = (self.openapi_extra or {}).get("parameters", ())
        takes_options = self.dependant.query_params or any(each["in"] == "query" for each in documented)
        auth = Dependant(dependencies=[each for each in self.dependant.dependencies if each.call is authorize])

        async def handle_strictly(request: Request) -> Response:
            unknown = list(request.query_params) if self.include_in_schema and not takes_options else []
            if unknown or self.body_field:
                # FastAPI would read the body first, and solve the dependencies after it.
                await solve_dependencies(
                    request=request,
                    dependant=auth,
                    dependency_overrides_provider=request.app,
                    async_exit_stack=request.scope["fastapi_inner_astack"],
                    embed_body_fields=False,
                )
            if unknown:
                raise Invalid("bad_options", f"This takes no options in the query, and got {listed(unknown)}.")
            if self.body_field:
                request = _BufferedRequest(request.scope, request.receive)
                await request.read(form=isinstance(self.body_field.field_info, params.Form))
            return await handle(request)

        return handle_strictly


def new_router(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=StrictRoute, generate_unique_id_function=lambda route: route.name)


def as_response(reply: Reply) -> Response:
    return Response(bytes(reply.body), reply.status, dict(reply.headers), reply.media_type)


def prefers_async(context: RequestContext) -> bool:
    """Whether `Prefer` lists `respond-async` (RFC 7240). A quoted value is no preference."""
    preferences = re.sub(r'"(?:\\.|[^"\\])*"?', "", context.header(b"prefer").lower()).split(",")
    return any(re.split("[;=]", each)[0].strip() == "respond-async" for each in preferences)


def table_format(context: RequestContext) -> TableFormat | None:
    """The format that `Accept` prefers; None for JSON. The reply then has `Vary: Accept`."""
    context.negotiated = True
    return _preferred(context.headers.get(b"accept", b""))


@lru_cache(maxsize=64)
def _preferred(accept: bytes) -> TableFormat | None:
    offers = []
    for offer in accept.decode("latin-1").lower().replace(" ", "").split(","):
        media_type, *parameters = offer.split(";")
        weight = next((each[2:] for each in parameters if each.startswith("q=")), "1").rstrip("0").rstrip(".")
        if media_type in _ACCEPTED and weight not in ("", "0"):
            # Weights have one digit before the point, so they compare as text.
            offers.append(((weight, media_type != "*/*"), _ACCEPTED[media_type]))
    return max(offers, key=lambda offer: offer[0])[1] if offers else None


def as_table(file_format: TableFormat, export: Export) -> Response:
    from app.tabular.export import write_table

    content = write_table(file_format, export.fields, export.chunks)
    return StreamingResponse(content, media_type=TABLE_TYPES[file_format])
