"""A picture of a graph."""

import warnings
from pathlib import Path

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.sparse.csgraph import dijkstra

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.graphs.graph import Graph, components, ends, one_way
from aggsim.simulator import draws
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError

MAX_DRAWN_LINKS = 1_000_000
MAX_LABELED_NODES = 100
# Refining a layout holds all distances between nodes.
MAX_REFINED_NODES = 800
PIVOTS = 30
SUFFIXES = (".png", ".svg", ".pdf")


def layout(graph: Graph) -> Floats:
    """[N, 2]: the graph's own positions, or places whose distances resemble those in hops."""
    if graph.positions is not None:
        return graph.positions
    _check_size(graph)
    rng = draws.stream(0, "layout")
    component = components(graph, "weak")
    # Pivots come from the largest component first: the others would hide its shape.
    shuffled = rng.permutation(graph.nodes)
    pivots = shuffled[np.argsort(-np.bincount(component)[component[shuffled]], kind="stable")]
    # The noise separates nodes that have the same neighbors.
    points = _scaled(_hops(graph, pivots[:PIVOTS])) + rng.normal(0, 0.05, (graph.nodes, 2))
    if graph.nodes > MAX_REFINED_NODES:
        return points
    hops = {
        node: dict(enumerate(row)) for node, row in enumerate(_hops(graph, np.arange(graph.nodes)))
    }
    places = nx.kamada_kawai_layout(nx.empty_graph(graph.nodes), hops, dict(enumerate(points)))
    return np.array([*places.values()])


def draw_graph(graph: Graph, path: Path) -> None:
    """Write a PNG, SVG or PDF file. One-way links are arrows, and colors are communities."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: a picture's name should end in {', '.join(SUFFIXES)}")
    if path.exists():
        raise InputError(f"{path}: this file exists; remove it or choose another name")
    _check_size(graph)
    figure = Figure(figsize=(9, 9), layout="constrained")
    axes = figure.subplots()
    points = layout(graph)
    _draw_links(axes, graph, points)
    _draw_nodes(axes, graph, points)
    axes.set_title(f"{counted(graph.nodes, 'node')}, {counted(graph.links, 'link')}")
    axes.set_aspect("equal")
    axes.set_axis_off()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            figure.savefig(path, dpi=130, bbox_inches="tight")
    except OSError as error:
        raise InputError(f"{path}: cannot write the picture ({error.strerror})") from None


def _check_size(graph: Graph) -> None:
    if max(graph.links, graph.nodes) > MAX_DRAWN_LINKS:
        raise InputError(f"graph: at most {MAX_DRAWN_LINKS:,} nodes and links can be drawn")


def _hops(graph: Graph, sources: Ints) -> Floats:
    """Hop counts as [sources, N]. An unreachable node counts as a little farther than most."""
    hops = dijkstra(abs(graph.adjacency), directed=False, indices=sources, unweighted=True)
    reached = np.isfinite(hops)
    return np.where(reached, hops, np.quantile(hops[reached], 0.95) + 1)


def _scaled(hops: Floats) -> Floats:
    """Classical scaling from the distances to a few pivots, in time linear in the nodes."""
    centered = hops**2 - (hops**2).mean(axis=0)
    centered -= centered.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(centered @ centered.T)
    points = centered.T @ vectors[:, [-1, -2]] / np.maximum(values[[-1, -2]], 1e-9) ** 0.25
    return points * hops.max() / max(np.ptp(points), 1e-9)


def _draw_links(axes: Axes, graph: Graph, points: Floats) -> None:
    senders, receivers = ends(graph)
    arrows = one_way(graph)
    plain = ~arrows & (senders < receivers)
    width = float(np.clip(20 / np.sqrt(graph.links), 0.15, 1.0))
    segments = np.stack([points[senders[plain]], points[receivers[plain]]], axis=1)
    many = graph.links > 20_000
    axes.add_collection(
        LineCollection(list(segments), colors="0.55", linewidths=width, zorder=1, rasterized=many)
    )
    if arrows.any():
        starts = points[senders[arrows]]
        # Short of the receiver, whose dot would hide the head.
        steps = 0.94 * (points[receivers[arrows]] - starts)
        axes.quiver(
            *starts.T,
            *steps.T,
            angles="xy",
            scale_units="xy",
            scale=1,
            width=0.0016 * width,
            headwidth=7,
            headlength=9,
            headaxislength=8,
            color="tab:orange",
            rasterized=many,
        )


def _draw_nodes(axes: Axes, graph: Graph, points: Floats) -> None:
    colors = "C0" if graph.communities is None else [f"C{k % 10}" for k in graph.communities]
    size = float(np.clip(5000 / graph.nodes, 1, 60))
    many = graph.nodes > 5000
    axes.scatter(points[:, 0], points[:, 1], size, colors, linewidths=0, zorder=2, rasterized=many)
    if graph.nodes > MAX_LABELED_NODES:
        return
    for label, point in zip(graph.labels, points.tolist(), strict=True):
        text = "".join(filter(str.isprintable, str(label)))
        axes.annotate(
            text if len(text) <= 24 else f"{text[:23]}…",
            point,
            xytext=(0, 5),
            textcoords="offset points",
            ha="center",
            fontsize=8,
            parse_math=False,
            usetex=False,
        )
