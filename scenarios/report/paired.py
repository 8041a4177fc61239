"""A figure of paired differences in the score."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from aggsim.scenarios.report import chart
from aggsim.scenarios.report.arrangement import MOST_PARTS, Arrangement
from aggsim.scenarios.report.curves import seeds_note
from aggsim.scenarios.report.wording import fitted
from aggsim.scenarios.sweeps.differences import Difference, differences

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
