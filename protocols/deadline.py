"""The protocol `deadline`, which ends each round on time."""

from collections.abc import Mapping
from typing import Literal

from aggsim.protocols.plan import Plan
from aggsim.protocols.protocol import Protocol, Retries
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import PositiveDuration
from aggsim.simulator.topology import Label


class Deadline(Protocol):
    """End each round on a fixed grid of `timeout` seconds, or sooner once all are heard.

    With `retries`, each hop of the readout is acknowledged and repeated. The rounds never are.
    """

    messages_per_round = 1

    timeout: PositiveDuration = 0.05
    retries: Retries = 0

    @property
    def acknowledges(self) -> Literal["nothing", "readout", "everything"]:
        return "readout" if self.retries else "nothing"

    async def exchange(self, round: int, value: Floats) -> Mapping[Label, Floats]:
        self.node.broadcast(round, value)
        return await self.node.gather(round, self.time_left(round))

    def time_left(self, round: int) -> float:
        return self.node.plan.deadline(round, self.timeout) - self.node.now

    def readout_deadline(self) -> float:
        return readout_end(self.node.plan, self.timeout)


def readout_end(plan: Plan, timeout: float) -> float:
    """The readout's deadline. A hop gets `timeout`, or the time of all its attempts if longer."""
    return plan.readout_deadline(timeout, max(timeout, plan.relaying.hop_s))
