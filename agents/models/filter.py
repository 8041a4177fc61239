"""Graph filters (Gama, Marques, Leus and Ribeiro, 2019), with weights that all nodes share.

    x <- activation(sum over k < q of S^k x H_k + b)

A local activation (Ruiz et al., 2019) is w_0 x + the sum over k of w_k op(x within k hops), where
op is the maximum or the median.
"""

from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from aggsim.agents.fabric import Fabric
from aggsim.agents.model import Model
from aggsim.agents.models.settings import Size
from aggsim.simulator.base.errors import InputError


class Filter(Model):
    """Layers of graph filters, and a linear one."""

    q: Size = 3
    hidden: Annotated[list[Size], Field(min_length=1)] = [16]  # noqa: RUF012
    activation: Literal["relu", "max", "median"] = "relu"
    hops: Size = 1

    def build(self, features: int, outputs: int) -> None:
        if self.hops > 1 and self.activation != "max":
            raise InputError('model.hops: only activation = "max" can be passed on from hop to hop')
        widths = pairwise([features, *self.hidden])
        self.taps = nn.ModuleList(nn.Linear(self.q * a, b) for a, b in widths)
        self.last = nn.Linear(self.hidden[-1], outputs)
        if self.activation != "relu":
            self.mix = nn.Parameter(torch.ones(len(self.hidden), self.hops + 1) / (self.hops + 1))

    async def run(self, fabric: Fabric, x: Tensor) -> Tensor:
        for layer, taps in enumerate(self.taps):
            x = taps(await powers(fabric, x, self.q))
            x = x.relu() if self.activation == "relu" else await self._pooled(fabric, x, layer)
        return self.last(x)

    async def _pooled(self, fabric: Fabric, x: Tensor, layer: int) -> Tensor:
        total = self.mix[layer, 0] * x
        for weight in self.mix[layer, 1:]:
            heard = await fabric.gather(x)
            x = heard.max() if self.activation == "max" else heard.median()
            total = total + weight * x
        return total


async def powers(fabric: Fabric, x: Tensor, q: int) -> Tensor:
    """x, S x, ..., S^(q-1) x side by side, in q - 1 rounds."""
    entries = [x]
    for _ in range(q - 1):
        entries.append(await fabric.shift(entries[-1]))
    return torch.cat(entries, dim=2)
