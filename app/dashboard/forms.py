"""What a browser sends: a form in the body or in the query."""

import math
from typing import Annotated, Any

from fastapi import Form, Query
from pydantic import BaseModel

from app.api.dependencies import RequestContext
from app.columns import Field
from app.dashboard.controls import CONTROLS
from app.errors import Invalid
from app.services.idempotency import IdempotencyKey
from app.tabular.request_table import read_cells

Filled = dict[str, str]


class FormFields(BaseModel, extra="allow"):
    """A form as it was typed. The route validates it as the API's request, and lets the error be raised."""

    def filled(self) -> Filled:
        """An empty field says nothing, and of a repeated one the last counts."""
        fields = self.model_extra or {}
        return {name: str(value[-1] if isinstance(value, list) else value) for name, value in fields.items() if value}

    def each(self, name: str) -> list[str]:
        """The values of a repeated field, such as a group of checkboxes."""
        value = (self.model_extra or {}).get(name, [])
        return [str(each) for each in (value if isinstance(value, list) else [value]) if each]

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.filled().get(name, "").splitlines() if line.strip()]

    def options(self) -> dict[str, Any]:
        """The filled fields, without the blanks around them and with their numbers read."""
        given = {name: text.strip() for name, text in self.filled().items() if text.strip()}
        numeric = (name for name in given if name in CONTROLS and CONTROLS[name].type == "number")
        return given | {name: read_number(CONTROLS[name].label, given[name]) for name in numeric}

    def idempotency_key(self, context: RequestContext) -> IdempotencyKey | None:
        """forms.js sends a form that got no answer again under the same key."""
        return context.idempotency_key(repr(self.model_extra).encode())


def read_number(label: str, text: str) -> float:
    """As a cell of a file is read: 120,5 has a decimal comma, and 1,205 is refused as it could be either."""
    table = read_cells({"value": [text]}, 1, [Field("value", "number")])
    (value,) = table.frame["value"].values.tolist()
    if math.isnan(value):
        cause = table.errors[0]["detail"] if table.errors else "It needs a number."
        raise Invalid("bad_options", f"“{label}”: {cause}")
    return float(value)


PostedForm = Annotated[FormFields, Form(default_factory=FormFields)]
QueryForm = Annotated[FormFields, Query()]
PageNumber = Annotated[int, Query(alias="page", ge=1, lt=10**8)]
