"""A summary of a graph as aggsim has read it, for `aggsim graph` and `describe_graph`."""

import os
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from aggsim.scenarios.graphs.graph import Graph, components, ends, isolated, one_way
from aggsim.scenarios.graphs.moving import RecordedMotion
from aggsim.scenarios.graphs.settings import FileGraph, PythonGraph
from aggsim.simulator.base.settings import validate
from aggsim.simulator.topology import Label


class GraphDescription(BaseModel):
    """What `aggsim graph` prints."""

    model_config = ConfigDict(frozen=True)

    format: str
    nodes: int
    # Ordered pairs of distinct neighbors.
    links: int
    directed: bool
    # Strongly connected ones, if the graph is directed.
    components: int
    largest_component: int
    isolated_nodes: int
    self_loops: int
    one_way_links: int
    # How many nodes one node hears, at the least and the most.
    degree_range: tuple[int, int]
    weight_range: tuple[float, float]
    labeled: bool
    first_labels: tuple[Label, ...]
    positions: bool
    communities: int | None
    # The range of each of latency (s), loss and bandwidth (bit/s) that the graph gives.
    link_values: dict[str, tuple[float, float]]
    trace_rows: int | None
    notes: tuple[str, ...]

    @classmethod
    def of(cls, graph: Graph, format: str) -> Self:
        senders, receivers = ends(graph)
        degrees = np.bincount(receivers[senders != receivers], minlength=graph.nodes)
        sizes = np.bincount(components(graph))
        weights = graph.adjacency.data if graph.adjacency.nnz else np.ones(1)
        return cls(
            format=format,
            nodes=graph.nodes,
            links=graph.links,
            directed=graph.directed,
            components=len(sizes),
            largest_component=sizes.max(),
            isolated_nodes=isolated(graph).sum(),
            self_loops=len(senders) - graph.links,
            one_way_links=one_way(graph).sum(),
            degree_range=(degrees.min(), degrees.max()),
            weight_range=(weights.min(), weights.max()),
            labeled=graph.labeled,
            first_labels=graph.labels[:5],
            positions=graph.positions is not None,
            communities=None if graph.communities is None else graph.communities.max() + 1,
            link_values={
                name: (np.nanmin(values), np.nanmax(values))
                for name, values in sorted(graph.link_values.items())
                if not np.isnan(values).all()
            },
            trace_rows=None if graph.trace is None else len(graph.trace.ratios),
            notes=graph.notes,
        )


def load_graph(source: object, /, **keys: object) -> tuple[str, Graph]:
    """The name of the source's format, and its graph. `keys` are those of `[graph]`."""
    if isinstance(source, str | os.PathLike):
        if keys.get("kind") == "motion":
            motion = validate(RecordedMotion, keys | {"path": os.fspath(source)}, "graph")
            return "motion, as it stands at the start", motion.build(0)
        return validate(FileGraph, keys | {"path": os.fspath(source)}, "graph").read()
    return type(source).__name__, validate(PythonGraph, keys, "graph").adopt(source)


def describe_graph(source: object, /, **keys: object) -> GraphDescription:
    """Describe a graph file, a networkx graph or an adjacency matrix, as a run would see it.

    `keys` are those of a scenario's `[graph]` table, such as `radius=6.2` or `directed=True`.
    """
    format, graph = load_graph(source, **keys)
    return GraphDescription.of(graph, format)
