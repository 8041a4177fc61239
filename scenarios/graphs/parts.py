"""The components of a graph, and keeping only some of its nodes or links."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from aggsim.agents.selection.farthest_first import in_largest_component
from aggsim.scenarios.files.labels import counted, some
from aggsim.scenarios.graphs.graph import Graph
from aggsim.simulator.base.arrays import Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.links.delivery_trace import DeliveryTrace


def ends(graph: Graph) -> tuple[Ints, Ints]:
    """The sender and the receiver of each entry of `adjacency.data`."""
    senders = np.repeat(np.arange(graph.nodes), np.diff(graph.adjacency.indptr))
    return senders, graph.adjacency.indices.astype(np.int64)


def components(graph: Graph, connection: Literal["strong", "weak"] = "strong") -> Ints:
    """Each node's component. In a strong one, every node can reach every other along the links."""
    return connected_components(graph.adjacency, connection=connection)[1].astype(np.int64)


def isolated(graph: Graph) -> Mask:
    senders, receivers = ends(graph)
    alone = np.ones(graph.nodes, dtype=bool)
    alone[senders[senders != receivers]] = alone[receivers[senders != receivers]] = False
    return alone


def one_way(graph: Graph) -> Mask:
    """Which entries of `adjacency.data` have no link leading back."""
    if not graph.directed:
        return np.zeros(graph.adjacency.nnz, dtype=bool)
    senders, receivers = ends(graph)
    return ~np.isin(receivers * graph.nodes + senders, senders * graph.nodes + receivers)


def two_way_links(graph: Graph) -> Graph:
    dropped = one_way(graph)
    if not dropped.any():
        return graph
    kept = _keep(graph, np.ones(graph.nodes, dtype=bool), ~dropped)
    if not kept.links:
        raise InputError("graph.two_way: no link has one leading back, so none would be left")
    return _noted(kept, f"Dropped {counted(int(dropped.sum()), 'one-way link')}.")


def largest_component(graph: Graph) -> Graph:
    inside = in_largest_component(graph.adjacency)
    if inside.all():
        return graph
    if inside.sum() == 1:
        raise InputError(
            "graph.largest_component: no two nodes can reach each other in both directions, "
            "so a single node would be left"
        )
    senders, receivers = ends(graph)
    kept = _keep(graph, inside, inside[senders] & inside[receivers])
    dropped = [graph.labels[node] for node in np.flatnonzero(~inside)[:4]]
    return _noted(
        kept,
        f"Kept the largest {_component(graph)}: dropped "
        f"{counted(graph.nodes - kept.nodes, 'node')} ({some(dropped)}) "
        f"and {counted(graph.links - kept.links, 'link')}.",
    )


def noting_components(graph: Graph) -> Graph:
    """The graph, with a note on anything that keeps one node from hearing of another."""
    alone = np.flatnonzero(isolated(graph))
    if len(alone):
        labels = some([graph.labels[node] for node in alone[:4]])
        graph = _noted(graph, f"Kept {counted(len(alone), 'isolated node')} ({labels}).")
    sizes = np.bincount(components(graph))
    if len(sizes) == graph.nodes:
        return _noted(graph, "The graph has no cycle: no two nodes can reach each other both ways.")
    if len(sizes) > 1:
        graph = _noted(
            graph,
            f"The graph has {counted(len(sizes), _component(graph))}; graph.largest_component = "
            f"true keeps only the largest, with {sizes.max():,} of the {graph.nodes:,} nodes.",
        )
    return graph


def _component(graph: Graph) -> str:
    return "strongly connected component" if graph.directed else "component"


def _noted(graph: Graph, note: str) -> Graph:
    return replace(graph, notes=(*graph.notes, note))


def _keep(graph: Graph, nodes: Mask, entries: Mask) -> Graph:
    renumbered, count = np.cumsum(nodes) - 1, int(nodes.sum())
    senders, receivers = (renumbered[end[entries]] for end in ends(graph))
    starts = np.searchsorted(senders, np.arange(count + 1))
    communities, trace = graph.communities, graph.trace
    if communities is not None:
        communities = np.unique(communities[nodes], return_inverse=True)[1]
    if trace is not None:
        rows = nodes[trace.senders] & nodes[trace.receivers]
        trace = DeliveryTrace(
            renumbered[trace.senders[rows]],
            renumbered[trace.receivers[rows]],
            trace.channels[rows],
            trace.times_s[rows],
            trace.ratios[rows],
            trace.stop_s,
        )
    return replace(
        graph,
        labels=tuple(graph.labels[node] for node in np.flatnonzero(nodes).tolist()),
        adjacency=csr_array((graph.adjacency.data[entries], receivers, starts), (count, count)),
        positions=None if graph.positions is None else graph.positions[nodes],
        meters=None if graph.meters is None else graph.meters[nodes],
        communities=communities,
        link_values={name: values[entries] for name, values in graph.link_values.items()},
        trace=trace,
        original_labels=graph.original_labels or graph.labels,
    )
