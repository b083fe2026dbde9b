"""What the rows measure, and its Markdown tables. Figures of the same work are repeated runs: their median is shown."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, TypeVar

Unit = Literal["per second", "seconds", "bytes"]
T = TypeVar("T")


@dataclass(frozen=True)
class Target:
    """What a ratio must reach, and what it aims at. With no peer, the target is for our own figure."""

    side: Literal["≥", "≤"]
    must: float | None = None
    aim: float | None = None

    def meets(self, value: float, bound: float | None) -> bool:
        return bound is not None and (value >= bound if self.side == "≥" else value <= bound)


@dataclass(frozen=True)
class Figure:
    """One run of some work, beside a peer's."""

    work: str
    unit: Unit
    target: Target
    ours: float
    theirs: float | None = None
    peer: str = ""

    @property
    def judged(self) -> float:
        """Ours over the peer's; or, where we are to be some times faster, the peer's time over ours."""
        if self.theirs is None:
            return self.ours
        return (
            self.theirs / self.ours if self.unit == "seconds" and self.target.side == "≥" else self.ours / self.theirs
        )


@dataclass(frozen=True)
class Timing:
    """One run of some work at one of several sizes. `seconds` is None where it failed."""

    work: str
    size: str
    seconds: float | None


Result = Figure | Timing


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def shown(value: float, unit: Unit) -> str:
    if unit == "per second":
        return f"{value:,.0f}/s"
    if unit == "bytes":
        return f"{value / 1e6:,.0f} MB" if value >= 1e4 else f"{value:,.0f} bytes"
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:,.2f} s"


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def figures_table(figures: Sequence[Figure]) -> str:
    header = ["Work", "Peer", "Ours", "Peer's", "Ratio", "Must", "Aim", "Meets"]
    return markdown(header, map(_figure_line, grouped(figures, lambda figure: figure.work)))


def _figure_line(runs: list[Figure]) -> list[str]:
    first, target = runs[0], runs[0].target
    judged, theirs = median(run.judged for run in runs), [run.theirs for run in runs if run.theirs is not None]

    def advantage(ratio: float) -> float:
        """Every ratio is shown as how many times better we are."""
        return ratio if target.side == "≥" else 1 / ratio

    def bound(value: float | None) -> str:
        if value is None:
            return ""
        return f"≥ {advantage(value):.2g}×" if theirs else f"{target.side} {shown(value, first.unit)}"

    verdict = "" if target.must is None else "must" if target.meets(judged, target.must) else "**no**"
    return [
        first.work,
        first.peer,
        shown(median(run.ours for run in runs), first.unit),
        *([shown(median(theirs), first.unit), f"{advantage(judged):.2f}×"] if theirs else ["", ""]),
        bound(target.must),
        bound(target.aim),
        "aim" if target.meets(judged, target.aim) else verdict,
    ]


def timings_table(timings: Sequence[Timing]) -> str:
    """A column for each size, and how many times longer the last took than the one before."""
    sizes = list(dict.fromkeys(timing.size for timing in timings))

    def line(runs: list[Timing]) -> list[str]:
        by_size = [[run.seconds for run in runs if run.size == size and run.seconds is not None] for size in sizes]
        cells = [shown(median(seconds), "seconds") if seconds else "**failed**" for seconds in by_size]
        growth = f"{median(by_size[-1]) / median(by_size[-2]):.1f}×" if len(sizes) > 1 and all(by_size[-2:]) else ""
        return [runs[0].work, *cells, growth]

    return markdown(["Work", *sizes, "Growth"], map(line, grouped(timings, lambda timing: timing.work)))
