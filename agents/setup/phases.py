"""The steps in which a model moves values."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from aggsim.simulator.base.arrays import Floats


class Phase(NamedTuple):
    """Values of so many floats go from the `holders` to the `receivers`, which then compute.

    A model has any number of diffusions. A readout to the sink may follow, and then a return.
    """

    # Counted from 0 through all phases. Only a diffusion has any.
    rounds: range
    width: int
    # None stands for every node. All others begin a diffusion with zeros.
    holders: Sequence[int] | None
    receivers: Sequence[int]
    # How many times `network.compute` a receiver takes.
    cnns: int
    kind: Literal["diffusion", "readout", "return"] = "diffusion"
    # Whether the receiver needs only the sum of the values.
    adds: bool = False

    def padded(self, x: Floats, nodes: int) -> Floats:
        """From the holders' signal to [samples, nodes, width]."""
        if self.holders is None:
            return x
        values = np.zeros((len(x), nodes, x.shape[2]))
        values[:, self.holders] = x
        return values


def diffusions(phases: Sequence[Phase]) -> list[Phase]:
    return [phase for phase in phases if phase.kind == "diffusion"]
