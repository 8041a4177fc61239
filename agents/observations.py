"""What the agents let the experimenter see of an inference: registers, rounds and outputs."""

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
    """A node's output."""

    logits: Floats
    time_ns: int
    readout_complete: bool


class Exchange(NamedTuple):
    """One node's round: what it sent, and the rows that it got. Some may be from a tick ago."""

    sent: Floats
    senders: Collection[Label]
    rows: Floats
    late: Collection[Label]


@dataclass
class Observations:
    """What the agents record of one inference, for the results. They never read it back."""

    # By node.
    decisions: dict[int, Decision] = field(default_factory=dict)
    # By phase and node.
    registers: dict[tuple[int, int], Register] = field(default_factory=dict)
    # By node, whose messages it used, where nodes move.
    heard: dict[int, Collection[Label]] = field(default_factory=dict)
    # By a tick's round and by node, if they are asked for.
    exchanges: dict[tuple[int, int], Exchange] | None = None
    # By phase and node, the registers that were begun, finished or not. Only with `exchanges`.
    begun: dict[tuple[int, int], Register] = field(default_factory=dict)

    def decide(self, node: int, decision: Decision) -> None:
        """Record a node's decision. Only its first counts, should it restart and decide again."""
        self.decisions.setdefault(node, decision)
