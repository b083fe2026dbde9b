"""The routes of datasets."""

from typing import Annotated, Any

from fastapi import Query, Response

from app.api.dependencies import TheCall, TheService
from app.api.openapi import AS_TABLES, IDEMPOTENCY_KEY, takes_table
from app.api.routing import Name, as_json, as_table, new_router, table_format
from app.schemas.common import DeleteOptions, Page, PageOptions
from app.schemas.datasets import DatasetReport
from app.services.datasets import datasets, deletion
from app.services.names import check_name

router = new_router("Datasets")

_EXAMPLE = [
    {"sqft": sqft, "region": region, "price": price}
    for sqft, region, price in [
        (1180, "north", 321900),
        (2570, "south", 538000),
        (770, "north", 210000),
        (1960, "south", 424000),
        (2900, "north", 661000),
        (1715, "south", 357500),
    ]
]


@router.put(
    "/v1/datasets/{name}",
    status_code=201,
    response_model=DatasetReport,
    responses={200: {"model": DatasetReport, "description": "The same content was stored already."}},
    openapi_extra=takes_table("DatasetTable", _EXAMPLE),
)
async def store_dataset(name: Name, call: TheCall) -> Response:
    """Stores a table. A dataset is never overwritten: other content under the same name is a 409."""
    check_name(name)
    report, created = await call.service.store(name, await call.upload(dataset=True), call.query())
    response = as_json(report)
    response.status_code = 201 if created else 200
    return response


@router.post(
    "/v1/datasets/{name}/rows",
    response_model=DatasetReport,
    openapi_extra=takes_table("DatasetTable", _EXAMPLE, IDEMPOTENCY_KEY),
)
async def append_rows(name: Name, call: TheCall) -> Response:
    """Adds rows, read by the types that the dataset has. Stored rows never change."""
    upload = await call.upload(dataset=True)
    return as_json(await call.service.append(name, upload, call.query(), call.retry(upload.content)))


@router.get("/v1/datasets", response_model=Page[DatasetReport])
async def list_datasets(options: Annotated[PageOptions, Query()], service: TheService) -> Response:
    """The datasets, by name."""
    return as_json(await service.run(datasets.listing, options))


@router.get("/v1/datasets/{name}", response_model=DatasetReport)
async def describe_dataset(name: Name, service: TheService) -> Response:
    """Each column's type, missing count, range, mean and spread, or its commonest levels."""
    return as_json(await service.run(datasets.describe, name))


@router.get("/v1/datasets/{name}/rows", response_model=Page[dict[str, Any]], responses=AS_TABLES)
async def read_rows(name: Name, options: Annotated[PageOptions, Query()], call: TheCall) -> Response:
    """A page of rows, or all of them as CSV or Parquet on `Accept`."""
    if chosen := table_format(call):
        return as_table(chosen, await call.service.run(datasets.export, name))
    return as_json(await call.service.run(datasets.rows, name, options))


@router.delete("/v1/datasets/{name}", status_code=204)
async def delete_dataset(name: Name, options: Annotated[DeleteOptions, Query()], service: TheService) -> None:
    """A dataset that a model was fitted on needs `force`. The model then still predicts."""
    await service.run(deletion.delete, name, options.force)
