"""Each of the API's options as a form shows it. Forms and messages both take their labels from here."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from app.schemas.plain import EventType


class Control(NamedTuple):
    """`choices` makes it a list to choose from: the label of each value, with "" for the default."""

    label: str
    hint: str = ""
    choices: Mapping[str, str] = {}
    type: Literal["text", "number", "date", "checkbox"] = "text"


def _choice(label: str, default: str, **others: str) -> Control:
    return Control(label, choices={"": default, **others})


def _checkbox(label: str) -> Control:
    return Control(label, type="checkbox")


CONTROLS = {
    # Reading a file
    "separator": _choice(
        "Separator", "Automatic", comma="Comma", semicolon="Semicolon", tab="Tab", pipe="Pipe", space="Spaces"
    ),
    "decimal": _choice("Decimal mark", "Automatic", point="Point: 1,234.5", comma="Comma: 1.234,5"),
    "date_format": Control("Date format", "dmy, mdy or ymd"),
    "header_row": Control("Header row", "From 1; 0 for none"),
    "sheet": Control("Sheet", "Name or number"),
    "totals_row": _choice("Totals row", "Automatic", true="Leave the last row out", false="Keep the last row"),
    "missing_values": Control("Missing values", "NA, -999"),
    "types": Control("Types", "zip:text"),
    # Fitting
    "name": Control("Name"),
    "target": Control("Column to predict"),
    "exclude": Control("Columns to leave out"),
    "formula": Control("Formula"),
    "formulas": Control("Formulas"),
    "coefficients": Control("Coefficients"),
    "external": Control("Column of its predictions"),
    "dataset": Control("Dataset"),
    "family": _choice(
        "Family",
        "By the outcome",
        linear="Linear",
        logistic="Logistic",
        poisson="Poisson: counts",
        gamma="Gamma: amounts above 0",
        tweedie="Tweedie: amounts with zeros",
    ),
    "power": Control("Tweedie power", "1.5", type="number"),
    "positive": Control("Positive label", "Logistic: counts as 1"),
    "threshold": Control("Threshold", "Logistic: 0.5", type="number"),
    "penalty": _choice("Penalty", "None", ridge="Ridge", lasso="Lasso"),
    "strength": Control("Penalty strength", "Cross-validated", type="number"),
    "missing": _choice("Missing inputs", "Drop the row", learn="Learn from them"),
    "unseen": _choice("New categories", "Refuse the row", pool="Predict as the average"),
    "weights": Control("Weights column"),
    "cluster": Control("Cluster column"),
    "tz": Control("Time zone", "As Europe/Berlin"),
    "test_fraction": _choice("Hold out for testing", "No rows", **{f"0.{n}": f"{n}0% of rows" for n in (1, 2, 3)}),
    "split": _choice("Rows to hold out", "At random", last="The last"),
    "folds": Control("Folds", "10"),
    "seed": Control("Seed", "0"),
    "robust": _checkbox("Robust standard errors"),
    "include_dataset": _choice("Fit on", "Dataset and recorded rows", false="Recorded rows alone"),
    "since": Control("Since", type="date"),
    "until": Control("Until", type="date"),
    "live": _checkbox("Make it live at once"),
    "force": _checkbox("Even if it would refuse recent traffic"),
    "reason": Control("Reason", "Optional; kept in the events"),
    # Predicting, and actuals
    "id_column": Control("Id column"),
    "time_column": Control("Time column"),
    "subject_column": Control("Subject column"),
    "actual_column": Control("Actual column"),
    "on_error": _choice("Bad rows", "Refuse the whole file", skip="Skip them"),
    "unmatched": _choice("Actuals with no prediction", "Keep until predicted", skip="Skip them"),
    "level": Control("Interval level", "0.95", type="number"),
    "interval": _choice("Interval", "The version’s own", model="From the model", conformal="Conformal"),
    "per_subject": _choice("Predictions of a subject", "All", first="The first", last="The last"),
    "solve_for": Control("Solve for"),
    # Reports and the ledger
    "weight_column": Control("Weigh by"),
    "order": Control(
        "Order",
        choices={"newest": "Last recorded first", "oldest": "First recorded first", "worst": "Worst miss first"},
    ),
    "status": _choice("Status", "Any", waiting="Waiting", resolved="With an actual", voided="Void"),
    "changed_since": Control("Changed since"),
    "column": Control("Column"),
    "value": Control("Value"),
    "actual": Control("Actual"),
    "keep_totals": _checkbox("Keep their totals and alarms in the charts"),
    # Events, webhooks and policies
    "model": Control("Model"),
    "type": _choice("Event", "Any", **{each: each.replace(".", " ").capitalize() for each in get_args(EventType)}),
    "url": Control("Address", "https://chat.example.com/hooks/on-call"),
    "refit": Control("Refit"),
    "on_alarm": _checkbox("Refit when an alarm rises"),
    "every_days": Control("Refit every so many days", "Never", type="number"),
    "window_days": Control("Days of rows to learn from", "All", type="number"),
    "min_rows": Control("Rows to wait for", "500", type="number"),
    "promote": _choice("Promote the challenger", "Never", if_better="Once it proves better"),
    "tolerance": Control("Tolerance", "0", type="number"),
    "hours": Control("Hours that it must last", "0", type="number"),
    "keep_days": Control("Days to keep", "For ever", type="number"),
}
