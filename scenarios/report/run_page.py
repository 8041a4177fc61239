"""The page of a single run."""

import csv
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from pydantic import TypeAdapter, ValidationError

from aggsim.scenarios import migration
from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.files.text import read_text
from aggsim.scenarios.report import chart
from aggsim.scenarios.report.chart import COLORS, Chart, Playing
from aggsim.scenarios.report.page import Listing, Page
from aggsim.scenarios.report.run_charts import (
    MOST_CLASSES,
    Answer,
    node_charts,
    output_charts,
    run_charts,
)
from aggsim.scenarios.report.summary_rows import derived_rows, summary_rows
from aggsim.scenarios.report.wording import Ruler, dotted, fitted, number, percent, quantity
from aggsim.scenarios.runs.results import CENTRAL, Details, Film, Summary, scoring_of
from aggsim.scenarios.runs.run_folder import read_record, read_scenario
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import MovingTopology

# A closed loop's figures: an episode as a film, and the cost from tick to tick.

_LINK = "#cfcfcf"


def episode_charts(summary: Summary, film: Film, edges: Any) -> Iterator[Chart]:
    period_s = summary.period_s or 0
    if film.stills:
        yield _played(film, edges, period_s, summary.engine == CENTRAL)
    yield _over_time(film, period_s, summary.engine == CENTRAL)


def _played(film: Film, edges: Any, period_s: float, is_central: bool) -> Chart:
    """`edges` are those of a fixed graph, whose lost messages are not filmed."""
    figure, stills = chart.new_figure(4.4, 4.6), film.stills
    axes, places = figure.subplots(), np.array([still.positions for still in stills])
    # The view follows the swarm's center. An arrow is the way that a node is going.
    flat, nodes = places[..., :2], places.shape[1]
    centered = flat - flat.mean(axis=1, keepdims=True)
    ticks = [still.tick for still in stills]
    ways = np.gradient(flat, ticks, axis=0) if len(stills) > 1 else np.zeros_like(flat)
    reach = 1.08 * np.quantile(np.abs(centered).max(axis=(1, 2)), 0.9) or 1.0
    size = min(1.0, (100 / nodes) ** 0.5)
    ways *= 0.09 * size * reach / (np.quantile(np.linalg.norm(ways, axis=2), 0.9) or 1)
    links = axes.add_collection(LineCollection([], colors=_LINK, lw=0.6 * size, zorder=1))
    missed = axes.add_collection(LineCollection([], colors=COLORS[1], lw=0.8 * size, zorder=2))
    look: dict[str, Any] = {"color": COLORS[0], "zorder": 3}
    arrows = axes.quiver(
        *centered[0].T,
        *ways[0].T,
        angles="xy",
        scale_units="xy",
        scale=1,
        width=0.004 * size,
        **look,
    )
    (dots,) = axes.plot([], [], "o", ms=3.5 * size, **look)
    axes.set_title(" ")  # room for the text that changes
    title = axes.text(0, 1.02, "", transform=axes.transAxes, in_layout=False)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    axes.set_xlabel("Meters from the swarm's center")
    name, shows_losses = fitted(film.cost_name, 24), not is_central and film.radius is not None

    def linked(frame: int) -> Any:
        if film.radius is None:
            return np.array(edges or [], int).reshape(-1, 2)
        now = MovingTopology(range(nodes), film.radius, places[frame])
        return np.column_stack([now.senders, now.receivers])[now.senders < now.receivers]

    def show(frame: int) -> None:
        still, points = stills[frame], centered[frame]
        links.set_segments([*points[linked(frame)]])  # type: ignore[attr-defined]
        senders, receivers = points[np.array(still.missed, int).reshape(-1, 2).T]
        missed.set_segments([*np.stack([(senders + receivers) / 2, receivers], axis=1)])  # type: ignore[attr-defined]
        dots.set_data(*points.T)
        arrows.set_offsets(points)
        arrows.set_UVC(*ways[frame].T)
        cost = number(film.costs[film.episode][still.tick])
        title.set_text(f"{quantity(still.tick * period_s, 's')}, {name} {cost}")

    entries: list[tuple[Artist, str]] = [
        (Line2D([], [], color=_LINK), "in range" if film.radius else "link")
    ]
    if shows_losses:
        entries.append((Line2D([], [], color=COLORS[1]), "message lost or too late"))
    chart.add_legend(figure, entries)
    show(len(stills) - 1)
    caption = f"Episode {film.episode}, which has the median cost. "
    if shows_losses:
        caption += "The half of a link next to a node is colored when that node had no message "
        caption += "from the other end. "
    caption += "SVG and PNG show the last tick."
    playing = Playing(show, len(stills), [links, missed, arrows, dots, title])
    return Chart("episode", "One episode", caption, figure, playing)


def _over_time(film: Film, period_s: float, is_central: bool) -> Chart:
    figure, costs = chart.new_figure(3.4), np.array(film.costs)
    axes, times_s = figure.subplots(), period_s * np.arange(1, costs.shape[1] + 1)
    band = axes.fill_between(times_s, costs.min(0), costs.max(0), color=COLORS[0], alpha=0.18, lw=0)
    (own,) = axes.plot(times_s, np.median(costs, axis=0), color=COLORS[0])
    entries: list[tuple[Artist, str]] = [(own, "median"), (band, "lowest to highest")]
    if not is_central:
        central = np.median(film.central_costs, axis=0)
        (line,) = axes.plot(times_s, central, color=chart.INK, lw=0.9, ls=(0, (5, 3)))
        entries.append((line, "median on a perfect network"))
    name = fitted(film.cost_name[:1].upper() + film.cost_name[1:], 40)
    if logarithmic := bool(0 < 40 * costs.min() < costs.max()):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="y", which="minor", labelleft=False)
    axes.set(xlabel="Time (s)", ylabel=name + ", log scale" * logarithmic)
    axes.grid(axis="y")
    chart.add_legend(figure, entries)
    chart.add_footnote(figure, [f"{counted(len(costs), 'episode')} with one seed."])
    caption = "An episode's cost is the sum of this over its ticks."
    return Chart("over-time", f"{name} over time", caption, figure)


_MOST_NAMED = 50


def run_page(folder: Path) -> Page:
    summary = read_record(Summary, folder / "summary.json", migration.summary)
    details = read_record(Details, folder / "details.json")
    answers, scores = _read_inferences(folder / "inferences.csv", summary)
    stalls = [[reason, f"{times:,}"] for reason, times in summary.stalls.items()]
    selected = ", ".join(map(str, summary.selected[:_MOST_NAMED]))
    selected += ", …" * (len(summary.selected) > _MOST_NAMED)
    rows = [*summary_rows(summary), ("Selected nodes", "all" if summary.everywhere else selected)]
    rows += derived_rows(details.derived)
    settings = {name: part for name, part in read_scenario(folder).items() if name != "derived"}
    return Page(
        title=f"Run: {folder.resolve().name}",
        subtitle=f"{counted(summary.inferences, 'inference')} on the {summary.engine} engine.",
        notices=list(_notices(summary)),
        above=[
            Listing("Summary", rows, note="Counts are means per inference."),
            Listing("Notes", [[note] for note in summary.notes]),
            Listing("Stalls", stalls, ["Commonest reasons for no answer", "Inferences"], 1),
        ],
        charts=(
            chart
            for charts in (
                *(
                    [episode_charts(summary, details.film, details.edges)]
                    if details.film
                    else [output_charts(summary, details, scores), node_charts(summary, details)]
                ),
                run_charts(summary, details, answers),
            )
            for chart in charts
        ),
        legend=list(_left_out(summary, details)),
        below=[
            Listing("Settings, with defaults", [*dotted(settings)], folded=True),
            Listing("Versions", [*_read_versions(folder / "versions.json").items()]),
        ],
    )


def _read_inferences(path: Path, summary: Summary) -> tuple[list[Answer], list[float]]:
    """The answers, if each is one class; and each inference's score, if the file has those."""
    text = read_text(path)
    try:
        rows = list(csv.DictReader(io.StringIO(text)))
        scored = [row for row in rows if row["correct"]]
        answers = [
            Answer(float(row["latency_s"]), row["correct"].lower() == "true")
            for row in scored
            if row["latency_s"]
        ]
        scores = [float(row["score"] or "nan") for row in rows if "score" in row]
    except (csv.Error, KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path}: damaged (it needs the columns correct and latency_s)") from None
    found, expected = [len(rows)], [summary.inferences]
    if one_class := summary.errors is None and not summary.everywhere:
        found += [len(answers), sum(answer.correct for answer in answers)]
        expected += [
            round(share * len(scored)) for share in (summary.answered, summary.score.value)
        ]
    if found != expected or not all(0 <= a.latency_s < math.inf for a in answers):
        raise InputError(f"{path}: damaged (it does not agree with summary.json)")
    return answers if one_class else [], scores


def _read_versions(path: Path) -> dict[str, str]:
    try:
        return TypeAdapter(dict[str, str]).validate_json(read_text(path))
    except ValidationError:
        raise InputError(f"{path}: damaged") from None


def _notices(summary: Summary) -> Iterator[str]:
    if migration.is_stale(summary.format):
        yield f"{migration.STALE} Run its scenario.toml with --model for today's."
    if summary.answered < 1:
        missed, ruler = percent(1 - summary.answered), Ruler.of(scoring_of(summary))
        what = "outputs did not come" if summary.everywhere else "inferences got no answer"
        yield f"{missed} of {what}. Each {ruler.if_missed}."
    if summary.overlap:
        yield (
            f"{percent(summary.overlap)} of the test samples also occur in training, so this "
            "score may not hold for new signals."
        )


def _left_out(summary: Summary, details: Details) -> Iterator[str]:
    if not any(summary.dropped.values()):
        yield "No message was dropped, so there is no figure of drops."
    if details.film and not details.film.stills:
        yield "There are too many nodes to play an episode, or the world has no positions."
    if details.register_values is None and not summary.everywhere:
        yield "The sink filled no register, so there is no figure of one."
    if len(summary.classes) > MOST_CLASSES:
        yield "There are too many classes to draw the confusion matrix; summary.json has it."
