"""A fit with no formula: chooses one on a sample, fits it to all the rows, and says what it did."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from app.columns import Field, Floats, Ints, take
from app.errors import Invalid, Notice, listed, quoted
from app.schemas.fits import FitOptions
from app.schemas.models import LeftOut
from app.settings import Settings
from app.stats.design.blocks import Block
from app.stats.design.chunks import ProgressRows, Rows, cached_if_small, length
from app.stats.design.prepare import TrainingData, prepare
from app.stats.design.split import Split
from app.stats.families import family_of
from app.stats.families.base import Family
from app.stats.formula.fit_transforms import fit_transforms
from app.stats.formula.transforms import TransformState
from app.stats.formula.tree import Node
from app.stats.models.additive import OutOfSample, additive_model
from app.stats.models.fitting import fit
from app.stats.models.model import Model
from app.stats.models.options import ResolvedFit, resolve_fit
from app.stats.search.candidates import Candidate, Table
from app.stats.search.forward import choose_forwards
from app.stats.search.options import input_fields, with_formula
from app.stats.search.screening import explained_alone, mean_ranks
from app.stats.search.validation import FOLDS, Choice, Sample, choose_at_random
from app.stats.smooths.fitting import AdditiveFit, fit_additive
from app.stats.smooths.threads import one_blas_thread

MIN_ROWS = 10
# With fewer rows, only the inputs that explain most alone are tried, one for this many rows.
FEW_ROWS = 100
_ROWS_AN_INPUT = 5
MAX_INPUTS = 120
# An input that explains this much of the target alone may be a leak.
LEAK_SHARE = 0.98
# Whole numbers with a median up to this are counts.
_MAX_COUNT = 100
# The share of the progress that choosing stands for.
_CHOOSING = 0.5


@np.errstate(all="ignore")
def search(
    options: FitOptions,
    fields: Sequence[Field],
    rows: Rows,
    settings: Settings,
    progress: Callable[[float], None] = lambda _: None,
) -> Model:
    """`progress` hears a share from 0 to 1 after each step, and may raise to cancel."""
    steps = count(1)

    def checkpoint(_: float = 0) -> None:
        progress(_CHOOSING * (1 - 0.96 ** next(steps)))

    null, inputs = resolve_fit(with_formula(options, fields), fields, settings), input_fields(options, fields)
    columns = [*dict.fromkeys([*null.columns, *(field.name for field in inputs)])]
    rows = cached_if_small(rows, columns)
    training = prepare(null, ProgressRows(rows, checkpoint), settings)
    table = Table.of(training, columns, settings)
    _check_target(training, table)

    left_out = table.unusable(inputs, settings)
    usable = [field for field in inputs if all(field.name != each["column"] for each in left_out)]
    y = training.blueprint.actuals(table.frame)
    zone, notices = _zone(options, fields, usable, rows, settings)
    candidates, leaks = _screened([own for field in usable for own in table.candidates(field, zone)], y)
    direction = table.time_direction(usable) or int(options.split == "last")
    choice = _choose(null, training, table, candidates, direction, settings, checkpoint)

    smooths = [Node("call", "s", tuple(candidates[index].node for index in term)) for term in choice.terms]
    chosen = with_formula(options, fields, smooths, choice.family.name if smooths else None)

    def fitting(share: float) -> None:
        progress(_CHOOSING + (1 - _CHOOSING) * share)

    if smooths:
        request, watched = resolve_fit(chosen, fields, settings), ProgressRows(rows, fitting)
        final = prepare(request, watched, settings)
        additive = fit_additive(final, final, watched.report)
        model = additive_model(
            request.formula, final, additive, _judged(final, additive, table, choice, bool(direction))
        )
    else:
        model = fit(chosen, fields, rows, settings, fitting)
        model = replace(model, interval="model" if model.outcome.family.has_labels else "conformal")

    dropped = {name for index in choice.dropped for name in candidates[index].node.columns()}
    dropped -= {field.name for field in model.inputs}
    left_out += [LeftOut(column=name, reason="fails_on_later_rows") for name in sorted(dropped)]
    report = model.describe()
    ours = _warnings(training, leaks, bool(smooths)) + notices
    report["warnings"] = ours + [
        each for each in report["warnings"] if each["code"] not in {own["code"] for own in ours}
    ]
    report["left_out"], report["validation"] = left_out, "forward" if direction else "random"
    report["interval"] = model.interval
    return replace(model, report=report)


def _zone(
    options: FitOptions, fields: Sequence[Field], inputs: list[Field], rows: Rows, settings: Settings
) -> tuple[TransformState | None, list[Notice]]:
    """What takes the inputs' times apart. Where their zone is unknown, a search goes on without their parts."""
    hours = [Node("call", "hour", (Node("name", field.name),)) for field in inputs if field.type == "datetime"]
    try:
        request = resolve_fit(with_formula(options, fields, hours), fields, settings)
    except Invalid as error:
        detail = f"Hours, weekdays and months were not tried. {error.detail}"
        return None, [Notice(code="unknown_time_zone", detail=detail)]
    return fit_transforms(request.formula, rows, Split(), request.zone), []


def _check_target(training: TrainingData, table: Table) -> None:
    name = training.blueprint.outcome.column.name
    if training.count < MIN_ROWS:
        detail = f"A search needs at least {MIN_ROWS} rows with a value of {quoted(name)}, and has {training.count}."
        raise Invalid("too_few_rows", f"{detail} Add rows, or give a `formula`.")
    if training.constant_response:
        raise Invalid("bad_response", f"The target {quoted(name)} is constant, so there is nothing to predict.")
    if table.is_identifier(name):
        detail = f"The target {quoted(name)} looks like an id: its whole numbers never repeat."
        raise Invalid("bad_response", f"{detail} Name the column to predict, or give a `formula`.")


def _screened(candidates: list[Candidate], y: Floats) -> tuple[list[Candidate], list[str]]:
    """As many inputs as can be searched, in their order, and the columns that all but give the target away."""
    ranks = mean_ranks(y)
    shares = np.nan_to_num([explained_alone(own.values, own.levels > 0, ranks) for own in candidates])
    leaks = [own.node.columns()[0] for own, share in zip(candidates, shares, strict=True) if share > LEAK_SHARE]
    most = MAX_INPUTS if len(y) >= FEW_ROWS else len(y) // _ROWS_AN_INPUT
    return [candidates[at] for at in np.sort(np.argsort(-shares, kind="stable")[:most])], [*dict.fromkeys(leaks)]


@one_blas_thread()
def _choose(
    null: ResolvedFit,
    training: TrainingData,
    table: Table,
    candidates: list[Candidate],
    direction: int,
    settings: Settings,
    checkpoint: Callable[[], None],
) -> Choice:
    y, n = training.blueprint.actuals(table.frame), length(table.frame)
    families = _families(null, training.blueprint.outcome.family, table.lowest, y)
    if not candidates or not np.ptp(y):
        return Choice(families[0], [], np.zeros(0, np.int64), np.zeros(0))
    weights = np.ones(n) if null.weights is None else table.frame[null.weights].values
    values, levels = np.array([own.values for own in candidates]), [own.levels for own in candidates]
    sample = Sample(values, levels, y, weights, families, settings.max_design_columns - 1, checkpoint)
    if direction:
        return choose_forwards(sample, np.arange(n)[::direction])
    rng = np.random.default_rng(null.options.seed)
    order = rng.permutation(n)
    groups: Ints = np.arange(n)
    if null.cluster is not None:
        groups = np.unique(table.frame[null.cluster].values, return_inverse=True)[1]
    return choose_at_random(sample, rng.permutation(groups.max() + 1)[groups] % FOLDS, order, null.cluster is None)


def _families(null: ResolvedFit, default: Family, lowest: float, y: Floats) -> list[Family]:
    """A target that is never negative may also have a log link: Poisson's for counts, and Tweedie's for amounts."""
    if null.options.family is not None or default.has_labels or lowest < 0:
        return [default]
    counts = not (y % 1).any() and np.median(y) <= _MAX_COUNT
    return [default, family_of("poisson" if counts else "tweedie")]


@one_blas_thread()
def _judged(final: TrainingData, fit: AdditiveFit, table: Table, choice: Choice, forwards: bool) -> OutOfSample | float:
    """Forwards, the errors on the last rows stand for those to come. Else the fit's own leave-one-out errors do.

    Those flatter a search, so they are inflated by what the choice lost on the rows that it had not seen. That
    comparison is row by row, and much steadier than the held-out errors alone. Rows past the sample dilute it.
    """
    link, even = choice.family.link, table.even[choice.rows]
    rows, predictions = choice.rows[even], choice.predictions[even]
    if table.shift:
        predictions = link.inverse(link.apply(predictions) - table.shift)
    block = Block.joined([*final.blueprint.blocks(0, take(table.frame, rows), np.arange(len(rows)))])
    if forwards:
        return OutOfSample(block, link.apply(predictions))
    left_out = link.inverse(fit.estimate.left_out(fit.read(block)).eta)
    honest, own = (np.sum((block.y - each) ** 2) for each in (predictions, left_out))
    optimism = honest / own - 1 if honest > own > 0 else 0
    return float(np.sqrt(1 + optimism * table.even.sum() / final.count))


def _warnings(training: TrainingData, leaks: list[str], helps: bool) -> list[Notice]:
    target, warnings = quoted(training.blueprint.outcome.column.name), []
    if leaks:
        detail = (
            f"{listed(leaks)} all but {'gives' if len(leaks) == 1 else 'give'} {target} away. If that is not known "
            "when a prediction is made, as with a figure worked out from the outcome, name it in `exclude`."
        )
        warnings.append(Notice(code="possible_leak", detail=detail))
    if training.count < FEW_ROWS:
        detail = (
            f"With {training.count} rows only a simple model can be found, and its expected MSPE is rough. Add rows."
        )
        warnings.append(Notice(code="too_few_rows", detail=detail))
    if not helps:
        detail = (
            f"No input helped to predict {target} in rows that the search had not seen, so this model predicts the "
            "mean. Add rows, or columns that bear on it."
        )
        warnings.append(Notice(code="no_better_than_mean", detail=detail))
    return warnings
