"""An Aggregation GNN's weights and constants, shared by the matrix form and both engines."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from aggsim.agents.models.cnn import Affine, CnnFactory, GroupedCnn, UserCnn
from aggsim.agents.models.settings import ModelSettings
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.draws import digest


@dataclass(frozen=True)
class Sizes:
    nodes: int
    features: int
    classes: int


class Model(nn.Module):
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
        self.settings = settings
        self.selected = list(selected)
        self.sizes = sizes
        self.has_user_cnn = cnn is not None
        outputs = settings.outputs(sizes.classes)
        # The length of the vector that a node exchanges in each stage, and then of its features.
        self.widths = [sizes.features, *outputs]
        generator = torch.Generator().manual_seed(digest(seed, "weights"))
        shapes = zip(settings.stages, self.widths, outputs, strict=False)
        self.stages = nn.ModuleList(
            GroupedCnn(stage, settings.padding, inputs, out, generator)
            if cnn is None
            else UserCnn(cnn, stage, inputs, out)
            for stage, inputs, out in shapes
        )
        first, last = settings.stages[0], settings.stages[-1]
        self.readout = (
            Affine(1, sizes.classes, (last.nodes * outputs[-1],), generator)
            if last.nodes > 1
            else None
        )
        constants = {
            "center": torch.zeros(first.nodes, sizes.features, first.q),
            "scale": torch.ones(first.nodes, sizes.features, first.q),
            "mean_features": torch.zeros(last.nodes, outputs[-1]),
            "mean_input": torch.zeros(sizes.nodes, sizes.features),
            "spans": torch.zeros(settings.rounds[-1].stop + 1, 2),
            "input_span": torch.zeros(2),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant.double())

    def nodes_of(self, stage: int) -> list[int]:
        return self.selected[: self.settings.stages[stage].nodes]

    def features(self, stage: int, registers: Tensor, at: int | None = None) -> Tensor:
        """[samples, nodes, width, q] to [samples, nodes, outputs], for all nodes or for one."""
        if stage == 0:
            nodes = slice(None) if at is None else slice(at, at + 1)
            registers = (registers - self.center[nodes]) / self.scale[nodes]
        # The constants are float64 even in training, where raw registers might overflow float32.
        return self.stages[stage](registers.to(self.dtype), at)

    def logits(self, features: Tensor) -> Tensor:
        """The last stage's [samples, nodes, outputs] to [samples, classes]."""
        if self.readout is None:
            return features[:, 0]
        flat = features.transpose(1, 2).flatten(1)  # feature-major
        return nn.functional.linear(flat, self.readout.weight[0], self.readout.bias[0])

    @property
    def dtype(self) -> torch.dtype:
        """float32 while it trains, and float64 afterward."""
        return next(self.parameters(), self.center).dtype

    @torch.inference_mode()
    def run_stage(self, stage: int, registers: Floats, at: int | None = None) -> Floats:
        """`features`, on arrays."""
        return self.features(stage, torch.from_numpy(registers), at).double().numpy()

    @torch.inference_mode()
    def decide(self, features: Floats) -> Floats:
        """`logits`, on arrays."""
        return self.logits(torch.from_numpy(features).to(self.dtype)).double().numpy()
