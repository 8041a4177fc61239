"""A controller's weights and constants, which fit a swarm of any size. Their names are stored."""

from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from aggsim.agents.environment import Environment
from aggsim.agents.episodes import Laws
from aggsim.agents.fabric import ArrayLayer, Layer
from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.models.gnn import Gnn, cast
from aggsim.agents.models.settings import StreamingSettings
from aggsim.agents.models.sizes import Sizes
from aggsim.agents.models.steering import Steering
from aggsim.agents.models.streaming_gnn import Mlp, local_network
from aggsim.simulator.base.arrays import Floats


class ControlGnn(Gnn):
    settings: StreamingSettings
    remembers = True

    laws: Laws
    # If it is learned, [history + 1, q, features]: the typical size of each entry.
    scale: Tensor
    # If it is the environment's `local` controller, its one number.
    gain: Tensor

    def __init__(
        self,
        settings: StreamingSettings,
        sizes: Sizes,
        seed: int = 0,
        cnn: CnnFactory | None = None,
    ) -> None:
        one = replace(sizes, nodes=1)
        super().__init__(settings, [0], one, cnn is not None, settings.phases([0], one))
        self._shape = settings.history + 1, settings.q, sizes.relations
        self.local: nn.Module
        if sizes.controller == "learned":
            self.local = local_network(settings, sizes.relations, sizes.outputs, seed, cnn)
            self._constants(scale=torch.ones(self._shape))
        else:
            self._constants(gain=torch.ones(()))

    def knowing(self, laws: Environment) -> Self:
        """`laws` is an environment that is never reset."""
        self.laws = Laws(laws)
        return self

    def program(self, node: int | None = None) -> Steering:
        if self.sizes.controller != "learned":
            network: Layer = ArrayLayer(partial(_by_hand, self.laws, self.gain.item()))
        elif isinstance(self.local, Mlp):
            constants = self._scale, self.target_scale
            arrays = (None if tensor is None else tensor.numpy() for tensor in constants)
            network = ArrayLayer(partial(_learned, np, self.local.on_arrays(), *arrays))
        else:
            network = self.network()
        return Steering(network, self.laws, self._shape)

    def network(self) -> Layer:
        """The learned controller, with gradients."""
        layer = partial(cast, self.local, self._dtype)
        return partial(_learned, torch, layer, self._scale, self.target_scale)

    @property
    def _scale(self) -> Tensor | None:
        return self.scale if self.settings.standardize else None


def gain_of(model: Gnn) -> float | None:
    """If it is an environment's local controller."""
    return model.get_buffer("gain").item() if model.sizes.controller == "local" else None


def _learned(library: ModuleType, layer: Any, scale: Any, unit: Any, past: Any) -> Any:
    """[samples, nodes, history + 1, q, features] to [samples, nodes, outputs].

    Features such as 1 / distance^4 have long tails, which asinh draws in.
    """
    inputs = past if scale is None else library.arcsinh(past / scale)
    return unit * layer(inputs.swapaxes(3, 4).reshape(*past.shape[:2], -1, past.shape[3]))


def _by_hand(laws: Laws, gain: float, past: Floats) -> Floats:
    return laws.local(past[0, :, 0, 0], gain)[None]
