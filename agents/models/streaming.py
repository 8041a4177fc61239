"""The Aggregation GNN with one exchange a tick (Tolstaya et al., 2019).

In tick t, a node sends its reading and most of its last register, and fills a new one:

    y^0(t) = x(t),   y^1(t) = S x(t),   y^k(t) = S y^(k-1)(t - 1)

All y begin at zero. One network, which all nodes share, maps the latest registers to the output.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aggsim.agents.fabric import Fabric, Lasting, Layer
from aggsim.simulator.base.arrays import Floats


@dataclass
class Streaming:
    network: Layer
    # [features]: taken from the readings, so that a zero is a typical value.
    center: Floats
    # [1, nodes, history + 1, features, q]: the registers, the newest first.
    past: Floats
    # Which row is the sink's, if only the sink has an output.
    sink: slice | None

    async def exchange(self, fabric: Fabric[Any], x: Floats) -> Floats:
        """What `past` is to be after this tick."""
        y = (x - self.center)[..., None]
        if self.past.shape[4] > 1:
            sent = np.concatenate([y, self.past[:, :, 0, :, 1:-1]], axis=3)
            registers = await fabric.diffuse(0, sent.reshape(*x.shape[:2], -1), 0.0)
            y = np.concatenate([y, np.asarray(registers)[..., 1].reshape(sent.shape)], axis=3)
        return np.concatenate([y[:, :, None], self.past[:, :, :-1]], axis=2)

    async def run(self, fabric: Lasting[Any], x: Any) -> Any:
        past = await self.exchange(fabric, x)
        outputs = await fabric.compute(0, self.network, past)
        self.past = fabric.keep(self.past, past)
        if self.sink is None:
            return outputs
        at_sink = await fabric.read_out(1, outputs[:, self.sink], np.zeros((1, outputs.shape[2])))
        return await fabric.compute(1, lambda rows: rows[:, 0], at_sink)

    def anew(self) -> "Streaming":
        return replace(self, past=np.zeros_like(self.past))
