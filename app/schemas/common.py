"""What requests and replies share: strict options, times, names and pages."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Generic, TypeVar, cast

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.config import with_config
from typing_extensions import TypedDict

from app.errors import Invalid, listed, quoted
from app.schemas.plain import NAME_PATTERN as NAME_PATTERN
from app.schemas.plain import NAME_RULE as NAME_RULE
from app.schemas.plain import FamilyName as FamilyName
from app.schemas.plain import Label as Label

# Options as a request gave them, in its query or its body, before they are validated.
RawOptions = Mapping[str, Any]

MAX_OPTIONS = 1000

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _moment(value: object) -> datetime:
    try:
        # In a query string, the + of an offset that was not escaped arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", str(value)).upper())
    except ValueError:
        raise ValueError("it should be a time such as 2027-01-31 or 2027-01-31T09:00:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def microseconds(moment: datetime | None) -> int | None:
    return None if moment is None else (moment - EPOCH) // timedelta(microseconds=1)


Moment = Annotated[datetime, BeforeValidator(_moment)]
Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]
Since = Annotated[Moment | None, Field(description="From this prediction time on. With no offset it is UTC.")]
Until = Annotated[Moment | None, Field(description="Before this prediction time. With no offset it is UTC.")]
Level = Annotated[float, Field(gt=0, lt=1, description="The share of outcomes that the interval should hold.")]
Reason = Annotated[
    Annotated[str, StringConstraints(max_length=1000, pattern=r"^[^\x00]*$")] | None,
    Field(description="Why. It is kept in the event that this write makes."),
]
# In a reply, a whole number stays whole, where `float` would give it a decimal point.
Number = Annotated[int | float, WithJsonSchema({"type": "number"})]
Time = Annotated[str, Field(examples=["2027-01-04T09:30:00Z"])]
ModelName = Annotated[str, Field(examples=["houses"])]


def with_example(**fields: Any) -> ConfigDict:
    """A schema's example in the OpenAPI document. All examples are of made-up house sales."""
    return ConfigDict(json_schema_extra={"examples": [fields]})


def example(**fields: Any) -> Callable[[T], T]:
    """`with_example` for a TypedDict."""
    return cast(Callable[[T], T], with_config(with_example(**fields)))


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # Pydantic keeps about 2 kB for each bad value, so their number is bounded before they are looked at.
    max_values: ClassVar[float] = 20_000

    @model_validator(mode="before")
    @classmethod
    def _check_size(cls, given: Any) -> Any:
        if isinstance(given, dict):
            listed_values = sum(len(value) for value in given.values() if isinstance(value, list | dict))
            if len(given) > MAX_OPTIONS or listed_values > cls.max_values:
                raise ValueError(
                    f"there may be {MAX_OPTIONS:,} options, which list {Options.max_values:,} values at most"
                )
        return given


class PageOptions(Options):
    limit: int = Field(100, ge=1, le=10_000, description="The most items to give.")
    cursor: str | None = Field(None, description="`next` of the page before.")


class DeleteOptions(Options):
    force: bool = Field(False, description="Delete it although it is in use.")


class DeleteModelOptions(DeleteOptions):
    reason: Reason = None


class Window(Options):
    since: Since = None
    until: Until = None


def parse_options(shape: type[M], query: RawOptions, body: RawOptions | None = None) -> M:
    """Options stand in the query string or beside the rows."""
    body = body or {}
    try:
        options = shape.model_validate({**query, **body})
        if not query.keys().isdisjoint(body) and options != shape.model_validate({**body, **query}):
            twice = listed([name for name in query if name in body])
            raise Invalid("bad_options", f"The query and the body give different values for {twice}.")
    except ValidationError as error:
        raise bad_options(error.errors(), shape.model_fields) from None
    return options


def bad_options(errors: Iterable[RawOptions], known: Iterable[str] = ()) -> Invalid:
    """Pydantic's validation errors as one error."""
    messages = []
    for error in list(errors)[:10]:
        place = quoted(".".join(map(str, error["loc"])))
        message = error["msg"].removeprefix("Value error, ")
        if NAME_PATTERN in error.get("ctx", {}).get("pattern", ""):
            message = f"use {NAME_RULE}"
        if error["type"] == "extra_forbidden":
            messages.append(f"There is no option {place}" + (f"; there are {listed(list(known))}." if known else "."))
            meant = get_close_matches(str(error["loc"][-1])[:100], known, n=1)
            messages += [f"Did you mean {quoted(name)}?" for name in meant]
        elif error["type"] == "missing":
            messages.append(f"{place if error['loc'] else 'A JSON body'} is required.")
        elif error["loc"]:
            messages.append(f"{place} cannot be {quoted(error['input'])}: {message[0].lower()}{message[1:]}.")
        else:
            messages.append(f"{message[0].upper()}{message[1:]}.")
    return Invalid("bad_options", " ".join(messages))


class Page(TypedDict, Generic[T]):
    """`next` is the `cursor` of the next page, and null on the last."""

    items: list[T]
    next: str | None


def named_page(name: str, item: Any) -> Any:
    """`Page[item]` as a response model. Generated clients name a class after it, and `Page_Entry_` reads badly."""
    page = cast(Any, TypedDict)(name, {"items": list[item], "next": str | None})
    page.__doc__ = Page.__doc__
    return page
