"""What every kind of model has. The names of its tensors are those in a saved model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from aggsim.agents.fabric import Layer, Program
from aggsim.agents.models.settings import Architecture
from aggsim.agents.models.sizes import Sizes
from aggsim.agents.setup.phases import Phase


class Gnn(nn.Module, ABC):
    """`selected` lists the nodes that fill a register. The first is the sink, if there is one."""

    # Whether its outputs depend on earlier ticks.
    remembers = False

    # [nodes, features]: what stands in for a missing reading when a sink collects those.
    mean_input: Tensor
    # [rounds + 1, 2] and [2]: the lowest and highest value of each round and of the readout, of
    # the readings, and of the outputs where every node has one. Quantizers spread their levels
    # over these.
    spans: Tensor
    input_span: Tensor
    output_span: Tensor
    # [outputs], for numbers: the training targets' mean, and what turns the last layer's values
    # into the targets' units.
    mean_target: Tensor
    target_center: Tensor
    target_scale: Tensor

    def __init__(
        self,
        settings: Architecture,
        selected: Sequence[int],
        sizes: Sizes,
        has_user_cnn: bool,
        phases: Sequence[Phase],
    ) -> None:
        super().__init__()
        self.settings, self.selected, self.sizes = settings, list(selected), sizes
        self.has_user_cnn = has_user_cnn
        self.phases = [*phases]
        self._constants(
            mean_input=torch.zeros(sizes.nodes, sizes.features),
            spans=torch.zeros(self.phases[-1].rounds.stop + 1, 2),
            input_span=torch.zeros(2),
        )
        if sizes.everywhere:
            self._constants(output_span=torch.zeros(2))
        if sizes.numbers:
            zeros = torch.zeros(sizes.outputs)
            self._constants(mean_target=zeros, target_center=zeros, target_scale=zeros + 1)

    @abstractmethod
    def program(self, node: int | None = None) -> Program: ...

    def held_by(self, node: int) -> dict[str, Tensor]:
        """Views of all that one node's program uses, by their names in an export."""
        return dict(self.state_dict())

    def renumbered(self, tensors: Mapping[str, Tensor], numbers: Tensor) -> dict[str, Tensor]:
        """Those stored tensors that go by node, where node k here had the number `numbers[k]`."""
        return {"mean_input": tensors["mean_input"][numbers]}

    @property
    def units(self) -> dict[str, Tensor]:
        """What `in_units` uses."""
        names = ["target_center", "target_scale"] * self.sizes.numbers
        return {name: self.get_buffer(name) for name in names}

    @property
    def is_shared(self) -> bool:
        """Whether all nodes have the same weights, so that it fits any graph."""
        return True

    def _constants(self, **constants: Tensor) -> None:
        for name, constant in constants.items():
            self.register_buffer(name, constant.double())

    @property
    def _dtype(self) -> torch.dtype:
        """The weights are float32 while they train. Constants, and so raw registers, never are."""
        return next(self.parameters(), self.spans).dtype

    def in_units(self, layer: Layer) -> Layer:
        """A last layer that puts out numbers in the targets' units."""
        if not self.sizes.numbers:
            return layer
        return partial(_scaled, layer, self.target_center, self.target_scale)


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def cast(layer: Layer, dtype: torch.dtype, x: Tensor) -> Tensor:
    return layer(x.to(dtype))


def _scaled(layer: Layer, center: Tensor, scale: Tensor, x: Tensor) -> Tensor:
    return center + scale * layer(x)
