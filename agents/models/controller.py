"""The streaming Aggregation GNN as a controller, on nodes that move (Tolstaya et al., 2019).

In tick t, node i sends its reading x and most of its last register. Over the j that it hears,

    y_i^0(t) = sum of pair(x_i(t), x_j(t)),   y_i^k(t) = mean of y_j^(k-1)(t - 1)

All y begin at zero. One network, which all nodes share, maps the latest registers to the action.
The environment's `pair` and `alone` take NumPy arrays, so most of this is in NumPy.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import Fabric, Program
from aggsim.agents.messages import present_rows
from aggsim.agents.models.cnn import Mlp, shared_network
from aggsim.agents.models.gnn import Gnn, Site
from aggsim.agents.models.settings import StreamingSettings
from aggsim.simulator.base.arrays import Floats, Ints


class Controller(Gnn):
    """The streaming model in a closed loop. It is stored for one node, and fits any swarm."""

    settings: StreamingSettings
    learns_by_node = True

    # If it is learned, [history + 1, q, features]: the typical size of each entry.
    scale: Tensor
    # If it is the environment's `local` controller, its only parameter.
    gain: Tensor

    def __init__(self, settings: StreamingSettings, site: Site) -> None:
        super().__init__(settings, replace(site, sizes=replace(site.sizes, nodes=1), selected=[0]))

    async def run(self, fabric: Fabric, x: Any, steer: Any = None) -> Any:
        if self.sizes.controller == "expert":  # which sees everything, and so needs no round
            return x
        own, laws = np.asarray(x)[0], self._laws
        nodes, width = own.shape
        old = fabric.recall("past", np.zeros((1, nodes, *self.shape)))[0]
        sent = np.concatenate([own, old[:, 0, :-1].reshape(nodes, -1)], axis=1)
        rows, counts = present_rows(await fabric.gather(sent[None]))
        pairs = laws.pair(own.repeat(counts, axis=0), rows[:, :width])
        means = _sums(rows[:, width:], counts) / np.maximum(counts, 1)[:, None]
        y = np.concatenate([_sums(pairs, counts), laws.alone(own), means], axis=1)
        past = np.concatenate([y.reshape(nodes, 1, *self.shape[1:]), old[:, :-1]], axis=1)[None]
        fabric.remember("past", past)
        return await fabric.compute(steer or self._steering(), past)

    def estimate(self, past: Tensor) -> Tensor:
        """The learned actions, with gradients."""
        scale = self.scale if self.settings.standardize else None
        return _learned(torch, self._network, scale, self.target_scale, past)

    def build(self, features: int, outputs: int) -> None:
        assert self.site.laws is not None
        settings, site = self.settings, self.site
        self._laws = self.site.laws
        self.shape = settings.history + 1, settings.q, self.sizes.relations
        if self.sizes.controller == "learned":
            self.local = shared_network(settings, self.shape[2], outputs, site.seed, site.cnn)
            self.add_constants(scale=torch.ones(self.shape))
        else:
            self.add_constants(gain=torch.ones(()))

    def program(self, node: int | None = None) -> Program:
        formula = partial(self.view_for(0).run, steer=self._steering())
        return self.program_for(formula, takes_arrays=True)

    def _steering(self) -> Callable[[Floats], Any]:
        """The function from registers to actions, with the present weights. NumPy is faster."""
        if self.sizes.controller != "learned":
            local, gain = self._laws.local, self.gain.item()
            return lambda past: local(past[0, :, 0, 0], gain)[None]
        if not isinstance(self.local, Mlp):
            return lambda past: self.estimate(torch.from_numpy(past))
        scale = self.scale.numpy() if self.settings.standardize else None
        return partial(_learned, np, self.local.on_arrays(), scale, self.target_scale.numpy())

    def _network(self, inputs: Tensor) -> Tensor:
        return self.local(inputs.to(self.dtype))


def _sums(by_message: Floats, counts: Ints) -> Floats:
    """Each node's sum over its messages. `counts` says how many rows each node has."""
    if len(counts) == 1:
        return np.add.reduce(by_message, keepdims=True)
    sums, some = np.zeros((len(counts), by_message.shape[1])), counts > 0
    sums[some] = np.add.reduceat(by_message, (counts.cumsum() - counts)[some])
    return sums


def _learned(library: ModuleType, layer: Any, scale: Any, unit: Any, past: Any) -> Any:
    """The learned controller's actions, in NumPy or in torch as `library` says.

    It maps [samples, nodes, history + 1, q, features] to [samples, nodes, outputs]. Features such
    as 1 / distance^4 have long tails, which asinh compresses.
    """
    inputs = past if scale is None else library.arcsinh(past / scale)
    return unit * layer(inputs.swapaxes(3, 4).reshape(*past.shape[:2], -1, past.shape[3]))
