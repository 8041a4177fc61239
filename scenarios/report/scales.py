"""Axes that suit their values, and marks for the values that lie beyond them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator
from matplotlib.transforms import offset_copy

# Values that span a greater ratio than this get a logarithmic axis.
_LINEAR_RATIO = 40
_PLAIN = FuncFormatter(lambda value, _: f"{value:,.10g}")


def scale_x(
    axes: Axes,
    label: str,
    values: Sequence[float],
    ends: Sequence[float] = (),
    from_zero: bool = True,
    columns: int = 1,
) -> None:
    """Set up a linear or log x axis that shows `values` and `ends`.

    `columns` is the number of panels side by side, which limits the number of ticks.
    """
    positive = [value for value in values if value > 0]
    low, high = min([*values, *ends]), max([*values, *ends])
    formatter = EngFormatter(sep="") if high >= 10_000 and min(positive, default=0) >= 1 else _PLAIN
    if min(values) < 0 or not positive or max(positive) <= _LINEAR_RATIO * min(positive):
        low = min(low, 0) if from_zero else low
        span = high - low or 1
        axes.set_xlim(low - 0.04 * span, low + 1.05 * span)
        whole = all(float(value).is_integer() for value in values)
        # Fewer where the numbers are long.
        most = (11 if 1 <= high < 100 else 7) / columns**0.5
        axes.xaxis.set_major_locator(MaxNLocator(int(most), integer=whole, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(formatter)
        axes.set_xlabel(label)
        return

    first = 10.0 ** math.floor(math.log10(min(positive)))
    if min(values) > 0:
        axes.set_xscale("log")
        left = first / (high / first) ** 0.03
    else:
        # Zero has no logarithm, so it gets a short linear stretch, marked as a break in the axis.
        axes.set_xscale("symlog", linthresh=first, linscale=0.15 * math.log10(high / first))
        axes.text(
            first / 2, 0, "//", transform=axes.get_xaxis_transform(), ha="center", va="center"
        )
        axes.set_xticks([0, *first * 10.0 ** np.arange(math.log10(high / first) + 1e-9)])
        axes.minorticks_off()
        left = -0.3 * first
    axes.set_xlim(left, high * (high / first) ** 0.05)
    axes.xaxis.set_major_formatter(formatter)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.set_xlabel(f"{label}, log scale")


def scale_ratios(axes: Axes, label: str, values: Sequence[float]) -> None:
    """Give x a log scale with a tick at each value, for settings such as sizes."""
    margin = (max(values) / min(values)) ** 0.06
    axes.set(xscale="log", xlim=(min(values) / margin, max(values) * margin))
    axes.set_xticks(sorted({*values}))
    axes.minorticks_off()
    axes.xaxis.set_major_formatter(_PLAIN)
    axes.set_xlabel(f"{label}, log scale")


def scale_percent(axes: Axes, label: str, lowest: float = 0, highest: float = 100) -> None:
    """Set up a y axis in percent, between round numbers around `lowest` and `highest`."""
    step = next(step for step in (1, 2, 5, 10, 20) if highest - lowest <= 6 * step)
    top = min(100, step * math.ceil(highest / step))
    bottom = max(0, min(step * math.floor(lowest / step), top - 2 * step))
    top, margin = max(top, 2 * step), 0.05 * max(top - bottom, 2 * step)
    axes.set_ylim(bottom - margin, top + margin)
    axes.set_yticks(range(bottom, top + 1, step))
    axes.spines["left"].set_bounds(bottom - margin, top)
    axes.set_ylabel(label)
    axes.grid(axis="y")


def scale_error(axes: Axes, label: str, values: Sequence[float]) -> None:
    """Set up a y axis tightly around the values, since a few percent of an error can matter."""
    low, high = min(values), max(values)
    if 0 < _LINEAR_RATIO * low < high:
        axes.set(yscale="log", ylabel=f"{label}, log scale", ylim=(low / 1.2, high * 1.2))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="y", which="minor", labelleft=False)
        axes.grid(axis="y")
        return
    margin = 0.08 * (high - low or abs(high) or 1)
    axes.set_ylim(low - margin, high + margin)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_ylabel(label)
    axes.grid(axis="y")


def scale_amount(axes: Axes, label: str, own: Sequence[float], others: Sequence[float]) -> None:
    """Set up a y axis from zero, or a log axis if the `others` would flatten one's `own`."""
    high = max([*own, *others], default=0)
    if min(own, default=0) > 0 and high > 3 * max(own):
        low = min([*own, *(value for value in others if value > min(own) / 3)])
        # With room at the bottom for the marks of those that are lower still, such as zero.
        below = (high / low) ** (0.22 if min(others) < low else 0.07)
        axes.set(yscale="log", ylabel=f"{label}, log scale", ylim=(low / below, high * 1.25))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.tick_params(axis="y", which="minor", left=False, labelleft=False)
    else:
        high = max([*own, *near([0, *own], others)], default=0) or 1
        axes.set(ylabel=label, ylim=(-0.05 * high, 1.12 * high))
    axes.yaxis.set_major_formatter(_PLAIN)
    axes.grid(axis="y")


def near(own: Sequence[float], others: Iterable[float], least: float = 0) -> list[float]:
    """The `others` close enough to share an axis that leaves a fifth of its length to `own`.

    `own` counts as spanning at least `least`.
    """
    low, high = min(own), max(own)
    reach = 2 * max(high - low, least, 0.005 * abs(high))
    return [value for value in others if low - reach <= value <= high + reach]


def room_for(marked: Sequence[float], values: Sequence[float], share: float) -> list[float]:
    """Further ends for an axis, on each side where something is to be marked at the edge.

    Without that room, its marker would lie among the values, and seem to be one of them.
    """
    low, high = min(values), max(values)
    margin = share * (high - low)
    ends = []
    if any(value > high for value in marked):
        ends.append(high + margin)
    if any(value < low for value in marked):
        ends.append(max(low - margin, low / 2) if low > 0 else low - margin)
    return ends


# By whether a place lies beyond the left or the right, and beyond the bottom or the top.
_ARROWS = {(-1, -1): "↙", (-1, 0): "←", (-1, 1): "↖", (0, -1): "↓"}
_ARROWS |= {(0, 1): "↑", (1, -1): "↘", (1, 0): "→", (1, 1): "↗"}


def mark_at_edge(
    axes: Axes, x: float, y: float, look: dict[str, Any], aside: float = 0
) -> tuple[int, int]:
    """If (x, y) is off the axes, draw its marker at the edge with an arrow.

    `aside` shifts the marker sideways, in points. Returns the side on which it lies, for x and for
    y: -1, 1, or 0 for within.
    """
    limits = np.array([axes.get_xlim(), axes.get_ylim()])
    within = np.clip((x, y), limits.min(axis=1), limits.max(axis=1))
    across, up = np.sign((x, y) - within).astype(int).tolist()
    if across or up:
        edge = axes.transLimits.transform(axes.transScale.transform(within))
        inward = offset_copy(axes.transAxes, axes.figure, aside - 17 * across, -17 * up, "points")  # type: ignore[arg-type]
        (marker,) = axes.plot(*edge, transform=inward, gid="beyond", **look)
        marker.set_linestyle("none")
        axes.annotate(
            _ARROWS[across, up],
            (edge[0], edge[1]),
            (aside - 6 * across, -6 * up),
            "axes fraction",
            "offset points",
            color=look["color"],
            fontsize=13,
            ha="center",
            va="center",
        )
    return across, up
