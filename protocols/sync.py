"""The protocol `sync`, which waits for every neighbor."""

from collections.abc import Mapping

from aggsim.protocols.protocol import Protocol
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.topology import Label


class Sync(Protocol):
    """Wait for every neighbor. Exact, but one lost message stalls it."""

    tolerates_loss = False
    messages_per_round = 1

    async def exchange(self, round: int, value: Floats) -> Mapping[Label, Floats]:
        self.node.broadcast(round, value)
        return await self.node.gather(round)
