"""The central fabric: registers by matrix products. Training and the baselines use it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor

from aggsim.agents.fabric import Layer, StandIn, at_once
from aggsim.agents.models.aggregation_gnn import AggregationGnn
from aggsim.agents.samples import Samples
from aggsim.agents.setup.phases import Phase
from aggsim.simulator.base.arrays import Floats, Sparse


def register_rows(shift: Sparse, phase: Phase) -> Sparse:
    """Row `k * count + p` is the pth receiver's row of S^k, as sparse as the neighborhoods."""
    nodes, count = phase.receivers, len(phase.receivers)
    powers = [csr_array((np.ones(count), (np.arange(count), nodes)), (count, shift.shape[0]))]
    for _ in phase.rounds:
        powers.append(powers[-1] @ shift)
    return csr_array(vstack(powers))


def relay(operator: Tensor, features: Tensor) -> Tensor:
    """A later stage's registers [samples, nodes, width, q] from the stage before.

    `operator` is [q, nodes, earlier nodes], or one such for each sample; `features` is
    [samples, earlier nodes, width]. All other nodes hold zero, so this is all that matters of S.
    """
    products = operator.to(features.dtype).flatten(-3, -2) @ features
    return products.unflatten(1, operator.shape[-3:-1]).permute(0, 2, 3, 1)


class Diffused(NamedTuple):
    """Readings that are given as their first registers, which training computes only once."""

    registers: Floats


class MatrixForm:
    """It takes the readings as an array, or `Diffused`. Later signals are tensors."""

    def __init__(self, model: AggregationGnn, shift: Sparse) -> None:
        self.model, self.shift = model, shift
        first, *later, _ = model.phases
        self._first = register_rows(shift, first)
        self._operators = [
            torch.from_numpy(register_rows(shift, p)[:, np.array(p.holders)].toarray()).unflatten(
                0, (-1, len(p.receivers))
            )
            for p in later
        ]

    async def diffuse(self, phase: int, x: Any, stand_in: StandIn) -> Tensor:
        if phase:
            return relay(self._operators[phase - 1], x)
        return torch.from_numpy(x.registers if type(x) is Diffused else self.first_registers(x))

    async def read_out(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor:
        return x

    async def compute(self, phase: int, layer: Layer, x: Tensor) -> Tensor:
        return layer(x)

    def forward(self, x: Any) -> Tensor:
        return at_once(self.model.program().run(self, x))

    @torch.inference_mode()
    def logits(self, signals: Floats) -> Floats:
        """[samples, nodes, features] to [samples, classes]."""
        return self.forward(signals).double().numpy()

    def first_registers(self, signals: Floats) -> Floats:
        """[samples, nodes, features] to [samples, selected, features, q]."""
        samples, nodes, features = signals.shape
        products = np.asarray(self._first @ signals.transpose(1, 0, 2).reshape(nodes, -1))
        registers = products.reshape(-1, len(self.model.selected), samples, features)
        return np.ascontiguousarray(registers.transpose(2, 1, 3, 0))

    def all_first_registers(self, samples: Samples) -> Floats:
        return np.concatenate([self.first_registers(signals) for _, signals in samples.chunks()])

    def independent_variances(self, variances: Floats) -> Floats:
        """Those of the first registers [selected, features, q], from [nodes, features]."""
        products = np.asarray(self._first.power(2) @ variances)
        return products.reshape(-1, len(self.model.selected), variances.shape[1]).transpose(1, 2, 0)
