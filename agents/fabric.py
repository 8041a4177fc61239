"""A model is written once, as an async function over a fabric, and moves no values itself.

The model says what to compute. The fabric says how values travel: over the bus, by matrix
products, or through drawn losses. Only the fabric of one node ever suspends.

A signal is [samples, nodes, width], with a row for each node that holds a value in its phase, and
registers are [samples, nodes, width, q]. On one node that is a single row, or None. Phases are
given by their number in the schedule.
"""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from aggsim.protocols.fill import FILLS, FillRule
from aggsim.simulator.base.arrays import Floats, Ints, Mask

S = TypeVar("S")
Layer = Callable[[Tensor], Tensor]
# What takes the place of values that never come. It broadcasts to one sample of them.
StandIn = Floats | float


class Fabric(Protocol[S]):
    async def diffuse(self, phase: int, x: S, stand_in: StandIn) -> S:
        """The registers [x, Sx, ..., S^(q-1) x] of the phase's receivers, in q - 1 rounds."""

    async def read_out(self, phase: int, x: S, stand_in: StandIn) -> S:
        """The signal, carried to the sink."""

    async def compute(self, phase: int, layer: Layer, x: S) -> S:
        """`layer(x)` at the phase's receivers, which takes their compute time."""


class Lasting(Fabric[S], Protocol[S]):
    """A fabric that can run a stream."""

    def keep(self, old: Floats, new: Floats) -> Floats:
        """What to remember for the next tick: `new`, at the nodes that have got here in time."""


class Roundabout(Fabric[S], Protocol[S]):
    """A fabric that also leads back from the sink."""

    async def send_back(self, phase: int, x: S) -> S:
        """Each node's row of the sink's signal, carried to that node."""


class Passed(NamedTuple):
    """One round, before the fill rule. A fabric's `pass_on(phase, x)` gives it for a tensor."""

    # As it came off the wire: [samples, nodes, width], or on one node a row for each neighbor.
    sent: Tensor
    # [samples, links], if any did not come.
    arrived: Mask | None = None
    fill: FillRule = FILLS["zero"]
    # Whether held values last into the next tick.
    lasts: bool = False


class Inbox(NamedTuple):
    """The messages of one round, kept apart: those for the first node, then the second's, ..."""

    # [messages, width], and [nodes].
    rows: Floats
    counts: Ints

    def to_each(self, by_node: Floats) -> Floats:
        """For each message, its receiver's row."""
        return by_node.repeat(self.counts, axis=0)

    def sum(self, by_message: Floats) -> Floats:
        """For each node, the sum over its messages."""
        if len(self.counts) == 1:
            return np.add.reduce(by_message, keepdims=True)
        sums, some = np.zeros((len(self.counts), by_message.shape[1])), self.counts > 0
        sums[some] = np.add.reduceat(by_message, (self.counts.cumsum() - self.counts)[some])
        return sums

    def mean(self, by_message: Floats) -> Floats:
        """Zero for a node that has heard nobody."""
        return self.sum(by_message) / np.maximum(self.counts, 1)[:, None]


class Hearing(Protocol):
    """A fabric for a formula that looks at each message. It takes one sample at a time."""

    async def gather(self, phase: int, x: Floats) -> Inbox:
        """What each node has heard of the others' rows, in the phase's one round."""

    async def compute(self, phase: int, layer: Layer, x: Any) -> Any: ...

    def keep(self, old: Floats, new: Floats) -> Floats: ...


class Program(Protocol):
    async def run(self, fabric: Any, x: S) -> S: ...

    def anew(self) -> "Program":
        """The same, remembering nothing of earlier ticks."""


class Model(Protocol):
    """What an engine runs."""

    @property
    def spans(self) -> Tensor:
        """[rounds + 1, 2]: the lowest and highest value of each round, and of the readout."""

    def program(self, node: int | None = None) -> Program:
        """The formula with all the weights, or with those of one node alone."""


class Step(NamedTuple):
    """A program's share of one phase."""

    layer: Layer
    stand_in: StandIn = 0.0


def _elsewhere(x: Tensor) -> Tensor:
    raise RuntimeError("a node was asked to run another's layer, which is a bug in aggsim")


# The step of a node that receives nothing in a phase.
ELSEWHERE = Step(_elsewhere)


def at_once(running: Coroutine[Any, Any, S]) -> S:
    """The result of a program on a fabric that never suspends. Autograd sees all of it."""
    try:
        running.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("this fabric suspends, so it needs a clock")


@dataclass(frozen=True)
class ArrayLayer:
    """A layer in NumPy. On one node's few values, that is several times as fast as torch."""

    function: Callable[[Floats], Floats]

    def __call__(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.function(x.numpy()))


def on_arrays(layer: Layer, x: Floats) -> Floats:
    if type(layer) is ArrayLayer:
        return layer.function(x)
    with torch.inference_mode():
        return layer(torch.from_numpy(x)).double().numpy()
