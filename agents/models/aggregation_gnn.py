"""An Aggregation GNN's weights and constants. Their names are those in a saved model."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from aggsim.agents.fabric import ELSEWHERE, Layer, Step
from aggsim.agents.models.aggregation import Aggregation
from aggsim.agents.models.cnn import Affine, CnnFactory, UserCnn, stage_cnn
from aggsim.agents.models.gnn import Gnn, cast, under
from aggsim.agents.models.settings import ModelSettings
from aggsim.agents.models.sizes import Sizes
from aggsim.simulator.draws import digest


class AggregationGnn(Gnn):
    """Each stage after the first takes a prefix of `selected`."""

    settings: ModelSettings

    # [CNNs, features, q]: what the first stage takes from its registers and divides them by.
    center: Tensor
    scale: Tensor
    # [last stage's nodes, outputs]: what stands in for missing features at the sink.
    mean_features: Tensor

    def __init__(
        self,
        settings: ModelSettings,
        selected: Sequence[int],
        sizes: Sizes,
        seed: int = 0,
        cnn: CnnFactory | None = None,
    ) -> None:
        super().__init__(
            settings, selected, sizes, cnn is not None, settings.phases([*selected], sizes)
        )
        self._places = {node: place for place, node in enumerate(selected)}
        self._bystander = Aggregation([ELSEWHERE] * len(settings.stages), ELSEWHERE)
        widths = [sizes.features, *settings.outputs(sizes)]
        generator = torch.Generator().manual_seed(digest(seed, "weights"))
        self._cnns = [
            stage_cnn(stage, settings.padding, (sizes.nodes, inputs, outputs), generator, cnn)
            for stage, inputs, outputs in zip(settings.stages, widths, widths[1:], strict=False)
        ]
        self.stages = nn.ModuleList(self._cnns)
        first, last = settings.stages[0], settings.stages[-1]
        origins = 0 if sizes.everywhere else last.count(sizes.nodes)
        shape = 1, sizes.outputs, origins * widths[-1]
        self.readout = Affine.fresh(shape, generator) if origins and last.nodes != 1 else None
        self._constants(
            center=torch.zeros(first.copies(sizes.nodes), sizes.features, first.q),
            scale=torch.ones(first.copies(sizes.nodes), sizes.features, first.q),
            mean_features=torch.zeros(origins, widths[-1]),
        )

    @property
    def is_shared(self) -> bool:
        return self.sizes.everywhere and all(stage.shared for stage in self.settings.stages)

    def program(self, node: int | None = None) -> Aggregation:
        if node is not None and node not in self._places:
            return self._bystander
        p, dtype = None if node is None else self._places[node], self._dtype
        stages = [
            Step(partial(cast, cnn if p is None else cnn.part(p), dtype))
            if p is None or p < stage.count(self.sizes.nodes)
            else ELSEWHERE
            for cnn, stage in zip(self._cnns, self.settings.stages, strict=True)
        ]
        own = slice(None) if p is None or len(self.center) == 1 else slice(p, p + 1)
        # An entry that never comes stays at what the CNN takes for zero.
        center, scale = self.center[own], self.scale[own]
        stages[0] = Step(partial(_standardized, stages[0].layer, center, scale), center.numpy())
        if self.sizes.everywhere:
            last, blank = stages.pop()
            return Aggregation([*stages, Step(self.in_units(last), blank)], None)
        decide = self.in_units(partial(cast, partial(_logits, self.readout), dtype))
        return Aggregation(stages, ELSEWHERE if p else Step(decide, self.mean_features.numpy()))

    def renumbered(self, tensors: Mapping[str, Tensor], numbers: Tensor) -> dict[str, Tensor]:
        """CNNs go by the order of `selected`, which is the nodes' own only if all have outputs."""
        moved = super().renumbered(tensors, numbers)
        for r, (cnn, stage) in enumerate(zip(self._cnns, self.settings.stages, strict=True)):
            if stage.shared or not self.sizes.everywhere:
                continue
            if isinstance(cnn, UserCnn):
                for new, old in enumerate(numbers.tolist()):
                    own = {
                        name: tensors[f"stages.{r}.nodes.{old}.{name}"] for name in cnn.held(new)
                    }
                    moved |= under(f"stages.{r}.nodes.{new}", own)
            else:
                moved |= {n: tensors[n][numbers] for n in under(f"stages.{r}", cnn.state_dict())}
            if r == 0:
                moved |= {name: tensors[name][numbers] for name in ("center", "scale")}
        return moved

    def held_by(self, node: int) -> dict[str, Tensor]:
        if (p := self._places.get(node)) is None:
            return {}
        own = p if len(self.center) > 1 else 0
        held = {"center": self.center[own], "scale": self.scale[own]}
        for r, (cnn, stage) in enumerate(zip(self._cnns, self.settings.stages, strict=True)):
            if p < stage.count(self.sizes.nodes):
                held |= under(f"stages.{r}", cnn.held(p))
        if p == 0 and self.readout is not None:
            held |= {f"readout.{name}": t[0] for name, t in self.readout.state_dict().items()}
        if p == 0 and not self.sizes.everywhere:
            held["readout.stand_ins"] = self.mean_features
        return held | self.units if p == 0 or self.sizes.everywhere else held


def _standardized(layer: Layer, center: Tensor, scale: Tensor, registers: Tensor) -> Tensor:
    return layer((registers - center) / scale)


def _logits(readout: Affine | None, features: Tensor) -> Tensor:
    """[samples, nodes, outputs] to [samples, classes]. A lone last node has put them out itself."""
    if readout is None:
        return features[:, 0]
    flat = features.transpose(1, 2).flatten(1)  # feature-major
    return nn.functional.linear(flat, readout.weight[0], readout.bias[0])
