"""A closed loop's figures: an episode as a film, and the cost from tick to tick."""

import io
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from PIL import Image

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.report import chart
from aggsim.scenarios.report.chart import COLORS, Chart, Playing
from aggsim.scenarios.report.wording import fitted, number, quantity
from aggsim.scenarios.runs.results import CENTRAL, Film, Summary
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import MovingTopology

_LINK = "#cfcfcf"


def episode_charts(summary: Summary, film: Film, edges: Any) -> Iterator[Chart]:
    period_s = summary.period_s or 0
    if film.stills:
        yield _played(film, edges, period_s, summary.engine == CENTRAL)
    yield _over_time(film, period_s, summary.engine == CENTRAL)


def _played(film: Film, edges: Any, period_s: float, is_central: bool) -> Chart:
    """The animation of one episode. `edges` are a fixed graph's, on which no losses are shown."""
    figure, stills = chart.new_figure(4.4, 4.6), film.stills
    axes, places = figure.subplots(), np.array([still.positions for still in stills])
    # The view follows the swarm's center, or stays on a background. Arrows show velocity.
    flat, nodes = places[..., :2], places.shape[1]
    centered = flat if film.backdrop else flat - flat.mean(axis=1, keepdims=True)
    ticks = [still.tick for still in stills]
    ways = np.gradient(flat, ticks, axis=0) if len(stills) > 1 else np.zeros_like(flat)
    reach = _set_view(axes, film, centered)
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
    name = fitted(film.cost_name, 24)
    shows_losses = not is_central and film.radius is not None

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


def _set_view(axes: Axes, film: Film, places: Floats) -> float:
    """Set the limits and any backdrop of the animation, and return half the view's width."""
    if film.backdrop is None:
        reach = 1.08 * np.quantile(np.abs(places).max(axis=(1, 2)), 0.9) or 1.0
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
        axes.set_xlabel("Meters from the swarm's center")
        return float(reach)
    try:
        picture = np.asarray(Image.open(io.BytesIO(b64decode(film.backdrop.png)), formats=["PNG"]))
    except (OSError, ValueError):
        raise InputError("details.json: its background is damaged") from None
    axes.imshow(picture, extent=film.backdrop.extent, zorder=0)
    xs, ys = np.reshape(film.backdrop.extent, (2, 2))
    every = np.vstack([places.reshape(-1, 2), np.column_stack([xs, ys])])
    (left, bottom), (right, top) = every.min(axis=0), every.max(axis=0)
    axes.set(xlim=(left, right), ylim=(bottom, top), xlabel="Meters")
    return float(right - left) / 2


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
    axes.set(xlabel="Time (s)", ylabel=name + (", log scale" if logarithmic else ""))
    axes.grid(axis="y")
    chart.add_legend(figure, entries)
    chart.add_footnote(figure, [f"{counted(len(costs), 'episode')} with one seed."])
    caption = "An episode's cost is the sum of this over its ticks."
    return Chart("over-time", f"{name} over time", caption, figure)
