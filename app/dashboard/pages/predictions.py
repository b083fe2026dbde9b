"""The page that records files of rows to predict and of actuals."""

from typing import Literal

import msgspec
from fastapi import Response

from app.api.auth import ADMIN, READ
from app.api.dependencies import ContextDep
from app.api.routers.predictions import submit_actuals
from app.columns import match_name
from app.dashboard.downloads import predicted_file, with_file
from app.dashboard.pages.reports import VersionDep
from app.dashboard.rendering import new_router, page
from app.services.runtime.dispatcher import is_heavy
from app.services.serving.micro_batch import BatchRequest
from app.services.views.file_columns import file_columns

router = new_router()


@router.get("/ui/models/{ref}/record", dependencies=[READ])
async def record_page(model: VersionDep, context: ContextDep) -> Response:
    return await page(context, "record.html" if model["status"] == "ready" else "unready.html", model=model)


@router.post("/ui/models/{ref}/record/{kind}", dependencies=[ADMIN])
async def ask_columns(kind: Literal["predictions", "actuals"], model: VersionDep, context: ContextDep) -> Response:
    """Records nothing. It answers with the rest of the form, in which the likely columns are chosen."""
    upload, query = await context.upload(), context.query()
    found = await context.service.run_adaptive(is_heavy(upload), file_columns, upload, query)
    inputs = [each["name"] for each in model.get("inputs", ())]
    own_id = match_name("id", found.names)
    likely = {
        "id_column": own_id or next((name for name in found.ids if not match_name(name, inputs)), None),
        "actual_column": match_name("actual", found.names) or match_name(model.get("response", ""), found.names),
    }
    form = likely | {name: value for name, value in query.items() if value in found.names or "_column" not in name}
    return await page(context, "columns.html", model=model, kind=kind, file=found, own_id=own_id, form=form)


@router.post("/ui/models/{ref}/predictions", dependencies=[ADMIN])
async def upload_rows(ref: str, model: VersionDep, context: ContextDep) -> Response:
    upload = await context.upload()
    request = BatchRequest(ref, upload, context.query(), predicted_file, context.idempotency_key(upload.content))
    shown, _, csv = bytes((await context.service.predict(request)).body).partition(b"\n")
    return with_file(await page(context, "predicted.html", model=model, result=msgspec.json.decode(shown)), csv)


@router.post("/ui/models/{name}/actuals", dependencies=[ADMIN])
async def upload_actuals(name: str, context: ContextDep) -> Response:
    reply = await submit_actuals(context, await context.table_body(), name)
    return await page(context, "reported.html", name=name, report=msgspec.json.decode(bytes(reply.body)))
