"""The streaming Aggregation GNN as a controller, on nodes that move (Tolstaya et al., 2019).

In tick t, node i sends its reading x and most of its last register. Over the j that it hears,

    y_i^0(t) = sum of pair(x_i(t), x_j(t)),   y_i^k(t) = mean of y_j^(k-1)(t - 1)

All y begin at zero. One network, which all nodes share, maps the latest registers to the action.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aggsim.agents.episodes import Laws
from aggsim.agents.fabric import Hearing, Layer
from aggsim.simulator.base.arrays import Floats


@dataclass
class Steering:
    network: Layer
    laws: Laws
    # [history + 1, q, features].
    shape: tuple[int, ...]
    # The same for each node: its registers, the newest first. None before the first tick.
    past: Floats | None = None

    async def run(self, fabric: Hearing, x: Any) -> Any:
        own, width = x[0], x.shape[2]
        old = np.zeros((len(own), *self.shape)) if self.past is None else self.past
        sent = np.concatenate([own, old[:, 0, :-1].reshape(len(own), -1)], axis=1)
        inbox = await fabric.gather(0, sent[None])
        pairs = self.laws.pair(inbox.to_each(own), inbox.rows[:, :width])
        entries = [inbox.sum(pairs), self.laws.alone(own), inbox.mean(inbox.rows[:, width:])]
        y = np.concatenate(entries, axis=1).reshape(len(own), 1, *self.shape[1:])
        new = np.concatenate([y, old[:, :-1]], axis=1)
        actions = await fabric.compute(0, self.network, new[None])
        self.past = fabric.keep(old, new)
        return actions

    def anew(self) -> "Steering":
        return replace(self, past=None)
