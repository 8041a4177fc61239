"""A sweep's figures with a row for each point: their scores, and their paired differences."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from aggsim.scenarios.report import chart
from aggsim.scenarios.report.arrangement import Arrangement, Style, differing
from aggsim.scenarios.report.chart import Drawing
from aggsim.scenarios.report.scales import mark_at_edge, near
from aggsim.scenarios.report.wording import TIED_NOTE, fitted, seeds_note
from aggsim.scenarios.sweeps.sweep_result import (
    Contest,
    Estimate,
    PointResult,
    by_seed,
    contests,
    paired_differences,
)

_MOST_ROWS, _TITLE_WIDTH = 32, 50


class _Row(NamedTuple):
    """A value for each seed, in the unit of the axis, with their mean and its interval."""

    label: str
    style: Style
    seeds: list[float]
    mean: float
    interval: list[float]


class _Section(NamedTuple):
    """The rows of one contest."""

    title: str
    rows: list[_Row]


def score_rows(arrangement: Arrangement) -> Iterator[tuple[str, Drawing]]:
    ruler = arrangement.ruler
    sections = []
    for contest in contests(arrangement.sweep):
        rows = []
        for label, style, point in _entrants(arrangement, contest):
            score = point.figures["score"]
            seeds = [*by_seed(point).values()]
            ends = ruler.interval(score) or ()
            rows.append(_row(label, style, seeds, score.mean, ends, ruler.factor))
        sections.append(_Section(_conditions(arrangement, contest), rows))
    return _pages(sections, ruler.label, is_paired=False)


def paired_rows(arrangement: Arrangement) -> Iterator[tuple[str, Drawing]]:
    ruler = arrangement.ruler
    sections = []
    for contest in contests(arrangement.sweep) if arrangement.most_seeds > 1 else []:
        rows = []
        best = contest.ranking[0]
        for label, style, point in _entrants(arrangement, contest):
            if point is not best and (paired := paired_differences(point, best)):
                found = Estimate.of(paired)
                ends = [
                    end for end in (found.low, found.high) if end is not None and not found.tied
                ]
                rows.append(_row(label, style, paired, found.mean, ends, ruler.factor))
        name = arrangement.name(best, differing(arrangement.varied, contest.points))
        title = ": ".join(filter(None, [_conditions(arrangement, contest), f"each minus {name}"]))
        sections.append(
            _Section(title[0].upper() + title[1:] if title[:4] == "each" else title, rows)
        )
    label = f"Difference in test {ruler.noun}" + (" (points)" if ruler.is_share else "")
    return _pages(sections, label, is_paired=True)


def _row(
    label: str, style: Style, seeds: list[float], mean: float, ends: Sequence[float], factor: float
) -> _Row:
    return _Row(
        label, style, [factor * v for v in seeds], factor * mean, [factor * v for v in ends]
    )


def _conditions(arrangement: Arrangement, contest: Contest) -> str:
    return arrangement.describe(
        contest.points[0], [k for k in contest.keys if k in arrangement.varied]
    )


def _entrants(
    arrangement: Arrangement, contest: Contest
) -> Iterator[tuple[str, Style, PointResult]]:
    keys = differing(arrangement.varied, contest.points)
    for point in contest.points:
        yield arrangement.name(point, keys), arrangement.style(point), point
    for label, point in arrangement.rivals(contest):
        yield label, arrangement.style(point, []), point


def _pages(sections: list[_Section], label: str, is_paired: bool) -> Iterator[tuple[str, Drawing]]:
    """Pack the sections into figures of at most `_MOST_ROWS` rows, splitting long ones."""
    pages: list[list[_Section]] = []
    for title, every in sections:
        for rows in (every[n : n + _MOST_ROWS] for n in range(0, len(every), _MOST_ROWS)):
            if (
                not pages
                or sum(len(other.rows) + 1 for other in pages[-1]) + len(rows) > _MOST_ROWS
            ):
                pages.append([])
            pages[-1].append(_Section(title, rows))
    return (("", partial(_draw, page, label, is_paired)) for page in pages)


def _draw(sections: list[_Section], label: str, is_paired: bool) -> Figure:
    heights = [len(section.rows) for section in sections]
    titles = sum(bool(title) + 0.5 * (len(title) > _TITLE_WIDTH) for title, _ in sections)
    figure = chart.new_figure(0.7 + 0.25 * sum(heights) + 0.4 * titles)
    grid = figure.subplots(len(sections), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    every = [row for section in sections for row in section.rows]
    left, right = grid[0].set_xlim(*_limits(every, is_paired))
    decimals = max(0, 2 - math.floor(math.log10((right - left) / 2)))
    for axes, (title, rows) in zip(grid, sections, strict=True):
        axes.set_ylim(len(rows) - 0.5, -0.5)
        for place, row in enumerate(rows):
            _draw_row(axes, place, row)
        if is_paired:
            axes.axvline(0, color=chart.MUTED, lw=0.8)
        axes.set_yticks(range(len(rows)), [fitted(row.label, 40) for row in rows])
        # Each mean in figures too, so that one beyond an edge can be read.
        means = axes.secondary_yaxis("right")
        means.set_yticks(
            range(len(rows)), [_figure(row.mean, decimals, is_paired) for row in rows], size=8.5
        )
        means.spines[:].set_visible(False)
        for side in axes, means:
            side.tick_params(axis="y", length=0)
        axes.set_title(fitted(title, _TITLE_WIDTH, 2), loc="left")
        axes.grid(axis="x")
    grid[-1].set_xlabel(label)
    counts = [len(row.seeds) for row in every]
    notes = [seeds_note(counts, "bars")]
    if max(counts) > 1:
        notes.append("A dot is one seed.")
    if any(len(row.seeds) > 1 and not row.interval for row in every):
        notes.append(TIED_NOTE)
    chart.add_footnote(figure, notes)
    return figure


def _figure(mean: float, decimals: int, is_paired: bool) -> str:
    sign = "+" if is_paired and round(mean, decimals) != 0 else ""
    return f"{mean:{sign}z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def _limits(rows: list[_Row], is_paired: bool) -> tuple[float, float]:
    """The x limits, around the bulk of the sweep's own points, so no outlier flattens them."""
    own = [row for row in rows if not row.style.dashes]
    own = own if len(own) > 1 - is_paired else rows
    middle = median(row.mean for row in own)
    width = median([row.interval[1] - row.interval[0] for row in own if row.interval] or [0])
    usual = max(median(abs(row.mean - middle) for row in own), width / 2)
    means = [row.mean for row in own if abs(row.mean - middle) <= 10 * usual or not usual]
    if is_paired:
        means.append(0)
    others = [value for row in rows for value in (row.mean, *row.interval, *row.seeds)]
    values = means + near(means, others, width / 2)
    margin = 0.1 * (max(values) - min(values) or abs(middle) or 1)
    return min(values) - margin, max(values) + margin


def _draw_row(axes: Axes, place: int, row: _Row) -> None:
    look = row.style.look
    left, right = axes.get_xlim()
    axes.plot(row.mean, place, label=row.label, zorder=3, **look)
    if any(mark_at_edge(axes, row.mean, place, look)):
        return
    faint: dict[str, Any] = {"color": row.style.color, "alpha": 0.55}
    if len(row.seeds) > 1:
        axes.plot(
            row.seeds, [place + 0.3] * len(row.seeds), "o", ms=2.5, mew=0, gid="seeds", **faint
        )
    if row.interval:
        axes.plot(row.interval, [place] * 2, lw=0.9, label=f"interval of {row.label}", **faint)
        for is_cut, edge, head in (
            (row.interval[0] < left, left, 4),
            (row.interval[1] > right, right, 5),
        ):
            if is_cut:  # matplotlib's markers 4 and 5 are arrowheads with their tip there
                axes.plot(edge, place, marker=head, ms=4, gid="cut off", color=row.style.color)
