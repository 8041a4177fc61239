"""The graph as the rest of aggsim sees it, wherever it came from."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from aggsim.agents.selection import in_largest_component
from aggsim.scenarios.files.labels import counted, some
from aggsim.simulator.base.arrays import Floats, Ints, Mask, Sparse
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Settings
from aggsim.simulator.links import DeliveryTrace
from aggsim.simulator.topology import Label

# How large a graph may be. Sizes are checked before memory is taken for them.

MAX_NODES = 5_000_000
MAX_LINKS = 20_000_000


def check_size(where: object, nodes: float = 0, links: float = 0) -> None:
    for size, limit, noun in (nodes, MAX_NODES, "nodes"), (links, MAX_LINKS, "links"):
        if size > limit:
            raise InputError(f"{where}: {round(size):,} {noun} are over the limit of {limit:,}")


_MOST_PLACES = 10**8
_SLACK_S = 1e-6

# Rising times in seconds, and a node's place at each: [times, 2 or 3] in meters.
Track = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class Motion:
    """How nodes move: by their `tracks`, or else by a world. Those within `radius` are linked."""

    radius: float
    tracks: Sequence[Track] = ()
    # When the recording begins and ends, and whether those times count from 1970.
    span_s: tuple[float, float] = (0.0, 0.0)
    dated: bool = False
    # Whether a node is on the network also before its first record, and after its last.
    stays: bool = False

    def times_of(self, ticks: Ints, period_s: float, dates_s: Floats | None = None) -> Floats:
        """The times of these ticks in the recording: by date if both have dates, else by period."""
        if self.dated and dates_s is not None:
            return dates_s[ticks]
        return self.span_s[0] + ticks * period_s

    def at(self, times_s: Floats) -> Floats:
        """The nodes' positions as [times, nodes, 2 or 3], interpolated linearly between records."""
        first, last = self.span_s
        if times_s.min() < first - _SLACK_S or times_s.max() > last + _SLACK_S:
            unit = "" if self.dated else "; if its times are not in seconds, set graph.time_unit"
            raise InputError(
                f"graph.path: the motion lasts {last - first:g} s, but the task's ticks lie from "
                f"{times_s.min() - first:g} to {times_s.max() - first:g} s after its start; record "
                f"more, or use fewer ticks or a shorter task.period{unit}"
            )
        self._check_size(times_s)
        paths = [[np.interp(times_s, t, axis) for axis in places.T] for t, places in self.tracks]
        return np.ascontiguousarray(np.transpose(paths, (2, 0, 1)))

    def away(self, times_s: Floats) -> Mask:
        """[times, nodes]: whether a node has not yet entered, or has left.

        A node with a single record is fixed, and never away.
        """
        self._check_size(times_s)
        firsts, lasts = np.array([times[[0, -1]] for times, _ in self.tracks]).T
        is_outside = (times_s[:, None] < firsts - _SLACK_S) | (times_s[:, None] > lasts + _SLACK_S)
        return np.asarray(is_outside & (firsts < lasts) & (not self.stays))

    def on_network(self, times_s: Floats) -> Floats:
        """The positions that `at` gives, with NaN for a node that is away."""
        return np.where(self.away(times_s)[..., None], np.nan, self.at(times_s))

    def _check_size(self, times_s: Floats) -> None:
        if len(times_s) * len(self.tracks) > _MOST_PLACES:
            raise InputError(f"task: nodes that move allow {_MOST_PLACES:,} ticks times nodes")


@dataclass(frozen=True, eq=False)
class Graph:
    """Labeled nodes and weighted edges. `adjacency[i, j]` is from i to j, and is never zero.

    The matrix is in canonical form (sorted, no repeats). An undirected edge is stored both
    ways, and a self-loop on the diagonal.
    """

    labels: tuple[Label, ...]
    adjacency: Sparse
    directed: bool = False
    # False where the source named no nodes, and `labels` are just their positions.
    labeled: bool = True
    # [N, 2], for drawing.
    positions: Floats | None = None
    # Each node's planted community, numbered from 0.
    communities: Ints | None = None
    # "latency" (s), "loss" or "bandwidth" (bit/s), aligned with `adjacency.data`; NaN if not given.
    link_values: Mapping[str, Floats] = field(default_factory=dict)
    trace: DeliveryTrace | None = None
    # What the user should know about how the graph was read or changed.
    notes: tuple[str, ...] = ()
    # False where a file named the nodes, so that a user cannot be expected to know their order.
    ordered: bool = True
    # The labels before any nodes were dropped, which is what a user's signals follow.
    original_labels: tuple[Label, ...] | None = None
    # [N, 2 or 3], where the graph was made from a file of positions, which count as meters.
    meters: Floats | None = None
    # How the nodes move, if they do. The other fields then describe the start.
    motion: Motion | None = None

    @property
    def nodes(self) -> int:
        return len(self.labels)

    @property
    def links(self) -> int:
        """Ordered pairs of distinct neighbors."""
        return self.adjacency.nnz - int(np.count_nonzero(self.adjacency.diagonal()))


# The components of a graph, and keeping only some of its nodes or links.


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
    """The graph, with notes on isolated nodes and separate components."""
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


class GraphSource(Settings):
    """The keys that every kind of graph has."""

    # Keep only the largest component. For a directed graph, it is the strongly connected one.
    largest_component: bool = False
    # Keep only links whose reverse exists, which acknowledgments need.
    two_way: bool = False

    def build(self, seed: int) -> Graph:
        return self._trimmed(self._whole(seed))

    @abstractmethod
    def _whole(self, seed: int) -> Graph: ...

    def _trimmed(self, graph: Graph) -> Graph:
        if self.two_way:
            graph = two_way_links(graph)
        if self.largest_component:
            return largest_component(graph)
        return noting_components(graph)
