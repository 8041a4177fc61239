from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from aggsim.protocols.deadline import Deadline
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.topology import Label


class Triggered(Deadline):
    """Send only when some entry has moved by more than `threshold`. Neighbors hold the last value.

    At the start of a stage they hold zero, so a node near zero stays silent from the outset.
    """

    fill = "hold"

    threshold: Annotated[float, Field(ge=0)] = 0.001

    @property
    def approximate(self) -> bool:
        return self.threshold > 0

    def start(self) -> None:
        super().start()
        # What the neighbors hold. After a restart in the middle of a stage, it cannot know.
        self._held: Floats | None = None

    async def exchange(self, round: int, value: Floats) -> Mapping[Label, Floats]:
        if self.node.plan.begins_stage(round):
            self._held = np.zeros_like(value)
        if self._held is None or np.abs(value - self._held).max() > self.threshold:
            self.node.broadcast(round, value)
            self._held = value
        else:
            self.node.count("silences")
        return await self.node.gather(round, self.time_left(round))
