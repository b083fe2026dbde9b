"""The command that scores predictions which the service did not record. The API takes lists, so it reads the file."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from aftercast.files import open_body
from app.cli.connection import Api
from app.cli.display import facts, note, show
from app.cli.files import source_of
from app.cli.parameters import TABLE_HELP, Reading
from app.cli.reports import metric_facts
from app.schemas.plain import FamilyName


def scores(
    api: Api,
    reading: Reading,
    file: Annotated[str, Argument(help=f"A row for each prediction and its outcome: {TABLE_HELP}")],
    family: Annotated[FamilyName, Option(help="logistic takes probabilities and labels.")] = "linear",
    prediction_column: Annotated[str, Option(help="The column of the predictions.")] = "prediction",
    actual_column: Annotated[str, Option(help="The column of the outcomes.")] = "actual",
    positive: Annotated[str | None, Option(help="Logistic: the label that counts as 1.")] = None,
    threshold: Annotated[
        float | None, Option(help="Logistic: the least probability of a positive label.", show_default="0.5")
    ] = None,
) -> None:
    """Show the metrics of a file of predictions and outcomes, with no model. Nothing is stored."""
    if prediction_column.strip().casefold() == actual_column.strip().casefold():
        raise BadParameter("--prediction-column and --actual-column must be two columns.")
    predicted, actual = _read(file, reading, prediction_column, actual_column, family == "logistic")
    options: dict[str, Any] = {"positive": positive, "threshold": threshold}
    show(api.client.scores(family, predicted, actual, **options), api.json, _show_metrics)


def _read(path: str, reading: Reading, prediction: str, actual: str, has_labels: bool) -> list[list[Any]]:
    """The two columns, by the reader that the service has for a file of actuals."""
    from app.columns import Field, normal_text
    from app.schemas.common import parse_options
    from app.schemas.reading import ReadOptions
    from app.services.serving.row_errors import RowErrors, needs_column
    from app.settings import Settings
    from app.tabular.request_table import read_request_table
    from app.tabular.upload import Upload, opened

    fields = {
        "prediction_column": Field(normal_text(prediction), "number"),
        "actual_column": Field(normal_text(actual), "text" if has_labels else "number"),
    }
    given = {name: value for name, value in reading.query().items() if value is not None}
    options, settings = parse_options(ReadOptions, given), Settings()
    with ExitStack() as stack:
        body, headers = open_body(source_of(path, reading), stack)
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"
        with copy.open("wb") as target:
            target.writelines(body.chunks())
        upload = Upload(copy, headers["Content-Type"], headers.get("Content-Encoding", ""))
        source = stack.enter_context(opened(upload, settings, dataset=False))
        table = read_request_table(source, options, settings, list(fields.values()), None)
    errors = RowErrors(table.count, table.lines)
    errors.add_each(table.errors)
    for option, field in fields.items():
        if field.name not in table.frame:
            raise needs_column(table, field.name, option)
        errors.add_same(table.frame[field.name].missing(), field.name, "The value is missing.")
    errors.raise_any()
    for warning in table.warnings:
        note(f"Warning: {warning['detail']}")
    return [table.frame[field.name].cells() for field in fields.values()]


def _show_metrics(metrics: dict[str, Any]) -> None:
    facts(metric_facts(metrics))
