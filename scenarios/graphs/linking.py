"""Which pairs of nodes are links, where a source gives their distances or delivery ratios."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import Graph, check_size
from aggsim.scenarios.graphs.keys import EdgeKeys
from aggsim.simulator.base.arrays import LEEWAY, Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label

HOW_TO_LINK = "set graph.radius, or graph.neighbors to link each node to its nearest"
HOW_TO_MEASURE = (
    "for distances, set graph.distance to their column or attribute, or to true for a matrix"
)


def graph_of(edges: Edges, keys: EdgeKeys) -> Graph:
    given = edges.link_values
    if (keys.radius or keys.neighbors) and "distance" not in given and edges.meters is None:
        key = "radius" if keys.radius else "neighbors"
        raise InputError(
            f"{edges.origin}: graph.{key} does not apply to an edge list or matrix of weights; "
            f"{HOW_TO_MEASURE}"
        )
    if keys.min_delivery is not None and "delivery" not in given and edges.trace is None:
        raise InputError(
            f"{edges.origin}: graph.min_delivery does not apply to an edge list or matrix "
            "without delivery ratios; set graph.delivery to their column, or to true for a matrix"
        )
    if "distance" in given or "delivery" in given:
        # First, so that a ratio of 0 is compared with the other copies of its edge.
        edges = edges.merged(keys.repeats)
    if "delivery" in given:
        edges = _delivering(edges, keys.min_delivery)
    if "distance" in given:
        edges = _close(edges, keys)
    return edges.graph(keys.repeats)


def delivers(ratios: Floats, least: float | None, origin: str) -> tuple[Mask, list[str]]:
    """Which mean delivery ratios are high enough for a link, and notes. NaN counts as enough."""
    # The allowance lets a mean of exactly the minimum pass, however its sum rounds.
    weak = (ratios == 0) | (ratios < (least or 0) - 1e-12)
    if weak.all():
        raise InputError(
            f"{origin}: no link reaches graph.min_delivery; the best mean is {ratios.max():.3g}"
        )
    level = f"below {least}" if least else "of 0"
    note = f"Dropped {counted(int(weak.sum()), 'link')} with a mean delivery ratio {level}."
    return ~weak, [note] if weak.any() else []


def _delivering(edges: Edges, least: float | None) -> Edges:
    values = dict(edges.link_values)
    ratios = values.pop("delivery")
    kept, notes = delivers(ratios, least, edges.origin)
    if unknown := int(np.isnan(ratios).sum()):
        notes.append(
            f"No delivery ratio is given for {counted(unknown, 'link')}: network.loss applies."
        )
    values["loss"] = np.round(1 - ratios, 15)
    return replace(edges, link_values=values).only(kept).noting(*notes)


def _close(edges: Edges, keys: EdgeKeys) -> Edges:
    edges = edges.only(np.isfinite(edges.link_values["distance"]))
    edges = edges.only(edges.senders != edges.receivers)
    values = dict(edges.link_values)
    distances = values.pop("distance")
    if keys.neighbors:
        kept = _nearest(edges, distances, keys.neighbors)
    elif keys.radius:
        kept = distances <= keys.radius * LEEWAY
        if len(kept) and not kept.any():
            raise InputError(
                f"{edges.origin}: graph.radius links nothing; "
                f"the closest are {distances.min():g} apart"
            )
    else:
        raise InputError(f"{edges.origin}: these are distances; {HOW_TO_LINK}")
    note = f"Linked {kept.sum():,} of the {counted(len(kept), 'pair')} that have a distance."
    return replace(edges, link_values=values).only(kept).noting(note)


def _nearest(edges: Edges, distances: Floats, count: int) -> Mask:
    """Which edges are among the `count` shortest of their sender, or undirected, of either end."""
    if count >= len(edges.labels):
        raise InputError(
            f"graph.neighbors: {edges.origin} has only {len(edges.labels)} nodes, "
            f"not {count} others"
        )
    owners = edges.senders if edges.directed else np.append(edges.senders, edges.receivers)
    edge = np.resize(np.arange(len(distances)), len(owners))
    order = np.lexsort((edge, distances[edge], owners))
    rank = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    return np.isin(np.arange(len(distances)), edge[order[rank < count]])


# Points, linked within a radius or to their nearest neighbors.

EARTH_RADIUS_M = 6_371_008.8


def link_points(
    points: Floats,
    origin: str,
    keys: EdgeKeys,
    labels: tuple[Label, ...] | None = None,
    on_earth: bool = False,
) -> Edges:
    """Link points within a radius, or each to its nearest neighbors.

    `points` is [nodes, 2 or 3], or with `on_earth`, longitude and latitude in degrees.
    """
    check_size(origin, len(points))
    check_measurable(points, origin)
    tree = KDTree(_on_sphere(points) if on_earth else points)
    if keys.neighbors:
        senders, receivers = _nearest_points(tree, keys.neighbors, origin, bool(keys.directed))
    elif keys.radius:
        if keys.directed:
            raise InputError("graph.directed: links within a radius always run both ways")
        reach = chord_m(keys.radius) if on_earth else keys.radius
        senders, receivers = _within(tree, reach, origin)
    else:
        raise InputError(f"{origin}: this file gives positions; {HOW_TO_LINK}")
    return Edges(
        origin,
        labels or tuple(range(len(points))),
        senders,
        receivers,
        directed=bool(keys.directed),
        labeled=labels is not None,
        positions=points[:, :2],
        meters=tree.data,
    )


def check_measurable(points: Floats, origin: str) -> None:
    if abs(points).max() > 1e100:
        raise InputError(f"{origin}: the coordinates are too large to measure distances with")


def chord_m(arc_m: float) -> float:
    """The length of the chord under a great-circle arc of this length on Earth."""
    return float(2 * EARTH_RADIUS_M * np.sin(min(arc_m / EARTH_RADIUS_M, np.pi) / 2))


def east_north_up(degrees: Floats) -> Floats:
    """Longitudes and latitudes as [points, 3] in meters from the first, with no distortion."""
    longitude, latitude = degrees[0]
    axes = _on_sphere(np.array([[longitude + 90, 0], [longitude, latitude + 90], degrees[0]]))
    return (_on_sphere(degrees) - axes[2]) @ axes.T / EARTH_RADIUS_M


def _within(tree: KDTree, radius: float, origin: str) -> Ints:
    radius *= LEEWAY
    # A sample shows quickly when a radius in the wrong unit would link everything.
    step = max(1, tree.n // 200)
    sample = tree.query_ball_point(tree.data[::step], radius, return_length=True)
    where = f"{origin} (lower graph.radius)"
    check_size(where, links=(np.mean(sample) - 1) * tree.n / 2)
    links = int(tree.count_neighbors(tree, radius)) - tree.n
    check_size(where, links=links)
    if not links and tree.n > 1:
        closest = np.min(tree.query(tree.data, k=[2])[0])
        raise InputError(f"{origin}: graph.radius links nothing; the closest are {closest:g} apart")
    return tree.query_pairs(radius, output_type="ndarray").astype(np.int64).T


def _nearest_points(tree: KDTree, count: int, origin: str, directed: bool) -> Ints:
    if count >= tree.n:
        raise InputError(f"graph.neighbors: {origin} has only {tree.n} nodes, not {count} others")
    check_size(f"{origin} (lower graph.neighbors)", links=tree.n * count)
    found = np.asarray(tree.query(tree.data, k=count + 1)[1], dtype=np.int64)
    # Among nodes at one spot, a node need not come first in its own list.
    node = np.arange(tree.n)
    others = np.argsort(found == node[:, None], axis=1, kind="stable")[:, :count]
    pairs = np.stack([np.repeat(node, count), np.take_along_axis(found, others, 1).ravel()])
    return pairs if directed else np.unique(np.sort(pairs, axis=0), axis=1)


def _on_sphere(degrees: Floats) -> Floats:
    longitude, latitude = np.radians(degrees).T
    flat = np.cos(latitude)
    unit = [flat * np.cos(longitude), flat * np.sin(longitude), np.sin(latitude)]
    return EARTH_RADIUS_M * np.column_stack(unit)
