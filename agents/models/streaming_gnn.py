"""A streaming model's weights and constants. Their names are those in a saved model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from aggsim.agents.fabric import Layer
from aggsim.agents.models.cnn import Affine, CnnFactory, SharedCnn, UserCnn
from aggsim.agents.models.gnn import Gnn, cast, under
from aggsim.agents.models.settings import StreamingSettings
from aggsim.agents.models.sizes import Sizes
from aggsim.agents.models.streaming import Streaming
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.draws import digest


class StreamingGnn(Gnn):
    settings: StreamingSettings
    remembers = True

    # [features]: what a node takes from its reading before anything else.
    reading_center: Tensor
    # [history + 1, features, q]: what it takes from its `changes`, and divides them by.
    center: Tensor
    scale: Tensor
    # [features, outputs], for numbers: the share of its own reading in an output. The network
    # only has to learn the rest.
    trend: Tensor

    def __init__(
        self,
        settings: StreamingSettings,
        selected: Sequence[int],
        sizes: Sizes,
        seed: int = 0,
        cnn: CnnFactory | None = None,
    ) -> None:
        super().__init__(
            settings, selected, sizes, cnn is not None, settings.phases([*selected], sizes)
        )
        shape = settings.history + 1, sizes.features, settings.q
        self.local = local_network(settings, sizes.features, sizes.outputs, seed, cnn)
        self._constants(
            reading_center=torch.zeros(sizes.features),
            center=torch.zeros(shape),
            scale=torch.ones(shape),
        )
        if sizes.numbers:
            self._constants(trend=torch.zeros(sizes.features, sizes.outputs))

    def program(self, node: int | None = None) -> Streaming:
        rows, sink = (self.sizes.nodes, self.selected[0]) if node is None else (1, 0)
        past = np.zeros((1, rows, *self.center.shape))
        outlet = None if self.sizes.everywhere else slice(sink, sink + 1)
        return Streaming(self.network(), self.reading_center.numpy(), past, outlet)

    def held_by(self, node: int) -> dict[str, Tensor]:
        names = ["reading_center", "center", "scale", *["trend"] * self.sizes.numbers]
        constants = {name: self.get_buffer(name) for name in names}
        return constants | self.units | under("network", self.local.held(0))

    def network(self) -> "LocalNetwork":
        layer = self.in_units(partial(cast, self.local, self._dtype))
        moments = (self.center, self.scale) if self.settings.standardize else None
        return LocalNetwork(layer, moments, self.trend if self.sizes.numbers else None)


@dataclass(frozen=True)
class LocalNetwork:
    """[samples, nodes, history + 1, features, q] to [samples, nodes, outputs]."""

    layer: Layer
    moments: tuple[Tensor, Tensor] | None
    trend: Tensor | None

    def __call__(self, past: Tensor | Floats) -> Tensor:
        inputs = past = torch.as_tensor(past)
        if self.moments is not None:
            inputs = (changes(past) - self.moments[0]) / self.moments[1]
        outputs = self.layer(inputs.flatten(2, 3))
        return outputs if self.trend is None else outputs + past[:, :, 0, :, 0] @ self.trend


def changes(past: Tensor) -> Tensor:
    """Earlier registers less the present one, and its entries less the node's own reading.

    The entries are much alike, and what there is to learn lies in their small differences.
    """
    relative = past - past[:, :, :1]
    relative[:, :, 0] = past[:, :, 0] - past[:, :, 0, :, :1]
    relative[:, :, 0, :, 0] = past[:, :, 0, :, 0]
    return relative


def local_network(
    settings: StreamingSettings, features: int, outputs: int, seed: int, cnn: CnnFactory | None
) -> "Mlp | SharedCnn":
    """[samples, nodes, (history + 1) x features, q] to [samples, nodes, outputs]."""
    channels = (settings.history + 1) * features
    if cnn is not None:
        return SharedCnn(UserCnn.fresh(cnn, settings.q, (1, channels, outputs)))
    generator = torch.Generator().manual_seed(digest(seed, "weights"))
    widths = [channels * settings.q, *settings.hidden, outputs]
    return Mlp(widths, settings.activation, generator)


class Mlp(nn.Module):
    def __init__(self, widths: Sequence[int], activation: str, generator: torch.Generator) -> None:
        super().__init__()
        self._activation = activation
        self._layers = [Affine.fresh((1, b, a), generator) for a, b in pairwise(widths)]
        self.layers = nn.ModuleList(self._layers)

    def forward(self, registers: Tensor) -> Tensor:
        h = registers.flatten(2)
        for number, layer in enumerate(self._layers):
            h = getattr(h, self._activation)() if number else h
            h = nn.functional.linear(h, layer.weight[0], layer.bias[0])
        return h

    def held(self, p: int) -> dict[str, Tensor]:
        return {name: tensor[0] for name, tensor in self.state_dict().items()}

    def on_arrays(self) -> Callable[[Floats], Floats]:
        """`forward` for one sample, with the weights as they are now."""
        activation = np.tanh if self._activation == "tanh" else partial(np.maximum, 0.0)
        layers = [
            [part.detach().double().numpy().copy() for part in (layer.weight[0].T, layer.bias[0])]
            for layer in self._layers
        ]

        def forward(registers: Floats) -> Floats:
            h = registers.reshape(registers.shape[1], -1)
            for number, (weight, bias) in enumerate(layers):
                h = (activation(h) if number else h).dot(weight) + bias
            return h[None]

        return forward
