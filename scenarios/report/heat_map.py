"""A sweep's score over a grid of two varied keys."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from aggsim.scenarios.report import chart
from aggsim.scenarios.report.arrangement import Arrangement, grouped
from aggsim.scenarios.report.chart import Drawing
from aggsim.scenarios.report.wording import TIED_NOTE, Ruler, fitted, seeds_note, written
from aggsim.scenarios.sweeps.axes import Name
from aggsim.scenarios.sweeps.sweep_result import PointResult

# With more columns or rows, cells are too small to print their numbers in.
_MOST_COLUMNS, _MOST_GRID_ROWS = 12, 16


def heat_maps(arrangement: Arrangement) -> Iterator[tuple[str, Drawing]]:
    """Titled heat maps over the two keys with the most values, one for each mix of the rest."""
    if len(arrangement.varied) < 2:
        return
    across, down, *rest = sorted(arrangement.varied, key=lambda key: -len(arrangement.names[key]))
    if across not in arrangement.numbers:
        # Names are long, and rows have room for them.
        across, down = down, across
    groups = [g for g in grouped(arrangement.sweep.points, rest) if any(point.n for point in g)]
    for points in groups:
        title = arrangement.describe(points[0], rest)
        yield title, partial(_draw, arrangement, points, across, down, title)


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
    ruler = arrangement.ruler
    scores = [p.figures["score"].mean for p in arrangement.sweep.points if p.n]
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
        label=f"Test {ruler.noun}" + (" (%)" if ruler.is_share else ""),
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
        axis.set_label_text(fitted(arrangement.short[key], 30) + (f" ({unit})" if unit else ""))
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
    score = point.figures["score"]
    mean, ends = (".1f", ".0f") if ruler.is_share else (".4g", ".3g")
    text = format(ruler.factor * score.mean, mean) + ("*" if point.n < most_seeds else "")
    if interval := ruler.interval(score):
        text += "\n" + "\N{EN DASH}".join(format(ruler.factor * end, ends) for end in interval)
    return text
