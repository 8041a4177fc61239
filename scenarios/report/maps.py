"""Maps of a single run: each node's error, load and energy, and each link's delivery."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.sparse import csr_array

from aggsim.scenarios.graphs.drawing import MAX_DRAWN_LINKS, layout
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.report import chart
from aggsim.scenarios.report.chart import (
    Chart,
    PointName,
    name_points,
)
from aggsim.scenarios.report.wording import fitted, prefixed
from aggsim.scenarios.runs.results import Details, Summary
from aggsim.simulator.base.arrays import Floats

_MOST_NAMED = 15
# More nodes or links than this become pixels within the SVG, which would otherwise be huge.
_MOST_SHAPES = 3000


def node_charts(summary: Summary, details: Details) -> Iterator[Chart]:
    points = _positions(details)
    loads = [("load", "Load", "Bytes sent per inference", np.array(details.bytes, float))]
    if details.node_scores is not None:
        scores = np.array(details.node_scores, dtype=float)
        if summary.errors is None:
            loads.insert(0, ("error", "Error", "Wrong or missed (%)", 100 * (1 - scores)))
        else:
            loads.insert(0, ("error", "Error", "RMSE", scores))
    if details.energy_j is not None:
        joules = np.array(details.energy_j, float)
        unit, size = prefixed(np.nanmax(joules), "J")
        joules /= size
        loads.append(("energy", "Energy", f"Energy per inference ({unit})", joules))
    for name, title, label, load in loads:
        if points is None:
            figure = _ranking(details, load, label)
            caption = "The graph has no positions, and too many links to draw."
        else:
            figure = _map(details, points, load, label, is_error=name == "error")
            own = details.positions is not None
            caption = (
                "Nodes are at their positions." if own else "Distances resemble those in hops."
            )
        if np.isnan(load).any():
            caption += " A node with no label to be scored against has no color."
        yield Chart(f"node-{name}", f"{title} per node", caption, figure)


def link_charts(details: Details) -> Iterator[Chart]:
    has_drops = any(dropped for *_, dropped in details.deliveries or ())
    if has_drops and (points := _positions(details)) is not None:
        caption = (
            "The half of a link next to a node shows the share of the messages to that node that "
            "were not dropped. Late ones count as delivered. All test inferences count, and any "
            "warm-up. A link that was never used is left out."
        )
        yield Chart("link-delivery", "Delivery per link", caption, _deliveries(details, points))


def _positions(details: Details) -> Floats | None:
    if details.positions is not None:
        return np.array(details.positions)
    if not details.edges or len(details.labels) > MAX_DRAWN_LINKS:
        return None
    return laid_out(len(details.labels), frozenset(map(frozenset, details.edges)))


# The replay asks for the same places as the maps, and they take a while to find.
@lru_cache(maxsize=1)
def laid_out(nodes: int, edges: frozenset[frozenset[int]]) -> Floats:
    """[nodes, 2]: places for a graph that has no positions."""
    if not edges:
        return np.column_stack([np.arange(nodes), np.zeros(nodes)])
    senders, receivers = np.array([sorted(edge) for edge in edges]).T
    one_way = csr_array((np.ones(len(senders)), (senders, receivers)), shape=(nodes, nodes))
    return layout(Graph(tuple(range(nodes)), csr_array(one_way + one_way.T)))


def _deliveries(details: Details, points: Floats) -> Figure:
    figure, rows = chart.new_figure(4.6), np.array(details.deliveries)
    shares = 100 * (1 - rows[:, 3] / rows[:, 2])
    # The worst last, so that no other link hides them.
    order = np.argsort(-shares, kind="stable")
    axes = figure.subplots()
    senders, receivers = points[rows[order, :2].T]
    halves = LineCollection(
        [*np.stack([(senders + receivers) / 2, receivers], axis=1)],
        array=shares[order],
        cmap=ListedColormap(colormaps["magma"](np.linspace(0.05, 0.88, 256))),
        linewidths=float(np.clip(45 / np.sqrt(len(rows)), 0.2, 3)),
        rasterized=len(rows) > _MOST_SHAPES,
    )
    halves.set_clim(shares.min(), 100)
    axes.add_collection(halves)
    size = float(np.clip(1500 / len(points), 0.5, 16))
    axes.scatter(points[:, 0], points[:, 1], size, chart.INK, zorder=2)
    figure.colorbar(halves, label="Delivered (%)", shrink=0.8)
    _mark_selected(figure, axes, details, points)
    counts = " to ".join(dict.fromkeys(f"{n:,}" for n in (rows[:, 2].min(), rows[:, 2].max())))
    chart.add_footnote(figure, [f"Of {counts} messages on each link, with one seed."])
    _frame(figure, axes)
    worst = rows[order[-3:], :2].ravel().tolist()
    _name(axes, details, points, range(len(points)) if len(points) <= _MOST_NAMED else worst)
    return figure


def _frame(figure: Figure, axes: Axes) -> None:
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.07)
    axes.set_axis_off()
    chart.settle(figure)
    axes.apply_aspect()


def _name(axes: Axes, details: Details, points: Floats, nodes: Iterable[int]) -> None:
    names = [
        PointName(points[node, 0], points[node, 1], fitted(details.labels[node], 20), chart.INK)
        for node in dict.fromkeys(nodes)
    ]
    name_points(axes, names, points)


def _map(details: Details, points: Floats, load: Floats, label: str, is_error: bool) -> Figure:
    figure = chart.new_figure(4.6)
    axes = figure.subplots()
    if details.edges:
        links = LineCollection(
            list(points[np.array(details.edges)]),
            colors="#c4c4c4",
            linewidths=float(np.clip(14 / np.sqrt(len(details.edges)), 0.1, 0.8)),
            zorder=1,
            rasterized=len(details.edges) > _MOST_SHAPES,
        )
        axes.add_collection(links)
    else:
        chart.add_footnote(figure, ["The links are too many to draw."])
    # The busiest last, so that no other node hides them.
    order = np.argsort(load, kind="stable")
    dots = axes.scatter(
        points[order, 0],
        points[order, 1],
        float(np.clip(6000 / len(load), 1.5, 36)),
        load[order],
        cmap="viridis_r",
        vmin=np.nanmin(load) if is_error and np.nanmin(load) < np.nanmax(load) else 0,
        vmax=np.nanmax(load) or 1,
        plotnonfinite=True,
        edgecolors=chart.MUTED,
        linewidths=0.3 if len(load) <= 500 else 0,
        zorder=2,
        rasterized=len(load) > _MOST_SHAPES,
    )
    figure.colorbar(dots, label=label, shrink=0.8)
    _mark_selected(figure, axes, details, points)
    _frame(figure, axes)
    named = details.stages[0] if details.stages else []
    named = named[: _MOST_NAMED if len(named) <= _MOST_NAMED else 1]
    if details.node_scores is not None:
        highest = np.argsort(-load, kind="stable")[: len(load) if len(load) <= _MOST_NAMED else 3]
        named = [*named, *highest.tolist()]
    _name(axes, details, points, named)
    return figure


def _ranking(details: Details, load: Floats, label: str) -> Figure:
    figure = chart.new_figure(3.4)
    axes = figure.subplots()
    order = np.argsort(-load, kind="stable")
    ranks = np.argsort(order) + 1
    axes.plot(ranks[order], load[order], color=chart.COLORS[0])
    _mark_selected(figure, axes, details, np.column_stack([ranks, load]))
    axes.set(xlabel="Nodes, from the highest to the lowest", ylabel=label)
    axes.set_ylim(0, 1.1 * np.nanmax(load) or 1)
    axes.grid(axis="y")
    return figure


def _mark_selected(figure: Figure, axes: Axes, details: Details, points: Floats) -> None:
    """Mark the sink and the selected nodes with open shapes, so that their colors show."""
    if not details.stages:
        return
    # Where every node has an output, all are selected, and each piece may have a sink.
    count = 1 if details.node_scores is None else len(details.stages[-1])
    sinks, last = details.stages[-1][:count], details.stages[-1][count:]
    earlier = sorted(set(details.stages[0]) - {*sinks, *last})
    kinds: list[tuple[str, Sequence[int], str, float, str]] = [
        ("sink", sinks, "D", 12, chart.COLORS[1]),
        ("selected in every stage" if earlier else "selected", last, "o", 11, chart.INK),
        ("selected in earlier stages only", earlier, "s", 10, chart.INK),
    ]
    entries: list[tuple[Artist, str]] = []
    for label, nodes, marker, size, color in kinds:
        if nodes:
            look: dict[str, Any] = {"marker": marker, "ms": size, "color": color, "mfc": "none"}
            look |= {"linestyle": "none", "markeredgewidth": 2 if label == "sink" else 1.1}
            axes.plot(*points[nodes].T, label=label, zorder=5 if label == "sink" else 4, **look)
            entries.append((Line2D([], [], **look), label))
    chart.add_legend(figure, entries)
