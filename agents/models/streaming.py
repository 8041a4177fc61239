"""The Aggregation GNN with one exchange a tick (Tolstaya et al., 2019).

In tick t, a node sends its reading and most of its last register, and fills a new one:

    y^0(t) = x(t),   y^1(t) = S x(t),   y^k(t) = S y^(k-1)(t - 1)

All y begin at zero. One network, which all nodes share, maps the latest registers to the output.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import Fabric
from aggsim.agents.models.cnn import Mlp, shared_network
from aggsim.agents.models.gnn import Gnn, under
from aggsim.agents.models.settings import StreamingSettings
from aggsim.simulator.base.arrays import Floats


class _Library(NamedTuple):
    """NumPy or torch, with the conversions from a tensor to its arrays, and back."""

    module: Any
    array: Callable[[Any], Any]
    tensor: Callable[[Any], Any]


# NumPy is several times as fast on a node's few values, and no weight is involved in the rounds.
_NUMPY = _Library(np, Tensor.numpy, torch.from_numpy)
# One node's transport moves arrays too, which spares it all conversions.
_ON_NODE = _Library(np, np.asarray, np.asarray)
_TORCH = _Library(torch, torch.as_tensor, torch.as_tensor)


class Streaming(Gnn):
    """The streaming model: one round a tick, and one shared network."""

    settings: StreamingSettings
    learns_by_node = True
    _library = _NUMPY

    # [features]: what a node subtracts from its reading, so that a zero is a typical value.
    reading_center: Tensor
    # [history + 1, features, q]: what it subtracts from its `changes`, and divides them by.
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

    async def registers(self, fabric: Fabric, x: Tensor) -> Floats:
        """Run the tick's round, and return the latest registers, the newest first.

        They are [samples, nodes, history + 1, features, q].
        """
        xp, array, tensor = self._library
        y = (array(x) - self._arrays["reading_center"])[..., None]
        past = fabric.recall(
            "past", xp.zeros((*y.shape[:2], *self._arrays["center"].shape), dtype=y.dtype)
        )
        if self.settings.q > 1:
            sent = xp.concatenate([y, past[:, :, 0, :, 1:-1]], axis=3)
            z: Any = await fabric.diffuse(tensor(sent.reshape(*y.shape[:2], -1)), 2)
            y = xp.concatenate([y, array(z)[..., 1].reshape(sent.shape)], axis=3)
        latest = xp.concatenate([y[:, :, None], past[:, :, :-1]], axis=2)
        fabric.remember("past", latest)
        return latest

    def estimate(self, past: Floats) -> Tensor:
        inputs, tensor = past, self._library.tensor
        if self.settings.standardize:
            inputs = (changes(inputs) - self._arrays["center"]) / self._arrays["scale"]
        inputs = inputs.reshape(*inputs.shape[:2], -1, inputs.shape[4])
        outputs = self.in_units(self.local(tensor(inputs).to(self.dtype)))
        return outputs + tensor(past[:, :, 0, :, 0]) @ self.trend if self.sizes.numbers else outputs

    def _estimate_on_node(self, network: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
        """`estimate` for one node and sample. It works on a flat row, where NumPy is quickest."""
        arrays, standardizes, numbers = self._arrays, self.settings.standardize, self.sizes.numbers
        center, scale = arrays["center"].ravel(), arrays["scale"].ravel()
        # The index of what `changes` subtracts from each entry, and those of the node's readings.
        places = np.arange(center.size).reshape(1, 1, *arrays["center"].shape)
        taken = (places - changes(places)).ravel()
        readings = slice(0, places[0, 0, 0].size, self.settings.q)

        def estimate(past: Floats) -> Floats:
            inputs = row = past.ravel()
            if standardizes:
                inputs = row - row.take(taken)
                inputs[readings] = row[readings]
                inputs -= center
                inputs /= scale
            outputs = network(inputs[None, None])[0, 0]
            if numbers:
                outputs *= arrays["target_scale"]
                outputs += arrays["target_center"]
                outputs += row[readings].dot(arrays["trend"])
            return outputs[None, None]

        return estimate

    def build(self, features: int, outputs: int) -> None:
        shape = self.settings.history + 1, features, self.settings.q
        self.local = shared_network(self.settings, features, outputs, self.site.seed, self.site.cnn)
        self.add_constants(
            reading_center=torch.zeros(features), center=torch.zeros(shape), scale=torch.ones(shape)
        )
        if self.sizes.numbers:
            self.add_constants(trend=torch.zeros(features, outputs))
        # Views of the constants in NumPy.
        self._arrays = {name: buffer.numpy() for name, buffer in self.named_buffers(recurse=False)}
        del self._arrays["mean_input"]

    @cached_property
    def _for_any_node(self) -> list[Self]:
        own = self.without_graph()
        if not (isinstance(self.local, Mlp) and self._library is _NUMPY):
            return [own]
        estimate = self._estimate_on_node(self.local.on_arrays())
        return [own.with_members(_library=_ON_NODE, estimate=estimate, takes_arrays=True)]

    def in_torch(self) -> Self:
        tensors = {name: self.get_buffer(name) for name in self._arrays}
        twin = self.with_members(_library=_TORCH, _arrays=tensors)
        twin.forget_views()
        return twin

    def standardize(self, variances: Floats) -> None:
        """Set `reading_center`. The other constants need registers, and `ByNode` sets them."""
        self.reading_center.copy_(self.mean_input.mean(dim=0))

    def held_by(self, node: int) -> dict[str, Tensor]:
        held = self.constants("reading_center", "center", "scale")
        if self.sizes.numbers:
            held["trend"] = self.trend
        return held | under("network", self.local.held(0))


def changes(past: Any) -> Any:
    """The registers as differences, which is how the network sees them.

    The current register is subtracted from earlier ones, and the node's own reading from the
    current one's other entries. The entries are much alike, and what there is to learn lies in
    their small differences.
    """
    relative = past - past[:, :, :1]
    relative[:, :, 0] = past[:, :, 0] - past[:, :, 0, :, :1]
    relative[:, :, 0, :, 0] = past[:, :, 0, :, 0]
    return relative
