"""Compares a version that is not live with the live one, by replaying the latest outcomes through both."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.columns import Floats
from app.services.evaluation.model_comparison import ModelComparison
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.monitoring.latest import field_of, latest
from app.services.monitoring.summaries import scored_partitions
from app.stats.families.base import Family
from app.stats.monitoring.metrics import Outcomes
from app.stats.selection.ranking import Comparison
from app.stats.selection.sequential import Verdict, verdict

# A comparison ends undecided after this many outcomes.
MAX_OUTCOMES = 20_000


class Result(NamedTuple):
    """`ratio` is the version's MSPE over the live one's, on `n` outcomes that neither learnt from."""

    verdict: Verdict
    n: int
    ratio: float | None


class _SquaredErrors(Comparison):
    """Keeps each row's squared errors, in place of their sums."""

    def __init__(self, family: Family, candidates: Sequence[str]) -> None:
        super().__init__(family, candidates)
        self.squares: list[Floats] = [np.empty((len(candidates), 0))]

    @np.errstate(over="ignore")
    def add(self, outcomes: Sequence[Outcomes]) -> None:
        squares = np.array([(own.actual - own.prediction) ** 2 for own in outcomes])
        self.squares.append(squares[:, ~np.isnan(squares).any(axis=0)])


def compare(ledger: LedgerSnapshot, number: int, since: int, count: int) -> Result:
    """On the `count` outcomes from the prediction time `since` on, or the latest of them where they are too many."""
    live = ledger.version(None)
    if count > MAX_OUTCOMES:
        since = int(field_of(latest(ledger, Selection(since=since), MAX_OUTCOMES, scored=True), "time").min())
    refs = [live.ref, ledger.version(number).ref]
    replay = ModelComparison(ledger.context, ledger.tx, refs)
    errors = replay.comparison = _SquaredErrors(live.model.outcome.family, refs)
    replay.replay(ledger, Selection(since=since))
    of_live, own = np.hstack(errors.squares)[:, -MAX_OUTCOMES:]
    with np.errstate(all="ignore"):
        ratio = float(own.sum() / of_live.sum())
    return Result(verdict(of_live, own), len(own), ratio if np.isfinite(ratio) else None)


def count_outcomes(ledger: LedgerSnapshot, since: int | None) -> int:
    scored = scored_partitions(ledger, ledger.version(None).model.outcome.family, Selection(since=since))
    return sum(sum(counts.values()) for counts in scored.values())


def newest_outcome(ledger: LedgerSnapshot) -> int | None:
    """The latest prediction time of a row that has an actual."""
    scored = scored_partitions(ledger, ledger.version(None).model.outcome.family, Selection())
    partitions = {partition for counts in scored.values() for partition in counts}
    times = field_of(latest(ledger, Selection(), 1, partitions, scored=True), "time")
    return int(times[0]) if len(times) else None
