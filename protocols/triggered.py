"""The protocol `triggered`, which sends only what has changed."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from aggsim.protocols.deadline import Deadline
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.topology import Label


class Triggered(Deadline):
    """Send only when some entry has moved by more than `threshold`. Neighbors hold the last value.

    They begin by holding zero, so a node near zero stays silent from the outset.
    """

    fill = "hold"

    threshold: Annotated[float, Field(ge=0)] = 0.001

    @property
    def approximate(self) -> bool:
        return self.threshold > 0

    def start(self) -> None:
        # The value that the neighbors hold, by slot. A slot is missing if a restart has lost it.
        self._held: dict[int, Floats] = {}

    async def exchange(self, round: int, value: Floats) -> Mapping[Label, Floats]:
        held, slot = self._held, self.node.plan.slot(round)
        if self.node.plan.holds_zero(round):
            held[slot] = np.zeros_like(value)
        if slot not in held or np.abs(value - held[slot]).max() > self.threshold:
            self.node.broadcast(round, value)
            held[slot] = value
        else:
            self.node.count("silences")
        return await self.node.gather(round, self.time_left(round))
