"""Bar charts of the battery current by cause, for one run or for the points of a sweep."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from aggsim.scenarios.report import chart
from aggsim.scenarios.report.arrangement import Arrangement
from aggsim.scenarios.report.chart import Drawing
from aggsim.scenarios.report.wording import fitted, number, seeds_note
from aggsim.scenarios.sweeps.sweep_result import PointResult

TITLE = "Where the current goes"
CAPTION = (
    "Over the nodes on batteries. Data is the inferences' own sending and listening, and upkeep is "
    "what keeps the network formed and in step. The hungriest node decides the lifetime."
)
_CAUSES = {"data": "data", "upkeep": "upkeep", "sleep": "sleep", "self_discharge": "self-discharge"}
_NODES = {"mean": "The mean node", "worst": "The hungriest node"}
_MOST_BARS = 30
# The colors are taken: in a sweep's other figures they stand for its lines.
_SHADES = "#20262e", "#667180", "#aab2bd", "#dde1e6"

# A bar's name, and its microamperes by keys such as "current_ua.worst.upkeep".
Row = tuple[str, Mapping[str, float]]


def sweep_currents(arrangement: Arrangement) -> Iterator[tuple[str, Drawing]]:
    baselines = [
        p for p in arrangement.sweep.baselines if p.baseline in arrangement.kinds("energy")
    ]
    every = arrangement.sweep.points + baselines
    points = [point for point in every if "current_ua.mean.data" in point.figures]
    for start in range(0, len(points), _MOST_BARS):
        yield "", partial(_of_points, arrangement, points[start : start + _MOST_BARS])


def _of_points(arrangement: Arrangement, points: list[PointResult]) -> Figure:
    kinds = arrangement.kinds("energy")
    rows = [
        (
            arrangement.name(point, kind=kinds.get(point.baseline)),
            {key: estimate.mean for key, estimate in point.figures.items()},
        )
        for point in points
    ]
    figure, counts = draw_currents(rows), [point.n for point in points]
    chart.add_footnote(figure, [seeds_note(counts, None) if max(counts) > 1 else "One seed."])
    return figure


def draw_currents(rows: Sequence[Row]) -> Figure:
    """Stacked bars, on one scale for the mean and the hungriest node."""
    names = [fitted(name, 44) for name, _ in rows]
    figure = chart.new_figure(1.0 + 0.28 * len(rows), 6.0 + max(map(len, names)) / 22)
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    places = range(len(rows))
    largest = 0.0
    for axes, (node, title) in zip(panels, _NODES.items(), strict=True):
        totals = np.zeros(len(rows))
        entries = []
        for (cause, label), color in zip(_CAUSES.items(), _SHADES, strict=True):
            amounts = [currents[f"current_ua.{node}.{cause}"] for _, currents in rows]
            bars = axes.barh(places, amounts, 0.65, totals, color=color, gid=f"{node}.{cause}")
            entries.append((bars[0], label))
            totals = totals + amounts
        axes.bar_label(bars, [*map(number, totals)], padding=3, fontsize=8)
        axes.set_title(title, loc="left")
        axes.set_xlabel("Current (µA)")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axes.grid(axis="x")
        largest = max(largest, totals.max())
    panels[0].set_xlim(0, 1.25 * largest or 1)
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    panels[0].set_yticks(places, names)
    for axes in panels:
        axes.tick_params(axis="y", length=0)
    chart.add_legend(figure, entries)
    return figure
