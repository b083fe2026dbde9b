"""The routes of datasets."""

from typing import Annotated, Any

from fastapi import Query, Response

from app.api.auth import ADMIN, READ
from app.api.dependencies import ContextDep, ServiceDep
from app.api.openapi import AS_TABLES, IDEMPOTENCY_KEY, takes_table
from app.api.routing import as_table, new_router, path_parameter, table_format
from app.schemas.common import DeleteOptions, Page, PageOptions, named_page
from app.schemas.datasets import DatasetReport
from app.services.datasets import datasets, deletion
from app.services.names import check_name

router = new_router("Datasets")

Name = Annotated[str, path_parameter("sales")]
DatasetPage, RowPage = named_page("DatasetPage", DatasetReport), named_page("RowPage", dict[str, Any])


@router.put(
    "/v1/datasets/{name}",
    dependencies=[ADMIN],
    status_code=201,
    responses={200: {"model": DatasetReport, "description": "The same content was stored already."}},
    openapi_extra=takes_table("DatasetTable"),
)
async def store_dataset(name: Name, context: ContextDep, response: Response) -> DatasetReport:
    """Stores a table. A dataset is never overwritten: other content under the same name is a 409."""
    check_name(name)
    report, created = await context.service.store(name, await context.upload(dataset=True), context.query())
    response.status_code = 201 if created else 200
    return report


@router.post(
    "/v1/datasets/{name}/rows", dependencies=[ADMIN], openapi_extra=takes_table("DatasetTable", IDEMPOTENCY_KEY)
)
async def append_rows(name: Name, context: ContextDep) -> DatasetReport:
    """Adds rows, read by the types that the dataset has. Stored rows never change."""
    upload = await context.upload(dataset=True)
    return await context.service.append(name, upload, context.query(), context.idempotency_key(upload.content))


@router.get("/v1/datasets", dependencies=[READ], response_model=DatasetPage)
async def list_datasets(options: Annotated[PageOptions, Query()], service: ServiceDep) -> Page[DatasetReport]:
    """The datasets, by name."""
    return await service.run(datasets.listing, options)


@router.get("/v1/datasets/{name}", dependencies=[READ])
async def describe_dataset(name: Name, service: ServiceDep) -> DatasetReport:
    """Each column's type, missing count, range, mean and spread, or its commonest levels."""
    return await service.run(datasets.describe, name)


@router.get("/v1/datasets/{name}/rows", dependencies=[READ], response_model=RowPage, responses=AS_TABLES)
async def read_rows(
    name: Name, options: Annotated[PageOptions, Query()], context: ContextDep
) -> Page[dict[str, Any]] | Response:
    """A page of rows, or all of them as CSV or Parquet on `Accept`."""
    if file_format := table_format(context):
        return as_table(file_format, await context.service.run(datasets.export, name))
    return await context.service.run(datasets.rows, name, options)


@router.delete("/v1/datasets/{name}", dependencies=[ADMIN], status_code=204)
async def delete_dataset(name: Name, options: Annotated[DeleteOptions, Query()], service: ServiceDep) -> None:
    """A dataset that a model was fitted on needs `force`. The model then still predicts."""
    await service.run(deletion.delete, name, options.force)
