"""What a browser sends: a form in the body or in the query."""

from typing import Annotated

from fastapi import Form, Query
from pydantic import BaseModel

Filled = dict[str, str]


class FormFields(BaseModel, extra="allow"):
    """A form as it was typed. The route validates it, so that an error is shown beside what the user entered."""

    def filled(self) -> Filled:
        """An empty field says nothing, and of a repeated one the last counts."""
        fields = self.model_extra or {}
        return {name: str(value[-1] if isinstance(value, list) else value) for name, value in fields.items() if value}


PostedForm = Annotated[FormFields, Form(default_factory=FormFields)]
QueryForm = Annotated[FormFields, Query()]
PageNumber = Annotated[int, Query(alias="page", ge=1, lt=10**8)]
