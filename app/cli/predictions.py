"""The commands for predictions and actuals."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from aftercast import File
from app.cli.connection import Api
from app.cli.display import Record, facts, note, row_errors, show, table, text
from app.cli.files import ROWS_SHOWN, list_rows, receiving, sending, wants_table
from app.cli.parameters import (
    TABLE_HELP,
    IdempotencyKey,
    Level,
    Name,
    OnError,
    Output,
    Reading,
    Ref,
    Since,
    Until,
    Where,
    assignments,
)

Rows = Annotated[
    list[str], Argument(metavar="FILE | NAME=VALUE...", help=f"One row as NAME=VALUE pairs, or a file: {TABLE_HELP}")
]
IdColumn = Annotated[str | None, Option(help="The column of the ids.", show_default="id")]
SubjectColumn = Annotated[str | None, Option(help="The column that names a thing which is predicted many times.")]


def predict(
    api: Api,
    reading: Reading,
    ref: Ref,
    rows: Rows,
    output: Output = None,
    id_column: IdColumn = None,
    time_column: Annotated[str | None, Option(help="When each prediction was made, to load history.")] = None,
    subject_column: SubjectColumn = None,
    level: Level = None,
    interval: Annotated[Literal["model", "conformal"] | None, Option(help="conformal needs no normal errors.")] = None,
    include: Annotated[
        list[str] | None, Option(help="confidence, leverage, linear_predictor or contributions. Repeatable.")
    ] = None,
    record: Annotated[bool, Option(help="--no-record is a what-if: nothing is stored.")] = True,
    on_error: OnError = None,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Predict rows, and record the predictions. Into a pipe, they go as CSV."""
    options: dict[str, Any] = reading.query() | {
        "id_column": id_column,
        "time_column": time_column,
        "on_error": on_error,
    }
    options |= {"level": level, "interval": interval, "include": include, "record": record}
    options |= {"subject_column": subject_column, "idempotency_key": idempotency_key}
    if wants_table(api, output):
        with receiving(output) as file, _sending(rows, reading) as source:
            api.client.predict(ref, source, to=file, **options)
    else:
        with _sending(rows, reading) as source:
            entries = api.client.predict(ref, source, **options)
        show(entries.reply, api.json, _show_predictions)


def actuals(
    api: Api,
    reading: Reading,
    name: Name,
    rows: Rows,
    id_column: IdColumn = None,
    subject_column: SubjectColumn = None,
    actual_column: Annotated[str | None, Option(help="The column of the outcomes.", show_default="actual")] = None,
    unmatched: Annotated[
        Literal["keep", "skip"] | None, Option(help="For an id with no prediction yet.", show_default="keep")
    ] = None,
    on_error: OnError = None,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Report what really happened, by the predictions' ids or subjects. void=true closes one with no outcome."""
    options: dict[str, Any] = reading.query() | {"id_column": id_column, "actual_column": actual_column}
    options |= {"subject_column": subject_column, "unmatched": unmatched, "on_error": on_error}
    with _sending(rows, reading) as source:
        report = api.client.report_actuals(name, source, idempotency_key=idempotency_key, **options)
    show(report, api.json, _show_actuals)


def ledger(
    api: Api,
    ref: Ref,
    since: Since = None,
    until: Until = None,
    status: Annotated[
        Literal["waiting", "resolved", "voided"] | None,
        Option(help="Only those that wait for an actual, that have one, or that never will."),
    ] = None,
    where: Where = None,
    changed_since: Annotated[
        str | None, Option(metavar="TIME", help="Only those recorded, or whose actual changed, from then on.")
    ] = None,
    order: Annotated[
        Literal["oldest", "newest", "worst"] | None, Option(help="worst is by the size of the residual.")
    ] = None,
    output: Output = None,
) -> None:
    """Read the recorded predictions, oldest first."""
    columns = ["id", "version", "predicted_at", "prediction", "lower", "upper", "actual", "residual"]
    options = {"since": since, "until": until, "status": status, "where": where, "changed_since": changed_since}
    if order not in (None, "oldest") and not output:
        # Only pages have another order than the ledger's, so a pipe gets them as JSON lines.
        api.json = api.json or not sys.stdout.isatty()
    options["order"] = order
    next_sync = api.client.next_changed_since(ref) if changed_since else None
    list_rows(api, api.client.ledger, api.client.export_ledger, ref, output, columns, **options)
    if next_sync:
        note(f"For the next sync: --changed-since {next_sync}")


def _sending(rows: list[str], reading: Reading) -> AbstractContextManager[File | list[dict[str, str]]]:
    if len(rows) == 1 and ("=" not in rows[0] or Path(rows[0]).exists()):
        return sending(rows[0], reading)
    if not any("=" in row for row in rows):
        raise BadParameter("Give one file at a time.")
    return nullcontext([assignments(rows)])


def _show_predictions(result: Record) -> None:
    entries = result["predictions"]
    table([{"error": each["error"]["detail"]} if "error" in each else each for each in entries[:ROWS_SHOWN]])
    if len(entries) > ROWS_SHOWN:
        note(f"These are the first {ROWS_SHOWN} of {len(entries):,}. --output FILE, or a pipe, gets them all.")
    if skipped := sum("error" in each for each in entries):
        note(f"Rows skipped: {skipped:,}.")
    earlier = ", as recorded before" if result.get("replayed") else ""
    note(f"From {result['model']}:{result['version']}{earlier}.")


def _show_actuals(report: Record) -> None:
    facts({name: report[name] for name in ("matched", "corrected", "unchanged", "voided", "pending", "skipped")})
    if report["pending"]:
        more = ", ..." if report["pending"] > len(report["pending_ids"]) else ""
        note(f"No prediction yet for: {text(report['pending_ids'])}{more}")
    row_errors(report["errors"])
