"""The CNNs of one stage: one for each selected node, with weights of its own.

Both kinds map registers [samples, nodes, features, q] to [samples, nodes, outputs]. With
`at=p`, they run node p's CNN alone, on registers [samples, 1, features, q].
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from aggsim.agents.models.settings import StageSettings
from aggsim.simulator.base.errors import InputError

# Called as factory(features, q, outputs); its module maps [samples, features, q] to
# [samples, outputs].
CnnFactory = Callable[[int, int, int], nn.Module]


def initial(shape: tuple[int, ...], fan_in: int, generator: torch.Generator) -> nn.Parameter:
    """As torch's own layers begin, but from a generator that nothing else draws on."""
    bound = fan_in**-0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))


class Affine(nn.Module):
    """`weight[p]` and `bias[p]` belong to node p."""

    def __init__(
        self, nodes: int, outputs: int, inputs: tuple[int, ...], generator: torch.Generator
    ) -> None:
        super().__init__()
        fan_in = torch.Size(inputs).numel()
        self.weight = initial((nodes, outputs, *inputs), fan_in, generator)
        self.bias = initial((nodes, outputs), fan_in, generator)

    def of(self, at: int | None) -> tuple[Tensor, Tensor]:
        if at is None:
            return self.weight, self.bias
        return self.weight[at : at + 1], self.bias[at : at + 1]


class GroupedCnn(nn.Module):
    """Convolution, ReLU and max-pooling in each layer, then a linear layer; all nodes at once."""

    def __init__(
        self,
        stage: StageSettings,
        padding: str,
        inputs: int,
        outputs: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self._causal = padding == "causal"
        self._pools = stage.pools
        sizes = zip([inputs, *stage.features], stage.features, stage.taps, strict=False)
        layers = [Affine(stage.nodes, out, (into, taps), generator) for into, out, taps in sizes]
        self.conv = nn.ModuleList(layers)
        self._layers = layers
        flat = stage.features[-1] * stage.pooled_length(padding)
        self.linear = Affine(stage.nodes, outputs, (flat,), generator)

    def forward(self, registers: Tensor, at: int | None = None) -> Tensor:
        h = registers.permute(1, 0, 3, 2)  # [nodes, samples, length, channels]
        for layer, pool in zip(self._layers, self._pools, strict=True):
            weight, bias = layer.of(at)
            if self._causal:
                h = functional.pad(h, (0, 0, weight.shape[3] - 1, 0))
            images = _convolve(h, weight, bias).flatten(0, 1)[:, :, None].permute(0, 3, 1, 2)
            # Pooling commutes with ReLU, and going first leaves it less to do.
            pooled = functional.max_pool2d(images, (pool, 1), ceil_mode=self._causal).relu()
            h = pooled.squeeze(3).mT.unflatten(0, h.shape[:2])
        weight, bias = self.linear.of(at)
        flat = h.transpose(2, 3).flatten(2)  # channel-major
        return torch.baddbmm(bias[:, None], flat, weight.mT).transpose(0, 1)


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

    def __init__(
        self, factory: CnnFactory, stage: StageSettings, inputs: int, outputs: int
    ) -> None:
        super().__init__()
        modules = [factory(inputs, stage.q, outputs) for _ in range(stage.nodes)]
        for module in modules:
            if not isinstance(module, nn.Module):
                raise InputError(f"cnn: the factory should return a torch module, not {module!r}")
            with torch.no_grad():
                shape = tuple(module.eval()(torch.zeros(2, inputs, stage.q)).shape)
            if shape != (2, outputs):
                raise InputError(
                    f"cnn: the module should map [samples, {inputs}, {stage.q}] to "
                    f"[samples, {outputs}], but for 2 samples it gave {list(shape)}"
                )
        self.nodes = nn.ModuleList(modules)

    def forward(self, registers: Tensor, at: int | None = None) -> Tensor:
        modules = self.nodes if at is None else [self.nodes[at]]
        return torch.stack([module(registers[:, p]) for p, module in enumerate(modules)], dim=1)
