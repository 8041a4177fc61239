"""Points, linked within a radius or to their nearest neighbors."""

import numpy as np
from scipy.spatial import KDTree

from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import EdgeKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.scenarios.graphs.linking import HOW_TO_LINK
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.leeway import LEEWAY
from aggsim.simulator.topology import Label

EARTH_RADIUS_M = 6_371_008.8


def link_points(
    points: Floats,
    origin: str,
    keys: EdgeKeys,
    labels: tuple[Label, ...] | None = None,
    on_earth: bool = False,
) -> Edges:
    """`points` is [nodes, 2 or 3]; on Earth, longitude and latitude in degrees."""
    check_size(origin, len(points))
    check_measurable(points, origin)
    tree = KDTree(_on_sphere(points) if on_earth else points)
    if keys.neighbors:
        senders, receivers = _nearest(tree, keys.neighbors, origin, bool(keys.directed))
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
    """The straight line that spans a way of this length on Earth."""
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


def _nearest(tree: KDTree, count: int, origin: str, directed: bool) -> Ints:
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
