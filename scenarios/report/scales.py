"""Axes that suit their values."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

# Values that span a greater ratio than this get a logarithmic axis.
_LINEAR_RATIO = 40


def scale_x(
    axes: Axes,
    label: str,
    values: Sequence[float],
    ends: Sequence[float] = (),
    from_zero: bool = True,
) -> None:
    """Show all `values`, zero included, and the `ends` of their intervals."""
    positive = [value for value in values if value > 0]
    low, high = min([*values, *ends]), max([*values, *ends])
    plain = FuncFormatter(lambda value, _: f"{value:,.10g}")
    formatter = EngFormatter(sep="") if high >= 10_000 and min(positive, default=0) >= 1 else plain
    if min(values) < 0 or not positive or max(positive) <= _LINEAR_RATIO * min(positive):
        low = min(low, 0) if from_zero else low
        span = high - low or 1
        axes.set_xlim(low - 0.04 * span, low + 1.05 * span)
        whole = all(float(value).is_integer() for value in values)
        # Fewer where the numbers are long.
        most = 11 if 1 <= high < 100 else 7
        axes.xaxis.set_major_locator(MaxNLocator(most, integer=whole, steps=[1, 2, 5, 10]))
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


def scale_percent(axes: Axes, label: str, lowest: float = 0, highest: float = 100) -> None:
    """From a round figure below `lowest` percent to one above `highest`."""
    step = next(step for step in (1, 2, 5, 10, 20) if highest - lowest <= 6 * step)
    top = min(100, step * math.ceil(highest / step))
    bottom = max(0, min(step * math.floor(lowest / step), top - 2 * step))
    top, margin = max(top, 2 * step), 0.05 * max(top - bottom, 2 * step)
    axes.set_ylim(bottom - margin, top + margin)
    axes.set_yticks(range(bottom, top + 1, step))
    axes.spines["left"].set_bounds(bottom - margin, top)
    axes.set_ylabel(f"{label} (%)")
    axes.grid(axis="y")


def scale_error(axes: Axes, label: str, values: Sequence[float]) -> None:
    """Around the values, since a few percent of an error can be the whole story."""
    low, high = min(values), max(values)
    if 0 < _LINEAR_RATIO * low < high:
        axes.set(yscale="log", ylabel=f"{label}, log scale", ylim=(low / 1.2, high * 1.2))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="y", which="minor", labelleft=False)
        axes.grid(axis="y")
        return
    margin = 0.08 * (high - low or high or 1)
    axes.set_ylim(low - margin, high + margin)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_ylabel(label)
    axes.grid(axis="y")
