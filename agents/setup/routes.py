"""Routes to the sink, and which links can matter to a register."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.topology import Wiring

# Keeps the cost of a dead link finite: it is still a route, if there is no other.
_LEAST_DELIVERY = 1e-6


def hops_to(wiring: Wiring, targets: Sequence[int], costs: Floats | None = None) -> Floats:
    """Each node's distance along links to the nearest target; infinite if there is no way."""
    costs = np.ones(len(wiring.links)) if costs is None else costs
    backward = csr_array((costs, (wiring.receivers, wiring.senders)), (wiring.nodes, wiring.nodes))
    return dijkstra(backward, indices=list(targets), min_only=True)


def routes_to(wiring: Wiring, sink: int, loss: Floats) -> tuple[Ints, Floats]:
    """Each node's next hop (or -1) and number of hops (or infinity) on its way to the sink.

    A route takes the fewest expected transmissions, which on like links is the fewest hops.
    """
    senders, receivers = wiring.senders, wiring.receivers
    costs = 1 / np.maximum(1 - loss[wiring.links], _LEAST_DELIVERY)
    total = hops_to(wiring, [sink], costs)
    best = np.isfinite(total[senders]) & (total[receivers] + costs <= total[senders] * (1 + 1e-12))
    # Links are sorted by receiver, so of equal routes the lowest neighbor comes first.
    routed, first = np.unique(senders[best], return_index=True)
    steps = np.full(wiring.nodes, -1)
    steps[routed] = receivers[best][first]
    return steps, hops_to(wiring.only(steps[senders] == receivers), [sink])


def prune(
    wiring: Wiring, rounds: int, selected: Sequence[int], holders: Sequence[int] | None, keeps: Mask
) -> list[Wiring]:
    """For each round of a stage, the links whose message can change a register.

    The receiver must be able to reach a selected node in the rounds left, and the sender must
    hold more than zero padding. `holders` begin with a value (None: all do). A node in `keeps`
    may hold one in the round after it held one, without hearing anything.
    """
    distance = hops_to(wiring, selected)
    holding = np.zeros(wiring.nodes, bool)
    holding[slice(None) if holders is None else list(holders)] = True
    wirings = []
    for left in reversed(range(rounds)):
        carries = holding[wiring.senders]
        wirings.append(wiring.only(carries & (distance[wiring.receivers] <= left)))
        if holders is not None:
            holding = holding & keeps
            holding[wiring.receivers[carries]] = True
    return wirings
