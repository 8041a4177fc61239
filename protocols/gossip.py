"""The protocol `gossip`, which sends to only some neighbors."""

from collections.abc import Mapping
from functools import cached_property

from aggsim.protocols.deadline import Deadline
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import Count
from aggsim.simulator.topology import Label


class Gossip(Deadline):
    """Send to a random `fanout` of the neighbors, scaled so that each sum stays unbiased.

    The receiver does the scaling. A value scaled before it was sent would outgrow a quantizer.
    """

    approximate = True
    fill = "zero"

    fanout: Count = 3

    @cached_property
    def messages_per_round(self) -> int:  # type: ignore[override]
        return self.fanout

    async def exchange(self, round: int, value: Floats) -> Mapping[Label, Floats]:
        node, neighbors = self.node, self.node.out_neighbors
        if len(neighbors) <= self.fanout:
            node.broadcast(round, [value, len(neighbors)])
        else:
            for choice in node.rng.choice(len(neighbors), self.fanout, replace=False):
                node.send(neighbors[choice], round, [value, len(neighbors)])
        heard = await node.gather(round, self.time_left(round))
        return {
            sender: theirs * max(1, degree / self.fanout)
            for sender, (theirs, degree) in heard.items()
        }
