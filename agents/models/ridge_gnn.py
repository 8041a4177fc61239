"""The central estimator: a linear function of all readings, which only a sink can work out.

It is the sum of a graph filter that all nodes share, over the latest ticks, and of each node's own
weights for the present readings around it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.settings import RidgeSettings
from aggsim.agents.models.sizes import Sizes
from aggsim.simulator.base.arrays import Floats, Sparse

# How many readings' features a node has weights of its own for: each node, or else the sink.
_OWN_INPUTS, _OWN_INPUTS_AT_A_SINK = 128, 2048


class RidgeGnn(Gnn):
    settings: RidgeSettings

    # [features]: what is taken from a reading, and what it is then divided by.
    center: Tensor
    scale: Tensor
    # [history + 1, q, features, outputs] and [outputs]: the filter.
    shared: Tensor
    bias: Tensor
    # By node with an output: the nodes [width] that it has weights [width, features, outputs] for,
    # and its bias. Their readings are first shifted `smoothing` times.
    near: Tensor
    own: Tensor
    own_bias: Tensor
    smoothing: Tensor

    def __init__(self, settings: RidgeSettings, selected: Sequence[int], sizes: Sizes) -> None:
        super().__init__(settings, selected, sizes, False, settings.phases([*selected], sizes))
        self.remembers = settings.history > 0
        self.answering = [*range(sizes.nodes)] if sizes.everywhere else self.selected[:1]
        most = _OWN_INPUTS if sizes.everywhere else _OWN_INPUTS_AT_A_SINK
        rows, width = len(self.answering), min(sizes.nodes, most // sizes.features)
        self._constants(
            center=torch.zeros(sizes.features),
            scale=torch.ones(sizes.features),
            shared=torch.zeros(settings.history + 1, settings.q, sizes.features, sizes.outputs),
            bias=torch.zeros(sizes.outputs),
            near=torch.zeros(rows, width),
            own=torch.zeros(rows, width, sizes.features, sizes.outputs),
            own_bias=torch.zeros(rows, sizes.outputs),
            smoothing=torch.zeros(()),
        )

    def program(self, node: int | None = None) -> "Estimating":
        shape = self.settings.history, self.sizes.nodes, self.sizes.features
        return Estimating(self, np.zeros(shape))

    def renumbered(self, tensors: Mapping[str, Tensor], numbers: Tensor) -> dict[str, Tensor]:
        rows = numbers if self.sizes.everywhere else slice(None)
        own = {name: tensors[name][rows] for name in ("near", "own", "own_bias")}
        own["near"] = numbers.argsort()[own["near"].long()].double()
        return super().renumbered(tensors, numbers) | own

    @property
    def is_shared(self) -> bool:
        return False

    def standardized(self, signals: Floats) -> Floats:
        return (signals - self.center.numpy()) / self.scale.numpy()

    def filtered(self, shift: Sparse, x: Floats, past: Floats) -> Floats:
        """[ticks, nodes with an output, outputs], from standardized ticks and those before them."""
        ticks, total = np.concatenate([past, x]), np.zeros((*x.shape[:2], self.sizes.outputs))
        for weights in self.shared.numpy().swapaxes(0, 1)[::-1]:  # Horner's rule
            total = shifted(shift, total)
            for lag, at_lag in enumerate(weights):
                total += ticks[len(past) - lag : len(ticks) - lag] @ at_lag
        return total[:, self.answering] + self.bias.numpy()

    def corrections(self, shift: Sparse, x: Floats) -> Floats:
        """What each node's own weights add to `filtered`."""
        *_, smooth = powers(shift, x, int(self.smoothing) + 1)
        near, own = self.near.long().numpy(), self.own.numpy()
        sums = [np.einsum("nwf,nwfo->no", signal[near], own) for signal in smooth]
        return np.array(sums) + self.own_bias.numpy()


@dataclass
class Estimating:
    model: RidgeGnn
    # [history, nodes, features]: the standardized ticks before this one, the oldest first.
    past: Floats

    async def run(self, fabric: Any, x: Any) -> Any:
        model, x = self.model, self.model.standardized(x)
        outputs = model.filtered(fabric.shift, x, self.past) + model.corrections(fabric.shift, x)
        self.past = np.concatenate([self.past, x])[len(x) :]
        return torch.from_numpy(outputs if model.sizes.everywhere else outputs[:, 0])

    def anew(self) -> "Estimating":
        return replace(self, past=np.zeros_like(self.past))


def shifted(shift: Sparse, x: Floats) -> Floats:
    """S times [ticks, nodes, width]."""
    by_node = x.swapaxes(0, 1)
    return (
        np.asarray(shift @ by_node.reshape(len(by_node), -1)).reshape(by_node.shape).swapaxes(0, 1)
    )


def powers(shift: Sparse, x: Floats, count: int) -> Iterator[Floats]:
    yield x
    for _ in range(count - 1):
        yield (x := shifted(shift, x))
