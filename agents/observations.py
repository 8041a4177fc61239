"""What the agents let the experimenter see of one inference. They never read it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.topology import Label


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
    # By node.
    decisions: dict[int, Decision] = field(default_factory=dict)
    # By phase and node.
    registers: dict[tuple[int, int], Register] = field(default_factory=dict)
    # By node, whose messages it used, where those are kept apart.
    heard: dict[int, Collection[Label]] = field(default_factory=dict)

    def decide(self, node: int, decision: Decision) -> None:
        """A node that restarts cannot take its first decision back."""
        self.decisions.setdefault(node, decision)
