"""After any writes and restarts, on any replica, answers from summaries are those that the rows alone give."""

from contextlib import suppress
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from app.errors import NotFound, Problem
from app.schemas.fits import RefitRequest
from app.schemas.ledger import PruneOptions
from app.schemas.monitoring import DriftOptions, PerformanceOptions
from app.schemas.policies import PolicyRequest
from app.services.automation import policies
from app.services.automation.events import NOBODY
from app.services.datasets import deletion
from app.services.erasure.erasure import erase_one
from app.services.ledger.retention import prune
from app.services.models import fits, models, promotion, refits
from app.services.monitoring import alarm_replay, drift, performance, summaries, version_status
from app.services.monitoring.weights import weights_of
from app.services.serving.actuals import ACTUALS, withdraw
from app.services.serving.micro_batch import BatchRequest, Columns, submit
from app.services.summaries.lookup import SummaryLookup
from app.services.views.model_page import ModelPageOptions, read_model_page
from app.services.views.overview import card_of
from app.stats.monitoring.auc import exact_auc

REPORTS = [
    {},
    {"by": "version"},
    {"by": "store"},
    {"by": "w", "every": "day"},
    {"every": "day"},
    {"every": "day", "tz": "Asia/Kolkata"},
    {"every": "hour", "tz": "America/New_York"},
    {"every": "week", "weight_column": "w"},
    {"by": "store", "weight_column": "w"},
    {"by": "store", "per_subject": "last"},
    {"by": "store", "since": "2026-03-05T07:20:00Z", "until": "2026-03-06T11:00:00Z"},
    {"every": "hour", "since": "2026-03-05T13:10:00Z"},
]
READS = [
    lambda context, ref: drift.drift(context, ref, DriftOptions()),
    lambda context, ref: list(version_status.of_models(context)),
    lambda context, ref: card_of(context, ref.partition(":")[0]),
    lambda context, ref: drift.drift(context, ref, DriftOptions(since="2026-03-05T09:30:00Z")),
    lambda context, ref: read_model_page(context, ref, ModelPageOptions(by="store")),
    *(
        lambda context, ref, each=each: performance.performance(context, ref, PerformanceOptions(**each))
        for each in REPORTS
    ),
]


def answer(read, context, ref):
    try:
        return rounded(read(context, ref))
    except Problem as problem:
        return problem.code


def rounded(value):
    """Weighted AUCs are summed in another order below."""
    if isinstance(value, dict):
        return {key: round(item, 11) if key == "auc" and item else rounded(item) for key, item in value.items()}
    return list(map(rounded, value)) if isinstance(value, list | tuple) else value


def aucs_from_rows(ledger, selection, grouping, keys, weight):
    found = {key: [] for key in keys}
    for partition in ledger.partitions(selection):
        loaded, rows = ledger.load_scored(partition, selection)
        own, of_row, _ = grouping.group_rows(loaded, rows)
        weights = weights_of(loaded, rows, weight) if weight else np.ones(len(rows))
        table = np.column_stack([loaded.actuals[rows], loaded.entries["prediction"][rows], weights])
        for place, key in enumerate(own):
            found[key].append(table[of_row == place])
    tables = (np.concatenate([np.empty((0, 3)), *parts]).T for parts in found.values())
    return [exact_auc(actual, prediction, weights=weights)[0] for actual, prediction, weights in tables]


def alarm_from_rows(ledger, selection, start, partitions):
    return (alarm_replay.advance(ledger, selection, start, sorted(partitions)) if partitions else start).transitions


def afresh(shop, reads, ref):
    """With nothing kept, and none of the shortcuts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SummaryLookup, "_stored", lambda *_: None)
        patch.setattr(summaries, "_derive", lambda *_: None)
        patch.setattr(performance, "exact_aucs", aucs_from_rows)
        patch.setattr(drift, "replay", alarm_from_rows)
        context = shop.replica()
        return [answer(read, context, ref) for read in reads]


class Changes:
    def __init__(self, shop, response):
        self.shop, self.rng, self.response = shop, shop.rng, response
        self.remake()

    def remake(self):
        with suppress(NotFound):
            models.delete(self.shop.context, "m", force=True)
        self.shop.hours = 0
        self.shop.open(self.response, "m")
        self.shop.world.fit(self.shop.training, f"{self.response} ~ x + w", "m", family=self._family())
        self.ids = self.shop.serve(self.shop.rows(2_200), answered=0.95)

    def _family(self):
        return "logistic" if self.response == "won" else "linear"

    def _some_ids(self, count):
        return sorted({self.ids[place] for place in self.rng.integers(0, len(self.ids), count)})

    def serve(self):
        rows = self.shop.rows(self.rng.integers(1, 700), self.rng.choice([1, 1, 4]))
        self.ids += self.shop.serve(rows, answered=self.rng.choice([0, 0.9, 1]))

    def serve_earlier(self):
        self.ids += self.shop.serve(self.shop.rows(40), hours_back=self.rng.integers(1, 9))

    def serve_subjects(self):
        rows = self.shop.rows(200).assign(order=[f"o{each}" for each in self.rng.integers(0, 150, 200)])
        self.ids += self.shop.serve(rows, subject_column="order")

    def serve_training_rows(self):
        self.ids += self.shop.serve(pd.concat([self.shop.training[:50], self.shop.rows(50)]))

    def correct(self):
        ids = self._some_ids(self.rng.choice([1, 1, 30]))
        self.shop.world.report("m", ids, self.shop.rows(len(ids), 9)[self.response])

    def void(self):
        table = Columns({"id": self._some_ids(1), "void": [True]}, 1)
        submit(self.shop.context, ACTUALS, BatchRequest("m", table, {}, lambda *_: True))

    def withdraw(self):
        withdraw(self.shop.context, "m", *self._some_ids(1))

    def erase(self):
        erase_one(self.shop.context, "m", *self._some_ids(1))

    def prune(self):
        until = self.shop.start + timedelta(hours=self.shop.hours * self.rng.random() / 3)
        keep, force = self.rng.random(2) < 0.5
        prune(self.shop.context, "m", PruneOptions(until=until, keep_totals=bool(keep), force=bool(force)))

    def refit(self):
        fits.fit_now(self.shop.context, refits.plan_refit(self.shop.context, "m", RefitRequest(live=True)), None)

    def promote(self):
        promotion.promote(self.shop.context, "m", int(self.rng.integers(1, 3)), force=True)

    def delete_version(self):
        models.delete(self.shop.context, f"m:{self.rng.integers(1, 3)}", force=True)

    def delete_dataset(self):
        deletion.delete(self.shop.context, models.describe(self.shop.context, "m")["dataset"] or "none", force=True)

    def set_policy(self):
        request = PolicyRequest(alarm={"tolerance": float(self.rng.choice([0.2, 9]))})
        policies.store(self.shop.context, "m", request, NOBODY)


CHANGES = [name for name in vars(Changes) if name != "remake" and not name.startswith("_")]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "response"), [(1, "y"), (2, "won")])
def test_warm_answers_are_those_worked_out_afresh(shop, seed, response):
    rng = shop.rng = np.random.default_rng(seed)
    changes, other, compared, made = Changes(shop, response), shop.replica(), 0, 0
    for change in [*rng.permutation([*CHANGES, *["serve", "correct"] * 4, "promote", "prune"]), "remake", "serve"]:
        # Such as the deletion of the live version.
        with suppress(Problem):
            getattr(changes, change)()
            made += 1
        # The other replica stores only now what it worked out before this change.
        other.summaries.flush()
        if rng.random() < 0.3:
            shop.world.wait(hours=1)
            shop.run_job()
        if rng.random() < 0.5:
            shop.restart()
        ref = "m" if rng.random() < 0.8 else f"m:{rng.integers(1, 3)}"
        reads = [READS[0], *rng.choice(READS[1:], 5, replace=False)]
        for read, expected in zip(reads, afresh(shop, reads, ref), strict=True):
            for context in (shop.context, other):
                assert answer(read, context, ref) == expected, (change, READS.index(read))
            compared += not isinstance(expected, str)
        if rng.random() < 0.7:
            shop.context.summaries.flush()
    assert made >= 20
    assert compared > 100


@pytest.mark.slow
def test_late_actuals_move_alarms_as_a_replay_of_every_row_does(shop):
    shop.open("y")
    ids, seen = [], set()
    for spread in (1, 1, 1, 1.7, 1, 1, 2, 1.2, 1, 1.7, 1, 1.5):
        rows = shop.rows(900, spread)
        # Errors that come in pairs, so that their autocorrelation time is more than 1.
        ids += shop.serve(rows.assign(y=rows.x + np.repeat((rows.y - rows.x)[::2].to_numpy(), 2)), answered=0.9)
    for _ in range(12):
        first = int(shop.rng.integers(0, len(ids) - 60))
        shop.world.report(shop.name, ids[first : first + 60], shop.rows(60).y)
        warm = answer(READS[0], shop.context, shop.name)
        assert [warm] == afresh(shop, READS[:1], shop.name)
        seen.add(tuple(alarm["raised_at"] for alarm in warm["alarms"]))
        shop.context.summaries.flush()
        shop.restart()
    assert len(seen) > 3


@pytest.mark.slow
def test_deleting_a_dataset_changes_which_history_counts_as_trained_on(shop):
    shop.open("y")
    training = shop.training.assign(z=1)
    shop.name = shop.world.fit(training, "y ~ x")
    # Hashes are kept for four sets of columns. For a fifth, only the model's inputs are compared from then on.
    for columns in (["z"], ["w"], ["store"], ["w", "store"]):
        shop.serve(shop.rows(600).assign(z=1).drop(columns=columns))
    shop.serve(training.assign(z=2))
    whole = READS[5]
    assert whole(shop.context, shop.name)["rows_trained_on"] == 0
    shop.context.summaries.flush()
    deletion.delete(shop.context, shop.name, force=True)
    shop.restart()
    assert whole(shop.context, shop.name)["rows_trained_on"] == 400
