"""The graph as the rest of aggsim sees it, wherever it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from aggsim.scenarios.graphs.motion import Motion
from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.links.delivery_trace import DeliveryTrace
from aggsim.simulator.topology import Label


@dataclass(frozen=True, eq=False)
class Graph:
    """`adjacency[i, j]` is the weight of the edge from node i to node j, and is never zero.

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
    # Where the nodes move. All else is then as it stands at the start.
    motion: Motion | None = None

    @property
    def nodes(self) -> int:
        return len(self.labels)

    @property
    def links(self) -> int:
        """Ordered pairs of distinct neighbors."""
        return self.adjacency.nnz - int(np.count_nonzero(self.adjacency.diagonal()))
