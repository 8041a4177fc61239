from collections.abc import Mapping
from typing import Literal

from aggsim.protocols.courier import Courier, Retries
from aggsim.protocols.protocol import Protocol
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import PositiveDuration
from aggsim.simulator.topology import Label


class Deadline(Protocol):
    """End each round on a fixed grid of `timeout` seconds, or sooner once all are heard.

    With `retries`, each hop of the readout is acknowledged and repeated. The rounds never are.
    """

    timeout: PositiveDuration = 0.05
    retries: Retries = 0

    @property
    def acknowledges(self) -> Literal["nothing", "readout", "everything"]:
        return "readout" if self.retries else "nothing"

    def start(self) -> None:
        plan = self.node.plan
        if self.retries:
            own = filter(None, (plan.readout_tag, plan.return_tag))
            tags = [*plan.origins, *plan.returns, *own]
            self._courier = Courier(self.node, self.timeout, self.retries, tags)

    async def exchange(self, round: int, value: Floats) -> Mapping[Label, Floats]:
        self.node.broadcast(round, value)
        return await self.node.gather(round, self.time_left(round))

    def time_left(self, round: int) -> float:
        return self.node.plan.deadline(round, self.timeout) - self.node.now

    def forward(self, tag: str, features: Floats) -> None:
        super().forward(tag, features)
        if self.retries:
            self._courier.insist([self.node.plan.next_hop], tag, features)

    def forward_output(self, to: Label, tag: str, output: Floats) -> None:
        super().forward_output(to, tag, output)
        if self.retries:
            self._courier.insist([to], tag, output)

    def readout_deadline(self) -> float:
        return self.node.plan.readout_deadline(self.timeout, (self.retries + 1) * self.timeout)
