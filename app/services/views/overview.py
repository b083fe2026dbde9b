"""All models on one page, those that need attention first."""

from collections import Counter
from typing import NamedTuple

from app.schemas.common import FamilyName
from app.schemas.models import VersionReport
from app.schemas.monitoring import Group, Performance
from app.services.ledger.snapshot import LedgerSnapshot, Selection, open_snapshot, snapshots_of
from app.services.models.models import describe
from app.services.monitoring import model_status
from app.services.monitoring.groupings import ByVersion
from app.services.monitoring.model_status import ModelStatus
from app.services.monitoring.performance import measure
from app.services.runtime.context import Context
from app.services.views import timeline
from app.services.views.model_page import metrics_of
from app.services.views.time_window import TimeWindow, WindowOptions, choose_window
from app.storage import models
from app.storage.ledger.locks import ledger_transaction

TREND_PERIODS = 30


class ModelCard(NamedTuple):
    """A model with a live version. `trend` is that version's latest periods that have actuals.

    The counts in `whole`, and the version's `mspe`, are of the `window` that its own page opens with.
    """

    status: ModelStatus
    window: TimeWindow
    whole: Performance
    mspe: float | None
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
    with ledger_transaction(context.database) as tx:
        rows = [row for row in models.page(tx, "", 2**31 - 1) if search.casefold() in row.name.casefold()]
        states = {ledger.model_row.id: model_status.of_model(ledger) for ledger in snapshots_of(context, tx, rows)}
        alarmed = {model_id for model_id, state in states.items() if state.status == "alarm"}
        concerned = {model_id for model_id, state in states.items() if state.concerns}
        rows.sort(key=lambda row: (row.id not in alarmed, row.id not in concerned, row.id in states))
        shown = rows[start : start + count]
        cards = [_card(ledger, states[ledger.model_row.id]) for ledger in snapshots_of(context, tx, shown)]
    totals = Counter(
        alarms=len(alarmed),
        concerns=len(concerned),
        predictions=sum(state.predictions for state in states.values()),
        waiting=sum(state.waiting for state in states.values()),
    )
    unready = [describe(context, row.name) for row in shown if row.id not in states]
    return Overview(cards, unready, len(rows), totals)


def card_of(context: Context, name: str) -> ModelCard:
    with open_snapshot(context, name) as (ledger, _):
        return _card(ledger, model_status.of_model(ledger))


def _card(ledger: LedgerSnapshot, state: ModelStatus) -> ModelCard:
    model = ledger.version(None).model
    every = timeline.natural_period(ledger, Selection())
    trend = [group for group in timeline.by_period(ledger, Selection(state.version), every) if group["metrics"]["n"]]
    window = choose_window(ledger, state.version, WindowOptions())
    whole = measure(ledger, window.of(None), ByVersion(), with_auc=False)
    metrics = metrics_of(whole, state.version)
    mspe, formula = metrics["mspe"] if metrics else None, model.describe()["formula"]
    return ModelCard(state, window, whole, mspe, model.outcome.family.name, formula, every, trend[-TREND_PERIODS:])
