"""The Aggregation GNN (Gama, Marques, Leus and Ribeiro, 2019).

In stage r, each selected node p fills a register from the signal x, and runs a CNN of its own:

    z_p = [x_p, (Sx)_p, ..., (S^(q-1) x)_p]
    x_p <- CNN_rp(z_p), and x <- 0 at every other node

The sink then decides from the last stage's features. Or, with no readout, those are the outputs.
"""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from aggsim.agents.fabric import Fabric
from aggsim.agents.models.cnn import Affine, UserCnn, stage_cnn
from aggsim.agents.models.gnn import Gnn, moments, under
from aggsim.agents.models.settings import ModelSettings
from aggsim.agents.samples import Samples
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.draws import digest

# Calibrating the ranges takes as many samples as `_BUDGET` multiplications allow, or the fewest.
_BUDGET, _FEWEST_SAMPLES = 5 * 10**8, 16


class Aggregation(Gnn):
    """The paper's model: stages of registers and CNNs, and then a readout."""

    settings: ModelSettings
    diffuses_readings = True

    stages: Any
    # [CNNs, features, q]: what the first stage subtracts from its registers and divides them by.
    center: Tensor
    scale: Tensor

    async def run(self, fabric: Fabric, x: Tensor | None) -> Tensor | None:
        x = await self.features(fabric, x)
        if not self.sizes.everywhere:
            x = await fabric.read_out(x)
        return None if x is None else self.decide(x)

    async def features(self, fabric: Fabric, x: Tensor | None) -> Tensor | None:
        for r, stage in enumerate(self.settings.stages):
            # An entry that never comes stays at what the CNN takes for zero.
            z = await fabric.diffuse(x, stage.q, at=stage.nodes, blank=0.0 if r else self.center)
            x = await fabric.compute(partial(self.cnn, r), z)
        return x

    def cnn(self, r: int, z: Tensor) -> Tensor:
        if r == 0:
            z = ((z - self.center) / self.scale).to(self.dtype)
        return self.stages[r](z)

    def decide(self, features: Tensor) -> Tensor:
        """The answer, from the last stage's features.

        With no readout layer, those are the answer.
        """
        if self.readout is not None:
            flat = features.transpose(1, 2).flatten(1)  # feature-major
            features = nn.functional.linear(flat, self.readout.weight[0], self.readout.bias[0])
        elif not self.sizes.everywhere:
            features = features[:, 0]
        return self.in_units(features)

    def build(self, features: int, outputs: int) -> None:
        settings, nodes = self.settings, self.sizes.nodes
        widths = [features, *settings.outputs(self.sizes)]
        generator = torch.Generator().manual_seed(digest(self.site.seed, "weights"))
        self.stages = nn.ModuleList(
            stage_cnn(stage, settings.padding, (nodes, *pair), generator, self.site.cnn)
            for stage, *pair in zip(settings.stages, widths, widths[1:], strict=False)
        )
        first, last = settings.stages[0], settings.stages[-1]
        origins = 0 if self.sizes.everywhere else last.count(nodes)
        shape = 1, outputs, origins * widths[-1]
        self.readout = Affine.fresh(shape, generator) if origins and last.nodes != 1 else None
        self.add_constants(
            center=torch.zeros(first.copies(nodes), features, first.q),
            scale=torch.ones(first.copies(nodes), features, first.q),
            mean_features=torch.zeros(origins, widths[-1]),
        )

    def standardize_registers(self, registers: Floats, independent: Floats) -> None:
        """Set `center` and `scale` from the first registers [samples, selected, features, q].

        A shared CNN pools the statistics of its nodes.
        """
        if self.settings.stages[0].shared:
            registers = registers.reshape(-1, *registers.shape[2:])
            independent = independent.mean(0)
        self.center[:], self.scale[:] = moments(registers, independent)

    def typical(self, samples: Samples) -> Samples:
        work = sum(len(phase.rounds) * phase.width for phase in self.phases)
        work *= len(self.site.links.weights) + int(np.count_nonzero(self.site.links.diagonal))
        return samples.spaced(max(_FEWEST_SAMPLES, _BUDGET // max(1, work)))

    # What a single node holds.

    @cached_property
    def _ranks(self) -> dict[int, int]:
        return {node: rank for rank, node in enumerate(self.selected)}

    @property
    def is_shared(self) -> bool:
        return self.sizes.everywhere and all(stage.shared for stage in self.settings.stages)

    def view_for(self, node: int) -> Self:
        if self.is_shared:
            return super().view_for(node)
        if (rank := self._ranks.get(node)) is None:
            return self._for_relays[0]
        own = slice(rank, rank + 1) if len(self.center) > 1 else slice(None)
        return self._for_relays[0].with_members(
            stages=nn.ModuleList(cnn.part(rank) for cnn in self._cnns_of(rank)),
            center=self.center[own],
            scale=self.scale[own],
            readout=None if rank else self.readout,
        )

    @cached_property
    def _for_relays(self) -> list[Self]:
        """The view that all unselected nodes share. It is in a list, or torch would register it."""
        return [self.without_graph().with_members(stages=None, readout=None)]

    def _cnns_of(self, rank: int) -> list[Any]:
        pairs = zip(self.stages, self.settings.stages, strict=True)
        return [cnn for cnn, stage in pairs if rank < stage.count(self.sizes.nodes)]

    def held_by(self, node: int) -> dict[str, Tensor]:
        if (rank := self._ranks.get(node)) is None:
            return {}
        own = rank if len(self.center) > 1 else 0
        held = {"center": self.center[own], "scale": self.scale[own]}
        for r, cnn in enumerate(self._cnns_of(rank)):
            held |= under(f"stages.{r}", cnn.held(rank))
        if rank == 0 and self.readout is not None:
            held |= {f"readout.{name}": t[0] for name, t in self.readout.state_dict().items()}
        if rank == 0 and not self.sizes.everywhere:
            held["readout.stand_ins"] = self.mean_features
        return held | self.constants() if rank == 0 or self.sizes.everywhere else held

    def renumbered(self, tensors: Mapping[str, Tensor], numbers: Tensor) -> dict[str, Tensor]:
        """The tensors that go by node, renumbered.

        CNNs are stored in the order of `selected`, so they move only where every node has an
        output.
        """
        moved = super().renumbered(tensors, numbers)
        for r, (cnn, stage) in enumerate(zip(self.stages, self.settings.stages, strict=True)):
            if stage.shared or not self.sizes.everywhere:
                continue
            if isinstance(cnn, UserCnn):
                for new, old in enumerate(numbers.tolist()):
                    own = {n: tensors[f"stages.{r}.nodes.{old}.{n}"] for n in cnn.held(new)}
                    moved |= under(f"stages.{r}.nodes.{new}", own)
            else:
                moved |= {n: tensors[n][numbers] for n in under(f"stages.{r}", cnn.state_dict())}
            if r == 0:
                moved |= {name: tensors[name][numbers] for name in ("center", "scale")}
        return moved
