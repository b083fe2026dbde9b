"""Drift detection: a sequential alarm on the errors, reported with the concerns and the shift of each input."""

from collections.abc import Sequence
from dataclasses import fields
from itertools import zip_longest

import numpy as np

from app.columns import time_text
from app.schemas.common import microseconds
from app.schemas.monitoring import Alarm, Cause, Drift, DriftOptions, Status
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection, open_snapshot
from app.services.models.registry import Version
from app.services.monitoring import pruned_totals
from app.services.monitoring.alarm_filter import is_ignored
from app.services.monitoring.alarm_replay import Checkpoint, Transition, advance, overlapping_groups, replay
from app.services.monitoring.concerns import findings
from app.services.monitoring.input_shifts import latest_traffic, shifts
from app.services.monitoring.summaries import scored_partitions
from app.services.runtime.context import Context
from app.services.summaries.watched import watch
from app.stats.monitoring.error_drift import Detector
from app.storage import models
from app.storage.ledger.pruned import StoredAlarm

_DETECTOR_STATE = [field.name for field in fields(Detector) if field.name != "reference"]


def drift(context: Context, ref: str, options: DriftOptions) -> Drift:
    with open_snapshot(context, ref) as (ledger, number):
        version = ledger.version(number)
        scored = watched_partitions(ledger, version)
        alarms = [alarm for each in ([number] if number else scored) for alarm in _alarms(ledger, each, scored)]
        found = findings(ledger, number)
        pruned_outcomes = pruned_totals.outcomes_by_version(ledger).get(version.number, 0)
        share, inputs = found.shifts
        if options.since is not None:
            selection = Selection(number, microseconds(options.since))
            share, inputs = shifts(ledger, version, latest_traffic(ledger, version, number), selection)
            watch(ledger, "drift", number, options)
    return {
        "model": version.name,
        "version": version.number,
        "status": _status(version, alarms),
        "n": sum(scored.get(version.number, {}).values()) + pruned_outcomes,
        "alarms": sorted(alarms, key=lambda alarm: np.datetime64(alarm["raised_at"][:-1])),
        "concerns": found.concerns(),
        "extrapolated_share": share,
        "inputs": inputs,
    }


def status(ledger: LedgerSnapshot, version: Version) -> tuple[Status, Cause | None]:
    """The status, and the cause of the alarm if one stands."""
    scored = watched_partitions(ledger, version)
    alarms = _alarms(ledger, version.number, scored)
    return _status(version, alarms), next((each["cause"] for each in alarms if each["cleared_at"] is None), None)


def standing_alarms(ledger: LedgerSnapshot) -> list[Alarm]:
    """Of all versions."""
    scored = watched_partitions(ledger, ledger.version(None))
    return [alarm for number in scored for alarm in _alarms(ledger, number, scored) if alarm["cleared_at"] is None]


def unresolved_alarms(ledger: LedgerSnapshot) -> list[Alarm]:
    """Of all versions: the alarms that stand, and those that were cleared only by another version going live."""
    if ledger.model_row.live_version is None:
        return []
    scored = watched_partitions(ledger, ledger.version(None))
    unresolved = []
    for number in scored:
        retired = _retired_at(ledger, number)
        ends = (None, None if retired is None else time_text(retired))
        unresolved += [alarm for alarm in _alarms(ledger, number, scored) if alarm["cleared_at"] in ends]
    return unresolved


def watched_partitions(ledger: LedgerSnapshot, version: Version) -> dict[int, dict[Partition, int]]:
    """For each version, how many outcomes the alarm sees in each partition. It sees one for each subject."""
    scored = scored_partitions(ledger.view("sampled"), version.model.outcome.family, Selection())
    return {number: {} for number in ledger.pruned_alarms} | scored


def alarms_before(ledger: LedgerSnapshot, only: int | None, until: int) -> dict[int, StoredAlarm]:
    """Each version's alarm after the outcomes that were predicted before `until`, to be kept when those are pruned."""
    ledger, kept = ledger.view("sampled"), {}
    for number, partitions in watched_partitions(ledger, ledger.version(only)).items():
        if only in (None, number) and (start := _start(ledger, number)):
            checkpoint, since = start
            selection, latest = Selection(number, since, until), None
            old = [each for each in partitions if selection.overlaps(each.earliest, each.latest)]
            for group in overlapping_groups(old):
                checkpoint = advance(ledger, selection, checkpoint, group)
                latest = checkpoint.latest
            if latest is not None:
                state = {name: getattr(checkpoint.detector, name) for name in _DETECTOR_STATE}
                # An alarm that is over can't be judged again without its rows, so it is kept only if it is shown now.
                count = len(checkpoint.transitions) // 2 * 2
                over = _not_ignored(ledger, number, checkpoint.transitions[:count], since)
                transitions = [*over, *checkpoint.transitions[count:]]
                shown = None
                if checkpoint.detector.alarmed:
                    raised = checkpoint.transitions[-1].time
                    alarms = _alarms(ledger, number, {number: partitions})
                    shown = raised if any(each["raised_at"] == time_text(raised) for each in alarms) else None
                kept[number] = StoredAlarm(until=latest + 1, transitions=list(transitions), shown=shown, **state)
    return kept


def _start(ledger: LedgerSnapshot, number: int) -> tuple[Checkpoint, int | None] | None:
    """Where a version's alarm starts, and from which prediction time on it reads the ledger. None with no baseline."""
    reference, stored = ledger.version(number).model.reference, ledger.pruned_alarms.get(number)
    if reference is None:
        return None
    if stored is None:
        return Checkpoint(Detector.start(reference)), None
    detector = Detector(reference, **{name: getattr(stored, name) for name in _DETECTOR_STATE})
    return Checkpoint(detector, tuple(map(Transition._make, stored.transitions))), stored.until


def _status(version: Version, alarms: Sequence[Alarm]) -> Status:
    if version.model.reference is None:
        return "no_baseline"
    raised = any(alarm["version"] == version.number and alarm["cleared_at"] is None for alarm in alarms)
    return "alarm" if raised else "ok"


def _alarms(ledger: LedgerSnapshot, number: int, scored: dict[int, dict[Partition, int]]) -> list[Alarm]:
    if (start := _start(ledger, number)) is None:
        return []
    checkpoint, since = start
    ledger = ledger.view("sampled")
    found = replay(ledger, Selection(number, since), checkpoint, list(scored.get(number, ())))
    transitions = _not_ignored(ledger, number, found, since)
    retired = _retired_at(ledger, number) if transitions else None
    alarms: list[Alarm] = []
    for (after, raised, cause), clearing in zip_longest(transitions[::2], transitions[1::2]):
        assert cause is not None
        ends = [clearing.time] if clearing else []
        ends += [retired] if retired is not None and retired >= raised else []
        cleared = time_text(min(ends)) if ends else None
        alarms.append(
            {"version": number, "cause": cause, "raised_at": time_text(raised), "after": after, "cleared_at": cleared}
        )
    return alarms


def _not_ignored(
    ledger: LedgerSnapshot, number: int, transitions: Sequence[Transition], pruned_until: int | None
) -> list[Transition]:
    """Leaves out the alarms that the model's policy ignores."""
    kept, stored = [], ledger.pruned_alarms.get(number)
    for rise, fall in zip_longest(transitions[::2], transitions[1::2]):
        judged = fall and pruned_until is not None and fall.time < pruned_until
        was_shown = stored is not None and stored.shown == rise.time
        if judged or was_shown or not is_ignored(ledger, number, rise.time, fall.time if fall else None):
            kept += [rise, fall] if fall else [rise]
    return kept


def _retired_at(ledger: LedgerSnapshot, number: int) -> int | None:
    """When another version last took this one's place, unless it is live again."""
    retired, was_live = None, False
    for version, time in models.promotions_of(ledger.tx, ledger.model_row.id):
        if version == number:
            retired = None
        elif was_live:
            retired = time
        was_live = version == number
    return retired
