"""Checks a fit's options against a table's columns, without reading its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.columns import Field, match_name
from app.errors import Invalid, listed, quoted
from app.schemas.fits import FitOptions
from app.settings import Settings
from app.stats.design.split import Split
from app.stats.families import family_of
from app.stats.families.base import Family
from app.stats.formula.local_time import local_zone
from app.stats.formula.typecheck import Formula, check_no_stray_text, read_formula, suggestion


@dataclass(frozen=True)
class ResolvedFit:
    """Options read against a table's columns. `family` is None while it depends on the response's values."""

    options: FitOptions
    formula: Formula
    weights: str | None
    family: Family | None
    cluster: str | None = None
    zone: str | None = None

    @property
    def needed(self) -> list[str]:
        """The columns without which a row can't be scored against its outcome."""
        return [*(field.name for field in self.formula.inputs), self.formula.response.name]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.needed, *filter(None, (self.weights, self.cluster))]))

    def split_of(self, rows: int) -> Split:
        held = round(self.options.test_fraction * rows)
        if held and held >= rows:
            raise Invalid("no_rows", f"`test_fraction` holds out all {rows:,} rows and leaves none to fit. Lower it.")
        return Split(rows, held, self.options.seed, self.options.split)


def resolve_fit(options: FitOptions, fields: Sequence[Field], settings: Settings) -> ResolvedFit:
    formula = read_formula(options.formula, fields, settings)
    response = formula.response
    if options.penalty is None and options.strength is not None:
        raise Invalid("bad_option", "`strength` is that of a penalty. Set `penalty` to ridge or lasso.")
    if options.penalty is not None and options.robust:
        raise Invalid("bad_option", "A penalised fit has no standard errors, robust or other. Leave `robust` out.")
    if formula.smooths and (options.penalty or options.robust):
        detail = "s() has penalties of its own, and leaves no standard errors. Leave `penalty` and `robust` out."
        raise Invalid("bad_option", detail)
    name = options.family or ("linear" if formula.function else None if response.type == "number" else "logistic")
    family = family_of(name, options.power) if name else None
    if family:
        check_options(options, formula, family)
    cluster = None if options.cluster is None else option_column("cluster", options.cluster, [f.name for f in fields])
    zone = local_zone(formula, options.tz)
    return ResolvedFit(options, formula, _weights_column(options.weights, fields), family, cluster, zone)


def check_options(options: FitOptions, formula: Formula, family: Family) -> None:
    """Raises where the response or an option does not suit the family."""
    name = quoted(formula.response.name)
    if not family.has_labels and formula.response.type == "text":
        detail = f"A {family.name} model predicts numbers, and {name} is text. For two labels, use logistic."
        raise Invalid("bad_response", detail)
    if formula.function and not family.is_least_squares:
        detail = f"A {family.name} model's response is a plain column. Take {formula.function}() away."
        raise Invalid("bad_response", detail)
    if options.power is not None and family.name != "tweedie":
        detail = f"`power` is for tweedie models, and this model of {name} is {family.name}."
        raise Invalid("bad_option", f"{detail} Leave it out, or set `family` to tweedie.")
    if family.has_labels and options.weights is not None:
        detail = f"`weights` are for models of numbers, and this model of {name} is logistic."
        raise Invalid("bad_option", f"{detail} Leave them out, or set `family` to linear.")
    if not family.has_labels and (
        options.positive is not None or options.threshold != FitOptions.model_fields["threshold"].default
    ):
        detail = f"`positive` and `threshold` are for logistic models, and this model of {name} is {family.name}."
        raise Invalid("bad_option", f"{detail} Leave them out, or set `family` to logistic.")


def option_column(option: str, wanted: str, names: Sequence[str]) -> str:
    """The table's own name for the column that an option names."""
    name = match_name(wanted, names)
    if name is None:
        known = f"{suggestion(wanted, names)} The columns are {listed(list(names))}."
        raise Invalid("unknown_column", f"There is no column {quoted(wanted)} for `{option}`.{known}")
    return name


def _weights_column(wanted: str | None, fields: Sequence[Field]) -> str | None:
    if wanted is None:
        return None
    by_name = {field.name: field for field in fields}
    name = option_column("weights", wanted, list(by_name))
    check_no_stray_text(by_name[name])
    if by_name[name].type != "number":
        raise Invalid("bad_option", f"`weights` must be numbers, and {quoted(name)} is {by_name[name].type}.")
    return name
