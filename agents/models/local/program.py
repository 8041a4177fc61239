"""A local model from readings to outputs, with the readout where the sink has the answer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import Layer, Passed, StandIn
from aggsim.agents.models.local.model import Model
from aggsim.agents.models.local.neighborhood import Neighborhood, Script
from aggsim.agents.models.local.place import Place
from aggsim.simulator.base.errors import InputError


@dataclass
class LocalProgram:
    model: Model
    place: Place
    script: Script
    standardize: Layer
    # From the origins' rows to the answer; None if every node has an output.
    decide: Layer | None
    in_units: Callable[[Tensor], Tensor]
    memory: dict[str, Tensor] = field(default_factory=dict)
    held: dict[int, Tensor] = field(default_factory=dict)

    async def run(self, fabric: Any, x: Any) -> Any:
        around = Neighborhood(fabric, self.place, self.script, self.memory, self.held)
        y: Tensor | None = await self.model.run(
            around, self.standardize(torch.from_numpy(np.require(x, requirements="W")))
        )
        if not (self.script.pools or around._has_read_out):
            if not (isinstance(y, Tensor) and y.ndim == 3 and y.shape[:2] == x.shape[:2]):
                found = [*y.shape] if isinstance(y, Tensor) else y
                raise InputError(f"model: it should put out a row for each node, not {found!r:.80}")
            if self.decide is None:
                await around._finish(y)
            else:
                rows = await around._read_out(y)
                y = None if rows is None else self.decide(rows)
        return None if y is None else around._native(self.in_units(y))

    def anew(self) -> "LocalProgram":
        return replace(self, memory={}, held={})


class Tracing:
    """A perfect network that keeps what is `sent` in each round, and `read` out after them."""

    takes_arrays = False

    def __init__(self) -> None:
        self.sent: list[Tensor] = []
        self.read: Tensor | None = None

    async def pass_on(self, phase: int, x: Tensor) -> Passed:
        self.sent.append(x)
        return Passed(x)

    async def read_out(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor | None:
        self.read = x
        return x

    async def compute(self, phase: int, layer: Layer, x: Tensor) -> Tensor:
        return layer(x)

    def keep(self, old: Tensor, new: Tensor) -> Tensor:
        return new
