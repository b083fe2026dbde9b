"""Checks of a fit's assumptions, as warnings that say what to do. A sound fit has none."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from app.columns import Floats, Ints
from app.errors import Notice, listed, quoted
from app.schemas.models import FitReport
from app.stats.design.blocks import Block
from app.stats.design.matrices import Dense
from app.stats.inference.diagnostics import TrainingSums
from app.stats.inference.influence import Influence
from app.stats.models.model import Model

ROWS_PER_COEFFICIENT = 5
VARIANCE_INFLATION = 20
COOKS_DISTANCE = 1
UNEVEN_SIGNIFICANCE = 1e-3
UNEVEN_CORRELATION = 0.1
SIGNIFICANCE = 0.05
OVERDISPERSION = 1.5
NO_BETTER_THAN_MEAN = "The model predicts no better than guessing the mean. Look for inputs that bear on the response."


@dataclass
class FitWarnings:
    """`subsample` is a sample of the training rows, and `separating` the direction of a fit's separation."""

    model: Model
    fit: FitReport
    sums: TrainingSums
    subsample: Block
    separating: Floats | None
    unscored: int
    robust: bool

    def __post_init__(self) -> None:
        self.design, self.family = self.model.predictor.design, self.model.outcome.family
        self.rows = Influence(self.model, self.subsample)
        self.kept = self.rows.factor.kept
        self.x, self.penalised = self.subsample.x.dense(), "effective_df" in self.fit
        # Whether a linear model's errors are more than the response's rounding.
        size = np.sqrt(self.subsample.weighted(self.subsample.y**2).max())
        self.noisy = self.family.is_least_squares and self.model.predictor.sigma > 1e-13 * size

    def warnings(self) -> list[Notice]:
        checks = {
            "separation": self.separation,
            "too_few_rows": self.too_few_rows,
            "aliased": self.aliased,
            "collinearity": self.collinearity,
            "influential_row": self.influential_row,
            "uneven_variance": self.uneven_variance,
            "overdispersed": self.overdispersed,
            "no_better_than_mean": self.no_better_than_mean,
            "unscored_rows": self.unscored_rows,
        }
        return [{"code": code, "detail": detail} for code, check in checks.items() for detail in check()]

    def separation(self) -> Iterator[str]:
        """Names the columns in the separating direction, or those of them that split the labels on their own."""
        if self.separating is None:
            return
        sizes = np.abs(self.separating) * np.where(np.ptp(self.x, axis=1) > 0, np.ptp(self.x, axis=1), 1)
        sizes[: self.design.intercept] = 0
        columns = np.flatnonzero(sizes > 1e-3 * sizes.max())
        if not self.family.has_labels:
            yield (
                f"Every outcome is 0 in some rows that are set apart by {self.names(columns) or 'the intercept'}. "
                "Maximum likelihood has no finite answer, so this is Firth's fit, which predicts a small mean there. "
                "Merge rare categories, or add rows."
            )
            return
        positive, negative = (self.x[columns][:, self.subsample.y == label] for label in (1, 0))
        if positive.size and negative.size:
            alone = (positive.min(axis=1) > negative.max(axis=1)) | (positive.max(axis=1) < negative.min(axis=1))
            columns = columns[alone] if alone.any() else columns
        yield (
            f"The labels are perfectly separated, in some or all rows, by {self.names(columns) or 'the intercept'}. "
            "Maximum likelihood has no finite answer, so this is Firth's fit. Check that these terms do not give the "
            "outcome away, merge rare categories, or add rows."
        )

    def too_few_rows(self) -> Iterator[str]:
        n, rank = self.fit["rows_used"], round(self.fit.get("effective_df", len(self.kept)))
        if self.family.has_labels:
            rarer = round(min(self.sums.actual, n - self.sums.actual))
            if rarer < ROWS_PER_COEFFICIENT * max(rank - self.design.intercept, 1):
                yield f"Only {rarer:,} rows have the rarer label, for {rank:,} coefficients. Add rows or drop terms."
        elif n < ROWS_PER_COEFFICIENT * rank:
            yield f"{n:,} rows are too few to trust {rank:,} coefficients. Add rows or drop terms."

    def aliased(self) -> Iterator[str]:
        columns = np.setdiff1d(np.arange(self.design.width), self.kept)
        if len(columns):
            yield (
                f"Left out, as constant or determined by earlier columns in these rows: {self.names(columns)}. "
                "Take them out of the formula, or add rows that tell them apart."
            )

    def collinearity(self) -> Iterator[str]:
        """The variance inflation 1 / (1 − R²) of each input on the others.

        One column stands for each input: its powers and interactions are collinear with it by design, and do no harm.
        """
        first: dict[tuple[str, ...], int] = {}
        for term, span in zip(self.design.terms, self.design.spans, strict=True):
            variable = self.design.variables[term[0].variable]
            if len(term) == 1 and len(variable.levels) <= 2 and span.stop - 1 in self.kept:
                first.setdefault(tuple(variable.node.columns()), span.stop - 1 if variable.levels else span.start)
        columns = np.array([column for column in first.values() if np.ptp(self.x[column]) > 0], dtype=np.int64)
        if self.penalised or len(columns) < 2 or len(self.subsample.y) < 2 * len(columns):
            return
        x = Dense(self.x[columns])
        x.standardise(x.values.mean(axis=1), 1 / x.values.std(axis=1))
        values, vectors = np.linalg.eigh(x.cross_product(None) / len(self.subsample.y))
        inflation = vectors**2 @ (1 / np.maximum(values, 1e-15))
        if inflation.max() > VARIANCE_INFLATION:
            yield (
                f"These terms are strongly collinear: {self.names(columns[inflation > VARIANCE_INFLATION / 2])} "
                f"(variance inflation up to {inflation.max():,.0f}). Their separate coefficients mean little. "
                "Drop one, or combine them."
            )

    def influential_row(self) -> Iterator[str]:
        """Cook's distance, or more than half of the unexplained variation in one row."""
        if self.fit["residual_df"] < 3 or not (
            self.noisy or (not self.family.is_least_squares and self.separating is None)
        ):
            return
        advice = "Check it for a mistake, and compare a fit without it."
        largest, residual = self.sums.displacement, self.sums.squared_residual
        dispersion = max(self.model.predictor.sigma**2, self.fit.get("dispersion") or 0, 1e-24 * (not self.noisy))
        cooks = largest.value / (max(self.rows.factor.inverse.shape[1], 1) * dispersion)
        if cooks > COOKS_DISTANCE:
            yield f"Row {largest.row} dominates the fit (Cook's distance {cooks:.3g}). {advice}"
        elif self.noisy and self.fit["residual_df"] >= 25 and residual.value > self.sums.rss / 2:
            yield f"Row {residual.row} holds most of the unexplained variation. {advice}"

    def uneven_variance(self) -> Iterator[str]:
        """Whether the rank of |e|√(w / (1 − h)) goes with the fitted value, the leverage or any one column.

        Ranks keep heavy tails from passing for uneven variance, and the chance allows for the number of tests.
        """
        if not self.noisy or self.robust or self.penalised:
            return
        sizes = np.abs(self.rows.residuals) * np.sqrt(self.rows.weights / self.rows.one_minus_leverage)
        defined = np.isfinite(sizes)
        if self.fit["residual_df"] < 20 or defined.sum() < 20:
            return
        ranks = _standardised(_ranks(sizes[defined]))
        candidates = np.vstack([self.x[:, defined], self.rows.eta[defined], _ranks(self.rows.variances[defined])])
        strongest = np.fmax.reduce(np.abs(_standardised(candidates) @ ranks))
        by_chance = -NormalDist().inv_cdf(UNEVEN_SIGNIFICANCE / (2 * len(candidates))) / np.sqrt(len(ranks))
        if strongest > max(by_chance, UNEVEN_CORRELATION):
            yield (
                "The errors have uneven variance, so intervals are too narrow for some rows and too wide for others. "
                "Give `weights`, or predict with `interval=conformal`; `robust: true` fixes the coefficients' errors."
            )

    def overdispersed(self) -> Iterator[str]:
        """Pearson's χ² is both large and beyond chance, where the family takes the dispersion to be 1."""
        dispersion, df = self.fit.get("dispersion") or 0, self.fit["residual_df"]
        if self.family.has_dispersion or self.robust or self.penalised or not df:
            return
        if dispersion > max(OVERDISPERSION, 1 + 4 * np.sqrt(2 / df)):
            yield (
                f"The counts vary {dispersion:,.3g} times as much as Poisson counts do, so the standard errors are too "
                "small. `robust: true` fixes them. The predictions and their conformal intervals hold."
            )

    def no_better_than_mean(self) -> Iterator[str]:
        """The terms together are not significant, or the error on unseen rows is no less than the mean's.

        That error is in the response column's units, where a fit of the log can be good on its own scale and yet poor.
        """
        if len(self.kept) <= self.design.intercept or self.separating is not None:
            return
        sums, n = self.sums, self.fit["rows_used"]
        ratio = np.nan
        if 2 * sums.left_out_rows > n > 1 and sums.actuals.spread:
            # Left out, a row is further from the mean by n / (n − 1).
            rmse = np.sqrt(np.float64(sums.left_out_unit_squares) / sums.left_out_rows)
            ratio = (rmse / (sums.actuals.spread * n / (n - 1))) ** 2
        if ratio >= 1 and self.model.outcome.function:
            name = quoted(self.model.outcome.column.name)
            yield (
                f"In the units of {name}, the model predicts no better than guessing the mean: its MSPE is "
                f"{ratio:,.3g} times the mean's. Cross-validate it against a formula for {name} itself."
            )
        elif ratio >= 1 or (self.fit["p_value"] or 0) > SIGNIFICANCE:
            yield NO_BETTER_THAN_MEAN

    def unscored_rows(self) -> Iterator[str]:
        if self.unscored:
            yield (
                f"{self.unscored:,} held-out rows could not be scored, as when a category is not among the training "
                "rows, and count as dropped. Merge rare categories, or hold out fewer rows."
            )

    def names(self, columns: Ints) -> str:
        return listed([self.design.names[column] for column in columns.tolist()])


def _ranks(values: Floats) -> Floats:
    """Values that are equal but for rounding share a rank, or the order of the rows would show in it."""
    rounded = values.astype(np.float32)
    ordered = np.sort(rounded)
    return (ordered.searchsorted(rounded) + ordered.searchsorted(rounded, side="right")) / 2


def _standardised(values: Floats) -> Floats:
    """Each row centred and of length 1, so that a dot product is a correlation."""
    centred = values - values.mean(axis=-1, keepdims=True)
    unit: Floats = centred / np.linalg.norm(centred, axis=-1, keepdims=True)
    return unit
