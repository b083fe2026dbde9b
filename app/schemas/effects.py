"""The reply that shows what each term of a version does."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from app.schemas.common import Label, ModelName, example

Places = Annotated[list[Label | None], Field(description="Numbers, times or levels. Null is a missing value.")]


@example(
    term="s(sqft)",
    kind="curve",
    inputs=["sqft"],
    share=0.94,
    edf=3.1,
    x=[840, 2400, 3990],
    effect=[-371000, 1200, 378000],
    lower=[-380000, -3100, 369000],
    upper=[-362000, 5500, 387000],
)
class Effect(TypedDict):
    """What one term adds to the linear predictor.

    A `curve` or `levels` has `effect` at each `x`, with its 95% band. A `surface` has `surface[i][j]` at `x[i]` and
    `y[j]`. A `joint` term has too many inputs to draw. `edf` is a smooth's effective degrees of freedom.
    A term that is also in an interaction is drawn with it, where the interaction's other inputs are as in `at`.
    """

    term: str
    kind: Literal["curve", "levels", "surface", "joint"]
    inputs: list[str]
    share: float | None
    edf: float | None
    at: NotRequired[dict[str, Label | None]]
    x: NotRequired[Places]
    y: NotRequired[Places]
    effect: NotRequired[list[float | None]]
    lower: NotRequired[list[float | None]]
    upper: NotRequired[list[float | None]]
    surface: NotRequired[list[list[float | None]]]


class Effects(TypedDict):
    """A version's terms, the most important first. `scale` is what they add up to: the left side of its equation."""

    model: ModelName
    version: int
    scale: Annotated[str, Field(examples=["price"])]
    effects: list[Effect]
