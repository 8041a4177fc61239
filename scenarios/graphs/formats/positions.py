"""Which columns of a table or an array are the coordinates and the names of nodes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from aggsim.scenarios.files.labels import brief, folded, natural_order, repeated, some, typed
from aggsim.scenarios.files.numbers import has_fractions, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import AXES, FileKeys
from aggsim.scenarios.graphs.linking import (
    HOW_TO_LINK,
    HOW_TO_MEASURE,
    check_measurable,
    link_points,
)
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label

IDS = ("id", "nodeid", "sensorid", "moteid", "node", "sensor", "mote", "label", "name")

_NAMES = {
    axis: [axis, f"{axis}m", f"{axis}(m)", f"pos{axis}", f"{axis}pos", f"vehicle{axis}"]
    for axis in "xyz"
}
_NAMES |= {"lon": ["lon", "lng", "long", "longitude"], "lat": ["lat", "latitude"]}
_FLAT, _ON_EARTH = AXES[:3], AXES[3:]
_MINUTES = re.compile(r"[°º]|\d\s*[NSEW]$|^[NSEW]\s*\d|\d[ :']\d\d?[ :'.]")


def named_table(rows: Rows, keys: FileKeys) -> Sheet | None:
    """The table, if its header names coordinates."""
    if keys.header is False:
        return None
    return rows.naming(keys.columns(AXES).values()) or rows.headed(names_coordinates)


def names_coordinates(cells: list[str]) -> bool:
    names = set(map(folded, cells))
    has = {axis: not names.isdisjoint(usual) for axis, usual in _NAMES.items()}
    return (has["x"] and has["y"]) or (has["lon"] and has["lat"])


def names_degrees(cells: list[str]) -> bool:
    return all(not {*map(folded, cells)}.isdisjoint(_NAMES[axis]) for axis in _ON_EARTH)


def has_header(bare: Sheet, keys: FileKeys) -> bool:
    if keys.header is not None:
        return keys.header
    given = [bare.chosen(choice, f"graph.{axis}") for axis, choice in keys.columns(AXES).items()]
    cell = bare.columns[given[0] if given else -1][0]
    return is_word(cell) and not _MINUTES.search(cell)


def named_axes(table: Sheet, choices: Mapping[str, Any]) -> dict[str, int]:
    """Each axis's column, by its key or else by a usual name. A key of False skips the axis."""
    found = {
        axis: table.find(_NAMES[axis]) if choice is None else table.chosen(choice, f"graph.{axis}")
        for axis, choice in choices.items()
        if choice is not False
    }
    return {axis: column for axis, column in found.items() if column is not None}


def read_positions(table: Sheet, keys: FileKeys) -> Edges:
    if not keys.radius and not keys.neighbors:
        raise InputError(f"{table.origin}: this file gives positions; {HOW_TO_LINK}")
    if not table.header and not keys.layout:
        _ask_if_distances(table)
    axes = _axes(table, keys)
    columns = [*axes.values()]
    name = _name_column(table, keys, columns)
    points = points_in(table, axes)
    labels = None
    if name is not None:
        names = table.names(name)
        if (again := repeated(names)) is not None:
            hint = ""
            if len(table.columns) > 3:
                hint = '; if the nodes move, set graph.kind = "motion"'
            elif not table.header:
                hint = (
                    "; if the rows are two nodes and their distance, set graph.distance = 3, and "
                    "if the columns are x, y and z, set graph.x = 1, graph.y = 2 and graph.z = 3"
                )
            raise InputError(
                f"{table.place(again, name)}: the node {brief(names[again])} is there twice{hint}"
            )
    is_settled = keys.columns(AXES) and not names_degrees(
        [table.name(k).strip("'") for k in columns]
    )
    if "lat" not in axes and not is_settled:
        _ask(on_all_linked(points, columns, table.header, table.origin, keys.radius))
    if name is not None:
        row_of = {name: row for row, name in enumerate(names)}
        order = natural_order(names)
        labels, points = typed(order), points[[row_of[name] for name in order]]
    meaning = "degrees (distances are in meters)" if "lat" in axes else "coordinates"
    naming = "" if name is None else f", and column {table.name(name)} as labels"
    note = f"Read columns {', '.join(map(table.name, columns))} as {meaning}{naming}."
    edges = link_points(points, table.origin, keys, labels, "lat" in axes)
    return replace(edges, notes=(*table.notes, note, *edges.notes))


def are_points(value: Any) -> bool:
    shaped = isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] in (2, 3)
    return shaped and value.size > 0 and value.dtype.kind in "iuf" and np.isfinite(value).all()


def array_positions(
    array: Any, origin: str, keys: FileKeys, labels: tuple[Label, ...] | None
) -> Edges:
    axes = keys.columns(AXES)
    if axes and isinstance(array, np.ndarray):
        numbers = [number for number in axes.values() if number in range(1, array.shape[1] + 1)]
        if len({*numbers}) < len(axes) or [*axes][:2] not in (["x", "y"], ["lon", "lat"]):
            raise InputError(
                f"{origin}: set graph.x and graph.y, or graph.lat and graph.lon, to two columns "
                f"from 1 to {array.shape[1]}"
            )
        array = array[:, np.array(numbers) - 1]
    if not are_points(array):
        raise InputError(
            f"{origin}: positions are finite numbers of shape [nodes, 2 or 3]; {HOW_TO_MEASURE}"
        )
    points = array.astype(float)
    if "lat" in axes and (abs(points) > [360, 90]).any():
        raise InputError(f"{origin}: graph.lat and graph.lon should hold angles in degrees")
    if not keys.layout and _are_distances(points):
        raise _distances_or_positions(origin, "true")
    if not axes:
        _ask(on_all_linked(points, [*range(points.shape[1])], None, origin, keys.radius))
    return link_points(points, origin, keys, labels, "lat" in axes)


def _axes(table: Sheet, keys: FileKeys) -> dict[str, int]:
    if table.header or keys.columns(AXES):
        for axes, others in (_FLAT, _ON_EARTH), (_ON_EARTH, _FLAT):
            if keys.columns(others):
                continue
            found = named_axes(table, {axis: getattr(keys, axis) for axis in axes})
            if {*axes[:2]} <= found.keys() and len({*found.values()}) == len(found):
                return found
        known = some(table.header, 8) if table.header else f"numbered 1 to {len(table.columns)}"
        raise InputError(
            f"{table.origin}: which of the columns ({known}) are the coordinates? Set graph.x and "
            f"graph.y, or graph.lat and graph.lon, to two of them; {HOW_TO_MEASURE}"
        )
    columns = list(range(len(table.columns)))
    if keys.labels is not None:
        columns.remove(table.chosen(keys.labels, "graph.labels"))
    elif len(columns) == 4 or (len(columns) == 3 and not has_fractions(table.columns[0])):
        del columns[0]
    if len(columns) not in (2, 3):
        raise InputError(
            f"{table.origin}: positions with no header are `x y`, `id x y` or `id x y z`, but "
            f"there are {len(table.columns)} columns; set graph.x and graph.y, or graph.lat and "
            f"graph.lon, to two of them; {HOW_TO_MEASURE}"
        )
    return dict(zip(_FLAT[: 2 if keys.z is False else 3], columns, strict=False))


def _name_column(table: Sheet, keys: FileKeys, axes: list[int]) -> int | None:
    if keys.labels is not None:
        return table.chosen(keys.labels, "graph.labels")
    for name in IDS:
        if (column := table.find([name])) is not None:
            return column
    others = table.columns_but(axes)
    if len(others) > 1:
        raise InputError(
            f"{table.origin}: which of the columns {', '.join(map(table.name, others[:8]))} "
            "names the nodes? Set graph.labels"
        )
    return others[0] if others else None


def points_in(table: Sheet, axes: Mapping[str, int]) -> Floats:
    columns = [*axes.values()]
    for column in columns:
        for row, cell in enumerate(table.columns[column][:100]):
            if is_word(cell) and _MINUTES.search(cell):
                raise InputError(
                    f"{table.place(row, column)}: write {brief(cell)} in decimal degrees, such as "
                    "47.5 for 47°30'N and -2.25 for 2°15'W"
                )
    points = table.finite(columns, "a coordinate")
    check_measurable(points, table.origin)
    for row, axis in np.argwhere(abs(points) > [360, 90])[:1].tolist() if "lat" in axes else ():
        raise InputError(f"{table.place(row, columns[axis])}: this is not an angle in degrees")
    return points


def on_all_linked(
    points: Floats, columns: list[int], header: list[str] | None, origin: str, radius: float | None
) -> str | None:
    """A question for the user if the radius links every pair of points, or else None.

    That usually means that degrees were taken for meters.
    """
    if not radius or abs(points).max() > 1e100 or len(points) < 3:
        return None
    extent = float(np.linalg.norm(np.ptp(points, axis=0)))
    if radius < extent * (2 if header or len(points) < 5 else 1):
        return None
    first, second = (column + 1 for column in columns[:2])
    names = [header[column] for column in columns] if header else []
    flat = ", ".join(f"graph.{a} = {c + 1}" for a, c in zip("xyz", columns, strict=False))
    advice = f"If they are in the unit of the radius, set {flat}"
    if (abs(points[:, :2]).max(axis=0) <= 360).all():
        # Only a longitude goes past 90, and a column named x is one.
        beyond = abs(points[:, :2]).max(axis=0) > 90
        is_x = bool(names) and folded(names[0]) not in _NAMES["lat"]
        lat, lon = (second, first) if beyond[0] or (is_x and not beyond[1]) else (first, second)
        degrees = f"set graph.lat = {lat} and graph.lon = {lon}"
        advice = (
            f"They are degrees, so {degrees} in place of x and y, and the radius is in meters"
            if names_degrees(names)
            else f"If they are degrees, {degrees} (or the reverse), and the radius is in meters. "
            + advice
        )
    return (
        f"{origin}: graph.radius = {radius:g} links every pair, as the coordinates span only "
        f"{extent:.3g}. {advice}"
    )


def _ask(question: str | None) -> None:
    if question:
        raise InputError(question)


def _ask_if_distances(table: Sheet) -> None:
    width = len(table.columns)
    square = width == len(table) and not any(is_word(c) for cells in table.columns for c in cells)
    if square and _are_distances(table.numbers(range(width))):
        raise _distances_or_positions(table.origin, "true")
    if width == 3 and len(table) > 2 and has_fractions(table.columns[2]):
        first, second = table.columns[:2]
        # A chain of roads names each node once in a column, as positions do.
        if len({*second} - {*first}) <= 1 < len({*second}) and all(map(str.__ne__, first, second)):
            raise _distances_or_positions(table.origin, "3")


def _are_distances(matrix: Floats) -> bool:
    square = matrix.shape[0] == matrix.shape[1]
    return square and not matrix.diagonal().any() and np.array_equal(matrix, matrix.T)


def _distances_or_positions(origin: str, choice: str) -> InputError:
    return InputError(
        f"{origin}: these look like distances; set graph.distance = {choice} if so, or "
        'graph.format = "positions"'
    )
