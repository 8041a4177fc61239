"""The kinds of graph whose nodes move: by a recording, or as an environment has it."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from aggsim.scenarios.files.keys import TableKeys
from aggsim.scenarios.files.labels import brief, counted, folded, look_alikes, numbered, some, typed
from aggsim.scenarios.files.numbers import is_number, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.graphs.formats import positions
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.keys import Column, Role, is_column
from aggsim.scenarios.graphs.limits import MAX_NODES
from aggsim.scenarios.graphs.motion import Motion
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Settings
from aggsim.simulator.moving_topology import MovingTopology
from aggsim.simulator.topology import Label

Radius = Annotated[float, Field(gt=0, le=1e12)]

_TIMES = ("time", "t", "times", "time(s)", "timestamp", "datetime", "date", "seconds")
_NODES = (*positions.IDS, "robot", "vehicle", "agent")


class Swarm(Settings):
    kind: Literal["swarm"] = "swarm"
    nodes: Annotated[int, Field(ge=2, le=MAX_NODES)] = 100
    radius: Radius = 1.0

    def build(self, seed: int) -> Graph:
        unlinked = csr_array((self.nodes, self.nodes))
        return Graph(tuple(range(self.nodes)), unlinked, motion=Motion(self.radius))


class RecordedMotion(TableKeys):
    """A table with a row for a node at a time."""

    section: ClassVar[str] = "graph"

    kind: Literal["motion"] = "motion"
    path: str
    radius: Radius
    # Columns by name or number, where their names do not tell.
    time: str | int | None = None
    labels: str | int | None = None
    x: Column = None
    y: Column = None
    z: Role = None

    def build(self, seed: int) -> Graph:
        rows = Rows(self.text(read_bytes(Path(self.path)), Path(self.path)), self.path, self)
        table, (clock, name, *axes) = self._table(rows)
        names, nodes = numbered(table.names(name))
        if alike := look_alikes(
            [name.removesuffix(".0") + "." * name.endswith(".0") for name in names]
        ):
            raise InputError(
                f"{self.path}: the node {brief(alike[0].rstrip('.'))} is spelled in two ways"
            )
        times, places = table.times(clock), table.finite(axes, "a coordinate")
        if abs(places).max() > 1e100:
            raise InputError(
                f"{self.path}: the coordinates are too large to measure distances with"
            )
        order = np.lexsort((times, nodes))
        repeats = (np.diff(nodes[order]) == 0) & (np.diff(times[order]) == 0)
        for row in order[1:][repeats & np.diff(places[order], axis=0).any(axis=1)][:1].tolist():
            raise InputError(
                f"{table.place(row, clock)}: the node {brief(names[nodes[row]])} is in two places "
                "at this time"
            )
        by_node = np.split(order, np.flatnonzero(np.diff(nodes[order])) + 1)
        dated = not is_number(table.columns[clock][0])
        if not dated and folded(table.name(clock).strip("'")) == "date":
            raise InputError(
                f"{table.place(0, clock)}: write a date as 2024-03-01, or name the column time"
            )
        motion = Motion(self.radius, [(times[own], places[own]) for own in by_node], dated)
        coordinates = ", ".join(map(table.name, axes))
        notes = [
            *table.notes,
            f"Read column {table.name(clock)} as {'dates' if dated else 'seconds'}, column "
            f"{table.name(name)} as labels, and columns {coordinates} as meters.",
        ]
        if partial := sum(
            (t[0], t[-1]) != span for span in [motion.span_s] for t, _ in motion.tracks
        ):
            notes.append(
                f"The records of {counted(partial, 'node')} cover only part of the time. Before "
                "and after those, a node stands still and stays on the network."
            )
        return _at_the_start(typed(names), motion, tuple(notes))

    def _table(self, rows: Rows) -> tuple[Sheet, list[int]]:
        """With the columns of the time, the node and the coordinates."""
        choices = {"x": self.x, "y": self.y, "z": self.z}
        keyed = any(map(is_column, choices.values()))
        table = rows.naming(choices.values()) or rows.headed(positions.names_coordinates)
        if table is None:
            table = rows.table(rows.after_title(), header=False)
            if keyed and all(is_word(cells[0]) for cells in table.columns):
                table = rows.table(rows.after_title(), header=True)
            if not keyed and (len(table.columns) not in (4, 5) or is_word(table.columns[-1][0])):
                raise InputError(
                    f"{self.path}: motion needs the columns time, node, x and y, with that header "
                    "or else in that order; graph.x and graph.y name other columns"
                )
        named = positions.named_axes(table, choices)
        if (table.header or keyed) and not {"x", "y"} <= named.keys():
            raise InputError(
                f"{self.path}: motion needs x and y in meters; project any degrees first, and set "
                "graph.x and graph.y if the columns have other names"
            )
        found = []
        for place, (key, names) in enumerate({"time": _TIMES, "labels": _NODES}.items()):
            choice = getattr(self, key)
            if choice is not None:
                found.append(table.chosen(choice, f"graph.{key}"))
            elif (column := table.find(names) if table.header else place) is None:
                raise InputError(
                    f"{self.path}: which of the columns {some(table.header or [], 8)} gives the "
                    f"{('time', 'node')[place]}? Set graph.{key}"
                )
            else:
                found.append(column)
        rest = dict.fromkeys(named.values() or range(4 if self.z is False else len(table.columns)))
        axes = [column for column in rest if column not in found]
        if found[0] == found[1] or len(axes) < 2:
            raise InputError(f"{self.path}: the time, the node, x and y need a column each")
        return table, found + axes


def _at_the_start(labels: tuple[Label, ...], motion: Motion, notes: tuple[str, ...]) -> Graph:
    meters: Floats = motion.at(np.array(motion.span_s[:1]))[0]
    links = MovingTopology(labels, motion.radius, meters)
    ones, shape = np.ones(len(links.links)), (len(labels), len(labels))
    adjacency = csr_array((ones, (links.senders, links.receivers)), shape)
    return Graph(
        labels, adjacency, positions=meters[:, :2], notes=notes, ordered=False, motion=motion
    )
