"""Graphs made from a few numbers. Their nodes are labeled 0 to N - 1."""

import math
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import MAX_NODES, Graph, GraphSource, check_size, components
from aggsim.simulator import draws
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Probability, Seed

Nodes = Annotated[int, Field(ge=2, le=MAX_NODES)]

MAX_DRAWS = 20


class RandomGraph(GraphSource):
    """A graph that is drawn from a seed."""

    # Fixes the graph while the scenario's seed varies.
    seed: Seed | None = None

    def _stream(self, seed: int) -> np.random.Generator:
        return draws.stream(seed if self.seed is None else self.seed, "graph")


class BlockModel(RandomGraph):
    """A stochastic block model, whose communities are runs of consecutive nodes."""

    kind: Literal["sbm"] = "sbm"
    nodes: Nodes = 100
    communities: Count = 5
    p_in: Probability = 0.8
    p_out: Probability = 0.2

    @model_validator(mode="after")
    def _no_empty_community(self) -> Self:
        if self.communities > self.nodes:
            raise ValueError(f"{self.nodes} nodes cannot form {self.communities} communities")
        return self

    def _whole(self, seed: int) -> Graph:
        node = np.arange(self.nodes)
        community = node * self.communities // self.nodes
        end = np.searchsorted(community, community, side="right")
        # Each node may link to the later nodes of its block, and to those of all later blocks.
        spans = (node + 1, end - node - 1, self.p_in), (end, self.nodes - end, self.p_out)
        expected = 2 * sum(int(counts.sum()) * chance for _, counts, chance in spans)
        check_size("graph (lower nodes, p_in or p_out)", links=expected)
        rng = self._stream(seed)
        for _ in range(MAX_DRAWS):
            senders, receivers = np.hstack([_draw_pairs(rng, *span) for span in spans])
            if len(senders):
                graph = _graph(self.nodes, senders, receivers)
                if self.largest_component or not components(graph).any():
                    return replace(graph, communities=community)
        raise InputError(
            f"graph: none of {MAX_DRAWS} draws was connected, at a mean degree of "
            f"{expected / self.nodes:.3g}; raise graph.p_in or graph.p_out"
            + ("" if self.largest_component else ", or set largest_component = true")
        )


class Ring(GraphSource):
    """Each node is linked to the next, and the last to the first."""

    kind: Literal["ring"] = "ring"
    nodes: Annotated[int, Field(ge=3, le=MAX_NODES)] = 100
    # Node i sends to node i + 1 only.
    directed: bool = False

    def _whole(self, seed: int) -> Graph:
        node = np.arange(self.nodes)
        angle = 2 * np.pi * node / self.nodes
        positions = np.column_stack([np.cos(angle), np.sin(angle)])
        return _graph(self.nodes, node, (node + 1) % self.nodes, positions, self.directed)


class Line(GraphSource):
    """Each node is linked to the next."""

    kind: Literal["line"] = "line"
    nodes: Annotated[int, Field(ge=1, le=MAX_NODES)] = 100
    # Node i sends to node i + 1 only.
    directed: bool = False

    def _whole(self, seed: int) -> Graph:
        node = np.arange(self.nodes)
        positions = np.column_stack([node, 0 * node]).astype(float)
        if self.nodes == 1:  # for checking protocols; any other graph without links is a mistake
            return Graph((0,), csr_array((1, 1)), positions=positions)
        return _graph(self.nodes, node[:-1], node[1:], positions, self.directed)


class Star(GraphSource):
    """Node 0 is linked to every other."""

    kind: Literal["star"] = "star"
    nodes: Nodes = 100

    def _whole(self, seed: int) -> Graph:
        leaves = np.arange(1, self.nodes)
        angles = 2 * np.pi * leaves / max(1, len(leaves))
        positions = np.vstack([[0, 0], np.column_stack([np.cos(angles), np.sin(angles)])])
        return _graph(self.nodes, 0 * leaves, leaves, positions, False)


class Grid(GraphSource):
    """Nodes numbered row by row. Given only `nodes` (100 by default), it is nearly square."""

    kind: Literal["grid"] = "grid"
    nodes: Nodes | None = None
    rows: Count | None = None
    columns: Count | None = None

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if (self.rows is None) != (self.columns is None):
            raise ValueError("give both rows and columns, or only nodes")
        if self.rows and self.columns and self.nodes not in (None, self.rows * self.columns):
            raise ValueError(
                f"{self.rows} rows of {self.columns} columns are not {self.nodes} nodes; "
                "give either nodes, or rows and columns"
            )
        return self

    def _whole(self, seed: int) -> Graph:
        nodes = self.rows * self.columns if self.rows and self.columns else self.nodes or 100
        check_size("graph", nodes)
        width = self.columns or math.isqrt(nodes - 1) + 1
        node = np.arange(nodes)
        row, column = np.divmod(node, width)
        left, above = node[:-1][column[1:] > 0], node[: max(nodes - width, 0)]
        positions = np.column_stack([column, -row]).astype(float)
        graph = _graph(nodes, np.append(left, above), np.append(left + 1, above + width), positions)
        if nodes % width:
            note = f"The grid has {width} columns, and its last row is filled to {nodes % width}."
            return replace(graph, notes=(note,))
        return graph


class Geometric(RandomGraph):
    """Random points in the unit square, linked within the radius that gives the mean degree."""

    kind: Literal["geometric"] = "geometric"
    nodes: Nodes = 100
    degree: Annotated[float, Field(ge=1)] = 10.0
    largest_component: bool = True

    @model_validator(mode="after")
    def _enough_neighbors(self) -> Self:
        if self.degree > self.nodes - 1:
            raise ValueError(
                f"{self.nodes} nodes cannot have a mean degree of {self.degree:g}; "
                f"set degree to at most {self.nodes - 1}"
            )
        return self

    def _whole(self, seed: int) -> Graph:
        check_size("graph (lower nodes or degree)", links=self.nodes * self.degree)
        wanted = round(self.nodes * self.degree / 2)
        points = self._stream(seed).random((self.nodes, 2))
        tree = KDTree(points)
        # Nodes near the border have fewer neighbors, so the textbook radius is only a start.
        radius = 1.02 * math.sqrt(self.degree / (math.pi * self.nodes))
        while len(pairs := tree.query_pairs(radius, output_type="ndarray")) < wanted:
            radius *= 1.1
        lengths = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
        senders, receivers = pairs[np.argpartition(lengths, wanted - 1)[:wanted]].T
        return _graph(self.nodes, senders, receivers, points)


def _graph(
    nodes: int,
    senders: Ints,
    receivers: Ints,
    positions: Floats | None = None,
    directed: bool = False,
) -> Graph:
    labels = tuple(range(nodes))
    return Edges("graph", labels, senders, receivers, None, directed, positions=positions).graph()


def _draw_pairs(rng: np.random.Generator, first: Ints, counts: Ints, chance: float) -> Ints:
    """Link node i to each of `counts[i]` nodes from `first[i]` on. Returns [2, edges].

    Drawing the gaps between successes takes time in proportion to the edges, not to the pairs.
    """
    bounds = np.append(0, np.cumsum(counts))
    total, last = int(bounds[-1]), -1.0
    blocks = [np.empty(0)]
    while chance > 0 and last < total:
        # Summed as floats, exact below 2**53, because a tiny chance gives gaps that overflow.
        gaps = rng.geometric(chance, int((total - last) * chance) + 64)
        blocks.append(last + np.cumsum(gaps, dtype=float))
        last = blocks[-1][-1]
    drawn = np.concatenate(blocks)
    places = drawn[drawn < total].astype(np.int64)
    senders = np.searchsorted(bounds, places, side="right") - 1
    return np.stack([senders, first[senders] + places - bounds[senders]])
