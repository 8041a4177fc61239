"""An Aggregation GNN's weights and constants. Their names are those in a saved model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from aggsim.agents.fabric import ELSEWHERE, Layer, Step
from aggsim.agents.models.aggregation import Aggregation
from aggsim.agents.models.cnn import Affine, CnnFactory, GroupedCnn, UserCnn
from aggsim.agents.models.settings import ModelSettings
from aggsim.simulator.draws import digest


@dataclass(frozen=True)
class Sizes:
    nodes: int
    features: int
    classes: int


class AggregationGnn(nn.Module):
    """`selected` lists the first stage's nodes. Each later stage takes a prefix, the sink first."""

    # [selected, features, q]: what the first stage takes from its registers and divides them by.
    center: Tensor
    scale: Tensor
    # [last stage's nodes, outputs] and [nodes, features]: what stands in for missing features
    # at the sink, and for missing readings when the sink collects those instead.
    mean_features: Tensor
    mean_input: Tensor
    # [rounds + 1, 2] and [2]: the lowest and highest value of each round and of the readout, and
    # of the readings. Quantizers spread their levels over these.
    spans: Tensor
    input_span: Tensor

    def __init__(
        self,
        settings: ModelSettings,
        selected: Sequence[int],
        sizes: Sizes,
        seed: int = 0,
        cnn: CnnFactory | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.selected, self.sizes = settings, list(selected), sizes
        self.has_user_cnn = cnn is not None
        self.phases = settings.phases(self.selected, sizes.features, sizes.classes)
        self._places = {node: place for place, node in enumerate(selected)}
        self._bystander = Aggregation([ELSEWHERE] * len(settings.stages), ELSEWHERE)
        widths = [phase.width for phase in self.phases]
        generator = torch.Generator().manual_seed(digest(seed, "weights"))
        self._cnns = [
            GroupedCnn.fresh(stage, settings.padding, inputs, outputs, generator)
            if cnn is None
            else UserCnn.fresh(cnn, stage, inputs, outputs)
            for stage, inputs, outputs in zip(settings.stages, widths, widths[1:], strict=False)
        ]
        self.stages = nn.ModuleList(self._cnns)
        first, last = settings.stages[0], settings.stages[-1]
        shape = 1, sizes.classes, last.nodes * widths[-1]
        self.readout = Affine.fresh(shape, generator) if last.nodes > 1 else None
        constants = {
            "center": torch.zeros(first.nodes, sizes.features, first.q),
            "scale": torch.ones(first.nodes, sizes.features, first.q),
            "mean_features": torch.zeros(last.nodes, widths[-1]),
            "mean_input": torch.zeros(sizes.nodes, sizes.features),
            "spans": torch.zeros(self.phases[-1].rounds.stop + 1, 2),
            "input_span": torch.zeros(2),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.double())

    def program(self, node: int | None = None) -> Aggregation:
        if node is not None and node not in self._places:
            return self._bystander
        p = None if node is None else self._places[node]
        # The weights are float32 while they train. The constants, and so raw registers, never are.
        dtype = next(self.parameters(), self.center).dtype
        stages = [
            Step(partial(_cast, cnn if p is None else cnn.part(p), dtype))
            if p is None or p < stage.nodes
            else ELSEWHERE
            for cnn, stage in zip(self._cnns, self.settings.stages, strict=True)
        ]
        own = slice(None) if p is None else slice(p, p + 1)
        # An entry that never comes stays at what the CNN takes for zero.
        center, scale = self.center[own], self.scale[own]
        stages[0] = Step(partial(_standardized, stages[0].layer, center, scale), center.numpy())
        decide = partial(_cast, partial(_logits, self.readout), dtype)
        return Aggregation(stages, ELSEWHERE if p else Step(decide, self.mean_features.numpy()))


def _cast(layer: Layer, dtype: torch.dtype, x: Tensor) -> Tensor:
    return layer(x.to(dtype))


def _standardized(layer: Layer, center: Tensor, scale: Tensor, registers: Tensor) -> Tensor:
    return layer((registers - center) / scale)


def _logits(readout: Affine | None, features: Tensor) -> Tensor:
    """[samples, nodes, outputs] to [samples, classes]. A lone last node has put them out itself."""
    if readout is None:
        return features[:, 0]
    flat = features.transpose(1, 2).flatten(1)  # feature-major
    return nn.functional.linear(flat, readout.weight[0], readout.bias[0])
