"""Node positions, linked within a radius or to their nearest neighbors."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from aggsim.scenarios.files.labels import brief, folded, natural_order, repeated, some, typed
from aggsim.scenarios.files.numbers import has_fractions, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label

EARTH_RADIUS_M = 6_371_008.8
HOW_TO_LINK = "set graph.radius, or graph.neighbors to link each node to its nearest"

X, Y, Z = ([axis, f"{axis}m", f"{axis}(m)", f"pos{axis}", f"{axis}pos"] for axis in "xyz")
_LATITUDE, _LONGITUDE = ["lat", "latitude"], ["lon", "lng", "long", "longitude"]
IDS = ("id", "nodeid", "sensorid", "moteid", "node", "sensor", "mote", "label", "name")


def named_table(rows: Rows, keys: FileKeys) -> Sheet | None:
    """The table, if its header names coordinates."""
    return None if keys.header is False else rows.headed(names_coordinates)


def names_coordinates(cells: list[str]) -> bool:
    names, pairs = set(map(folded, cells)), ((X, Y), (_LATITUDE, _LONGITUDE))
    return any(names.intersection(one) and names.intersection(two) for one, two in pairs)


def has_header(bare: Sheet, keys: FileKeys) -> bool:
    return is_word(bare.columns[-1][0]) if keys.header is None else keys.header


def read_positions(table: Sheet, keys: FileKeys) -> Edges:
    if not keys.radius and not keys.neighbors:
        raise InputError(f"{table.origin}: this file gives positions; {HOW_TO_LINK}")
    axes, on_earth = _axes(table, keys)
    name = _name_column(table, keys, axes)
    points = table.finite(axes, "a coordinate")
    if on_earth:
        for row, axis in np.argwhere(abs(points) > [360, 90])[:1].tolist():
            raise InputError(f"{table.place(row, axes[axis])}: this is not an angle in degrees")
    labels = None
    if name is not None:
        names = table.names(name)
        if (again := repeated(names)) is not None:
            hint = "" if table.header else "; if the columns are x, y and z, add that header"
            hint += '; if the nodes move, set graph.kind = "motion"' * (len(table.columns) > 3)
            raise InputError(
                f"{table.place(again, name)}: the node {brief(names[again])} is there twice{hint}"
            )
        row_of = {name: row for row, name in enumerate(names)}
        order = natural_order(names)
        labels, points = typed(order), points[[row_of[name] for name in order]]
    meaning = "degrees (distances are in meters)" if on_earth else "coordinates"
    naming = "" if name is None else f", and column {table.name(name)} as labels"
    note = f"Read columns {', '.join(map(table.name, axes))} as {meaning}{naming}."
    edges = link_points(points, table.origin, keys, labels, on_earth)
    return replace(edges, notes=(*table.notes, note, *edges.notes))


def link_points(
    points: Floats,
    origin: str,
    keys: FileKeys,
    labels: tuple[Label, ...] | None = None,
    on_earth: bool = False,
) -> Edges:
    """`points` is [nodes, 2 or 3]; on Earth, longitude and latitude in degrees."""
    check_size(origin, len(points))
    if abs(points).max() > 1e100:
        raise InputError(f"{origin}: the coordinates are too large to measure distances with")
    tree = KDTree(_on_sphere(points) if on_earth else points)
    if keys.neighbors:
        senders, receivers = _nearest(tree, keys.neighbors, origin, bool(keys.directed))
    elif keys.radius:
        if keys.directed:
            raise InputError("graph.directed: links within a radius always run both ways")
        # On a sphere, the straight line that spans an arc of that length.
        arc = min(keys.radius / EARTH_RADIUS_M, np.pi)
        reach = 2 * EARTH_RADIUS_M * np.sin(arc / 2) if on_earth else keys.radius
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


def _within(tree: KDTree, radius: float, origin: str) -> Ints:
    # Nodes exactly a radius apart are linked, however their decimals round.
    radius *= 1 + 1e-9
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


def _axes(table: Sheet, keys: FileKeys) -> tuple[list[int], bool]:
    """The columns of the coordinates, and whether they are longitude and latitude."""
    if table.header:
        for names, on_earth in ((X, Y, Z), False), ((_LONGITUDE, _LATITUDE), True):
            found = [table.find(name) for name in names]
            if None not in found[:2]:
                return [column for column in found if column is not None], on_earth
        raise InputError(
            f"{table.origin}: name the coordinates x and y, or latitude and longitude "
            f"(the columns are {some(table.header, 8)})"
        )
    columns = list(range(len(table.columns)))
    if keys.labels is not None:
        columns.remove(table.chosen(keys.labels, "graph.labels"))
    elif len(columns) == 4 or (len(columns) == 3 and not has_fractions(table.columns[0])):
        del columns[0]
    if len(columns) not in (2, 3):
        raise InputError(
            f"{table.origin}: positions with no header are `x y`, `id x y` or `id x y z`, "
            f"but there are {len(table.columns)} columns"
        )
    return columns, False


def _name_column(table: Sheet, keys: FileKeys, axes: list[int]) -> int | None:
    if keys.labels is not None:
        return table.chosen(keys.labels, "graph.labels")
    for name in IDS:
        if (column := table.find([name])) is not None:
            return column
    others = [column for column in range(len(table.columns)) if column not in axes]
    if len(others) > 1:
        raise InputError(
            f"{table.origin}: which of the columns {', '.join(map(table.name, others[:8]))} "
            "names the nodes? Set graph.labels"
        )
    return others[0] if others else None
