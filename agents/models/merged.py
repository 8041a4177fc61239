"""An Aggregation GNN whose readout can be added up on the way. It needs no training of its own.

The sink's layer is linear, so origin p sends its share W_p (f_p - mean_p) of the logits, and the
sink adds those of the means. A share that never comes counts as the mean, as it does unmerged.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import ELSEWHERE, Layer, Step
from aggsim.agents.models.aggregation import Aggregation
from aggsim.agents.models.aggregation_gnn import AggregationGnn


class Merged:
    """`features` [samples, origins, width] are typical ones, which give a quantizer its span."""

    def __init__(self, model: AggregationGnn, features: Tensor) -> None:
        assert model.readout is not None
        self._model, self._means = model, model.mean_features
        origins, width = self._means.shape
        self._places = {node: place for place, node in enumerate(model.selected[:origins])}
        # [origins, width, outputs], from a layer that takes its inputs feature by feature.
        self._weights = model.readout.weight[0].detach().view(-1, width, origins).permute(2, 1, 0)
        self._of_means = torch.einsum("pw,pwo->o", self._means, self._weights)
        self._of_means += model.readout.bias[0].detach()
        # Whichever shares a relay adds up, the sum lies between these.
        shares = torch.einsum("spw,pwo->spo", features - self._means, self._weights).numpy()
        low, high = shares.clip(max=0).sum(axis=1), shares.clip(min=0).sum(axis=1)
        self.spans = model.spans.clone()
        self.spans[-1] = torch.tensor([low.min(initial=0), high.max(initial=0)])

    def program(self, node: int | None = None) -> Aggregation:
        plain = self._model.program(node)
        if node is None or (p := self._places.get(node)) is None:
            return plain
        *earlier, (layer, blank) = plain.stages
        last = Step(partial(_share, layer, self._means[p], self._weights[p]), blank)
        nothing = np.zeros((len(self._places), len(self._of_means)))
        decide = Step(self._model.in_units(partial(_total, self._of_means)), nothing)
        return Aggregation([*earlier, last], ELSEWHERE if p else decide)

    def held_by(self, node: int) -> dict[str, Tensor]:
        held = {n: t for n, t in self._model.held_by(node).items() if not n.startswith("readout.")}
        if (p := self._places.get(node)) is not None:
            held |= {"share.mean": self._means[p], "share.weight": self._weights[p]}
        return held | {"share.offset": self._of_means} if p == 0 else held


def _share(layer: Layer, mean: Tensor, weights: Tensor, registers: Tensor) -> Tensor:
    return (layer(registers) - mean) @ weights


def _total(of_means: Tensor, shares: Tensor) -> Tensor:
    return of_means + shares.sum(dim=1)
