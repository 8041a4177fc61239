"""One figure of the score against something: lines, intervals, baselines and the Pareto front."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.report import chart
from aggsim.scenarios.report.arrangement import Arrangement, Part, Series
from aggsim.scenarios.report.chart import PointName, name_points
from aggsim.scenarios.report.pareto import pareto_front
from aggsim.scenarios.report.rulers import ANSWERED, Ruler
from aggsim.scenarios.report.scales import scale_error, scale_percent, scale_x
from aggsim.scenarios.report.wording import fitted, written
from aggsim.scenarios.sweeps.costs import COSTS, price
from aggsim.scenarios.sweeps.statistics import Estimate
from aggsim.scenarios.sweeps.sweep_result import PointResult, by_seed

# Baselines are black and open, so that a point in the same place shows through.
_BASELINE_MARKERS = "Dhp*dH8os^v"
_BASELINE_DASHES = ((1, 2), (5, 3), (6, 2, 1, 2), (10, 2), (3, 1.5), (6, 2, 1, 2, 1, 2))
_MOST_NAMED = 40
TIED_NOTE = "Equal seeds give no interval."


@dataclass(frozen=True)
class Abscissa:
    label: str
    # Where a point lies, in the label's unit. None if it has no such figure.
    of: Callable[[PointResult], Estimate | None]
    # The key whose values a line joins.
    along: str | None
    # The name of the figure, if it is a cost.
    cost: str | None = None

    @property
    def is_cost(self) -> bool:
        return self.cost is not None

    @property
    def is_latency(self) -> bool:
        return self.cost == COSTS["latency"]


def draw_curves(arrangement: Arrangement, part: Part, x: Abscissa) -> Figure:
    points = [point for line in part.series + part.baselines for point in line.points if point.n]
    shares = [point.figures["answered"].mean for point in points if "answered" in point.figures]
    unanswered = x.is_latency and min(shares) < 1
    figure = chart.new_figure(4.7 if unanswered else 3.6)
    ratios = [2.4, 1][: 1 + unanswered]
    panels = figure.subplots(len(ratios), sharex=True, squeeze=False, height_ratios=ratios)[:, 0]
    axes = panels[0]
    _set_scales(list(panels), arrangement, x)
    axes.set_title(fitted(part.title, 70, 2), loc="left")

    entries: list[tuple[Artist, str]] = []
    rulers = {"score": arrangement.ruler, "answered": ANSWERED}
    for panel, name in zip(panels, rulers, strict=False):
        pen = Pen(panel, x, name, rulers[name], arrangement.most_seeds)
        # Later markers are smaller, so that those beneath them show.
        sizes = np.linspace(min(5 + 0.9 * len(part.series), 7.5), 5, len(part.series))
        drawn = [(pen.series(s, size), s.label) for s, size in zip(part.series, sizes, strict=True)]
        drawn += [(pen.baseline(line), line.label) for line in part.baselines]
        entries = entries or [*drawn]
    notes = list(_notes(arrangement, part, x, points))
    if x.is_cost and (front := _draw_front(axes, part.rivals, x, arrangement.ruler)):
        entries.append((front, "Pareto front"))
        notes += _front_notes(arrangement, part)
    chart.add_legend(figure, entries)

    if x.is_latency and not unanswered:
        notes.append("Every inference was answered.")
    if x.is_cost and x.along:
        notes.insert(0, f"Along a line, {_key_name(arrangement, x.along)} varies.")
    chart.add_footnote(figure, notes)
    chart.settle(figure)
    name_points(axes, list(_names(arrangement, part, x)))
    return figure


def _set_scales(panels: Sequence[Axes], arrangement: Arrangement, x: Abscissa) -> None:
    """From the whole sweep, so that the parts of a figure can be compared."""
    every = [point for point in arrangement.sweep.points + arrangement.sweep.baselines if point.n]
    places = [place for point in every if (place := x.of(point))]
    ends = [place.high for place in places if place.high is not None]
    scale_x(panels[-1], x.label, [place.mean for place in places], ends, from_zero=x.is_cost)
    ruler, scores = arrangement.ruler, [point.figures["score"] for point in every]
    values = [end for score in scores for end in ruler.interval(score) or [score.mean]]
    values += [value for point in every for value in by_seed(point).values()]
    if ruler.is_share:
        scale_percent(panels[0], f"Test {ruler.noun}", 100 * min(values), 100 * max(values))
    else:
        scale_error(panels[0], f"Test {ruler.noun} (lower is better)", values)
    for panel in panels[1:]:
        scale_percent(panel, "Answered")
        panel.set_yticks([0, 50, 100])
        panel.set_ylim(-10, 110)


@dataclass(frozen=True)
class Pen:
    """Draws the figure called `name`."""

    axes: Axes
    x: Abscissa
    name: str
    ruler: Ruler
    most_seeds: int

    def series(self, line: Series, size: float) -> Line2D:
        color, marker = chart.COLORS[line.style], chart.MARKERS[line.style]
        look: dict[str, Any] = {"color": color, "marker": marker, "markersize": size, "zorder": 4}
        dashes: Literal["-", "none"] = "-" if self.x.along else "none"
        fewer = [at is not None and at[0].n < self.most_seeds for at in map(self._at, line.points)]
        filled = self._line(line, linestyle=dashes, markevery=[not few for few in fewer], **look)
        if any(fewer):
            self.axes.plot(*filled.get_data(), ls="none", mfc="none", markevery=fewer, **look)
        return Line2D([], [], linestyle=dashes, **look)

    def baseline(self, line: Series) -> Line2D:
        marker = _BASELINE_MARKERS[line.style % len(_BASELINE_MARKERS)]
        dashes = 0, _BASELINE_DASHES[line.style % len(_BASELINE_DASHES)]
        look: dict[str, Any] = {"color": chart.INK, "linestyle": dashes, "linewidth": 0.9}
        placed = any(map(self._at, line.points))
        if placed:
            look |= {"marker": marker, "markersize": 9 + line.style % 3, "markerfacecolor": "none"}
            self._line(line, zorder=3, **look)
        # A baseline that follows the key along the line has no one level, unless it has no cost.
        for point in line.points if len(line.points) == 1 or not placed else ():
            if y := point.figures.get(self.name):
                level = self.axes.axhline(
                    self.ruler.factor * y.mean, label=f"level of {line.label}", **look
                )
                level.set_marker("None")
        return Line2D([], [], **look)

    def _at(self, point: PointResult) -> tuple[Estimate, Estimate] | None:
        x, y = self.x.of(point), point.figures.get(self.name)
        return None if x is None or y is None else (x, y)

    def _place(self, point: PointResult) -> tuple[float, float]:
        """NaN breaks the line at a point with no result, where joining up would invent one."""
        at = self._at(point)
        return (at[0].mean, self.ruler.factor * at[1].mean) if at else (math.nan, math.nan)

    def _line(self, line: Series, **look: Any) -> Line2D:
        xs, ys = zip(*map(self._place, line.points), strict=True)
        (handle,) = self.axes.plot(xs, ys, label=line.label, **look)
        upright: list[tuple[float, float]] = []
        level: list[tuple[float, float]] = []
        gap, factor = (math.nan, math.nan), self.ruler.factor
        for x, y in filter(None, map(self._at, line.points)):
            if interval := self.ruler.interval(y):
                upright += [(x.mean, factor * interval[0]), (x.mean, factor * interval[1]), gap]
            if x.low is not None and x.high is not None and x.low < x.high:
                level += [(max(x.low, 0), factor * y.mean), (x.high, factor * y.mean), gap]
        seeds = [
            (at[0].mean, factor * value)
            for point in line.points
            if point.n > 1 and (at := self._at(point))
            for value in by_seed(point, self.name).values()
        ]
        if seeds:
            # A little to the right, where the bars do not hide them.
            beside = offset_copy(self.axes.transData, self.axes.figure, 6, units="points")  # type: ignore[arg-type]
            dots = self.axes.scatter(
                [x for x, _ in seeds], [y for _, y in seeds], s=9, color=look["color"], lw=0
            )
            dots.set(alpha=0.55, zorder=2, gid="seeds")
            dots.set_offset_transform(beside)
        # The caps tell apart the bars of lines that share a place.
        for ends, cap, what in ((upright, "_", self.ruler.name), (level, "|", "cost")):
            if ends:
                (bars,) = self.axes.plot(*zip(*ends, strict=True), color=look["color"], marker=cap)
                bars.set(ms=4, lw=0.9, alpha=0.55, label=f"{what} intervals of {line.label}")
        return handle


def _draw_front(axes: Axes, rivals: list[PointResult], x: Abscissa, ruler: Ruler) -> Line2D | None:
    sign = price(x.cost or "", 1)
    pairs = [
        (sign * at.mean, ruler.sign * p.figures["score"].mean) for p in rivals if (at := x.of(p))
    ]
    if len(pairs) < 2:
        return None
    front = [
        (sign * cost, ruler.factor * ruler.sign * merit) for cost, merit in pareto_front(pairs)
    ]
    # Steps, because nothing was measured between two points.
    xs, ys = zip(*front, (axes.get_xlim()[sign > 0], front[-1][1]), strict=True)
    look: dict[str, Any] = {"color": "#dcdcdc", "linewidth": 4.5, "solid_capstyle": "round"}
    return axes.plot(xs, ys, drawstyle="steps-post", zorder=1, gid="front", **look)[0]


def _front_notes(arrangement: Arrangement, part: Part) -> Iterator[str]:
    spanned = [
        arrangement.short[key]
        for key in arrangement.varied
        if key.startswith("network") and len({point.values[key] for point in part.rivals}) > 1
    ]
    if len(part.rivals) > sum(len(line.points) for line in part.series):
        yield "The front includes points in this figure's other parts."
    if spanned:
        yield f"The front mixes all values of {', '.join(spanned)}."
    if part.baselines:
        yield "The Pareto front leaves out the baselines."


def _key_name(arrangement: Arrangement, key: str) -> str:
    name = arrangement.short[key]
    return "the register length q" if name == "q" and key.startswith("model") else fitted(name, 40)


def _names(arrangement: Arrangement, part: Part, x: Abscissa) -> Iterator[PointName]:
    if not x.is_cost or not x.along or sum(len(line.points) for line in part.series) > _MOST_NAMED:
        return
    for line in part.series:
        for point in line.points:
            if at := x.of(point):
                text = written(point.values[x.along])
                y = arrangement.ruler.factor * point.figures["score"].mean
                prefix = f"{fitted(arrangement.short[x.along], 12)} = " * (point is line.points[-1])
                yield PointName(at.mean, y, prefix + fitted(text, 12), chart.COLORS[line.style])


def _notes(
    arrangement: Arrangement, part: Part, x: Abscissa, points: list[PointResult]
) -> Iterator[str]:
    most = arrangement.most_seeds
    counts = [point.n for point in points]
    yield seeds_note(counts, "bars") + " A dot is one seed." * (max(counts, default=0) > 1)
    if any(point.figures["score"].tied for point in points):
        yield TIED_NOTE
    own = [point for line in part.series for point in line.points]
    places = [x.of(point) for point in own if point.n]
    if any(place and place.n < most for place in places):
        yield "Open colored markers have fewer seeds" + " with an answer" * x.is_latency + "."
    if any(point.baseline and point.n < most for point in points):
        yield "A baseline has fewer seeds."
    if missing := sum(not point.n for point in own):
        yield f"Not drawn: {counted(missing, 'point')} with no result."
    if lacking := places.count(None):
        what = "answer" if x.is_latency else "radio"
        lines = [
            line.label for line in part.series if any(p.n and not x.of(p) for p in line.points)
        ]
        names = f" ({fitted('; '.join(lines), 80)})" if len(part.series) > 1 else ""
        yield f"Not drawn: {counted(lacking, 'point')} with no {what}{names}."


def seeds_note(counts: Iterable[int], shown_as: str | None) -> str:
    """From the number of seeds behind each mean that a figure shows."""
    shown = {*counts} - {0} or {1}
    if max(shown) == 1:
        return "One seed, so there are no intervals."
    seeds = f"{min(shown)} to {max(shown)}" if len(shown) > 1 else max(shown)
    return f"Means of {seeds} seeds" + (f"; {shown_as} are 95% intervals." if shown_as else ".")
