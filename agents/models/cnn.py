"""The networks that nodes run on their registers: one for each node, or one that they share.

All kinds map registers [samples, nodes, features, q] to [samples, nodes, outputs]. `part(p)`
is node p's CNN alone, which shares its weights and holds no others. `held(p)` gives those weights
by name.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from aggsim.agents.models.settings import StageSettings, StreamingSettings
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import USER_ERRORS, InputError
from aggsim.simulator.draws import digest

# Called as factory(features, q, outputs); its module maps [samples, features, q] to
# [samples, outputs].
CnnFactory = Callable[[int, int, int], nn.Module]


class Affine(nn.Module):
    """A layer's weights and biases. `weight[p]` and `bias[p]` belong to node p."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    @classmethod
    def fresh(cls, shape: tuple[int, ...], generator: torch.Generator) -> "Affine":
        """A layer [nodes, outputs, *inputs], initialized as torch's are, but from `generator`."""
        bound = math.prod(shape[2:]) ** -0.5
        sizes = shape, shape[:2]
        return cls(*(torch.empty(s).uniform_(-bound, bound, generator=generator) for s in sizes))

    def part(self, p: int) -> "Affine":
        return Affine(self.weight[p : p + 1], self.bias[p : p + 1]).requires_grad_(False)


class GroupedCnn(nn.Module):
    """Convolution, ReLU and max-pooling in each layer, then a linear layer; all nodes at once."""

    def __init__(self, conv: list[Affine], linear: Affine, pools: list[int], causal: bool) -> None:
        super().__init__()
        self.conv, self.linear = nn.ModuleList(conv), linear
        self._layers, self._pools, self._causal = conv, pools, causal

    @classmethod
    def fresh(
        cls, stage: StageSettings, padding: str, sizes: tuple[int, int, int], rng: torch.Generator
    ) -> "GroupedCnn":
        """Newly initialized CNNs. `sizes` are their number, and the inputs and outputs of each."""
        copies, inputs, outputs = sizes
        shapes = zip(stage.features, [inputs, *stage.features], stage.taps, strict=False)
        conv = [Affine.fresh((copies, *shape), rng) for shape in shapes]
        flat = stage.features[-1] * stage.pooled_length(padding)
        linear = Affine.fresh((copies, outputs, flat), rng)
        return cls(conv, linear, stage.pools, padding == "causal")

    def part(self, p: int) -> "GroupedCnn":
        conv = [layer.part(p) for layer in self._layers]
        return GroupedCnn(conv, self.linear.part(p), self._pools, self._causal)

    def held(self, p: int) -> dict[str, Tensor]:
        return {name: tensor[p] for name, tensor in self.state_dict().items()}

    def forward(self, registers: Tensor) -> Tensor:
        h = registers.permute(1, 0, 3, 2)  # [nodes, samples, length, channels]
        for layer, pool in zip(self._layers, self._pools, strict=True):
            weight, bias = layer.weight, layer.bias
            if self._causal:
                h = functional.pad(h, (0, 0, weight.shape[3] - 1, 0))
            images = _convolve(h, weight, bias).flatten(0, 1)[:, :, None].permute(0, 3, 1, 2)
            # Pooling commutes with ReLU, and going first leaves it less to do.
            pooled = functional.max_pool2d(images, (pool, 1), ceil_mode=self._causal).relu()
            h = pooled.squeeze(3).mT.unflatten(0, h.shape[:2])
        flat = h.transpose(2, 3).flatten(2)  # channel-major
        return torch.baddbmm(self.linear.bias[:, None], flat, self.linear.weight.mT).transpose(0, 1)


def _convolve(h: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Cross-correlate [nodes, samples, length, in] with [nodes, out, in, taps]."""
    nodes, outputs, inputs, taps = weight.shape
    if nodes == 1 and inputs > 1 and h.dtype == torch.float32:
        image = h.transpose(0, 1).permute(0, 3, 1, 2)
        return functional.conv2d(image, weight[0, :, :, None], bias[0]).permute(2, 0, 3, 1)
    # For many short registers, one batched product is several times faster than grouped conv1d.
    length = h.shape[2] - taps + 1
    if inputs == 1:
        windows = h.squeeze(3).unfold(2, taps, 1)
    else:  # the gradient of unfold is slow
        windows = torch.cat([h[:, :, tap : tap + length] for tap in range(taps)], dim=3)
    kernels = weight.permute(0, 3, 2, 1).flatten(1, 2)
    flat = torch.baddbmm(bias[:, None], windows.flatten(1, 2), kernels)
    return flat.view(nodes, -1, length, outputs)


class UserCnn(nn.Module):
    """A module from the user's factory at each node."""

    def __init__(self, modules: list[nn.Module]) -> None:
        super().__init__()
        self.nodes = nn.ModuleList(modules)

    @classmethod
    def fresh(cls, factory: CnnFactory, q: int, sizes: tuple[int, int, int]) -> "UserCnn":
        copies, inputs, outputs = sizes
        try:
            modules = [factory(inputs, q, outputs) for _ in range(copies)]
        except USER_ERRORS as error:
            raise InputError(f"cnn: {type(error).__name__}: {error}") from error
        for module in modules:
            if not isinstance(module, nn.Module):
                raise InputError(f"cnn: the factory should return a torch module, not {module!r}")
            with torch.no_grad():
                shape = tuple(module.eval()(torch.zeros(2, inputs, q)).shape)
            if shape != (2, outputs):
                raise InputError(
                    f"cnn: the module should map [samples, {inputs}, {q}] to "
                    f"[samples, {outputs}], but for 2 samples it gave {list(shape)}"
                )
        return cls(modules)

    def part(self, p: int) -> "UserCnn":
        return UserCnn([self.nodes[p]])

    def held(self, p: int) -> dict[str, Tensor]:
        return self.nodes[p].state_dict()

    def forward(self, registers: Tensor) -> Tensor:
        return torch.stack([module(registers[:, p]) for p, module in enumerate(self.nodes)], dim=1)


class SharedCnn(nn.Module):
    """One node's CNN, run by all."""

    def __init__(self, cnn: GroupedCnn | UserCnn) -> None:
        super().__init__()
        self.cnn = cnn

    def part(self, p: int) -> "SharedCnn":
        return self

    def held(self, p: int) -> dict[str, Tensor]:
        return self.cnn.held(0)

    def forward(self, registers: Tensor) -> Tensor:
        return self.cnn(registers.flatten(0, 1)[:, None]).reshape(*registers.shape[:2], -1)


def stage_cnn(
    stage: StageSettings,
    padding: str,
    sizes: Sequence[int],
    rng: torch.Generator,
    factory: CnnFactory | None,
) -> GroupedCnn | UserCnn | SharedCnn:
    """One stage's CNNs. `sizes` are the graph's nodes, and the stage's inputs and outputs."""
    sizes = stage.copies(sizes[0]), sizes[1], sizes[2]
    cnn = (
        GroupedCnn.fresh(stage, padding, sizes, rng)
        if factory is None
        else UserCnn.fresh(factory, stage.q, sizes)
    )
    return SharedCnn(cnn) if stage.shared else cnn


def shared_network(
    settings: StreamingSettings, features: int, outputs: int, seed: int, cnn: CnnFactory | None
) -> "Mlp | SharedCnn":
    """The streaming model's network, which all nodes share.

    It maps [samples, nodes, (history + 1) x features, q] to [samples, nodes, outputs].
    """
    channels = (settings.history + 1) * features
    if cnn is not None:
        return SharedCnn(UserCnn.fresh(cnn, settings.q, (1, channels, outputs)))
    generator = torch.Generator().manual_seed(digest(seed, "weights"))
    widths = [channels * settings.q, *settings.hidden, outputs]
    return Mlp(widths, settings.activation, generator)


class Mlp(nn.Module):
    """Fully connected layers, which all nodes share."""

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
        """`forward` for one sample as a NumPy function, with a copy of the current weights."""
        activation = np.tanh if self._activation == "tanh" else partial(np.maximum, 0.0)
        layers = [
            [part.detach().double().numpy().copy() for part in (layer.weight[0].T, layer.bias)]
            for layer in self._layers
        ]

        def forward(registers: Floats) -> Floats:
            h = registers.reshape(registers.shape[1], -1)
            for number, (weight, bias) in enumerate(layers):
                h = (activation(h) if number else h).dot(weight)
                h += bias
            return h[None]

        return forward
