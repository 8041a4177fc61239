"""The Aggregation GNN with one exchange a tick (Tolstaya et al., 2019).

In tick t, a node sends its reading and most of its last register, and fills a new one:

    y^0(t) = x(t),   y^1(t) = S x(t),   y^k(t) = S y^(k-1)(t - 1)

All y begin at zero. One network, which all nodes share, maps the latest registers to the output.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import Fabric
from aggsim.agents.models.cnn import shared_network
from aggsim.agents.models.gnn import Gnn, under
from aggsim.agents.models.settings import StreamingSettings
from aggsim.simulator.base.arrays import Floats


class Streaming(Gnn):
    """The streaming model: one round a tick, and one shared network."""

    settings: StreamingSettings
    learns_by_node = True

    # [features]: what a node takes from its reading, so that a zero is a typical value.
    reading_center: Tensor
    # [history + 1, features, q]: what it takes from its `changes`, and divides them by.
    center: Tensor
    scale: Tensor
    # [features, outputs], for numbers: the share of its own reading in an output. The network
    # only has to learn the rest.
    trend: Tensor

    async def run(self, fabric: Fabric, x: Tensor) -> Tensor | None:
        outputs = await fabric.compute(self.estimate, await self.registers(fabric, x))
        if self.sizes.everywhere:
            return outputs
        at_sink = await fabric.read_out(outputs, at=1)
        return None if at_sink is None else at_sink[:, 0]

    async def registers(self, fabric: Fabric, x: Tensor) -> Tensor:
        """[samples, nodes, history + 1, features, q], the newest first."""
        # In NumPy, which is several times as fast on a node's few values. No weight is involved.
        past = fabric.recall("past", self._no_past).numpy()
        y = (x.numpy() - self.reading_center.numpy())[..., None]
        if len(past[0]) != len(y[0]):
            past = past.repeat(len(y[0]), axis=1)
        if self.settings.q > 1:
            sent = np.concatenate([y, past[:, :, 0, :, 1:-1]], axis=3)
            z: Any = await fabric.diffuse(torch.from_numpy(sent.reshape(*y.shape[:2], -1)), 2)
            y = np.concatenate([y, z.numpy()[..., 1].reshape(sent.shape)], axis=3)
        latest = torch.from_numpy(np.concatenate([y[:, :, None], past[:, :, :-1]], axis=2))
        fabric.remember("past", latest)
        return latest

    def estimate(self, past: Tensor) -> Tensor:
        inputs = (changes(past) - self.center) / self.scale if self.settings.standardize else past
        outputs = self.in_units(self.local(inputs.flatten(2, 3).to(self.dtype)))
        return outputs + past[:, :, 0, :, 0] @ self.trend if self.sizes.numbers else outputs

    def build(self, features: int, outputs: int) -> None:
        shape = self.settings.history + 1, features, self.settings.q
        self.local = shared_network(self.settings, features, outputs, self.site.seed, self.site.cnn)
        self._no_past = torch.zeros(1, 1, *shape, dtype=torch.float64)
        self.add_constants(
            reading_center=torch.zeros(features), center=torch.zeros(shape), scale=torch.ones(shape)
        )
        if self.sizes.numbers:
            self.add_constants(trend=torch.zeros(features, outputs))

    def standardize(self, variances: Floats) -> None:
        """The other constants need the registers, and so wait for the samples by node."""
        self.reading_center.copy_(self.mean_input.mean(dim=0))

    def held_by(self, node: int) -> dict[str, Tensor]:
        held = self.constants("reading_center", "center", "scale")
        if self.sizes.numbers:
            held["trend"] = self.trend
        return held | under("network", self.local.held(0))


def changes(past: Tensor) -> Tensor:
    """Earlier registers less the present one, and its entries less the node's own reading.

    The entries are much alike, and what there is to learn lies in their small differences.
    """
    values = past.numpy()
    relative = values - values[:, :, :1]
    relative[:, :, 0] = values[:, :, 0] - values[:, :, 0, :, :1]
    relative[:, :, 0, :, 0] = values[:, :, 0, :, 0]
    return torch.from_numpy(relative)
