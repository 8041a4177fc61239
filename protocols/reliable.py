"""The protocol `reliable`, which acknowledges and repeats every message."""

from collections.abc import Mapping

from aggsim.protocols.protocol import Protocol, Retries
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import PositiveDuration
from aggsim.simulator.topology import Label


class Reliable(Protocol):
    """Acknowledge every message, and repeat it every `timeout`, up to `retries` times, until it is.

    A round ends once all are heard, or on a fixed grid that leaves time for every retry.
    """

    acknowledges = "everything"

    timeout: PositiveDuration = 0.05
    retries: Retries = 10

    def start(self) -> None:
        self._period = max(self.timeout, (self.retries + 1) * self.node.plan.relaying.retry_s)

    async def exchange(self, round: int, value: Floats) -> Mapping[Label, Floats]:
        node = self.node
        node.broadcast(round, value)
        self._readout_carrier.insist(node.out_neighbors, round, value, self.retries)
        return await node.gather(round, node.plan.deadline(round, self._period) - node.now)

    def readout_deadline(self) -> float:
        return self.node.plan.readout_deadline(self._period)
