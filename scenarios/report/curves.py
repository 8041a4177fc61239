"""A sweep's figures of lines: the score against a key or a cost, and costs against a key."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import median
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.report import chart
from aggsim.scenarios.report.arrangement import Arrangement, Curve, Panel, has_failed
from aggsim.scenarios.report.chart import PointName, name_points
from aggsim.scenarios.report.scales import (
    mark_at_edge,
    near,
    room_for,
    scale_amount,
    scale_error,
    scale_percent,
    scale_ratios,
    scale_x,
)
from aggsim.scenarios.report.wording import (
    TIED_NOTE,
    Ruler,
    fitted,
    number,
    percent,
    seeds_note,
    written,
)
from aggsim.scenarios.sweeps.costs import COSTS, Cost, price
from aggsim.scenarios.sweeps.sweep_result import Estimate, PointResult, by_seed

# In a panel with more points, their names would hide them. With more lines, so would their seeds.
_MOST_NAMED, _MOST_WITH_SEEDS = 24, 3
_AMOUNT = Ruler("cost", "cost", "Cost")


@dataclass(frozen=True)
class Abscissa:
    """What a figure has on its horizontal axis."""

    label: str
    # Where a point lies, in the label's unit. None if it has no such figure.
    of: Callable[[PointResult], Estimate | None]
    # The key whose values a line joins.
    along: str | None
    cost: Cost | None = None
    unit: str = ""


def draw_curves(arrangement: Arrangement, panels: Sequence[Panel], x: Abscissa) -> Figure:
    """Draw the score against `x`, in panels that share their vertical axis."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    size = (3.5, 6.0) if columns == 1 else (0.6 + (3.6 - 0.5 * columns) * rows, 7.4)
    figure = chart.new_figure(*size)
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    pens, fronts = [], []
    for place, (axes, panel) in enumerate(zip(grid, panels, strict=False)):
        # Costs on another graph or task can be of another order.
        alike = [other for other in panels if other.task == panel.task or not x.cost]
        _scale_across(axes, alike, x, columns)
        _scale_score(axes, panels, arrangement.ruler)
        axes.set_title(fitted(panel.title, 70 // columns, 2), loc="left")
        if rows > 1:
            figure.supylabel(axes.get_ylabel(), fontsize="medium")
        axes.set_ylabel(axes.get_ylabel() if rows == 1 and place == 0 else "")
        is_lowest = place // columns == rows - 1
        axes.set_xlabel(fitted(axes.get_xlabel(), 84 // columns, 2) if is_lowest else "")
        pens.append(_Pen(axes, x, "score", arrangement.ruler, arrangement.most_seeds))
        pens[-1].draw(panel, has_seeds=_shows_seeds(panel, x))
        fronts.append(_draw_front(axes, panel, x, arrangement.ruler))
    for axes in grid[len(panels) :]:
        axes.remove()
    front = [(line, "Pareto front") for line in fronts if line][:1]
    chart.add_legend(figure, _legend(pens, panels) + front)
    has_dots = any(_shows_seeds(panel, x) for panel in panels)
    notes = [*_notes(arrangement, panels, x, has_dots), *_beyond(pens)]
    chart.add_footnote(figure, notes)
    chart.settle(figure)
    for axes, panel in zip(grid, panels, strict=False):
        name_points(axes, [*_names(arrangement, panel, x)])
    return figure


def draw_tradeoffs(
    arrangement: Arrangement, panel: Panel, x: Abscissa, costs: dict[Cost, str]
) -> Figure:
    """Draw the score and each of `costs` against `x`. `costs` gives their axis labels."""
    count = 1 + len(costs)
    figure = chart.new_figure(5.4 if count == 4 else 2.9, 7.4)
    grid = figure.subplots(
        *(2, 2) if count == 4 else (1, count), sharex=True, squeeze=False
    ).ravel()
    _scale_score(grid[0], [panel], arrangement.ruler)
    pens = [_Pen(grid[0], x, "score", arrangement.ruler, arrangement.most_seeds)]
    for axes, (cost, label) in zip(grid[1:], costs.items(), strict=True):
        own, others = (_means(lines, COSTS[cost]) for lines in (panel.series, panel.baselines))
        scale_amount(axes, label, own, others)
        pens.append(_Pen(axes, x, COSTS[cost], _AMOUNT, arrangement.most_seeds, label))
    for pen in pens:
        _scale_across(pen.axes, [panel], x, columns=2)
        pen.draw(panel, has_seeds=False)
        if not pen.axes.get_subplotspec().is_last_row():  # type: ignore[union-attr]
            pen.axes.set_xlabel("")
    grid[0].set_title(fitted(panel.title, 70, 2), loc="left")
    figure.align_ylabels()
    chart.add_legend(figure, _legend(pens, [panel]))
    chart.add_footnote(figure, [*_notes(arrangement, [panel], x, has_dots=False), *_beyond(pens)])
    return figure


def _shows_seeds(panel: Panel, x: Abscissa) -> bool:
    return not x.cost and len(panel.series) <= _MOST_WITH_SEEDS


def _points(lines: Iterable[Curve]) -> list[PointResult]:
    return [point for line in lines for point in line.points if point.n]


def _means(lines: Iterable[Curve], name: str) -> list[float]:
    return [point.figures[name].mean for point in _points(lines) if name in point.figures]


def _scale_across(axes: Axes, panels: Sequence[Panel], x: Abscissa, columns: int) -> None:
    own, others = (
        [at for point in _points(lines) if (at := x.of(point))]
        for lines in (
            [c for p in panels for c in p.series],
            [c for p in panels for c in p.baselines],
        )
    )
    means, rivals = [at.mean for at in own], [at.mean for at in others]
    intervals = [
        (max(at.low, 0), at.high) for at in own if at.low is not None and at.high is not None
    ]
    if len({*means}) == 1:
        means += rivals
    settings = sorted({*means})
    if x.cost is None and 0 < 16 * settings[0] <= settings[-1] and len(settings) <= 12 // columns:
        scale_ratios(axes, x.label, settings)
        return
    ends = near(means, [*rivals, *chain(*intervals)], _median_half_width(intervals))
    ends += room_for(rivals, means + ends, 0.08 * columns)
    from_zero = x.cost is not None and min(means) < max(means) / 2
    scale_x(
        axes, x.label, means, [max(end, 0) if x.cost else end for end in ends], from_zero, columns
    )
    if x.cost is None and len(settings) <= 3 and axes.get_xscale() == "linear":
        axes.set_xticks(settings)


def _median_half_width(intervals: Sequence[tuple[float, float]]) -> float:
    """The median half width of the intervals."""
    return median([high - low for low, high in intervals] or [0]) / 2


def _scale_score(axes: Axes, panels: Sequence[Panel], ruler: Ruler) -> None:
    every = _points(line for panel in panels for line in panel.series)
    # A point that fails would flatten all the others.
    own = [point for point in every if not has_failed(point)] or every
    means = [point.figures["score"].mean for point in own]
    rivals = _means((line for panel in panels for line in panel.baselines), "score")
    intervals = [ends for point in own if (ends := ruler.interval(point.figures["score"]))]
    if len({*means}) == 1:
        means += rivals
    scores = (p.figures["score"] for panel in panels for p in _points(panel.baselines))
    others = rivals + [end for ends in intervals for end in ends]
    others += [
        end for score in scores if near(means, [score.mean]) for end in ruler.interval(score) or ()
    ]
    others += [value for point in own for value in by_seed(point).values()]
    others += [point.figures["score"].mean for point in every]
    values = means + near(means, others, _median_half_width(intervals))
    values += room_for(rivals + [point.figures["score"].mean for point in every], values, 0.06)
    if ruler.is_share:
        scale_percent(axes, ruler.label, 100 * min(values), 100 * max(values))
    else:
        scale_error(axes, ruler.label, values)


@dataclass
class _Pen:
    """Draws one quantity, `point.figures[name]`, against `x` on axes whose limits are set."""

    axes: Axes
    x: Abscissa
    name: str
    ruler: Ruler
    most_seeds: int
    what: str = ""
    legend: dict[str, Line2D] = field(default_factory=dict)
    # By label, the values that lie beyond an edge: across, and up.
    beyond: dict[str, tuple[list[float], list[float]]] = field(default_factory=dict)

    def draw(self, panel: Panel, has_seeds: bool) -> None:
        # Lines that share their places stand side by side, or one would hide the others.
        for lines in self._sharing(panel.series):
            step = 0 if has_seeds or (self.x.along and len(lines) < 3) else min(6, 24 / len(lines))
            for place, line in enumerate(lines):
                self._series(line, step * (place - (len(lines) - 1) / 2), has_seeds)
        for line in panel.baselines:
            self._baseline(line)

    def _sharing(self, lines: list[Curve]) -> list[list[Curve]]:
        """The lines, in groups whose x values are all within 1% of each other."""
        groups: list[list[Curve]] = []
        for line in lines:
            across = self._places(line)[:, 0]
            for group in groups:
                if not self.x.cost or np.allclose(self._places(group[0])[:, 0], across, 0.01, 0):
                    group.append(line)
                    break
            else:
                groups.append([line])
        return groups

    def _series(self, line: Curve, aside: float, has_seeds: bool) -> None:
        look, places = self._look(line), self._places(line)
        self.legend[line.label] = Line2D([], [], **look)
        look.update(transform=self._shifted(aside), zorder=4)
        fewer = [at is not None and at[0].n < self.most_seeds for at in map(self._at, line.points)]
        self.axes.plot(*places.T, label=line.label, markevery=[not few for few in fewer], **look)
        if any(fewer):
            look.update(linestyle="none", mfc="none")
            self.axes.plot(*places[fewer].T, **look)
        self._intervals(line, aside)
        if has_seeds:
            self._seeds(line, aside + 6)
        for x, y in places[~np.isnan(places).any(axis=1)]:
            self._mark_if_beyond(line, x, y, aside)

    def _baseline(self, line: Curve) -> None:
        look, places = self._look(line), self._places(line)
        if not np.isnan(places).all():
            self.axes.plot(*places.T, label=line.label, zorder=3, **look)
            self._intervals(line, 0)
            for x, y in places[~np.isnan(places).any(axis=1)]:
                self._mark_if_beyond(line, x, y)
        elif levels := {self.ruler.factor * mean for mean in _means([line], self.name)}:
            # It has no cost, or does not follow the key along the line.
            look.update(linestyle=line.style.look["linestyle"], marker="None")
            middle, _ = (self.axes.transAxes - self.axes.transData).transform((0.5, 0.5))
            for y in levels:
                self.axes.axhline(y, label=f"level of {line.label}", **look)
                if self._mark_if_beyond(line, middle, y):
                    look.update(marker=line.style.marker)
        else:
            return
        look.update(color=chart.INK)
        self.legend.setdefault(line.name, Line2D([], [], **look))

    def _mark_if_beyond(self, line: Curve, x: float, y: float, aside: float = 0) -> bool:
        sides = mark_at_edge(self.axes, x, y, line.style.look, aside)
        far = self.beyond.setdefault(line.name, ([], []))
        for values, value, side in zip(far, (x, y), sides, strict=True):
            if side:
                values.append(value)
        return any(sides)

    def _look(self, line: Curve) -> dict[str, Any]:
        """A line's matplotlib style. Its points are joined only if they lie along a key."""
        return line.style.look | ({} if self.x.along else {"linestyle": "none"})

    def _at(self, point: PointResult) -> tuple[Estimate, Estimate] | None:
        x, y = self.x.of(point), point.figures.get(self.name)
        return None if x is None or y is None else (x, y)

    def _places(self, line: Curve) -> Any:
        """A line's points as [points, 2]. One with no result is NaN, which breaks the line."""
        return np.array(
            [
                (at[0].mean, self.ruler.factor * at[1].mean) if at else (math.nan, math.nan)
                for at in map(self._at, line.points)
            ]
        )

    def _shifted(self, points: float) -> Any:
        return offset_copy(self.axes.transData, self.axes.figure, points, units="points")  # type: ignore[arg-type]

    def _seeds(self, line: Curve, aside: float) -> None:
        seeds = [
            (at[0].mean, self.ruler.factor * value)
            for point in line.points
            if point.n > 1 and (at := self._at(point))
            for value in by_seed(point, self.name).values()
        ]
        if seeds:
            look: dict[str, Any] = {"color": line.style.color, "alpha": 0.5, "ms": 3, "mew": 0}
            self.axes.plot(
                *np.array(seeds).T, "o", gid="seeds", transform=self._shifted(aside), **look
            )

    def _intervals(self, line: Curve, aside: float) -> None:
        upright: list[tuple[float, float]] = []
        level: list[tuple[float, float]] = []
        gap = (math.nan, math.nan)
        factor = self.ruler.factor
        bottom, top = self.axes.get_ylim()
        look: dict[str, Any] = {"color": line.style.color, "transform": self._shifted(aside)}
        for x, y in filter(None, map(self._at, line.points)):
            if not bottom <= factor * y.mean <= top:
                continue
            if interval := self.ruler.interval(y):
                low, high = factor * interval[0], factor * interval[1]
                upright += [(x.mean, low), (x.mean, high), gap]
                for is_cut, edge, head in (low < bottom, bottom, 7), (high > top, top, 6):
                    if is_cut:  # matplotlib's markers 6 and 7 are arrowheads with their tip there
                        self.axes.plot(x.mean, edge, marker=head, ms=4, gid="cut off", **look)
            if x.low is not None and x.high is not None and x.low < x.high:
                level += [(max(x.low, 0), factor * y.mean), (x.high, factor * y.mean), gap]
        # The caps tell apart the bars of lines that share a place.
        for ends, cap, what in ((upright, "_", self.ruler.name), (level, "|", "cost")):
            if ends:
                (bars,) = self.axes.plot(*zip(*ends, strict=True), marker=cap, **look)
                bars.set(ms=4, lw=0.8, alpha=0.5, label=f"{what} intervals of {line.label}")


def _legend(pens: Sequence[_Pen], panels: Sequence[Panel]) -> list[tuple[Artist, str]]:
    """The legend's entries: the sweep's own lines in their order, then the baselines."""
    handles = {line.label: Line2D([], []) for panel in panels for line in panel.series}
    for pen in pens:
        handles |= {
            label: h
            for label, h in pen.legend.items()
            if label not in handles or h.get_marker() != "None"
        }
    return [(handle, label) for label, handle in handles.items()]


def _beyond(pens: Sequence[_Pen]) -> Iterator[str]:
    """A footnote with the values that lie off the scale, if there are any."""
    texts: dict[tuple[str, str], list[tuple[float, str]]] = {}
    for pen in pens:
        for name, (across, up) in pen.beyond.items():
            cost = (pen.x.cost or "").replace("_", " ")
            texts.setdefault((name, cost), []).extend(
                (x, f"{number(x)} {pen.x.unit}".strip()) for x in across
            )
            what = pen.what.lower().partition(" (")[0] or pen.ruler.noun
            texts.setdefault((name, what), []).extend(
                (y, pen.ruler.text(y / pen.ruler.factor)) for y in up
            )
    places: dict[str, list[str]] = {}
    for (name, what), values in texts.items():
        if values:
            ends = dict.fromkeys([min(values)[1], max(values)[1]])
            places.setdefault(name, []).append(f"{what} {' to '.join(ends)}")
    names: dict[str, list[str]] = {}
    for name, where in places.items():
        names.setdefault(", ".join(where), []).append(name)
    if names:
        parts = (f"{', '.join(some)} at {where}" for where, some in names.items())
        yield f"Off the scale: {'; '.join(parts)}."


def _draw_front(axes: Axes, panel: Panel, x: Abscissa, ruler: Ruler) -> Line2D | None:
    if x.cost is None or not panel.is_one_contest:
        return None
    sign = price(COSTS[x.cost], 1)
    pairs = [
        (sign * at.mean, ruler.sign * point.figures["score"].mean)
        for point in _points(panel.series)
        if (at := x.of(point)) and not has_failed(point)
    ]
    if len(pairs) < 2:
        return None
    front = [
        (sign * cost, ruler.factor * ruler.sign * merit) for cost, merit in pareto_front(pairs)
    ]
    # Steps, because nothing was measured between two points.
    xs, ys = zip(*front, (axes.get_xlim()[sign > 0], front[-1][1]), strict=True)
    look: dict[str, Any] = {"color": "#dcdcdc", "linewidth": 3.5, "solid_capstyle": "round"}
    return axes.plot(xs, ys, drawstyle="steps-post", zorder=1, gid="front", **look)[0]


def pareto_front(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (cost, merit) pairs that no other dominates, by rising cost."""
    front: list[tuple[float, float]] = []
    for cost, merit in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or merit > front[-1][1]:
            front.append((cost, merit))
    return front


def _names(arrangement: Arrangement, panel: Panel, x: Abscissa) -> Iterator[PointName]:
    if not x.cost or not x.along or len(_points(panel.series)) > _MOST_NAMED:
        return
    for line in panel.series:
        for point in line.points:
            if at := x.of(point):
                text = written(point.values[x.along])
                y = arrangement.ruler.factor * point.figures["score"].mean
                prefix = ""
                if point is line.points[-1]:
                    prefix = f"{fitted(arrangement.short[x.along], 12)} = "
                yield PointName(at.mean, y, prefix + fitted(text, 12), line.style.color)


def _notes(
    arrangement: Arrangement, panels: Sequence[Panel], x: Abscissa, has_dots: bool
) -> Iterator[str]:
    series = [line for panel in panels for line in panel.series]
    baselines = [line for panel in panels for line in panel.baselines]
    own, most = [point for line in series for point in line.points], arrangement.most_seeds
    if x.cost and x.along:
        yield f"Along a line, {fitted(arrangement.short[x.along], 40)} varies."
    elif x.cost and len(series) > len(panels):
        yield "Points within 1% in cost stand side by side."
    counts = [point.n for point in _points(series + baselines)]
    dots = " A dot is one seed." if has_dots and max(counts) > 1 else ""
    yield seeds_note(counts, "bars") + dots
    if any(point.figures["score"].tied for point in _points(series)):
        yield TIED_NOTE
    if any(line.style.color != chart.INK for line in baselines):
        yield "A colored baseline has the settings of that color."
    places = [x.of(point) for point in _points(series)]
    if any(place and place.n < most for place in places):
        answered = " with an answer" if x.cost == "latency" else ""
        yield f"Open colored markers have fewer seeds{answered}."
    if any(point.n < most for point in _points(baselines)):
        yield "A baseline has fewer seeds."
    if missing := sum(not point.n for point in own):
        yield f"Not drawn: {counted(missing, 'point')} with no result."
    if lacking := places.count(None):
        labels = dict.fromkeys(c.label for c in series if not all(map(x.of, _points([c]))))
        names = f" ({fitted('; '.join(labels), 80)})" if len(panels[0].series) > 1 else ""
        what = "answer" if x.cost == "latency" else "such cost"
        yield f"Not drawn: {counted(lacking, 'point')} with no {what}{names}."
    if x.cost == "latency":
        shares = [
            (point.figures["answered"].mean, line.label)
            for line in series + baselines
            for point in filter(x.of, _points([line]))
        ]
        if (least := min(shares))[0] < 1:
            yield f"The fewest answers are those of {fitted(least[1], 60)}: {percent(least[0])}."
