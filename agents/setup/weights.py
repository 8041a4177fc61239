"""S, link by link, and the links that each round uses."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from aggsim.agents.fabric import Phase
from aggsim.agents.messages import InLinks
from aggsim.agents.setup.routes import hops_to
from aggsim.simulator.base.arrays import Floats, Mask, Sparse
from aggsim.simulator.moving_topology import MovingTopology
from aggsim.simulator.topology import Topology, Wiring

# The shifts that a node can apply from what it hears alone, and whether each takes the mean.
TAKES_MEAN = {"neighbor-mean": True, "random-walk": True, "adjacency": False}


class RoundLinks(NamedTuple):
    """The links in use, and their weights in S."""

    wiring: Wiring
    weights: Floats


class LinkWeights:
    """Where links move there are none beforehand, and only `takes_mean` says how to weigh."""

    def __init__(self, shift: Sparse, topology: Topology, takes_mean: bool = False) -> None:
        self.shift, self.topology, self.takes_mean = shift, topology, takes_mean
        receivers, nodes = topology.receivers, topology.nodes
        # In the topology's order.
        self.by_link: Floats = shift[receivers, topology.senders] if len(receivers) else np.zeros(0)
        # By node: its own weight, the sum of its neighbors', and whether those differ in sign.
        self.own: Floats = shift.diagonal()
        self.totals: Floats = np.bincount(receivers, self.by_link, nodes).astype(float)
        positive, negative = (
            np.bincount(receivers[side], minlength=nodes) > 0
            for side in (self.by_link > 0, self.by_link < 0)
        )
        self.mixed: Mask = positive & negative

    @property
    def motion(self) -> MovingTopology | None:
        return self.topology if isinstance(self.topology, MovingTopology) else None

    @cached_property
    def links(self) -> InLinks:
        topology = self.topology
        return InLinks(topology.senders, topology.receivers, self.by_link, self.own, self.shift)

    def whole_rounds(self, diffusions: Sequence[Phase]) -> list[RoundLinks]:
        return [RoundLinks(self.topology, self.by_link)] * sum(len(p.rounds) for p in diffusions)

    def pruned_rounds(self, diffusions: Sequence[Phase], holds: bool) -> list[RoundLinks]:
        """Under a fill rule that `holds`, a receiver may use a value that its sender has lost."""
        keeps = (self.own != 0) | holds
        wirings = (w for phase in diffusions for w in _prune(self.topology, phase, keeps))
        return [RoundLinks(wiring, self.by_link[wiring.links]) for wiring in wirings]


def _prune(wiring: Wiring, phase: Phase, keeps: Mask) -> Iterator[Wiring]:
    """For each round, the links whose message can change a register.

    The receiver must be able to reach one of the phase's in the rounds left, and the sender must
    hold more than zero padding. A node in `keeps` may hold a value in the round after it held one,
    without hearing anything.
    """
    distance = hops_to(wiring, phase.receivers)
    holding = np.zeros(wiring.nodes, bool)
    holding[slice(None) if phase.holders is None else list(phase.holders)] = True
    for left in reversed(range(len(phase.rounds))):
        carries = holding[wiring.senders]
        yield wiring.only(carries & (distance[wiring.receivers] <= left))
        if phase.holders is not None:
            holding = holding & keeps
            holding[wiring.receivers[carries]] = True
