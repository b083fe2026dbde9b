"""All models on one page, those that need attention first."""

from collections import Counter
from typing import NamedTuple

from app.schemas.common import FamilyName
from app.schemas.models import VersionReport
from app.schemas.monitoring import Group
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models.models import describe
from app.services.monitoring import model_status
from app.services.monitoring.model_status import ModelStatus
from app.services.runtime.context import Context
from app.services.views import timeline
from app.storage import models

TREND_PERIODS = 30


class ModelCard(NamedTuple):
    """A model with a live version. `trend` is that version's latest periods that have actuals."""

    status: ModelStatus
    family: FamilyName
    formula: str
    every: str
    trend: list[Group]


class Overview(NamedTuple):
    """One page of the `found` models. `unready` are those with no live version, and `totals` count all that match."""

    cards: list[ModelCard]
    unready: list[VersionReport]
    found: int
    totals: Counter[str]


def overview(context: Context, search: str, start: int, count: int) -> Overview:
    with context.database.read() as tx:
        heads = [head for head in models.page(tx, "", 2**31 - 1) if search.casefold() in head.name.casefold()]
        states = {
            head.id: model_status.of_model(LedgerSnapshot(context, tx, head)) for head in heads if head.live_version
        }
        heads.sort(key=lambda head: 1 if head.id not in states else 0 if states[head.id].status == "alarm" else 2)
        shown = heads[start : start + count]
        cards = [_card(LedgerSnapshot(context, tx, head), states[head.id]) for head in shown if head.id in states]
    totals = Counter(
        alarms=sum(state.status == "alarm" for state in states.values()),
        predictions=sum(state.predictions for state in states.values()),
        waiting=sum(state.waiting for state in states.values()),
    )
    unready = [describe(context, head.name) for head in shown if head.id not in states]
    return Overview(cards, unready, len(heads), totals)


def _card(view: LedgerSnapshot, state: ModelStatus) -> ModelCard:
    model = view.version(None).model
    every = timeline.natural_period(view, Selection())
    trend = [group for group in timeline.by_period(view, Selection(state.version), every) if group["metrics"]["n"]]
    return ModelCard(state, model.family, model.describe()["formula"], every, trend[-TREND_PERIODS:])
