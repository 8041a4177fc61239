"""Routes to the sink."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.topology import Wiring

# Keeps the cost of a dead link finite: it is still a route, if there is no other.
_LEAST_DELIVERY = 1e-6


def hops_to(wiring: Wiring, targets: Sequence[int], costs: Floats | None = None) -> Floats:
    """Each node's distance along links to the nearest target; infinite if there is no way."""
    costs = np.ones(len(wiring.links)) if costs is None else costs
    backward = csr_array((costs, (wiring.receivers, wiring.senders)), (wiring.nodes, wiring.nodes))
    return dijkstra(backward, indices=list(targets), min_only=True)


def pieces_and_roots(wiring: Wiring, first: Sequence[int]) -> tuple[Ints, list[int]]:
    """Each node's piece of the graph that these links make, and a root in each piece.

    That is one of the nodes that come `first`, or else the piece's best linked node.
    """
    nodes = wiring.nodes
    links = csr_array(
        (np.ones(len(wiring.links)), (wiring.senders, wiring.receivers)), (nodes, nodes)
    )
    pieces = connected_components(links)[1].astype(np.int64)
    order = np.concatenate([first, np.argsort(-wiring.out_degrees, kind="stable")])
    return pieces, order[np.sort(np.unique(pieces[order], return_index=True)[1])].tolist()


def _transmissions(loss: Floats) -> Floats:
    """How many are to be expected until one gets through."""
    return 1 / np.maximum(1 - loss, _LEAST_DELIVERY)


class Routes:
    """Each node's `next_hop` (or -1) and `distance` in hops (or infinity) on its way to a sink.

    A route takes the fewest expected transmissions, which on like links is the fewest hops. There
    is one sink, except where each piece of a graph collects its own readings.
    """

    def __init__(self, wiring: Wiring, sinks: Sequence[int], loss: Floats) -> None:
        senders, receivers = wiring.senders, wiring.receivers
        costs = _transmissions(loss[wiring.links])
        total = hops_to(wiring, sinks, costs)
        best = total[receivers] + costs <= total[senders] * (1 + 1e-12)
        best &= np.isfinite(total[senders])
        # Links are sorted by receiver, so of equal routes the lowest neighbor comes first.
        routed, first = np.unique(senders[best], return_index=True)
        self.sinks, self._wiring = sinks, wiring
        self._loss, self._total = loss, total
        self.next_hop: Ints = np.full(wiring.nodes, -1)
        self.next_hop[routed] = receivers[best][first]
        self.distance = hops_to(wiring.only(self.next_hop[senders] == receivers), sinks)

    def path(self, origin: int) -> list[int]:
        """The nodes from an origin to its sink, both included."""
        nodes = [origin]
        while self.next_hop[nodes[-1]] >= 0:
            nodes.append(self.next_hop.item(nodes[-1]))
        return nodes

    def detours(self, node: int) -> list[int]:
        """The neighbors that are no farther from a sink, and can do without the node's next hop.

        The cheapest come first. If the next hop is the sink, only the link to it is avoided.
        """
        relay = self.next_hop.item(node)
        avoided = {node} if relay in self.sinks else {node, relay}
        others = [
            other
            for other in self._wiring.outward[node]
            if other != relay
            and self.distance[other] <= self.distance[node]
            and avoided.isdisjoint(path := self.path(other))
            and path[-1] == self.path(node)[-1]
        ]
        links = [self._wiring.outward[node][other] for other in others]
        costs = _transmissions(self._loss[links]) + self._total[others]
        return [others[k] for k in np.argsort(costs, kind="stable")] if relay >= 0 else []
