"""Arguments and options that several commands have."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass, is_dataclass, make_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option
from typer.models import OptionInfo

from app.errors import Problem, quoted
from app.schemas.fit_options import FitOptionFields
from app.schemas.plain import Label
from app.services.names import check_name, parse_ref

# What a message says to a program, and what does the same here.
_COMMANDS_FOR = {
    r"GET /v1/(datasets|models) lists": r"`aftercast \1` lists",
    r"GET /v1/webhooks lists": "`aftercast webhooks list` lists",
    r"GET /v1/models/([\w.-]+)/versions lists": r"`aftercast versions \1` lists",
    r"GET /v1/models/(\S+:\d+)": r"`aftercast model \1`",
    r"POST /v1/datasets/\S+/rows": "`--append`",
    r"POST /v1/evaluations": "`aftercast compare`",
    r"`include_dataset: false`": "`--no-dataset`",
    r" See `errors` for the others\.": "",
}


def _name(text: str) -> str:
    """A name goes into a path, where a slash or dots would make it another route's."""
    check_name(text)
    return text


def _ref(text: str) -> str:
    try:
        parse_ref(text)
    except Problem:
        raise BadParameter(f"{quoted(text)} is neither a name nor NAME:VERSION.") from None
    return text


def _reading(*names: str, help: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Reading the file (each is found from the file if left out)")


Name = Annotated[str, Argument(callback=_name)]
Ref = Annotated[str, Argument(callback=_ref, help="A model, as houses, or one version, as houses:3.")]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Since = Annotated[str | None, Option(metavar="TIME", help="From this prediction time on. With no offset it is UTC.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Before this prediction time.")]
Level = Annotated[float | None, Option(help="The share of outcomes that an interval should hold.", show_default="0.95")]
OnError = Annotated[Literal["fail", "skip"] | None, Option(help="skip lets the good rows through.")]
Output = Annotated[
    Path | None, Option("--output", "-o", dir_okay=False, help="Write all rows to this .csv or .parquet file.")
]
Where = Annotated[
    list[str] | None, Option(metavar="COLUMN:VALUE", help="Only rows that were sent with this value. Repeatable.")
]
Reason = Annotated[str | None, Option(help="Why. It is kept in the event.")]
IdempotencyKey = Annotated[str | None, Option(help="For 24 hours, a retry with the same key does nothing again.")]

TABLE_HELP = "CSV, TSV, JSON, NDJSON, Parquet or xlsx, perhaps as .gz; - for standard input."


@dataclass
class Reading:
    format: Annotated[
        Literal["csv", "tsv", "json", "ndjson", "parquet", "xlsx"] | None,
        _reading(help="Default: by the file's extension, else CSV."),
    ] = None
    separator: Annotated[str | None, _reading(help="Between cells: one character, tab or space.")] = None
    decimal: Annotated[str | None, _reading(help="The decimal mark: a point or a comma.")] = None
    date_format: Annotated[str | None, _reading(help="dmy, mdy, ymd, or a pattern such as DD/MM/YYYY.")] = None
    header_row: Annotated[int | None, _reading(help="The line with the column names; 0 for none.")] = None
    sheet: Annotated[str | None, _reading(help="The workbook's sheet: its name or its place.")] = None
    totals_row: Annotated[bool | None, _reading(help="Whether the last row is a total, to be left out.")] = None
    missing_values: Annotated[list[str] | None, _reading(help="A cell that means missing. Repeatable.")] = None
    types: Annotated[list[str] | None, _reading(help="A column's type, as zip:text. Repeatable.")] = None

    def query(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "format"}


def _fit_options(*left_out: str) -> Any:
    """A dataclass with an option for each of the service's fit options. One that is not given is None."""
    options = []
    for name, annotation in FitOptionFields.__annotations__.items():
        field = getattr(FitOptionFields, name)
        kind: Any = str if annotation == Label | None else annotation
        shown = False if field.default is None or kind is bool else str(field.default)
        option = Option("--" + name.replace("_", "-"), help=field.metadata["description"], show_default=shown)
        if name not in left_out:
            options.append((name, Annotated[kind | None, option], None))
    return make_dataclass("FitOptions", options)


@dataclass
class Fitting(_fit_options()):  # type: ignore[misc]
    """The options of a fit."""


@dataclass
class CrossValidation(_fit_options("test_fraction", "split", "robust")):  # type: ignore[misc]
    """Those of them that apply to the fits of a cross-validation."""


def assignments(pairs: list[str]) -> dict[str, str]:
    """`NAME=VALUE` arguments. The values stay text, which the service reads by the model's types."""
    values: dict[str, str] = {}
    for pair in pairs:
        name, sign, value = pair.partition("=")
        if not sign or name in values:
            raise BadParameter(f"{quoted(name)} is given twice." if sign else f"{quoted(pair)} is not NAME=VALUE.")
        values[name] = value
    return values


@contextmanager
def _worded_for(parameters: list[inspect.Parameter]) -> Iterator[None]:
    """The service's errors name its routes and options. This names the commands and this command's options instead."""
    options = {each.name for each in parameters if isinstance(each.annotation.__metadata__[0], OptionInfo)}

    def option(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"] or "true"
        if name not in options:
            return found[0]
        flag = f"--{'no-' * (value == 'false')}{name.replace('_', '-')}"
        return f"`{flag}`" if value in ("true", "false") else f"`{flag} {value}`"

    try:
        yield
    except Problem as problem:
        problem.detail = re.sub(r"`(?P<name>\w+)(?:(?:=|: )(?P<value>[^`]*))?`", option, problem.detail)
        for advice, command in _COMMANDS_FOR.items():
            problem.detail = re.sub(advice, command, problem.detail)
        raise


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so a parameter that is a dataclass stands for the options that are its fields.

    One that is a context manager is entered while the command runs.
    """
    own = inspect.signature(command).parameters.values()
    groups = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}  # type: ignore[arg-type]

    @wraps(command)
    def wrapper(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields[name]})  # type: ignore[operator]
        with _worded_for(flat), ExitStack() as stack:
            for name in groups:
                if isinstance(given[name], AbstractContextManager):
                    stack.enter_context(given[name])
            command(**given)

    flat = [each for each in own if each.name not in groups] + [each for of in fields.values() for each in of.values()]
    wrapper.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in flat}
    return wrapper
