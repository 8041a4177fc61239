"""Routes to the sink, and which links can matter to a register."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from aggsim.simulator.arrays import Floats, Ints, Mask
from aggsim.simulator.topology import Wiring


def hops_to(wiring: Wiring, targets: Sequence[int]) -> Floats:
    """Each node's distance along links to the nearest target; infinite if there is no way."""
    shape = wiring.nodes, wiring.nodes
    backward = csr_array((np.ones(len(wiring.links)), (wiring.receivers, wiring.senders)), shape)
    return dijkstra(backward, indices=list(targets), unweighted=True, min_only=True)


def next_hops(wiring: Wiring, distance: Floats, loss: Floats) -> Ints:
    """Each node's first step on a shortest route, or -1. Of equals, the least lossy link wins."""
    senders, receivers = wiring.senders, wiring.receivers
    closer = np.isfinite(distance[senders]) & (distance[receivers] == distance[senders] - 1)
    senders, receivers = senders[closer], receivers[closer]
    order = np.lexsort((receivers, loss[wiring.links[closer]], senders))
    routed, best = np.unique(senders[order], return_index=True)
    steps = np.full(wiring.nodes, -1)
    steps[routed] = receivers[order[best]]
    return steps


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
