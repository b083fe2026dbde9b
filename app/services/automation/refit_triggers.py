"""When a policy's refit is due, and on which rows."""

from datetime import datetime

from app.schemas.common import microseconds
from app.schemas.monitoring import Alarm
from app.schemas.policies import Policy, RefitPolicy
from app.services.automation import monitor
from app.services.automation.challengers import count_outcomes, newest_outcome
from app.services.automation.jobs import DAY
from app.services.automation.policy_state import PolicyState, TrainingRows
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models.fit_spec import FitSpec
from app.services.models.refit_rows import rows_to_learn
from app.services.monitoring.change_point import change_behind
from app.services.monitoring.drift import standing_alarms
from app.storage import datasets, jobs, versions
from app.storage.db.transaction import Transaction
from app.storage.models import ModelRow

# A challenger has this many outcomes to prove itself before a refit that is due takes its place.
MIN_TRIAL = 1_000
# While an alarm stands, each further refit waits for twice as many outcomes as the last, up to this many doublings.
MAX_DOUBLINGS = 4


def due_refit(ledger: LedgerSnapshot, policy: Policy, state: PolicyState, time: int) -> TrainingRows | None:
    rule = policy.refit
    if rule is None:
        return None
    tested = policy.promote == "if_better"
    may_replace = not (tested and state.challenger and state.challenger.n < MIN_TRIAL)
    if rule.on_alarm and (alarm := _announced_alarm(ledger)):
        raised_at = microseconds(datetime.fromisoformat(alarm["raised_at"])) or 0
        if state.answered_until is None or raised_at > state.answered_until:
            change, state.tries = change_behind(ledger, alarm), 0
            rows = TrainingRows(
                f"The alarm on version {alarm['version']}.", change.time, change.position, on_alarm=True
            )
            return _if_enough(ledger, rule, rows, rule.min_rows)
        if tested and may_replace:
            reason = f"The alarm on version {alarm['version']} still stands."
            needed = max(rule.min_rows, MIN_TRIAL) * 2 ** min(max(state.tries - 1, 0), MAX_DOUBLINGS)
            rows = TrainingRows(reason, state.answered_until + 1, on_alarm=True)
            if count_outcomes(ledger, rows.since) >= needed and (
                found := _if_enough(ledger, rule, rows, rule.min_rows)
            ):
                return found
    scheduled = next_scheduled(ledger.tx, ledger.model_row, policy, state)
    if scheduled is None or scheduled > time or not may_replace:
        return None
    if state.learnt_until is not None and not count_outcomes(ledger, state.learnt_until + 1):
        return None
    with_dataset = rule.window_days is None and _has_dataset(ledger)
    rows = TrainingRows(f"Every {rule.every_days:g} days.", state.changed_at, with_dataset=with_dataset)
    return _if_enough(ledger, rule, rows, rule.min_rows)


def next_scheduled(tx: Transaction, model_row: ModelRow, policy: Policy, state: PolicyState) -> int | None:
    live = versions.find(tx, model_row.id, model_row.live_version or 0)
    if live is None or policy.refit is None or policy.refit.every_days is None:
        return None
    return max(live.created_at, state.refitted_at or 0) + round(policy.refit.every_days * DAY)


def _announced_alarm(ledger: LedgerSnapshot) -> Alarm | None:
    """An alarm in the middle of history that is being loaded is never announced."""
    live = ledger.version(None).number
    if not monitor.State.of(jobs.state_of(ledger.tx, "monitor", ledger.model_row.id)).has_alarm(live):
        return None
    return next((alarm for alarm in standing_alarms(ledger) if alarm["version"] == live), None)


def _has_dataset(ledger: LedgerSnapshot) -> bool:
    """Whether the live version learnt from a dataset that is still there."""
    live = versions.find(ledger.tx, ledger.model_row.id, ledger.version(None).number)
    return bool(live and FitSpec.of(live).dataset_rows and datasets.by_id(ledger.tx, live.dataset_id or 0))


def _if_enough(ledger: LedgerSnapshot, rule: RefitPolicy, rows: TrainingRows, needed: int) -> TrainingRows | None:
    """The window ends at the newest outcome, so actuals that take long to come leave it as wide."""
    if rule.window_days is not None and (newest := newest_outcome(ledger)) is not None:
        start = newest - round(rule.window_days * DAY)
        if rows.since is None or start > rows.since:
            rows.since, rows.position = start, 0
    if count_outcomes(ledger, rows.since) < needed:
        return None
    for _, found in rows_to_learn(ledger.view("all"), Selection(since=rows.since), rows.position):
        if (needed := needed - len(found)) <= 0:
            return rows
    return None
