"""A single run's outputs beside their targets, and its score from tick to tick."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.report import chart
from aggsim.scenarios.report.chart import COLORS, Chart
from aggsim.scenarios.report.numerals import quantity
from aggsim.scenarios.report.rulers import RULERS
from aggsim.scenarios.report.scales import scale_percent
from aggsim.scenarios.report.wording import fitted
from aggsim.scenarios.runs.results import Details, Series, Summary


def output_charts(summary: Summary, details: Details, scores: Sequence[float]) -> Iterator[Chart]:
    if details.series:
        yield _against_truth(summary, details)
    if summary.period_s is not None and scores:
        yield _over_time(summary, details, scores, summary.period_s)


def _against_truth(summary: Summary, details: Details) -> Chart:
    figure, count = chart.new_figure(1.5 + 1.6 * len(details.series)), len(details.series)
    in_stream, noun = summary.period_s is not None, "forecast" if details.horizon else "output"
    panels = figure.subplots(count, sharex=in_stream, squeeze=False)[:, 0]
    for axes, series in zip(panels, details.series, strict=True):
        name = fitted(details.labels[series.node], 30)
        axes.set_title(f"Node {name}: {series.why}", loc="left")
        entries = _in_time(axes, series, noun) if in_stream else _scattered(axes, series)
    if summary.period_s is not None:
        _label_ticks(panels[-1], summary.period_s)
    chart.add_legend(figure, entries)
    caption = "Of several outputs, the last is shown."
    if details.horizon:
        caption = (
            f"Each forecast was made {counted(details.horizon, 'tick')} before its truth came."
        )
    if in_stream:
        caption += " A gap is an output that did not come, or a missing target."
    return Chart("outputs", f"{noun.capitalize()} against truth", caption, figure)


def _in_time(axes: Axes, series: Series, noun: str) -> list[tuple[Artist, str]]:
    lines = ("truth", series.targets, chart.MUTED, 1.6), (noun, series.outputs, COLORS[0], 1.0)
    axes.set_ylabel("Value")
    return [
        (axes.plot(np.array(values, float), ".-", color=color, lw=width, ms=width)[0], label)
        for label, values, color, width in lines
    ]


def _scattered(axes: Axes, series: Series) -> list[tuple[Artist, str]]:
    targets, outputs = np.array([series.targets, series.outputs], float)
    (dots,) = axes.plot(targets, outputs, ".", color=COLORS[0], rasterized=len(targets) > 3000)
    ends = [np.nanmin(targets), np.nanmax(targets)] if np.isfinite(targets).any() else []
    (exact,) = axes.plot(ends, ends, color=chart.MUTED, lw=0.9, zorder=1)
    axes.set(xlabel="Truth", ylabel="Output")
    return [(dots, "a test sample"), (exact, "no error")]


def _over_time(
    summary: Summary, details: Details, scores: Sequence[float], period_s: float
) -> Chart:
    figure, ruler = chart.new_figure(3.2), RULERS[summary.score.name]
    axes = figure.subplots()
    style, size = (".-", 2) if summary.everywhere or summary.errors else ("|", 8)
    (own,) = axes.plot(
        ruler.factor * np.array(scores), style, color=COLORS[0], lw=1, ms=size, zorder=3
    )
    if details.persistence is not None:
        (other,) = axes.plot(np.array(details.persistence, float), color=COLORS[1], lw=1)
        chart.add_legend(figure, [(own, "the model"), (other, "persistence")])
    if ruler.is_share:
        scale_percent(axes, ruler.title)
    else:
        axes.set_ylabel(ruler.title)
        axes.set_ylim(bottom=0)
        axes.grid(axis="y")
    _label_ticks(axes, period_s)
    caption = f"Over all of a tick's outputs. One that did not come {ruler.if_missed}."
    return Chart("over-time", f"{ruler.title} over time", caption, figure)


def _label_ticks(axes: Axes, period_s: float) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel(f"Ticks of {quantity(period_s, 's')}, after any warm-up")
