"""What the routes share: strict options, JSON within the limits, and replies in the format asked for."""

from collections.abc import Callable, Coroutine
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi import Path as PathParameter
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute

from app.api.dependencies import RequestContext
from app.errors import Invalid, listed
from app.services.idempotency import Reply
from app.services.pagination import Export
from app.tabular.formats.json_body import decode_json

TableFormat = Literal["csv", "parquet"]
TABLE_TYPES: dict[TableFormat, str] = {"csv": "text/csv; charset=utf-8", "parquet": "application/vnd.apache.parquet"}
_ACCEPTED: dict[str, TableFormat | None] = {
    "application/json": None,
    "text/csv": "csv",
    "application/vnd.apache.parquet": "parquet",
    "*/*": None,
}

Name = Annotated[str, PathParameter(examples=["houses"])]
Ref = Annotated[str, PathParameter(description="`houses:3`, or `houses`.", examples=["houses"])]


class _ReadRequest(Request):
    """A request whose JSON body has been read and decoded within the service's limits."""

    async def read(self) -> None:
        call: RequestContext = self.scope["call"]
        body = await call.json_body()
        self._body = body.read_bytes() if isinstance(body, Path) else body
        self._json = decode_json(self._body, call.service.settings) if self._body else None


class StrictRoute(APIRoute):
    """A route that takes no options refuses any, so that a typo never passes unseen."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        documented = (self.openapi_extra or {}).get("parameters", ())
        takes_options = self.dependant.query_params or any(each["in"] == "query" for each in documented)

        async def handle_strictly(request: Request) -> Response:
            if request.scope["query_string"] and not takes_options and request.query_params:
                raise Invalid(
                    "bad_options", f"This takes no options in the query, and got {listed(list(request.query_params))}."
                )
            if self.body_field:
                request = _ReadRequest(request.scope, request.receive)
                await request.read()
            return await handle(request)

        return handle_strictly


def new_router(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=StrictRoute, generate_unique_id_function=lambda route: route.name)


def as_json(value: object) -> Response:
    """msgspec is quick, and writes NaN and infinity as null."""
    return Response(msgspec.json.encode(value), media_type="application/json")


def respond(call: RequestContext, reply: Reply) -> Response:
    headers = dict(reply.headers)
    if "location" in headers:
        headers["location"] = call.scope["root_path"] + headers["location"]
    return Response(reply.body, reply.status, headers, reply.media_type)


def table_format(call: RequestContext) -> TableFormat | None:
    """The format that `Accept` prefers; None for JSON."""
    return _preferred(call.headers.get(b"accept", b""))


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


def as_table(chosen: TableFormat, export: Export) -> Response:
    from app.tabular.export import write_table

    return StreamingResponse(write_table(chosen, export.fields, export.chunks), media_type=TABLE_TYPES[chosen])
