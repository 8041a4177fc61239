"""Selection that covers the graph: its center, then always the node farthest from those chosen."""

import numpy as np
from scipy.sparse import csgraph

from aggsim.simulator.base.arrays import Floats, Mask, Sparse
from aggsim.simulator.base.errors import InputError

# Proving a node central can take a search from every node (on a ring, say), so the hunt stops
# after visiting this many nodes and links, though not before it has tried a few candidates.
_CENTER_VISITS = 20_000_000
_FEWEST_CANDIDATES = 8


def farthest_first(adjacency: Sparse, count: int) -> list[int]:
    """Distances are hops toward the chosen node. Ties go to the lowest index."""
    members = np.flatnonzero(in_largest_component(adjacency))
    if count > len(members):
        raise InputError(
            f"model.selection: 'spread' stays among nodes that can all reach each other, and the "
            f"largest such group has {len(members)}, fewer than the {count} to select"
        )
    forward = adjacency[members][:, members]
    forward.data = np.ones(forward.nnz)
    backward = forward.T.tocsr()
    chosen = [_center(forward, backward)]
    distance = _hops(backward, chosen[0])
    while len(chosen) < count:
        farthest = int(distance.argmax())
        chosen.append(farthest)
        distance = np.minimum(distance, _hops(backward, farthest, distance[farthest]))
    return members[chosen].tolist()


def in_largest_component(adjacency: Sparse) -> Mask:
    """The nodes of the largest strongly connected component; of equals, the earliest node's."""
    _, component = csgraph.connected_components(adjacency, connection="strong")
    sizes = np.bincount(component)[component]
    return component == component[sizes.argmax()]


def _center(forward: Sparse, backward: Sparse) -> int:
    """The node with the least eccentricity, found by bounding (Takes and Kosters, 2013)."""
    nodes = forward.shape[0]
    at_least = np.zeros(nodes)
    measured = np.full(nodes, np.inf)
    for _ in range(max(_FEWEST_CANDIDATES, _CENTER_VISITS // (2 * (nodes + forward.nnz)))):
        candidate = int(at_least.argmin())
        if measured[candidate] == at_least[candidate]:
            return candidate
        inward = _hops(backward, candidate)
        measured[candidate] = at_least[candidate] = inward.max()
        # Every node is at least as eccentric as it is far from this outlier.
        at_least = np.maximum(at_least, _hops(forward, int(inward.argmax())))
    return int(measured.argmin())


def _hops(links: Sparse, start: int, limit: float = np.inf) -> Floats:
    return csgraph.dijkstra(links, indices=[start], limit=limit)[0]
