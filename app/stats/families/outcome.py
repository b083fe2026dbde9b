"""What a model predicts."""

from dataclasses import dataclass

from app.columns import Field, Floats
from app.errors import Invalid, quoted
from app.schemas.common import Label
from app.stats.families.base import Family
from app.stats.formula.functions import FUNCTIONS


@dataclass(frozen=True)
class Outcome:
    """The response `column` and its family. `function` is the one that the formula puts around it, such as `log`.

    `labels` are (negative, positive), and the positive one is predicted from the probability `threshold` on.
    """

    column: Field
    family: Family
    function: str | None = None
    labels: tuple[Label, Label] | None = None
    threshold: float = 0.5

    @property
    def positive(self) -> Label | None:
        return self.labels[1] if self.labels else None

    def check_both_labels(self, positives: float, rows: int) -> None:
        if self.family.has_labels and positives in (0, rows):
            name = quoted(self.column.name)
            detail = f"The rows left for training hold only one label of {name}, and a model needs both."
            raise Invalid("bad_response", f"{detail} Hold out fewer rows, or others.")

    def on_formula_scale(self, actual: Floats) -> Floats:
        y: Floats = FUNCTIONS[self.function].compute(actual) if self.function else actual
        return y

    def in_response_units(self, eta: Floats) -> Floats:
        """From the scale of the linear predictor. It is the same array where there is nothing to undo."""
        mean = self.family.link.inverse(eta)
        inverse = FUNCTIONS[self.function].inverse if self.function else None
        return inverse(mean) if inverse else mean
