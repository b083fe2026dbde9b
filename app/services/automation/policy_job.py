"""Carries out a model's policy, one step at a run: it prunes, refits, promotes, or closes a challenger.

Each step commits together with the state that says it was taken, under the model's lock. So none is taken twice,
however many processes run and whenever one dies.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial

import numpy as np

from app.errors import Problem, Unavailable
from app.schemas.common import EPOCH
from app.schemas.fits import RefitRequest
from app.schemas.ledger import PruneOptions
from app.schemas.policies import Policy
from app.services.automation import events
from app.services.automation.challengers import MAX_OUTCOMES, Result, compare, count_outcomes, newest_outcome
from app.services.automation.events import Author
from app.services.automation.jobs import DAY, SECOND, Overtaken, lock, save
from app.services.automation.policy_state import PolicyState, TrainingRows, Trial
from app.services.automation.refit_triggers import due_refit, next_scheduled
from app.services.ledger.retention import prune
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models import fit_spec, fits
from app.services.models.fits import FitPlan, PendingVersion
from app.services.models.models import delete_version
from app.services.models.promotion import make_live, traffic_refused
from app.services.models.refits import plan_refit
from app.services.runtime.context import Context
from app.services.summaries.partitions import Summariser, summaries
from app.stats.selection.sequential import MIN_ROWS
from app.storage import jobs, models, policies, versions
from app.storage.db.sql import now
from app.storage.db.transaction import Transaction
from app.storage.jobs import Job
from app.storage.ledger import reader
from app.storage.ledger.locks import ledger_transaction
from app.storage.models import ModelRow

ACTOR = "policy"
# For this long after a promotion, the policy would go back to a version that it replaced.
FORMER_KEPT = 30 * DAY
# A comparison is made again after this many more outcomes, or this share more.
MIN_NEW_OUTCOMES, NEW_SHARE = 50, 0.15
MAX_INTERRUPTIONS = 3

Step = Callable[[], None]


class PolicyRun:
    """`start_fit` completes a version in the background. It is None while too many fits are under way."""

    def __init__(self, context: Context, job: Job, start_fit: Callable[[FitPlan, PendingVersion], None] | None) -> None:
        self._context, self._job, self._start_fit = context, job, start_fit
        self._state, self._time = PolicyState.of(job.state), now()
        self._due: list[int] = []

    def run(self) -> Job:
        with self._context.database.read() as tx:
            model_row = jobs.model_of(tx, self._job.model_id)
            if model_row is None:
                raise Overtaken
            self._model_row, self._stored_policy = model_row, policies.find(tx, model_row.id)
            self._policy = Policy.model_validate_json(self._stored_policy)
            ledger = LedgerSnapshot(self._context, tx, model_row).view("sampled")
            self._notice_promotion_by_hand(ledger)
            step = self._comparison_step(ledger) or self._due_refit_step(ledger) or self._pruning_step(ledger)
        if step:
            step()
            self._due.append(self._time)
        elif self._state != PolicyState.of(self._job.state):
            with self._context.database.write() as tx:
                save(tx, self._job, self._state)
        return self._job._replace(seen=model_row.write_counter, due_at=min(self._due, default=None))

    @contextmanager
    def _writing(self) -> Iterator[tuple[Transaction, ModelRow]]:
        """Only if the versions and the policy are as they were when the step was chosen."""
        # Deleting a challenger removes its refused rows, of which a redo log may still hold some.
        with ledger_transaction(self._context.database, self._model_row.name, write=True) as tx:
            model_row = lock(tx, self._job)
            if (model_row.revision, policies.find(tx, model_row.id)) != (self._model_row.revision, self._stored_policy):
                raise Overtaken
            # The job's row is locked before any event is written, as it is everywhere.
            save(tx, self._job, self._state)
            yield tx, model_row
            save(tx, self._job, self._state)
        self._context.registry.invalidate()

    def _notice_promotion_by_hand(self, ledger: LedgerSnapshot) -> None:
        """Someone's choice of a version stands: the policy goes back to none that it knew before."""
        state, live = self._state, self._model_row.live_version
        if state.live not in (None, live):
            state.former, state.changed_at = [], None
            if state.challenger and state.challenger.version == live:
                state.challenger = None
            elif state.challenger:
                state.challenger = Trial(
                    state.challenger.version, self._outcomes_end(ledger), rows=state.challenger.rows
                )
            *earlier, (_, promoted_at) = models.promotions_of(ledger.tx, self._model_row.id)
            if any(version == live for version, _ in earlier):
                state.answered_until, state.tries = promoted_at, 0
        state.live = live

    def _outcomes_end(self, ledger: LedgerSnapshot) -> int:
        """The prediction time from which outcomes are still to come."""
        newest = newest_outcome(ledger)
        return -(2**62) if newest is None else min(newest, self._time)

    def _comparison_step(self, ledger: LedgerSnapshot) -> Step | None:
        state, tested = self._state, self._policy.promote == "if_better"
        if tested and not self._policy.refits:
            self._adopt_newest_version(ledger)
        elif state.challenger and not (tested or self._policy.refits):
            # The policy has been turned off. Turned on again, it may judge that version anew.
            state.judged, state.challenger = state.challenger.version - 1, None
        if trial := state.challenger:
            row = versions.find(ledger.tx, self._model_row.id, trial.version)
            if row is None or row.status == "failed":
                code = row and fit_spec.describe(ledger.tx, self._model_row, row)["error"]["code"]
                if (
                    code == "interrupted"
                    and trial.rows
                    and trial.interruptions < MAX_INTERRUPTIONS
                    and self._policy.refits
                ):
                    return self._refit_step(ledger, trial.rows, trial.interruptions + 1)
                state.challenger = None
            elif tested and row.status == "ready" and (result := self._compare_if_due(ledger, trial)):
                if result.verdict == "better":
                    return self._promotion_step(ledger, trial, result)
                if result.verdict == "worse" or result.n >= MAX_OUTCOMES:
                    return partial(
                        self._close, f"It was no better than the live version on {result.n:,} later outcomes."
                    )
        if not tested or self._time > state.promoted_at + FORMER_KEPT:
            state.former = []
        state.former = [
            each for each in state.former if versions.status_of(ledger.tx, self._model_row.id, each.version)
        ]
        for trial in state.former:
            result = self._compare_if_due(ledger, trial)
            if result and result.verdict == "better":
                return self._promotion_step(ledger, trial, result)
            # As in a CUSUM, one that is behind starts afresh, so that it is seen soon when the world turns back.
            if result and result.n >= MIN_ROWS and ((result.ratio or 0) >= 1 or result.n >= MAX_OUTCOMES):
                trial.since, trial.counted = self._outcomes_end(ledger) + 1, 0
        return None

    def _adopt_newest_version(self, ledger: LedgerSnapshot) -> None:
        """A policy that makes no refits of its own judges the newest version, if that has never been live."""
        state, model_id = self._state, self._model_row.id
        row = versions.find(ledger.tx, model_id, versions.newest(ledger.tx, model_id) or 0)
        served = max(version for version, _ in models.promotions_of(ledger.tx, model_id))
        if row and row.status == "ready" and row.number > max(state.judged, served):
            state.challenger, state.judged = (
                Trial(row.number, min(self._outcomes_end(ledger), row.created_at)),
                row.number,
            )
        elif state.challenger and state.challenger.version < served:
            state.challenger = None

    def _compare_if_due(self, ledger: LedgerSnapshot, trial: Trial) -> Result | None:
        count = count_outcomes(ledger, trial.since)
        if count < MIN_ROWS or 0 <= count - trial.counted < max(MIN_NEW_OUTCOMES, NEW_SHARE * trial.n):
            return None
        result = compare(ledger, trial.version, trial.since, count)
        trial.counted, trial.n, trial.ratio = count, result.n, result.ratio
        return result

    def _promotion_step(self, ledger: LedgerSnapshot, trial: Trial, result: Result) -> Step:
        state, model, cut = self._state, ledger.version(trial.version).model, self._outcomes_end(ledger)
        reason = f"Its MSPE was {1 - (result.ratio or 0):.0%} below the live version's on {result.n:,} later outcomes."

        def promote() -> None:
            if traffic_refused(self._context, self._model_row.name, model):
                if trial is state.challenger:
                    return self._close("It would refuse over 1% of the latest recorded rows (would_refuse_traffic).")
                state.former.remove(trial)
                with self._writing():
                    return None
            with self._writing() as (tx, model_row):
                if trial is not state.challenger:
                    model_row = self._discard_challenger(tx, model_row, f"Version {trial.version} is live again.")
                # The oldest is kept beside the latest, for a spell that took several refits.
                kept = [each.version for each in state.former if each is not trial][:1]
                state.former = [Trial(number, cut + 1) for number in (*kept, model_row.live_version or 0)]
                if trial.rows is None or trial.rows.on_alarm:
                    state.changed_at = trial.rows.since if trial.rows else None
                state.live, state.challenger, state.promoted_at = trial.version, None, self._time
                state.answered_until, state.tries = cut, 0
                make_live(tx, model_row, trial.version, Author(ACTOR, reason))
            return None

        return promote

    def _close(self, reason: str) -> None:
        with self._writing() as (tx, model_row):
            self._discard_challenger(tx, model_row, reason)

    def _discard_challenger(self, tx: Transaction, model_row: ModelRow, reason: str) -> ModelRow:
        """One that the policy made is deleted, unless it has served predictions, or holds an error to be read."""
        trial, self._state.challenger = self._state.challenger, None
        row = versions.find(tx, model_row.id, trial.version) if trial and trial.rows else None
        if row is None or row.status == "failed" or reader.has_entries(tx, model_row.id, row.number):
            return model_row
        delete_version(tx, model_row, row, Author(ACTOR, reason))
        return model_row._replace(revision=model_row.revision + 1)

    def _due_refit_step(self, ledger: LedgerSnapshot) -> Step | None:
        state = self._state
        if state.challenger and versions.status_of(ledger.tx, self._model_row.id, state.challenger.version) != "ready":
            return None
        scheduled = next_scheduled(ledger.tx, self._model_row, self._policy, state)
        self._due += [scheduled] if scheduled and scheduled > self._time else []
        rows = due_refit(ledger, self._policy, state, self._time)
        return self._refit_step(ledger, rows, 0) if rows else None

    def _refit_step(self, ledger: LedgerSnapshot, rows: TrainingRows, interruptions: int) -> Step | None:
        if (start_fit := self._start_fit) is None:
            self._due.append(self._time + SECOND)
            return None
        state, name, author = self._state, self._model_row.name, Author(ACTOR, rows.reason)
        cut, newest = self._outcomes_end(ledger), newest_outcome(ledger)

        def refit() -> None:
            state.refitted_at, state.learnt_until = self._time, cut
            if rows.on_alarm and not interruptions:
                state.answered_until, state.tries = newest, state.tries + 1
            try:
                plan = plan_refit(self._context, name, RefitRequest(include_dataset=rows.with_dataset))
            except Unavailable:
                raise
            except Problem as problem:
                with self._writing() as (tx, _):
                    if interruptions:
                        state.challenger = None
                    text = f"The policy could not refit {name} ({problem.code})."
                    events.record(tx, "version.failed", text, author, name, code=problem.code, detail=problem.detail)
                return
            recorded = plan.recorded and replace(plan.recorded, since=rows.since, since_position=rows.position)
            plan = replace(plan, recorded=recorded, author=author)
            with self._writing() as (tx, model_row):
                self._discard_challenger(tx, model_row, "A newer refit takes its place.")
                _, state.judged = fits.add_version(tx, plan)
                state.challenger = Trial(state.judged, cut, rows=rows, interruptions=interruptions)
            start_fit(plan, PendingVersion(model_row.id, state.judged))

        return refit

    def _pruning_step(self, ledger: LedgerSnapshot) -> Step | None:
        """Once a day all old rows go. In between only those with an actual do, as history may be half loaded."""
        if self._policy.keep_days is None:
            self._state.pruned_until = None
            return None
        kept = round(self._policy.keep_days * DAY)
        step = min(max(kept // 10, SECOND), DAY)
        until = (self._time - kept) // step * step
        self._due.append(until + step + kept)
        force = until != self._state.pruned_until
        answered = Summariser(
            "answered", lambda loaded, rows: int((~np.isnan(loaded.actuals[rows])).sum()), lambda _: 0
        )
        if not force and not any(summaries(ledger, answered, Selection(until=until)).values()):
            return None

        def prune_ledger() -> None:
            options = PruneOptions(until=EPOCH + timedelta(microseconds=until), force=force, keep_totals=True)
            prune(self._context, self._model_row.name, options, Author(ACTOR, f"Keep {self._policy.keep_days:g} days."))
            self._state.pruned_until = until
            with self._context.database.write() as tx:
                save(tx, self._job, self._state)

        return prune_ledger
