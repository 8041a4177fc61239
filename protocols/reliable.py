from collections.abc import Mapping

from aggsim.protocols.courier import Courier, Retries
from aggsim.protocols.protocol import Protocol
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import PositiveDuration
from aggsim.simulator.topology import Label


class Reliable(Protocol):
    """Acknowledge every message, and repeat it every `timeout` until it is, `retries` times.

    A round ends once all are heard, or on a fixed grid that leaves time for every retry.
    """

    acknowledges = "everything"

    timeout: PositiveDuration = 0.05
    retries: Retries = 10

    def start(self) -> None:
        self._courier = Courier(self.node, self.timeout, self.retries)
        self._period = (self.retries + 1) * self.timeout

    async def exchange(self, round: int, value: Floats) -> Mapping[Label, Floats]:
        node = self.node
        node.broadcast(round, value)
        self._courier.insist(node.out_neighbors, round, value)
        return await node.gather(round, node.plan.deadline(round, self._period) - node.now)

    def forward(self, tag: str, features: Floats) -> None:
        super().forward(tag, features)
        self._courier.insist([self.node.plan.next_hop], tag, features)

    def forward_output(self, to: Label, tag: str, output: Floats) -> None:
        super().forward_output(to, tag, output)
        self._courier.insist([to], tag, output)

    def readout_deadline(self) -> float:
        return self.node.plan.readout_deadline(self._period)
