"""The model run centrally: registers by matrix products. Training and the baselines use it."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor

from aggsim.agents.models.aggregation import Model
from aggsim.agents.samples import Samples
from aggsim.simulator.base.arrays import Floats, Sparse


def register_rows(shift: Sparse, nodes: Sequence[int], q: int) -> Sparse:
    """Row `k * len(nodes) + p` is row `nodes[p]` of S^k. It is as sparse as the neighborhoods."""
    count = len(nodes)
    powers = [csr_array((np.ones(count), (np.arange(count), nodes)), (count, shift.shape[0]))]
    for _ in range(q - 1):
        powers.append(powers[-1] @ shift)
    return csr_array(vstack(powers))


def relay(operator: Tensor, features: Tensor) -> Tensor:
    """A later stage's registers [samples, nodes, width, q] from the stage before.

    `operator` is [q, nodes, earlier nodes], or one such for each sample; `features` is
    [samples, earlier nodes, width]. All other nodes hold zero, so this is all that matters of S.
    """
    products = operator.to(features.dtype).flatten(-3, -2) @ features
    return products.unflatten(1, operator.shape[-3:-1]).permute(0, 2, 3, 1)


class MatrixForm:
    def __init__(self, model: Model, shift: Sparse) -> None:
        self.model = model
        self.shift = shift
        stages = model.settings.stages
        self._first = register_rows(shift, model.nodes_of(0), stages[0].q)
        self._operators = [
            torch.from_numpy(
                register_rows(shift, model.nodes_of(number), stage.q)[:, model.nodes_of(number - 1)]
                .toarray()
                .reshape(stage.q, stage.nodes, -1)
            )
            for number, stage in enumerate(stages[1:], start=1)
        ]

    def first_registers(self, signals: Floats) -> Floats:
        """[samples, nodes, features] to [samples, selected, features, q]."""
        samples, nodes, features = signals.shape
        products = np.asarray(self._first @ signals.transpose(1, 0, 2).reshape(nodes, -1))
        registers = products.reshape(-1, len(self.model.selected), samples, features)
        return np.ascontiguousarray(registers.transpose(2, 1, 3, 0))

    def independent_variances(self, variances: Floats) -> Floats:
        """Those of the first registers [selected, features, q], from [nodes, features]."""
        products = np.asarray(self._first.power(2) @ variances)
        return products.reshape(-1, len(self.model.selected), variances.shape[1]).transpose(1, 2, 0)

    def all_first_registers(self, samples: Samples) -> Floats:
        return np.concatenate([self.first_registers(signals) for _, signals in samples.chunks()])

    def run(self, first_registers: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each stage's registers, and each stage's features."""
        registers, features = [first_registers], [self.model.features(0, first_registers)]
        for stage, operator in enumerate(self._operators, start=1):
            registers.append(relay(operator, features[-1]))
            features.append(self.model.features(stage, registers[-1]))
        return registers, features

    def forward(self, first_registers: Tensor) -> Tensor:
        return self.model.logits(self.run(first_registers)[1][-1])

    @torch.inference_mode()
    def logits(self, signals: Floats) -> Floats:
        """[samples, nodes, features] to [samples, classes]."""
        return self.forward(torch.from_numpy(self.first_registers(signals))).double().numpy()
