"""What people see. Results go to standard output, and all else to standard error.

Text from a file or a service is never read as markup, and its control characters are shown as escapes.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from aftercast.display import text as text
from app.errors import Problem, RowError

Record = Mapping[str, Any]


def span(bounds: Sequence[float | None] | None) -> str | None:
    return " to ".join(map(text, bounds)) if bounds else None


def say(line: str = "") -> None:
    _write(text(line) + "\n")


def note(line: str) -> None:
    print(text(line), file=sys.stderr)


def _write(lines: str) -> None:
    sys.stdout.write(lines.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def show(result: Any, as_json: bool, render: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(result))
        return
    render(result)
    sys.stdout.flush()
    for warning in result.get("warnings", ()) if isinstance(result, dict) else ():
        note(f"Warning: {warning['detail']}")


def table(records: Sequence[Record], columns: Iterable[str] | None = None, empty: str = "There are none.") -> None:
    """No cell is ever cut, as part of a number or an id would mislead. A wide table is left to the terminal."""
    if not records:
        return note(empty)
    names = list(columns or dict.fromkeys(name for record in records for name in record))
    numeric = [any(type(record.get(name)) in (int, float) for record in records) for name in names]
    return _draw(names, numeric, [[record.get(name, "") for name in names] for record in records])


def facts(record: Record) -> None:
    """A line for each value that is defined."""
    _draw(None, [False, False], [[name, value] for name, value in record.items() if value is not None])


def _draw(header: list[str] | None, numeric: list[bool], rows: list[list[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=None, pad_edge=False, show_header=header is not None)
    for place, right in enumerate(numeric):
        drawn.add_column(Text(text(header[place]) if header else ""), justify="right" if right else "left")
    for row in rows:
        drawn.add_row(*(Text(text(cell)) for cell in row))
    console = Console(width=10**6)
    with console.capture() as captured:
        console.print(drawn)
    _write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))


def row_errors(errors: Iterable[RowError]) -> None:
    for error in errors:
        parts = ("line" if "line" in error else "row", "column")
        place = ", ".join(f"{part} {value}" for part in parts if (value := error.get(part)) is not None)
        note(f"  {place}: {error['detail']}")


def print_error(error: Problem | OSError) -> None:
    if isinstance(error, Problem):
        note(f"Error: {error.detail}")
        row_errors(error.errors if len(error.errors) > 1 else ())
    else:
        note(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """A bar, where a person is watching. Gives the function that takes how much is done."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(text(label), total=total)
        yield lambda done: bar.update(task, completed=done)
