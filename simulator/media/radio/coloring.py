"""Slots in which no two transmissions can meet."""

from functools import lru_cache
from itertools import count

from aggsim.simulator.topology import Topology


@lru_cache(maxsize=1)  # every inference of a run asks again
def two_hop_coloring(topology: Topology) -> list[int]:
    """Colors from 0 that differ between nodes one or two hops apart, whichever way links point.

    Greedy, by falling degree. It tracks the colors around each node rather than squaring the
    graph, which a hub would make quadratic in memory. Nodes that move may all meet.
    """
    if topology.moves:
        return [*range(topology.nodes)]
    around = [
        {node, *senders, *topology.outward[node]}
        for node, (senders, _, _) in enumerate(topology.inward)
    ]
    seen_at: list[set[int]] = [set() for _ in around]
    colors = [0] * topology.nodes
    for node in sorted(range(topology.nodes), key=lambda node: -len(around[node])):
        taken = set().union(*(seen_at[other] for other in around[node]))
        colors[node] = next(color for color in count() if color not in taken)
        for other in around[node]:
            seen_at[other].add(colors[node])
    return colors
