"""Figures that compare a sweep's points: curves, heat maps, differences and trade-offs."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import offset_copy

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.report import chart
from aggsim.scenarios.report.arrangement import MOST_PARTS, Arrangement, Curve, Panel, grouped
from aggsim.scenarios.report.chart import (
    PointName,
    name_points,
    scale_error,
    scale_percent,
    scale_x,
)
from aggsim.scenarios.report.wording import ANSWERED, Ruler, fitted, number, written
from aggsim.scenarios.sweeps.axes import Name
from aggsim.scenarios.sweeps.costs import COSTS, price
from aggsim.scenarios.sweeps.sweep_result import (
    Difference,
    Estimate,
    PointResult,
    by_seed,
    differences,
)

# Baselines are black and open, so that a point in the same place shows through.
_BASELINE_MARKERS = "Dhp*dH8os^v"
_BASELINE_DASHES = ((1, 2), (5, 3), (6, 2, 1, 2), (10, 2), (3, 1.5), (6, 2, 1, 2, 1, 2))
_MOST_NAMED = 40
TIED_NOTE = "Equal seeds give no interval."


@dataclass(frozen=True)
class Abscissa:
    """What a figure has on its horizontal axis."""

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


def draw_curves(arrangement: Arrangement, part: Panel, x: Abscissa) -> Figure:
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
        better = "higher" if ruler.higher_is_better else "lower"
        scale_error(panels[0], f"Test {ruler.noun} ({better} is better)", values)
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

    def series(self, line: Curve, size: float) -> Line2D:
        color, marker = chart.COLORS[line.style], chart.MARKERS[line.style]
        look: dict[str, Any] = {"color": color, "marker": marker, "markersize": size, "zorder": 4}
        dashes: Literal["-", "none"] = "-" if self.x.along else "none"
        fewer = [at is not None and at[0].n < self.most_seeds for at in map(self._at, line.points)]
        filled = self._line(line, linestyle=dashes, markevery=[not few for few in fewer], **look)
        if any(fewer):
            self.axes.plot(*filled.get_data(), ls="none", mfc="none", markevery=fewer, **look)
        return Line2D([], [], linestyle=dashes, **look)

    def baseline(self, line: Curve) -> Line2D:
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

    def _line(self, line: Curve, **look: Any) -> Line2D:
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


def _front_notes(arrangement: Arrangement, part: Panel) -> Iterator[str]:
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


def _names(arrangement: Arrangement, part: Panel, x: Abscissa) -> Iterator[PointName]:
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
    arrangement: Arrangement, part: Panel, x: Abscissa, points: list[PointResult]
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


def pareto_front(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """The points that no other beats.

    Of (cost, merit) pairs, those that no other equals in one and betters in the other.
    """
    front: list[tuple[float, float]] = []
    for cost, merit in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or merit > front[-1][1]:
            front.append((cost, merit))
    return front


# The score over a grid of two varied keys.

# Beyond these, cells are too small for their figures.
_MOST_COLUMNS, _MOST_GRID_ROWS = 12, 16


def heat_maps(arrangement: Arrangement) -> Iterator[tuple[str, Figure]]:
    """Over the two keys with the most values: a titled map for each combination of the rest."""
    if len(arrangement.varied) < 2:
        return
    across, down, *rest = sorted(arrangement.varied, key=lambda key: -len(arrangement.names[key]))
    if across not in arrangement.numbers:
        # Names are long, and rows have room for them.
        across, down = down, across
    groups = [g for g in grouped(arrangement.sweep.points, rest) if any(point.n for point in g)]
    for points in groups[:MOST_PARTS]:
        title = arrangement.describe(points[0], rest)
        yield title, _draw(arrangement, points, across, down, title)


def _tick_names(arrangement: Arrangement, key: str) -> list[Name]:
    numbers = arrangement.numbers.get(key)
    return sorted(numbers, key=numbers.__getitem__) if numbers else arrangement.names[key]


def _draw(
    arrangement: Arrangement, points: list[PointResult], across: str, down: str, title: str
) -> Figure:
    columns, rows = _tick_names(arrangement, across), _tick_names(arrangement, down)
    roomy = len(columns) <= _MOST_COLUMNS and len(rows) <= _MOST_GRID_ROWS
    width = max(chart.WIDTH_INCHES, 2.8 + 0.55 * min(len(columns), _MOST_COLUMNS))
    figure = chart.new_figure(max(2.2, 1 + 0.45 * min(len(rows), _MOST_GRID_ROWS)), width)
    axes = figure.subplots()
    ruler, scores = (
        arrangement.ruler,
        [p.figures["score"].mean for p in arrangement.sweep.points if p.n],
    )
    low, high = (0, 100) if ruler.is_share else (min(scores), max(scores))
    grid = np.full((len(rows), len(columns)), np.nan)
    for point in points:
        row, column = rows.index(point.values[down]), columns.index(point.values[across])
        if point.n:
            grid[row, column] = ruler.factor * point.figures["score"].mean
        if roomy:
            merit = ruler.sign * (grid[row, column] - (low if ruler.higher_is_better else high))
            color = "white" if merit < 0.56 * (high - low) else "black"
            text = _cell(point, arrangement.most_seeds, ruler)
            axes.text(column, row, text, color=color, ha="center", va="center", fontsize=7.5)
    mesh = axes.pcolormesh(
        np.arange(len(columns) + 1) - 0.5,
        np.arange(len(rows) + 1) - 0.5,
        grid,
        cmap="cividis" if ruler.higher_is_better else "cividis_r",
        vmin=low,
        vmax=high,
        edgecolors="white" if roomy else "face",
        linewidth=0.8,
    )
    figure.colorbar(
        mesh,
        label=f"Test {ruler.noun}" + " (%)" * ruler.is_share,
        aspect=4 * figure.get_figheight() + 4,
    )
    for axis, key, names, most, letters in (
        (axes.xaxis, across, columns, _MOST_COLUMNS, max(6, 40 // len(columns))),
        (axes.yaxis, down, rows, _MOST_GRID_ROWS, 22),
    ):
        step = -(-len(names) // most) if key in arrangement.numbers else 1
        labels = [fitted(written(name), letters, 2) for name in names[::step]]
        axis.set_ticks(range(0, len(names), step), labels, fontsize=min(9, 420 * step / len(names)))
        plain = key in arrangement.numbers and not any(isinstance(name, str) for name in names)
        unit = arrangement.unit(key) if plain else ""
        axis.set_label_text(fitted(arrangement.short[key], 30) + f" ({unit})" * bool(unit))
    if down not in arrangement.numbers:
        axes.invert_yaxis()
    axes.set_title(fitted(title, 50, 2), loc="left")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)

    most = arrangement.most_seeds
    notes = [seeds_note((point.n for point in points), "ranges" if roomy else None)]
    if roomy and any(point.figures["score"].tied for point in points if point.n):
        notes.append(TIED_NOTE)
    if any(0 < point.n < most for point in points):
        notes.append("* marks fewer seeds." if roomy else "Some cells have fewer.")
    if np.isnan(grid).any():
        notes.append("A white cell has no result.")
    chart.add_footnote(figure, notes)
    return figure


def _cell(point: PointResult, most_seeds: int, ruler: Ruler) -> str:
    if not point.n:
        return "none"
    score, (mean, ends) = (
        point.figures["score"],
        (".1f", ".0f") if ruler.is_share else (".4g", ".3g"),
    )
    text = format(ruler.factor * score.mean, mean) + "*" * (point.n < most_seeds)
    if interval := ruler.interval(score):
        text += "\n" + "\N{EN DASH}".join(format(ruler.factor * end, ends) for end in interval)
    return text


# A figure of paired differences in the score.

_MOST_ROWS = 24


def paired_figures(arrangement: Arrangement) -> Iterator[tuple[str, Figure]]:
    """Small groups share a figure, with a panel each."""
    groups = differences(arrangement.sweep) if arrangement.most_seeds > 1 else []
    pages: list[list[list[Difference]]] = []
    for group in groups:
        for rows in (group[n : n + _MOST_ROWS] for n in range(0, len(group), _MOST_ROWS)):
            if not pages or sum(len(other) + 2 for other in pages[-1]) + len(rows) > _MOST_ROWS:
                pages.append([])
            pages[-1].append(rows)
    return (("", _drawn(arrangement, page)) for page in pages[:MOST_PARTS])


def _drawn(arrangement: Arrangement, groups: list[list[Difference]]) -> Figure:
    ruler, heights = arrangement.ruler, [len(group) for group in groups]
    figure = chart.new_figure(0.9 + 0.27 * sum(heights) + 0.4 * len(groups))
    panels = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]

    for axes, group in zip(panels, groups, strict=True):
        best = group[0].reference
        keys = [
            k
            for k in arrangement.varied
            if any(d.point.values.get(k) != best.values[k] for d in group)
        ]
        for row, difference in enumerate(group):
            color, paired = (
                chart.INK if difference.point.baseline else chart.COLORS[0],
                difference.estimate,
            )
            seeds = [ruler.factor * value for value in difference.by_seed]
            axes.plot(seeds, [row + 0.28] * len(seeds), ".", color=color, ms=6, alpha=0.55, mew=0)
            axes.plot(ruler.factor * paired.mean, row, "o", color=color, ms=5)
            if paired.low is not None and paired.high is not None:
                axes.hlines(
                    row, ruler.factor * paired.low, ruler.factor * paired.high, color, lw=0.9
                )
        axes.axvline(0, color=chart.MUTED, lw=0.8)
        axes.set_yticks(
            range(len(group)), [fitted(arrangement.name(d.point, keys), 36) for d in group]
        )
        axes.set_ylim(len(group) - 0.5, -0.5)
        axes.set_title(fitted(f"Each minus: {arrangement.name(best)}", 56), loc="left")
        axes.grid(axis="x")
    panels[-1].set_xlabel(f"Difference in test {ruler.noun}" + " (points)" * ruler.is_share)
    counts = (len(difference.by_seed) for group in groups for difference in group)
    chart.add_footnote(figure, [seeds_note(counts, "bars"), "A dot is one seed."])
    return figure


# One figure of what decides a deployment: the score, latency, load and lifetime against a key.

_COSTS = {
    "latency_s.mean": "Latency (s)",
    "worst_node_bytes": "Bytes from the busiest node",
    "lifetime_days": "Lifetime (days)",
}
_AMOUNT = Ruler("cost", "cost", "Cost", is_share=False)


def draw_tradeoffs(arrangement: Arrangement, part: Panel, x: Abscissa) -> Figure:
    figure, ruler = chart.new_figure(5.4, 7.4), arrangement.ruler
    panels = figure.subplots(2, 2, sharex=True).ravel()
    labels = {"score": f"Test {ruler.noun}" + " (%)" * ruler.is_share} | _COSTS
    places = [at.mean for line in part.series for point in line.points if (at := x.of(point))]
    entries: list[tuple[Artist, str]] = []
    for axes, name in zip(panels, labels, strict=True):
        pen = Pen(axes, x, name, ruler if name == "score" else _AMOUNT, arrangement.most_seeds)
        entries = [(pen.series(line, 5), line.label) for line in part.series]
        entries += [(pen.baseline(line), line.label) for line in part.baselines]
        scale_x(axes, x.label, places, from_zero=False)
        top = axes.get_ylim()[1]
        axes.set_ylim(-0.05 * top, 1.03 * top)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.set_ylabel(labels[name])
        axes.grid(axis="y")
    for axes in panels[:2]:
        axes.set_xlabel("")
    panels[0].set_title(fitted(part.title, 70, 2), loc="left")
    figure.align_ylabels()
    chart.add_legend(figure, entries)
    counts = (point.n for line in (*part.series, *part.baselines) for point in line.points)
    chart.add_footnote(figure, [seeds_note(counts, "bars")])
    return figure


# A figure of where the current goes, for one run or for the points of a sweep.

TITLE = "Where the current goes"
CAPTION = (
    "Over the nodes on batteries. Data is the inferences' own sending and listening, and upkeep is "
    "what keeps the network formed and in step. The hungriest node decides the lifetime."
)
_CAUSES = {"data": "data", "upkeep": "upkeep", "sleep": "sleep", "self_discharge": "self-discharge"}
_NODES = {"mean": "The mean node", "worst": "The hungriest node"}
_MOST_BARS = 24

# A bar's name, and its microamperes by keys such as "current_ua.worst.upkeep".
Row = tuple[str, Mapping[str, float]]


def sweep_currents(arrangement: Arrangement) -> Iterator[tuple[str, Figure]]:
    every = arrangement.sweep.points + arrangement.sweep.baselines
    points = [point for point in every if "current_ua.mean.data" in point.figures]
    for start in range(0, len(points), _MOST_BARS)[:MOST_PARTS]:
        some = points[start : start + _MOST_BARS]
        rows = [
            (arrangement.name(point), {key: e.mean for key, e in point.figures.items()})
            for point in some
        ]
        figure = draw_currents(rows)
        counts = [point.n for point in some]
        chart.add_footnote(figure, [seeds_note(counts, None) if max(counts) > 1 else "One seed."])
        yield "", figure


def draw_currents(rows: Sequence[Row]) -> Figure:
    """Stacked bars, on one scale for the mean and the hungriest node."""
    names = [fitted(name, 44) for name, _ in rows]
    figure = chart.new_figure(1.0 + 0.28 * len(rows), 6.0 + max(map(len, names)) / 22)
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    places, largest = range(len(rows)), 0.0
    for axes, (node, title) in zip(panels, _NODES.items(), strict=True):
        totals, entries = np.zeros(len(rows)), []
        for (cause, label), color in zip(_CAUSES.items(), chart.COLORS, strict=False):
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
