"""What the agents let the experimenter see of one inference. They never read it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from aggsim.simulator.base.arrays import Floats


class Register(NamedTuple):
    """A node's register [width, q], and when each entry came."""

    values: Floats
    times_ns: list[int]


class Decision(NamedTuple):
    logits: Floats
    time_ns: int
    readout_complete: bool


@dataclass
class Observations:
    decision: Decision | None = None
    # By phase and node.
    registers: dict[tuple[int, int], Register] = field(default_factory=dict)

    def decide(self, decision: Decision) -> None:
        """A sink that restarts cannot take its first decision back."""
        self.decision = self.decision or decision
