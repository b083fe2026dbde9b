"""Reads the subject of each row, in the same way for predictions and for actuals."""

from app.columns import Field, match_name
from app.errors import RowError
from app.services.models.model_columns import used_fields
from app.services.serving.row_errors import needs_column
from app.stats.models.model import Model
from app.tabular.ids import blank_for_none, read_ids
from app.tabular.request_table import RequestTable
from app.tabular.types.cells import text_of


def subject_field(model: Model, column: str) -> Field:
    """Text, unless the model takes the column as an input of another type."""
    fields = {field.name: field for field in used_fields(model)}
    return fields.get(match_name(column, fields) or "", Field(text_of(column), "text"))


def read_subjects(table: RequestTable, field: Field) -> tuple[list[str], list[RowError]]:
    """Each row's subject, spelt as an id is. It is "" where it is empty or bad, and the errors list the bad ones."""
    if field.name not in table.frame:
        raise needs_column(table, field.name, "subject_column")
    names, errors = read_ids(table.frame[field.name].cells(), field.name)
    return blank_for_none(names), errors
