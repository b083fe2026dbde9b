"""Turns alarms and concerns into events, by comparing a model's state with the one last announced.

Only the present state is compared. So loaded history, or a correction that moves the start of an alarm, says nothing
unless it changes whether the alarm stands.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from app.schemas.monitoring import ConcernCode
from app.schemas.plain import EventType
from app.services.automation import events
from app.services.automation.jobs import DAY, SECOND, Overtaken, lock, save
from app.services.ledger.snapshot import LedgerSnapshot
from app.services.monitoring.concerns import findings
from app.services.monitoring.drift import standing_alarms
from app.services.runtime.context import Context
from app.storage import jobs
from app.storage.db.sql import now
from app.storage.jobs import Job
from app.storage.ledger.reader import LedgerSlice

# What has ended is announced once it has stayed so for this long: a correction may take several requests.
CLEAR_AFTER = 4 * SECOND
# A concern that has come back soon after clearing hovers about its limit, and must stay away for longer.
CAME_BACK_WITHIN, CLEAR_AGAIN_AFTER = 600 * SECOND, 600 * SECOND
# History is taken to be loaded when writes have paused for this long. A load that never pauses is looked at anyway.
LOADED_AFTER, MAX_LOADING = 2 * SECOND, 60 * SECOND
HISTORY_AGE = DAY

# A concern's own detail quotes ids, which must not outlive an erasure.
_CONCERNS: dict[ConcernCode, str] = {
    "large_errors": "its latest errors are several times the expected size",
    "inputs_shifted": "its latest inputs are unlike those that it was made for",
    "extrapolating": "most of its latest predictions lie outside the training data",
    "rows_refused": "over 1% of its latest rows got no prediction",
    "actuals_stalled": "its actuals are long overdue, or match no prediction",
}
_CAUSES = {"size": "have grown past what was expected", "bias": "have moved to one side"}


class _Announced(msgspec.Struct):
    """An alarm, or a concern with its `code`. It was first missed at `gone_at`."""

    version: int
    code: ConcernCode | None = None
    gone_at: int | None = None
    came_back: bool = False


class State(msgspec.Struct):
    """This is stored, so a new field needs a default. `cleared_at` is by concern."""

    announced: dict[str, _Announced] = {}
    cleared_at: dict[str, int] = {}
    loading_since: int | None = None

    @classmethod
    def of(cls, text: str) -> "State":
        return msgspec.json.decode(text, type=cls)

    def has_alarm(self, version: int) -> bool:
        return any(not each.code and each.version == version and not each.gone_at for each in self.announced.values())


class _Notice(NamedTuple):
    type: EventType
    version: int
    text: str
    data: dict[str, Any]


def examine(context: Context, job: Job) -> Job:
    state, time = State.of(job.state), now()
    notices: list[_Notice] = []
    with context.database.read() as tx:
        model_row = jobs.model_of(tx, job.model_id)
        if model_row is None:
            raise Overtaken
        ledger = LedgerSnapshot(context, tx, model_row)
        may_wait = model_row.write_counter != job.seen and time - (state.loading_since or time) < MAX_LOADING
        if may_wait and _ends_in_history(ledger, time):
            state.loading_since, due = state.loading_since or time, [time + LOADED_AFTER]
        else:
            state.loading_since = None
            standing = dict(_standing(ledger))
            notices = _compare(state, standing, ledger, time)
            due = [stall.since for stall in findings(ledger, None).delay.stalls if stall.since > time]
            due += [_clears_at(each) for each in state.announced.values() if each.gone_at]
    if state != State.of(job.state):
        with context.database.write() as tx:
            # The policy waits for an alarm to be announced, and the lock makes it look again.
            name = lock(tx, job).name if notices else None
            save(tx, job, state)
            for kind, version, text, data in notices:
                events.record(tx, kind, text, model=name, version=version, **data)
    return job._replace(seen=model_row.write_counter, due_at=min(due, default=None))


def _ends_in_history(ledger: LedgerSnapshot, time: int) -> bool:
    end = ledger.model_row.next_position
    last = LedgerSlice(ledger.tx, ledger.model_row.id, end - 1, end).entries[-1:]
    return bool((last["history"] & (last["time"] < time - HISTORY_AGE)).any())


def _standing(ledger: LedgerSnapshot) -> Iterator[tuple[str, _Notice]]:
    """The alarms of all versions and the concerns of the live one, each under the key that identifies it."""
    name, live = ledger.model_row.name, ledger.version(None).number
    for alarm in standing_alarms(ledger):
        version, cause = alarm["version"], alarm["cause"]
        text = f"Alarm on {name}:{version}: its errors {_CAUSES[cause]}."
        data = {"cause": cause, "raised_at": alarm["raised_at"], "after": alarm["after"]}
        yield f"alarm {version}", _Notice("alarm.raised", version, text, data)
    for code in (concern["code"] for concern in findings(ledger, None).concerns()):
        text = f"Concern about {name}:{live}: {_CONCERNS[code]}. `aftercast drift {name}` says more."
        yield code, _Notice("concern.raised", live, text, {"code": code})


def _compare(state: State, standing: dict[str, _Notice], ledger: LedgerSnapshot, time: int) -> list[_Notice]:
    """Brings the state up to date, and gives what is to be announced."""
    name, live, notices = ledger.model_row.name, ledger.version(None).number, []
    for key, each in list(state.announced.items()):
        each.gone_at = None if key in standing else each.gone_at or time
        replaced = each.version != live and not each.code
        if each.gone_at and (replaced or _clears_at(each) <= time):
            del state.announced[key]
            if each.code:
                state.cleared_at[key] = time
                text = f"The concern `{each.code}` about {name} has cleared."
                notices.append(_Notice("concern.cleared", each.version, text, {"code": each.code}))
            else:
                text = f"The alarm on {name}:{each.version} has cleared.{f' Version {live} is live.' * replaced}"
                notices.append(_Notice("alarm.cleared", each.version, text, {}))
    for key, notice in standing.items():
        if key not in state.announced:
            came_back = time - state.cleared_at.pop(key, 0) < CAME_BACK_WITHIN
            state.announced[key] = _Announced(notice.version, notice.data.get("code"), came_back=came_back)
            notices.append(notice)
    return notices


def _clears_at(each: _Announced) -> int:
    return (each.gone_at or 0) + (CLEAR_AGAIN_AFTER if each.came_back else CLEAR_AFTER)
