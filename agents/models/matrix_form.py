"""The central fabric: registers by matrix products. Training and the baselines use it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor

from aggsim.agents.fabric import Layer, Passed, StandIn, at_once
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.samples import Samples
from aggsim.agents.setup.phases import Phase, diffusions
from aggsim.simulator.base.arrays import Floats, Ints, Sparse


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


def round_by_round(
    phase: Phase, x: Tensor, nodes: int, shift: Callable[[int, Tensor], Tensor]
) -> Tensor:
    """A phase's registers, where `shift(round, values)` maps [nodes, samples, width] to the next.

    With every node selected, the powers of S would be dense.
    """
    values = x.transpose(0, 1)
    if phase.holders is not None:
        padding = x.new_zeros(nodes, *values.shape[1:])
        values = padding.index_copy(0, torch.as_tensor(phase.holders), values)
    entries = [values]
    for round in phase.rounds:
        entries.append(shift(round, entries[-1]))
    return torch.stack(entries, dim=3)[np.asarray(phase.receivers)].transpose(0, 1)


class Product(torch.autograd.Function):
    """A SciPy matrix times [nodes, ...]."""

    @staticmethod
    def forward(ctx: Any, matrix: Any, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        return torch.from_numpy(matrix @ x.detach().flatten(1).numpy()).to(x.dtype).view(x.shape)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, Product.apply(ctx.matrix.T, gradients[0])


class Diffused(NamedTuple):
    """Readings that are given as their first registers, which training computes only once."""

    registers: Floats


class MatrixForm:
    """It takes the readings as an array, or `Diffused`. Later signals are tensors."""

    moves = takes_arrays = False

    def __init__(self, model: Gnn, shift: Sparse) -> None:
        self.model, self.shift = model, shift
        # A model that remembers runs its samples as ticks, on from those that came before.
        self._running = model.program() if model.remembers else None
        self._by_rounds = model.settings.takes_all or self.moves
        if not self._by_rounds:
            first, *later = diffusions(model.phases)
            self._first = register_rows(shift, first)
            rows = [register_rows(shift, p)[:, np.array(p.holders)].toarray() for p in later]
            self._operators = [
                torch.from_numpy(block).unflatten(0, (-1, len(p.receivers)))
                for block, p in zip(rows, later, strict=True)
            ]

    def on(self, samples: Samples, indices: Ints) -> Self:
        """The form for these samples, which matters where each has a graph of its own."""
        return self

    def ticks(self, samples: Samples) -> Iterator[Self]:
        return (self.on(samples, np.array([tick])) for tick in range(len(samples)))

    def shifted(self, round: int, values: Tensor) -> Tensor:
        """S times [nodes, samples, width]."""
        return Product.apply(self.shift, values)

    async def diffuse(self, phase: int, x: Any, stand_in: StandIn) -> Tensor:
        if not phase:
            return torch.from_numpy(x.registers if type(x) is Diffused else self.first_registers(x))
        return (
            self._registers(phase, x) if self._by_rounds else relay(self._operators[phase - 1], x)
        )

    async def pass_on(self, phase: int, x: Tensor) -> Passed:
        return Passed(x)

    async def read_out(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor:
        return x

    async def compute(self, phase: int, layer: Layer, x: Tensor) -> Tensor:
        return layer(x)

    def keep(self, old: Floats, new: Floats) -> Floats:
        return new

    def forward(self, x: Any) -> Tensor:
        if self._running is None:
            return at_once(self.model.program().run(self, x))
        return torch.cat([at_once(self._running.run(self, signal[None])) for signal in x])

    @torch.inference_mode()
    def logits(self, signals: Floats) -> Floats:
        """[samples, nodes, features] to [samples, outputs] or [samples, nodes, outputs]."""
        return self.forward(signals).double().numpy()

    def all_logits(self, samples: Samples) -> Floats:
        size = min(100, max(1, 100_000 // len(self.model.selected)))
        chunks = samples.chunks(1 if self.moves and self._running else size)
        return np.concatenate([self.on(samples, some).logits(x) for some, x in chunks])

    def first_registers(self, signals: Floats) -> Floats:
        """[samples, nodes, features] to [samples, selected, features, q]."""
        if self._by_rounds:
            return self._registers(0, torch.tensor(signals)).contiguous().numpy()
        return self._by_rows(self._first, signals)

    def _by_rows(self, rows: Sparse, signals: Floats) -> Floats:
        samples, nodes, features = signals.shape
        products = np.asarray(rows @ signals.transpose(1, 0, 2).reshape(nodes, -1))
        registers = products.reshape(-1, len(self.model.selected), samples, features)
        return np.ascontiguousarray(registers.transpose(2, 1, 3, 0))

    def all_first_registers(self, samples: Samples) -> Floats:
        if samples.support is not None and not self._by_rounds:
            rows, (_, narrow) = self._first[:, samples.support.nodes], samples.narrowed()
            return np.concatenate([self._by_rows(rows, x) for _, x in narrow.chunks()])
        chunks = samples.chunks()
        return np.concatenate([self.on(samples, some).first_registers(x) for some, x in chunks])

    def independent_variances(self, variances: Floats) -> Floats:
        """Those of the first registers [selected, features, q], from [nodes, features].

        With every node selected it takes each walk on its own, which is near enough for a floor.
        """
        if self._by_rounds:
            squared = MatrixForm(self.model, self.shift.power(2))
            return squared.first_registers(variances[None])[0]
        products = np.asarray(self._first.power(2) @ variances)
        return products.reshape(-1, len(self.model.selected), variances.shape[1]).transpose(1, 2, 0)

    def _registers(self, phase: int, x: Tensor) -> Tensor:
        return round_by_round(self.model.phases[phase], x, self.model.sizes.nodes, self.shifted)
