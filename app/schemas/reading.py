"""What a caller can settle about a file, and what the reply says of how it was read."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema, field_validator
from typing_extensions import TypedDict

from app.columns import ColumnType

Format = Literal["json", "ndjson", "csv", "parquet", "xlsx"]

_MARKS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " ", "point": ".", "dot": "."}
_TYPED_NAME = re.compile(r"(.+?):\s*(number|text|boolean|datetime)\s*(?:,|$)", re.DOTALL)


def _type_pairs(given: Any) -> Any:
    if isinstance(given, dict):
        return list(given.items())
    pairs: list[Any] = []
    for item in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(item, str):
            pairs.append(item)
            continue
        start = 0
        while start < len(item) and (pair := _TYPED_NAME.match(item, start)):
            pairs.append(pair.groups())
            start = pair.end()
        if start < len(item):
            raise ValueError(f"{item!r} is not a column and its type (number, text, boolean, datetime), as in zip:text")
    return pairs


Types = Annotated[
    tuple[tuple[str, ColumnType], ...],
    BeforeValidator(_type_pairs),
    PlainSerializer(dict),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "array", "items": {"type": "string", "pattern": ":(number|text|boolean|datetime)$"}},
                {"type": "object", "additionalProperties": {"enum": ["number", "text", "boolean", "datetime"]}},
            ]
        }
    ),
]


class ReadOptions(BaseModel):
    """Each is found from the file where it is left out."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    separator: str | None = Field(
        None, description="Between the cells of a CSV: one character, `tab`, or `space` for runs of blanks."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark. The other one groups thousands.")
    date_format: str | None = Field(
        None, max_length=100, description="`dmy`, `mdy` or `ymd`, or a pattern such as `DD/MM/YYYY` or `%d/%m/%Y`."
    )
    header_row: int | None = Field(None, ge=0, description="The line with the column names, from 1; 0 for none.")
    sheet: str | None = Field(None, description="The workbook's sheet: its name, or its place counted from 1.")
    totals_row: bool | None = Field(None, description="`true` leaves the last row out, `false` keeps it as data.")
    missing_values: tuple[str, ...] | None = Field(
        None, description="The cells that mean missing. In text columns they replace the usual words, such as `NA`."
    )
    types: Types = Field((), description='Types by column: `{"zip": "text"}`, or `zip:text` in a query.')

    @field_validator("separator", "decimal", mode="before")
    @classmethod
    def _named_mark(cls, given: Any) -> Any:
        return _MARKS.get(given.lower(), given) if isinstance(given, str) else given

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        if given is not None and not re.fullmatch(r"[\x01-\x09 !#-/:-@\[-`{-~]", given):
            raise ValueError("must be one punctuation mark other than the double quote, `tab` or `space`")
        return given

    @field_validator("date_format")
    @classmethod
    def _known_order(cls, given: str | None) -> str | None:
        if given is None:
            return None
        if "%" in given:
            try:
                datetime.strptime(datetime(2001, 2, 3).astimezone().strftime(given), given)
            except re.error as error:
                raise ValueError("names a part of the date twice") from error
        if date_order(given) is None:
            raise ValueError("must be dmy, mdy or ymd, or a pattern such as DD/MM/YYYY or %d/%m/%Y")
        return given

    @field_validator("sheet", mode="before")
    @classmethod
    def _sheet_number(cls, given: Any) -> Any:
        return str(given) if type(given) is int else given

    @field_validator("totals_row", mode="before")
    @classmethod
    def _keep_or_drop(cls, given: Any) -> Any:
        return {"keep": False, "drop": True}.get(given, given) if isinstance(given, str) else given

    @field_validator("missing_values", mode="before")
    @classmethod
    def _missing_texts(cls, given: Any) -> Any:
        if given is None:
            return None
        items: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
        if isinstance(given, str) or (len(items) == 1 and isinstance(items[0], str)):
            # A comma lists words, unless it is the decimal mark of one number.
            items = items if re.fullmatch(r"-?\d+,\d+", items[0]) else items[0].split(",")
        return [str(item).strip() if type(item) in (str, int, float) else item for item in items]


def date_order(date_format: str) -> str | None:
    """`dmy`, `mdy` or `ymd`, from any way of writing a date format."""
    spelt = date_format.lower().replace("_", "").replace("-", "")
    if named := {"dayfirst": "dmy", "monthfirst": "mdy", "yearfirst": "ymd", "iso": "ymd"}.get(spelt):
        return named
    if "%" in date_format:
        spelt = "".join(re.findall("%([dmbByY])", date_format)).lower().replace("b", "m")
        return "ymd" if spelt.startswith("y") else "dmy" if spelt.startswith("d") else "mdy" if spelt else None
    order = "".join(dict.fromkeys(re.findall("[dmy]", spelt)))
    return order if order in ("dmy", "mdy", "ymd") and re.fullmatch(r"[dmyhst\W]+", spelt) else None


class Reading(TypedDict):
    """How a file was read. What does not apply to it is null."""

    format: Format
    encoding: str | None
    separator: str | None
    decimal: str | None
    date_format: str | None
    header_row: int | None
    sheet: str | None
