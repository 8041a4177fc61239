"""Links that follow the nodes' positions."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.leeway import LEEWAY
from aggsim.simulator.topology import Label, Topology

_MOST_LINKS = 20_000_000


class MovingTopology(Topology):
    """The links of one tick: between the nodes that are at most `radius` apart.

    Every ordered pair has a link number of its own, whether it is linked now or not. So a link's
    draws, queue, bursts and cuts do not depend on which other links there are.
    """

    moves = True

    def __init__(
        self, labels: Sequence[Label], radius: float, positions: Floats | None = None
    ) -> None:
        """With no `positions` it has no links, which is all that is known beforehand.

        A node whose position is NaN is not on the network.
        """
        self.radius, self.positions = radius, positions
        pairs = np.zeros((0, 2), np.int64) if positions is None else _within(positions, radius)
        super().__init__(labels, pairs.ravel(), pairs[:, ::-1].ravel())
        self.links = self.link_numbers(self.senders, self.receivers)

    def at(self, positions: Floats) -> "MovingTopology":
        return MovingTopology(self.labels, self.radius, positions)

    def link_numbers(self, senders: Ints, receivers: Ints) -> Ints:
        return receivers * self.nodes + senders

    @cached_property
    def reverse(self) -> Ints:
        return self.link_numbers(self.receivers, self.senders)


def _within(positions: Floats, radius: float) -> Ints:
    present = np.flatnonzero(~np.isnan(positions[:, 0]))
    tree, reach = KDTree(positions[present]), radius * LEEWAY
    if tree.n**2 > _MOST_LINKS and tree.count_neighbors(tree, reach) > _MOST_LINKS:
        raise InputError(f"graph.radius: it makes over {_MOST_LINKS:,} links; lower it")
    return present[tree.query_pairs(reach, output_type="ndarray")]
