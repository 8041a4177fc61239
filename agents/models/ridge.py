"""The central estimator: a linear function of all readings, which only a sink can work out.

It is the sum of a graph filter that all nodes share, over the latest ticks, and of each node's own
weights for the present readings around it.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import Fabric
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.settings import RidgeSettings
from aggsim.simulator.base.arrays import Floats, Sparse

# The most inputs for which a node has its own weights: where all have outputs, and at a sink.
_OWN_INPUTS, _OWN_INPUTS_AT_A_SINK = 128, 2048


class Ridge(Gnn):
    """A ridge regression on all readings."""

    settings: RidgeSettings
    is_local = False

    # [features]: what is subtracted from a reading, and what it is then divided by.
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

    async def run(self, fabric: Fabric, x: Tensor) -> Tensor | None:
        """Compute the outputs from all nodes' rows at once.

        The fabric is only told which nodes compute, and where the answer is.
        """
        readings, history = self.standardized(x.numpy()), self.settings.history
        past = fabric.recall("past", x.new_zeros(1, x.shape[1], history, x.shape[2]))
        earlier = past[0].numpy().swapaxes(0, 1)
        outputs = torch.from_numpy(self.filtered(readings, earlier) + self.corrections(readings))
        if history:
            latest = np.concatenate([earlier, readings])[-history:]
            fabric.remember("past", torch.from_numpy(latest.swapaxes(0, 1)[None]))
        if self.sizes.everywhere:
            return outputs
        await fabric.diffuse(x, 1, at=1)
        at_sink = await fabric.read_out(await fabric.compute(torch.clone, outputs))
        return None if at_sink is None else at_sink[:, 0]

    def build(self, features: int, outputs: int) -> None:
        settings, sizes = self.settings, self.sizes
        self.shift = self.site.links.shift
        self.answering = [*range(sizes.nodes)] if sizes.everywhere else self.selected[:1]
        most = _OWN_INPUTS if sizes.everywhere else _OWN_INPUTS_AT_A_SINK
        rows, width = len(self.answering), min(sizes.nodes, most // sizes.features)
        self.add_constants(
            center=torch.zeros(sizes.features),
            scale=torch.ones(sizes.features),
            shared=torch.zeros(settings.history + 1, settings.q, sizes.features, sizes.outputs),
            bias=torch.zeros(sizes.outputs),
            near=torch.zeros(rows, width),
            own=torch.zeros(rows, width, sizes.features, sizes.outputs),
            own_bias=torch.zeros(rows, sizes.outputs),
            smoothing=torch.zeros(()),
        )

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

    def filtered(self, x: Floats, past: Floats) -> Floats:
        """The shared filter's outputs, [ticks, nodes with an output, outputs].

        `x` has standardized ticks, and `past` those before them.
        """
        ticks, total = np.concatenate([past, x]), np.zeros((*x.shape[:2], self.sizes.outputs))
        for weights in self.shared.numpy().swapaxes(0, 1)[::-1]:  # Horner's rule
            total = shifted(self.shift, total)
            for lag, at_lag in enumerate(weights):
                total += ticks[len(past) - lag : len(ticks) - lag] @ at_lag
        return total[:, self.answering] + self.bias.numpy()

    def corrections(self, x: Floats) -> Floats:
        """What each node's own weights add to `filtered`."""
        *_, smooth = powers(self.shift, x, int(self.smoothing) + 1)
        near, own = self.near.long().numpy(), self.own.numpy()
        sums = [np.einsum("nwf,nwfo->no", signal[near], own) for signal in smooth]
        return np.array(sums) + self.own_bias.numpy()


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
