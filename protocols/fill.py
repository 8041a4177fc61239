"""What stands in for a neighbor's value that did not come."""

from typing import ClassVar

import numpy as np

from aggsim.simulator.base.arrays import Floats, Mask


class FillRule:
    """How a node's weighted sum treats the values that did not arrive.

    The agents, the batch engine and training share it. Override `gain` where one factor on the
    whole sum is enough, or else `weights`.
    """

    # Whether a missing value is replaced by that neighbor's last one, not by zero.
    holds: ClassVar[bool] = False
    # Whether it is replaced by the receiver's own value.
    takes_own: ClassVar[bool] = False

    def gain(self, total: Floats, received: Floats) -> Floats:
        """The factor on a node's sum, from the total and the received weight of its neighbors."""
        return np.ones_like(received)

    def weights(self, weights: Floats, arrived: Mask) -> Floats:
        """The weights to use for one node's neighbors, when some of their values are missing."""
        return weights * self.gain(weights.sum(), weights @ arrived)


class Zero(FillRule):
    """A missing value counts as zero."""


class Hold(FillRule):
    """A missing value counts as the last one from that neighbor in its `Plan.slot`."""

    holds = True


class Own(FillRule):
    """A missing value counts as the receiver's own."""

    takes_own = True


class Renormalize(FillRule):
    """Scale the sum by the total weight over the weight that arrived. Zero if nothing arrived."""

    def gain(self, total: Floats, received: Floats) -> Floats:
        return total / np.where(received == 0, np.inf, received)


FILLS: dict[str, FillRule] = {
    "renormalize": Renormalize(),
    "zero": Zero(),
    "hold": Hold(),
    "own": Own(),
}
