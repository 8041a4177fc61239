"""The regular grid of ticks onto which a log's rows go, by their times."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.files.log import LogKeys, Seconds, Times
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError

# The most values in a grid that has more ticks than the table fills.
MOST_VALUES = 10**8
# A gap is suspect if it has this many times more ticks than the data on one side of it.
_ODD_GAP = 10

Repeats = Literal["refuse", "first", "last", "mean"]


class GridKeys(LogKeys):
    """The keys of a log whose rows become ticks."""

    # The time between ticks, where the rows do not keep to one. Each goes to the nearest tick.
    step: Seconds | None = None
    # What counts where a node has different readings in one tick.
    repeats: Repeats = "refuse"


@dataclass(frozen=True, eq=False)
class TimeGrid:
    """Evenly spaced ticks, and the one that each row of a log belongs to."""

    # Each row's tick, and each tick's time.
    ticks: Ints
    moments: Floats
    step: float
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        times: Times,
        keys: GridKeys,
        width: int,
        nodes: Ints | None = None,
        step: float | None = None,
        origin: float | None = None,
    ) -> "TimeGrid":
        """Fit a grid to the rows' times.

        `width` is the number of values in a tick. `step` and `origin` are the usual step and the
        time of some tick, if they are already known.
        """
        distinct, rows, places = np.unique(times.values, return_index=True, return_inverse=True)
        start = distinct[0]
        if keys.step:
            step = keys.step
            start = start if origin is None else origin + step * nearest(start - origin, step)
            ticks = nearest(distinct - start, step)
        else:
            step = step or _usual_step(times.values, nodes)
            ticks = _ticks_by_gaps(
                distinct, step, lambda place: times.place(rows[place]), times, keys
            )
        filled, firsts = np.unique(ticks, return_index=True)
        notes = _on_gaps(filled, step, lambda tick: times.place(rows[firsts[tick]]), times, keys)
        if (count := ticks[-1] + 1) > len(filled) and count * width > MOST_VALUES:
            raise InputError(
                f"{times.place(rows[-1])}: {count:,.0f} ticks of {times.span(step)} lead up to "
                f"this time, which is over the limit of {MOST_VALUES:,} values; is a date wrong? "
                f"Otherwise set a longer {keys.section}.step"
            )
        every = np.arange(count)
        moments = start + every * step if keys.step else np.interp(every, filled, distinct[firsts])
        return cls(ticks.astype(np.int64)[places], moments, step, tuple(notes))


def _usual_step(times: Floats, nodes: Ints | None) -> float:
    """The commonest time from one of a node's rows to its next. Gaps only add longer ones."""
    nodes = np.zeros(len(times), np.int64) if nodes is None else nodes
    order = np.lexsort((times, nodes))
    steps = np.diff(times[order])[np.diff(nodes[order]) == 0]
    if not len(steps := np.sort(steps[steps > 0])):
        return 1.0
    alike = np.searchsorted(steps, 1.25 * steps) - np.arange(len(steps))
    usual = steps[steps < 1.75 * steps[alike.argmax()]]
    median = np.quantile(usual, 0.5, method="lower")
    # Stamps in whole seconds make a step of 2.3 s into twos and threes.
    return float(median if abs(usual.mean() / median - 1) < 0.1 else usual.mean())


def nearest(time: Any, step: float) -> Any:
    """The tick nearest to `time`, which counts from tick 0."""
    return np.floor(time / step + 0.5)


def steps_in(gap: Any, step: float) -> Any:
    """How many ticks a gap spans. One and a half steps are more likely a late row than two."""
    return np.ceil(gap / step - 0.5)


def _ticks_by_gaps(
    distinct: Floats, step: float, place: Callable[[int], str], times: Times, keys: GridKeys
) -> Floats:
    """The tick of each distinct time, found by rounding each gap to whole steps.

    Rounding gaps, and not times, allows for clocks that drift and for months of unequal length.
    """
    begins = np.diff(distinct, prepend=-np.inf) > step / 2
    groups, starts = np.cumsum(begins) - 1, distinct[begins]
    for late in np.flatnonzero(distinct - starts[groups] > step / 2)[:1].tolist():
        raise InputError(
            f"{place(late)}: the times here do not keep to the usual step of {times.span(step)}; "
            f"set {keys.section}.step = {step:.6g}, or another, to send each row to the "
            "nearest tick"
        )
    return np.cumsum(steps_in(np.diff(starts, prepend=starts[0]), step))[groups]


def _on_gaps(
    filled: Floats, step: float, place: Callable[[int], str], times: Times, keys: GridKeys
) -> list[str]:
    """Notes on the ticks without rows, and a question about an odd gap. `filled` have rows."""
    gaps, before = np.diff(filled) - 1, np.arange(1, len(filled))
    if not gaps.any():
        return []
    notes = [f"{counted(int(gaps.sum()), 'tick')} of {times.span(step)} had no row."]
    oddness = gaps / np.minimum(before, before[::-1])
    if oddness[gap := int(oddness.argmax())] > _ODD_GAP:
        notes += keys.doubt(
            f"{place(gap + (2 * before[gap] >= len(filled)))}: a gap of "
            f"{times.span((gaps[gap] + 1) * step)} sets this time off from most others, where the "
            f"usual step is {times.span(step)}; correct the date or, if the gap is real, set "
            f"{keys.section}.ask = false"
        )
    return notes


def gathered(
    values: Floats, slots: Ints, count: int, repeats: Repeats, clash: Callable[[int, int], str]
) -> tuple[Floats, Ints]:
    """The rows of `values` in their `slots`, with NaN in the others; and each slot's row or -1.

    Rows that share a slot count once. If they differ, `clash` words the refusal from two of them.
    """
    rows = np.full(count, -1)
    rows[slots[::-1]] = np.arange(len(slots))[::-1]
    merged = np.full((count, *values.shape[1:]), np.nan)
    merged[rows >= 0] = values[rows[rows >= 0]]
    sizes = np.bincount(slots, minlength=count)
    shared = np.flatnonzero(sizes[slots] > 1)
    if not len(shared):
        return merged, rows
    shared = shared[np.argsort(slots[shared], kind="stable")]
    own, starts = np.unique(slots[shared], return_index=True)
    table = values[shared].reshape(len(shared), -1)
    given, numbers = ~np.isnan(table), np.arange(len(shared))[:, None]
    if repeats == "mean":
        with np.errstate(invalid="ignore"):
            kept = np.add.reduceat(np.where(given, table, 0), starts) / np.add.reduceat(
                given, starts
            )
    else:
        # Where a slot has no value, any of its rows gives the NaN.
        first, last = starts[:, None], (starts + sizes[own] - 1)[:, None]
        if repeats == "last":
            chosen = np.maximum(np.maximum.reduceat(np.where(given, numbers, 0), starts), first)
        else:
            chosen = np.minimum(
                np.minimum.reduceat(np.where(given, numbers, len(table)), starts), last
            )
        kept = np.take_along_axis(table, chosen, axis=0)
        if repeats == "refuse":
            group = np.repeat(np.arange(len(own)), sizes[own])
            for row, column in np.argwhere(given & (table != kept[group]))[:1].tolist():
                raise InputError(clash(shared[row], shared[chosen[group[row], column]]))
    merged[own] = kept.reshape(-1, *values.shape[1:])
    return merged, rows


def on_repeats(times: Times, keys: GridKeys) -> str:
    """Advice for an error message, on what to do about different readings in one tick."""
    section = keys.section
    advice = f'set {section}.repeats to "mean", "first" or "last"'
    if times.dated and not keys.timezone:
        return (
            f'if the clocks went back, set {section}.timezone, for example to "Europe/Berlin"; '
            f"otherwise {advice}"
        )
    return advice
