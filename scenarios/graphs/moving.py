"""Graphs whose nodes move, either along a recording or as an environment moves them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self
from unicodedata import normalize

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array

from aggsim.scenarios.files.labels import brief, counted, folded, look_alikes, numbered, some, typed
from aggsim.scenarios.files.log import (
    METERS,
    TIME_NAMES,
    Meters,
    Times,
    clock_columns,
    find_table,
    has_index,
    read_times,
    seems_day_numbers,
    unit_in,
)
from aggsim.scenarios.files.numbers import has_fractions, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.graphs.formats import positions
from aggsim.scenarios.graphs.formats.ns2 import is_ns2, read_ns2
from aggsim.scenarios.graphs.graph import MAX_NODES, Graph, Motion, Track, check_size
from aggsim.scenarios.graphs.keys import AXES, Column, GraphLogKeys, Role, is_column
from aggsim.scenarios.graphs.linking import chord_m, east_north_up
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Settings
from aggsim.simulator.topology import Label, MovingTopology

Radius = Annotated[float, Field(gt=0, le=1e12)]

_COUNTS = ("frame", "frameid", "step", "tick")
_TIMES = (*TIME_NAMES, "t", "times", "seconds", "timesteptime")
_NODES = (*positions.IDS, "robot", "vehicle", "vehicleid", "agent", "trackid")


class Swarm(Settings):
    """Nodes that an environment places and moves."""

    kind: Literal["swarm"] = "swarm"
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 100
    radius: Radius = 1.0

    def build(self, seed: int) -> Graph:
        unlinked = csr_array((self.nodes, self.nodes))
        return Graph(tuple(range(self.nodes)), unlinked, motion=Motion(self.radius))


class RecordedMotion(GraphLogKeys):
    """A table with a row for a node at a time, or a movement file of ns-2."""

    kind: Literal["motion"] = "motion"
    path: str
    radius: Radius
    # Columns by name or number, where their names do not tell.
    labels: str | int | None = None
    x: Column = None
    y: Column = None
    z: Role = None
    lat: Column = None
    lon: Column = None
    # What 1 stands for in x, y and z.
    length_unit: Meters | None = None
    # Where a node is before its first record and after its last: off the network, or at rest.
    absent: Literal["leave", "stay"] = "leave"

    @model_validator(mode="after")
    def _flat_or_on_earth(self) -> Self:
        if (self.lat or self.lon) and (self.x or self.y or self.z or self.length_unit):
            raise ValueError("set either x, y, z and length_unit, or lat and lon")
        return self

    def build(self, seed: int) -> Graph:
        text = self.text(read_bytes(Path(self.path)), Path(self.path))
        if is_ns2(text):
            return self._from_ns2(text)
        table = self._table(Rows(text, self.path, self))
        axes = self._axes(table)
        clocks, name = self._time_and_node(table, axes)
        if not axes:
            rest = table.columns_but((*clocks, name))
            axes = dict(zip("xy" if self.z is False else "xyz", rest, strict=False))
        if len({*clocks, name, *axes.values()}) < len(clocks) + 1 + max(2, len(axes)):
            raise InputError(f"{self.path}: the time, the node, x and y need a column each")
        # A row with no place, as for a step with no vehicle, still shows how long it all lasts.
        is_placed = ~table.lacking([*axes.values()])
        if not is_placed.any():
            raise InputError(f"{self.path}: no row has a position")
        placed = table if is_placed.all() else table.only(np.flatnonzero(is_placed))
        names, nodes = _nodes(placed, name)
        all_nodes = np.full(len(table), -1)
        all_nodes[is_placed] = nodes
        keys, notes = self, [*table.notes]
        if seems_day_numbers(table, clocks, self) and "date" not in table.name(clocks[0]).lower():
            keys = self.model_copy(update={"time_unit": 1.0})
            notes += self.doubt(
                f"{table.place(0, clocks[0])}: these times may be seconds or a spreadsheet's day "
                'numbers; set graph.time_unit to "s" or "spreadsheet"'
            )
        times = read_times(table, clocks, keys, all_nodes)
        points = positions.points_in(placed, axes)
        notes += self._on_unit(table, clocks[0], times)
        if not table.header and self.time is None and self.labels is None:
            notes += self._on_order(placed, times.values[is_placed], nodes, points)
        points, remarks = self._in_meters(placed, axes, points)
        tracks = _tracks(placed, clocks[0], names, nodes, times.values[is_placed], points)
        motion = Motion(
            chord_m(self.radius) if "lat" in axes else self.radius,
            tracks,
            (times.values.min(), times.values.max()),
            times.from_1970,
            self.absent == "stay",
        )
        when = "dates" if times.dated else "times" if times.in_seconds else "seconds"
        notes.append(
            f"Read column {', '.join(map(table.name, clocks))} as {when}, column "
            f"{table.name(name)} as labels, and {remarks[0]}."
        )
        if skipped := len(table) - len(placed):
            notes.append(f"Skipped {counted(skipped, 'row')} with no position.")
        return _at_the_start(typed(names), motion, (*notes, *remarks[1:], *_on_absence(motion)))

    def _from_ns2(self, text: str) -> Graph:
        for key, field in type(self).model_fields.items():
            applies = key in ("path", "radius", "encoding", "ask", "absent")
            if not applies and getattr(self, key) != field.default:
                raise InputError(
                    f"{self.path}: graph.{key} does not apply to an ns-2 movement file"
                )
        tracks = read_ns2(text, self.path)
        if not tracks:
            raise InputError(f"{self.path}: this ns-2 movement file places no node")
        end_s = max(times[-1] for times, _ in tracks.values())
        motion = Motion(self.radius, [*tracks.values()], (0.0, end_s), stays=True)
        note = "Read an ns-2 movement file, whose nodes are all on the network throughout."
        return _at_the_start(tuple(tracks), motion, (note,))

    def _table(self, rows: Rows) -> Sheet:
        named = [getattr(self, key) for key in (*AXES, "labels")] + self.time_columns
        if self.header is not False and not any(isinstance(choice, str) for choice in named):
            return rows.headed(
                lambda cells: positions.names_coordinates(_bare(cells))
            ) or find_table(rows, self)
        return find_table(rows, self, named)

    def _axes(self, table: Sheet) -> dict[str, int]:
        """The column of each coordinate. Empty if they are the columns after the time and node."""
        keyed = {axis for axis in AXES if is_column(getattr(self, axis))}
        if not (table.header or keyed):
            if not 4 <= len(table.columns) <= 6 or is_word(table.columns[-1][0]):
                raise InputError(
                    f"{self.path}: motion needs the columns time, node, x and y, with that header "
                    "or else in that order; graph.x and graph.y name other columns"
                )
            return {}
        bare = replace(table, header=table.header and _bare(table.header))
        for axes in AXES[:3], AXES[3:]:
            if keyed <= {*axes}:
                own = {axis: getattr(self, axis) for axis in axes}
                found = positions.named_axes(bare, {a: own[a] for a in axes if a not in keyed})
                found |= positions.named_axes(table, {axis: own[axis] for axis in keyed})
                if {*axes[:2]} <= found.keys():
                    return {axis: found[axis] for axis in axes if axis in found}
        raise InputError(
            f"{self.path}: which of the columns ({some(table.header or [], 8)}) are the "
            "coordinates? Set graph.x and graph.y, or graph.lat and graph.lon"
        )

    def _time_and_node(self, table: Sheet, axes: dict[str, int]) -> tuple[list[int], int]:
        name = None if self.labels is None else table.chosen(self.labels, "graph.labels")
        taken = {name, *axes.values()}
        clocks = clock_columns(table, self, taken, _TIMES) or clock_columns(
            table, self, taken, _COUNTS
        )
        if table.header:
            name = table.find(_NODES) if name is None else name
            spare = {*range(has_index(table), len(table.columns))} - {*clocks, *axes.values()}
            if name is None and clocks and len(spare) == 1:
                name = spare.pop()
        else:
            free = (k for k in range(len(table.columns)) if k not in {*taken, *clocks})
            clocks = clocks or [next(free, 0)]
            name = next(free, 0) if name is None else name
            if not axes and len(table.columns) - len(clocks) > 4:
                raise InputError(
                    f"{self.path}: which columns are the coordinates? Set graph.x and graph.y"
                )
        if not clocks or name is None:
            what, key = ("node", "labels") if clocks else ("time", "time")
            raise InputError(
                f"{self.path}: which of the columns {some(table.header or [], 8)} gives the "
                f"{what}? Set graph.{key}"
            )
        return clocks, name

    def _on_unit(self, table: Sheet, clock: int, times: Times) -> list[str]:
        """Question times with no unit if their name or size suggests that they are not seconds."""
        if times.in_seconds:
            return []
        name = folded(table.header[clock]) if table.header else ""
        size = times.values.min()
        if name == "date":
            raise InputError(
                f"{times.place(0)}: write a date as 2024-03-01, or set graph.time_unit"
            )
        if name in _COUNTS:
            return self.doubt(
                f"{times.place(0)}: how long is a {name.removesuffix('id')}? Set graph.time_unit, "
                'for example to "40ms"'
            )
        if size > 1e11:
            unit = "ms" if size < 1e14 else "us" if size < 1e17 else "ns"
            return self.doubt(
                f"{times.place(0)}: these times are too large for seconds since 1970; set "
                f'graph.time_unit = "{unit}" if that is their unit'
            )
        return []

    def _on_order(self, table: Sheet, times: Floats, nodes: Ints, points: Floats) -> list[str]:
        """Check a headerless table's order: time is read first, but Cooja writes the node first."""
        first, second = table.columns[:2]
        if is_word(first[0]) or is_word(second[0]) or (times % 1).any():
            return []
        others = table.finite([1], "a number")[:, 0] if not any(map(is_word, {*second})) else None
        if others is None:
            return []
        is_smoother = 2 * _usual_move(others, times, points) < _usual_move(times, nodes, points)
        has_more_nodes = nodes.max() >= len(np.unique(times))
        if (has_fractions(second) and (others % 1).any()) or (has_more_nodes and is_smoother):
            return self.doubt(
                f"{self.path}: the first column seems to be the node, and the second the time; set "
                "graph.labels = 1 and graph.time = 2 if so, or else graph.time = 1"
            )
        return []

    def _in_meters(
        self, table: Sheet, axes: dict[str, int], points: Floats
    ) -> tuple[Floats, list[str]]:
        """The points in meters, with how the columns were read and any further notes."""
        columns = [*axes.values()]
        listing = f"columns {', '.join(map(table.name, columns))}"
        if "lat" in axes:
            return east_north_up(points), [f"{listing} as degrees (distances are in meters)"]
        names = [table.header[k] if table.header else "" for k in columns]
        units = [self.length_unit or unit_in(name, METERS)[1] for name in names]
        if any(units[:2]):
            usual = next(filter(None, units))
            sizes = [unit or usual for unit in units]
            what = "meters" if {*sizes} == {1} else f"lengths in units of {usual:g} m"
            return points * sizes, [f"{listing} as {what}"]
        points = points * [unit or 1.0 for unit in units]  # a height may have a unit of its own
        is_settled = is_column(self.x) and not positions.names_degrees(names)
        question = positions.on_all_linked(points, columns, table.header, self.path, self.radius)
        return points, [
            f"{listing} as meters",
            *(self.doubt(question) if question and not is_settled else ()),
        ]


def _bare(names: list[str]) -> list[str]:
    return [unit_in(name, METERS | {"deg": 0, "degrees": 0})[0] for name in names]


def _nodes(table: Sheet, column: int) -> tuple[list[str], Ints]:
    written = table.names(column)
    # An accent can be one character with its letter, or follow it.
    spelling = {normalize("NFC", name): name for name in reversed(written)}
    names, nodes = numbered([spelling[normalize("NFC", cell)] for cell in written])
    check_size(table.origin, len(names))
    if alike := look_alikes(
        [name.removesuffix(".0") + ("." if name.endswith(".0") else "") for name in names]
    ):
        raise InputError(
            f"{table.origin}: the node {brief(alike[0].rstrip('.'))} is spelled in two ways"
        )
    return names, nodes


def _usual_move(times: Floats, nodes: Floats | Ints, points: Floats) -> float:
    """The median distance from one record of a node to its next."""
    order = np.lexsort((times, nodes))
    moves = np.linalg.norm(np.diff(points[order], axis=0), axis=1)[np.diff(nodes[order]) == 0]
    return float(np.median(moves)) if len(moves) else np.nan


def _tracks(
    table: Sheet, clock: int, names: list[str], nodes: Ints, times: Floats, points: Floats
) -> list[Track]:
    order = np.lexsort((times, nodes))
    repeats = (np.diff(nodes[order]) == 0) & (np.diff(times[order]) == 0)
    for row in order[1:][repeats & np.diff(points[order], axis=0).any(axis=1)][:1].tolist():
        raise InputError(
            f"{table.place(row, clock)}: the node {brief(names[nodes[row]])} is in two places at "
            "this time; if the clocks went back, set graph.timezone"
        )
    by_node = np.split(order, np.flatnonzero(np.diff(nodes[order])) + 1)
    return [(times[own], points[own]) for own in by_node]


def _on_absence(motion: Motion) -> Iterator[str]:
    spans = [(times[0], times[-1]) for times, _ in motion.tracks]
    fixed = sum(first == last for first, last in spans)
    if partial := sum(span != motion.span_s and span[0] < span[1] for span in spans):
        where = (
            "stands still and stays on the network"
            if motion.stays
            else 'is off the network, with no links and no score; graph.absent = "stay" keeps it on'
        )
        yield (
            f"The records of {counted(partial, 'node')} cover only part of the time. Before and "
            f"after those, a node {where}."
        )
    if 0 < fixed < len(spans):
        yield f"With a single record each, {counted(fixed, 'node')} stood still throughout."


def _at_the_start(labels: tuple[Label, ...], motion: Motion, notes: tuple[str, ...]) -> Graph:
    start_s = np.array(motion.span_s[:1])
    links = MovingTopology(labels, motion.radius, motion.on_network(start_s)[0])
    ones, shape = np.ones(len(links.links)), (len(labels), len(labels))
    adjacency = csr_array((ones, (links.senders, links.receivers)), shape)
    places = motion.at(start_s)[0, :, :2]
    return Graph(labels, adjacency, positions=places, notes=notes, ordered=False, motion=motion)
