"""Runs a version's errors through the alarm's detector in prediction order, reading only what has changed.

What each group of partitions does to the detector is kept, as a step that holds wherever the detector is in the same
state, whatever it has counted. After a late actual the detector soon is: then the later steps hold again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.schemas.monitoring import Cause
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection
from app.services.summaries.codec import digest, storable
from app.services.summaries.store import Scope
from app.stats.monitoring.error_drift import Detector

# The detector's window of scores is large, so it is kept only after every so many groups, and after the last so many.
_WINDOW_EVERY = 8

Group = list[Partition]


@storable
class Transition(NamedTuple):
    """The alarm rose, for `cause`, or cleared, with no cause: `after` this many outcomes, at this prediction time."""

    after: int
    time: int
    cause: Cause | None


class Checkpoint(NamedTuple):
    """The detector after some partitions, its transitions so far, and the latest prediction time that it saw."""

    detector: Detector
    transitions: tuple[Transition, ...] = ()
    latest: int | None = None


@storable
class _Step(NamedTuple):
    """The detector after a group, with all counts from the group's start, and with a digest for its `window`.

    That is None where an alarm stood throughout, so that the window was neither read nor changed.
    """

    seen: int
    quiet: int
    learnt_at: int
    evidence: tuple[int, ...]
    times: tuple[float, ...]
    alarmed: bool
    window: bytes | None
    transitions: tuple[Transition, ...]

    def after(self, before: Detector) -> Detector:
        rose = self.alarmed and self.transitions
        return Detector(
            before.reference,
            self.evidence,
            self.times,
            seen=before.seen + self.seen,
            alarmed=self.alarmed,
            raised_after=before.seen + self.transitions[-1].after if rose else before.raised_after,
            quiet=before.quiet + self.quiet,
            learnt_at=before.learnt_at if self.window is None else before.quiet + self.learnt_at,
            window=self.window or before.window,
        )


def replay(
    ledger: LedgerSnapshot, selection: Selection, start: Checkpoint, partitions: Sequence[Partition]
) -> tuple[Transition, ...]:
    """All transitions, from those of `start` on."""
    if not partitions:
        return start.transitions
    detector = start.detector
    stamp = partitions, selection, detector.seen, detector.state(), detector.window_state()

    def run() -> tuple[Transition, ...]:
        return tuple(_Replay(ledger, selection, detector, list(overlapping_groups(partitions))).transitions())

    scope = Scope(0, max(partitions).number)
    return start.transitions + ledger.cached(("alarm", selection.version), scope, stamp, run, lambda new: 99 * len(new))


class _Replay:
    def __init__(self, ledger: LedgerSnapshot, selection: Selection, start: Detector, groups: list[Group]) -> None:
        self._ledger, self._selection, self._groups = ledger, selection, groups
        self._steps, self._windows = (ledger.kind((name, selection.version)) for name in ("alarm step", "alarm window"))
        # The detector before each group so far, with a digest in place of its window; and the last window at hand.
        self._before = [replace(start, window=digest(start.window))]
        self._known = 0, start.window

    def transitions(self) -> Iterator[Transition]:
        for index, group in enumerate(self._groups):
            before, lookup, scope = self._before[index], self._ledger.lookup, _scope(group)
            since = self._selection.within(min(each.earliest for each in group), 0).since
            brief = group, since, before.state()
            full = *brief, before.window_state()
            step: _Step | None = lookup.get(self._steps, scope, brief, _size) if before.alarmed else None
            if (step := step or lookup.get(self._steps, scope, full, _size)) is None:
                step = self._step(index)
                lookup.put(self._steps, scope, brief if step.window is None else full, step, _size(step))
                self._ledger.made_progress()
            yield from (each._replace(after=before.seen + each.after) for each in step.transitions)
            self._before.append(step.after(before))

    def _step(self, index: int) -> _Step:
        before = self._before[index]
        after, found, _ = self._advance(index, self._window(index))
        return _Step(
            seen=after.seen - before.seen,
            quiet=after.quiet - before.quiet,
            learnt_at=after.learnt_at - before.quiet,
            evidence=after.evidence,
            times=after.times,
            alarmed=after.alarmed,
            window=None if before.alarmed and not found else digest(after.window),
            transitions=tuple(each._replace(after=each.after - before.seen) for each in found),
        )

    def _advance(self, index: int, window: bytes) -> Checkpoint:
        group, before = self._groups[index], replace(self._before[index], window=window)
        checkpoint = advance(self._ledger, self._selection, Checkpoint(before), group)
        self._known = index + 1, (after := checkpoint.detector.window)
        # A window that a standing alarm has left as it is will be wanted for as long as that stands.
        store = (index + 1) % _WINDOW_EVERY == 0 or checkpoint.detector.alarmed
        if after != window and (store or index >= len(self._groups) - _WINDOW_EVERY):
            self._ledger.lookup.put(self._windows, _scope(group), digest(after), after, len(after), store)
        return checkpoint

    def _window(self, index: int) -> bytes:
        """Before this group. It is made again from the nearest earlier one that was kept."""
        first, window = self._known
        changes = [at for at in range(first, index) if self._before[at].window != self._before[at + 1].window]
        for at in reversed(changes):
            kept = self._ledger.lookup.get(self._windows, _scope(self._groups[at]), self._before[at + 1].window, len)
            if kept is not None:
                first, window = at + 1, kept
                break
        for at in changes:
            if at >= first:
                window = self._advance(at, window).detector.window
        return window


def _scope(group: Group) -> Scope:
    return Scope(group[0].number, group[-1].number)


def _size(step: _Step) -> int:
    return 1500 + 100 * len(step.transitions)


def overlapping_groups(partitions: Sequence[Partition]) -> Iterator[Group]:
    """The partitions in order of time, grouped where they overlap. Entries of one time keep the ledger's order."""
    group: Group = []
    end = (0, 0)
    for partition in sorted(partitions, key=lambda partition: (partition.earliest, partition.number)):
        if group and (partition.earliest, partition.number) > end:
            yield sorted(group)
            group = []
        end = max(end, (partition.latest, partition.number)) if group else (partition.latest, partition.number)
        group.append(partition)
    if group:
        yield sorted(group)


def advance(ledger: LedgerSnapshot, selection: Selection, checkpoint: Checkpoint, group: Group) -> Checkpoint:
    times, errors = [], []
    for partition in group:
        loaded, rows = ledger.load_scored(partition, selection)
        times.append(loaded.entries["time"][rows])
        errors.append(loaded.errors(rows))
    time = np.concatenate(times)
    order = np.argsort(time, kind="stable")
    time = time[order]
    detector, found = checkpoint.detector.advance(np.concatenate(errors)[order], time)
    transitions = (Transition(checkpoint.detector.seen + place + 1, int(time[place]), cause) for place, cause in found)
    return Checkpoint(
        detector, (*checkpoint.transitions, *transitions), int(time[-1]) if len(time) else checkpoint.latest
    )
