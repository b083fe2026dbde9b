"""The window of prediction time that all of a page's figures cover."""

from typing import Literal, NamedTuple

from app.columns import time_text
from app.schemas.common import Window, microseconds
from app.schemas.monitoring import Alarm
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.monitoring.change_point import latest_change
from app.services.monitoring.drift import unresolved_alarms
from app.services.monitoring.groupings import ByVersion
from app.services.monitoring.performance import measure
from app.services.views import timeline
from app.services.views.timeline import HOUR
from app.storage.db.sql import now
from app.tabular.types.dates import iso_time

Preset = Literal["alarm", "all", "1", "7", "30", "90"]
_LAST_DAYS: tuple[Preset, ...] = ("1", "7", "30", "90")

# With fewer outcomes since an alarm, its window starts where the errors began to move.
MIN_OUTCOMES = 100


class WindowOptions(Window):
    """Dates come before a preset. With neither, the window is the alarm's where there is one."""

    window: Preset | None = None


class TimeWindow(NamedTuple):
    """`alarm` is the version's that stands, or that stood when it was retired, whichever window was chosen."""

    kind: Preset | Literal["change", "dates"]
    since: int | None
    until: int | None
    alarm: Alarm | None

    def of(self, number: int | None) -> Selection:
        return Selection(number, self.since, self.until)

    @property
    def follows_alarm(self) -> bool:
        return self.kind in ("alarm", "change")

    def bounds(self) -> dict[str, str]:
        """As the API's options."""
        ends = {"since": self.since, "until": self.until}
        return {name: time_text(time) for name, time in ends.items() if time is not None}


def choose_window(ledger: LedgerSnapshot, number: int, options: WindowOptions) -> TimeWindow:
    alarm = unresolved_by_version(ledger).get(number)
    if options.since or options.until:
        return TimeWindow("dates", microseconds(options.since), microseconds(options.until), alarm)
    if options.window in _LAST_DAYS:
        return TimeWindow(options.window, _days_ago(options.window), None, alarm)
    if alarm is None or options.window == "all":
        return TimeWindow("all", None, None, alarm)
    raised = _raised_at(alarm)
    if measure(ledger, Selection(number, raised), ByVersion(), with_auc=False)["metrics"]["n"] < MIN_OUTCOMES:
        began = change_began(ledger, alarm)
        if began < raised:
            return TimeWindow("change", began, None, alarm)
    return TimeWindow("alarm", raised, None, alarm)


def presets(ledger: LedgerSnapshot, number: int | None, window: TimeWindow) -> list[Preset]:
    """The windows worth offering: those that hold some of the ledger, but not all of it."""
    earliest, latest = timeline.span(ledger, Selection(number))
    days = [each for each in _LAST_DAYS if each == window.kind or earliest < _days_ago(each) <= latest]
    return ["alarm", *days, "all"] if window.alarm else [*days, "all"]


def unresolved_by_version(ledger: LedgerSnapshot) -> dict[int, Alarm]:
    return {alarm["version"]: alarm for alarm in unresolved_alarms(ledger)}


def change_began(ledger: LedgerSnapshot, alarm: Alarm) -> int:
    """When the errors began to move. That is known for the model's latest alarm; any other gives its own time."""
    (change,) = ledger.until_written("latest change", lambda: (latest_change(ledger),))
    return change.time if change and change.version == alarm["version"] else _raised_at(alarm)


def overlaps(alarm: Alarm, selection: Selection) -> bool:
    return selection.overlaps(_raised_at(alarm), int(iso_time(alarm["cleared_at"] or "9999-01-01")))


def _raised_at(alarm: Alarm) -> int:
    return int(iso_time(alarm["raised_at"]))


def _days_ago(days: Preset) -> int:
    """From a whole hour, so that the window's summaries stay cached."""
    return (now() // HOUR - 24 * int(days)) * HOUR
