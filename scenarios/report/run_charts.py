"""The figures of a single run: its times and drops, and its outputs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.migration import flat
from aggsim.scenarios.report import chart, currents
from aggsim.scenarios.report.chart import (
    COLORS,
    MARKERS,
    Chart,
)
from aggsim.scenarios.report.scales import scale_percent, scale_x
from aggsim.scenarios.report.wording import Ruler, fitted, number, percent, prefixed, quantity
from aggsim.scenarios.runs.results import Details, Series, Summary, scoring_of

MOST_CLASSES = 12
_MOST_FEATURES = 4


class Answer(NamedTuple):
    """An answered inference of a classifier at a sink: its latency, and whether it was right."""

    latency_s: float
    correct: bool


def run_charts(summary: Summary, details: Details, answers: Sequence[Answer]) -> Iterator[Chart]:
    if answers:
        yield _deadlines(summary, answers)
    if details.register_values and details.register_times_s:
        yield _register(details.register_values, details.register_times_s)
    if summary.current_ua is not None:
        figure = currents.draw_currents([("", flat(summary.model_dump(include={"current_ua"})))])
        yield Chart("current", currents.TITLE, currents.CAPTION, figure)
    if any(summary.dropped.values()):
        yield _drops(summary)
    if 0 < len(summary.classes) <= MOST_CLASSES:
        yield _confusion(summary)


def _deadlines(summary: Summary, answers: Sequence[Answer]) -> Chart:
    figure = chart.new_figure(3.4)
    axes = figure.subplots()
    last_s = max(answer.latency_s for answer in answers)
    unit, size = prefixed(last_s, "s")
    end = 1.1 * last_s / size or 1
    scale_x(axes, f"Deadline ({unit})", [0, end])
    scale_percent(axes, "Share of all inferences (%)")
    entries: list[tuple[Artist, str]] = []
    for label, counting, color, width in (
        ("answered", answers, COLORS[4], 3.5),
        ("answered correctly", [a for a in answers if a.correct], COLORS[0], 1.5),
    ):
        times, counts = np.unique([a.latency_s / size for a in counting], return_counts=True)
        shares = 100 * np.cumsum([0, *counts, 0]) / summary.inferences
        (line,) = axes.step(
            [0, *times, end], shares, where="post", color=color, lw=width, label=label
        )
        entries.append((line, label))
    central = axes.axhline(
        100 * summary.central_score.value, color=chart.INK, lw=0.9, ls=(0, (5, 3))
    )
    chart.add_legend(figure, [*entries, (central, "accuracy when run centrally")])
    chart.add_footnote(figure, [f"{counted(summary.inferences, 'inference')} with one seed."])
    caption = (
        "The share of all inferences that the sink had decided, and decided correctly, by then."
    )
    return Chart("deadlines", "Correct by each deadline", caption, figure)


def _register(values: list[list[float]], times_s: list[float]) -> Chart:
    figure = chart.new_figure(3.8)
    filled, held = figure.subplots(2, sharex=True, height_ratios=[1, 1.5])
    unit, size = prefixed(max(times_s), "s")
    times = np.array(times_s) / size
    scale_x(held, f"Time ({unit})", [0, max(times)])
    small = 5 if len(times) <= 30 else 2.5
    entries = np.arange(1, len(times) + 1)
    filled.step(times, entries, where="post", color=chart.INK, marker=".", markersize=small)
    filled.set_ylabel("Entries filled")
    filled.set_ylim(0, 1.1 * len(times))
    filled.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    held.axhline(0, color="#bbbbbb", linewidth=0.8)
    lines = [
        held.plot(times, row, color=color, marker=marker, ms=small, ls=":", lw=0.8)[0]
        for row, color, marker in zip(values[:_MOST_FEATURES], COLORS, MARKERS, strict=False)
    ]
    held.set_ylabel("Value of the new entry")
    figure.align_ylabels()
    if len(values) > 1:
        chart.add_legend(figure, [(line, f"feature {n}") for n, line in enumerate(lines)])
    if len(values) > _MOST_FEATURES:
        chart.add_footnote(figure, [f"The first {_MOST_FEATURES} of {len(values)} features."])
    caption = (
        "Its first stage, in the first inference that filled it. The first entry is the sink's own "
        "reading, and each round adds one."
    )
    return Chart("register", "The sink's register", caption, figure)


def _drops(summary: Summary) -> Chart:
    causes = sorted(summary.dropped, key=summary.dropped.__getitem__, reverse=True)
    amounts = [summary.dropped[cause] for cause in causes]
    figure = chart.new_figure(1.1 + 0.4 * len(causes))
    axes = figure.subplots()
    bars = axes.barh(range(len(causes)), amounts, height=0.6, color=COLORS[0])
    labels = [f"{number(n)} ({percent(n / summary.messages)})" for n in amounts]
    axes.bar_label(bars, labels, padding=4, fontsize=8.5)
    axes.set_yticks(range(len(causes)), [fitted(cause, 20, 2) for cause in causes])
    axes.set_ylim(len(causes) - 0.4, -0.6)
    axes.set_xlim(0, 1.35 * max(amounts))
    axes.set_xlabel("Messages dropped per inference")
    chart.add_footnote(figure, [f"Shares are of all {number(summary.messages)} messages."])
    caption = "A message is one intended reception, so a broadcast can be dropped several times."
    return Chart("drops", "Drops by cause", caption, figure)


def _confusion(summary: Summary) -> Chart:
    names = [fitted(name, 20) for name in summary.classes]
    counts = np.array(summary.confusion)
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    slanted = max(map(len, names)) * (len(names) + 1) > 36 or len(names) > 5
    figure = chart.new_figure(max(3.2, 1.4 + 0.3 * len(names)) + 0.7 * slanted)
    axes = figure.subplots()
    edges = [np.arange(length + 1) - 0.5 for length in reversed(counts.shape)]
    mesh = axes.pcolormesh(*edges, shares, cmap="Blues", vmin=0, vmax=100, ec="white", lw=0.8)
    figure.colorbar(mesh, label="Share of the true class (%)")
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if shares[row, column] > 60 else "black"
        axes.text(column, row, str(count), color=color, ha="center", va="center", fontsize=8)
    axes.set_xticks(range(len(names) + 1), [*names, "no answer"])
    if slanted:
        for label in axes.get_xticklabels():
            label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set(xlabel="Decided class", ylabel="True class")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    caption = (
        f"Each cell counts {'the outputs of all nodes' if summary.everywhere else 'inferences'}."
    )
    return Chart("confusion", "Confusion matrix", caption, figure)


def output_charts(summary: Summary, details: Details, scores: Sequence[float]) -> Iterator[Chart]:
    """A single run's outputs beside their targets, and its score from tick to tick."""
    if details.series:
        yield _against_truth(summary, details)
    if summary.period_s is not None and scores:
        yield _over_time(summary, details, scores, summary.period_s)


def _against_truth(summary: Summary, details: Details) -> Chart:
    figure, count = chart.new_figure(1.5 + 1.6 * len(details.series)), len(details.series)
    in_stream = summary.period_s is not None
    noun = "forecast" if details.horizon else "output"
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
    figure, ruler = chart.new_figure(3.2), Ruler.of(scoring_of(summary))
    axes = figure.subplots()
    style, size = (".-", 2) if summary.everywhere or summary.errors else ("|", 8)
    (own,) = axes.plot(
        ruler.factor * np.array(scores), style, color=COLORS[0], lw=1, ms=size, zorder=3
    )
    if details.persistence is not None:
        (other,) = axes.plot(np.array(details.persistence, float), color=COLORS[1], lw=1)
        chart.add_legend(figure, [(own, "the model"), (other, "persistence")])
    if ruler.is_share:
        scale_percent(axes, f"{ruler.title} (%)")
    else:
        axes.set_ylabel(ruler.title)
        axes.set_ylim(bottom=None if ruler.is_signed else 0)
        axes.grid(axis="y")
    _label_ticks(axes, period_s)
    caption = f"Over all of a tick's outputs. One that did not come {ruler.if_missed}."
    return Chart("over-time", f"{ruler.title} over time", caption, figure)


def _label_ticks(axes: Axes, period_s: float) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel(f"Ticks of {quantity(period_s, 's')}, after any warm-up")
