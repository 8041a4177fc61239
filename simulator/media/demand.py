"""What an inference will ask of the medium, for one that plans beforehand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from aggsim.simulator.base.arrays import Floats, Ints, Mask


class RoundDemand(NamedTuple):
    """Each node sends so many `messages`, of at most `size` bytes. Then some compute."""

    messages: int
    size: int
    compute_ns: int


class Hop(NamedTuple):
    """The messages between a node and its parent on the way to a sink, by their bytes at most."""

    parent: int
    depth: int
    up: Sequence[int]
    down: Sequence[int]


@dataclass(frozen=True)
class Demand:
    # None if nobody can tell what the protocol will send. The rest is then of no use.
    rounds: Sequence[RoundDemand] | None = None
    # A round may take this long at a node, whenever its messages come.
    round_ns: int = 0
    # By node.
    hops: Mapping[int, Hop] = field(default_factory=dict)
    # Computing before the first round, and at a sink before outputs go back.
    first_compute_ns: int = 0
    sink_compute_ns: int = 0
    # By how much the protocol may put off a send.
    spread_ns: int = 0
    period_ns: int | None = None


class TimeTree(NamedTuple):
    """From whom each node has its time, for a medium that must keep its nodes in step."""

    # By node: its parent, or -1 for a root; and its hops to that root.
    parents: Ints
    depths: Floats
    # By node, the chance that a frame reaches its parent, and that one comes back.
    there: Floats
    back: Floats
    # Whether a tick's own messages bring it word from its parent.
    in_touch: Mask
    period_s: float
