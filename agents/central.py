"""The central transport: all nodes at once, on a perfect network.

Tracing, training, the reference outputs and a sink that collects all readings use it.
"""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor

from aggsim.agents.fabric import Phase, Program, StandIn, as_signal, at_once
from aggsim.agents.messages import InLinks, Messages, Product, hold
from aggsim.agents.samples import Samples
from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.topology import MovingTopology


class Central:
    """The transport of all nodes at once, by matrix products.

    With `by_rounds`, a diffusion goes round by round, as the powers of S would be dense.

    Where nodes move, `motion` links those in range. Call `at` or `on` first, to give their
    positions.
    """

    holds = False

    def __init__(
        self,
        phases: Sequence[Phase],
        links: InLinks,
        by_rounds: bool,
        motion: MovingTopology | None = None,
        takes_mean: bool = False,
    ) -> None:
        self.phases, self.motion, self.takes_mean = phases, motion, takes_mean
        self.by_rounds = by_rounds or motion is not None
        self.nodes, self._fixed = len(links.diagonal), links
        # By phase, from its holders' values to its registers.
        self._operators: dict[int, Any] = {}
        # Set by `at`: the batch's positions [samples, nodes, 2 or 3], and its first registers.
        self.positions: Floats | None = None
        self._first: Floats | None = None
        self.link_signals: Floats | None = None
        # In a stream under `hold`, by round: the rows that the tick before has left.
        self._held: dict[Any, Any] | None = None

    def at(self, positions: Floats | None, first_registers: Floats | None = None) -> Self:
        """A copy for one batch, with its positions and any precomputed first registers.

        Training passes the first registers, as they depend on no weight.
        """
        twin = copy.copy(self)
        twin.positions = positions
        twin._first = first_registers
        return twin

    def on(self, samples: Samples, indices: Ints, first_registers: Floats | None = None) -> Self:
        twin = self.at(samples.positions_of(indices), first_registers)
        twin.link_signals = samples.link_signals_on(self._fixed, indices)
        return twin

    @cached_property
    def graphs(self) -> list[MovingTopology]:
        """The links of each sample, where nodes move."""
        assert self.motion is not None and self.positions is not None
        return [*map(self.motion.at, self.positions)]

    @cached_property
    def _in_range(self) -> InLinks:
        ends = [(graph.senders, graph.receivers) for graph in self.graphs]
        return InLinks.heard(ends, self.nodes, self.takes_mean)

    @property
    def links(self) -> InLinks:
        return self._fixed if self.motion is None else self._in_range

    def heard(self, round: int, x: Tensor) -> Messages:
        return Messages(self.links, x)

    async def exchange(self, phase: int, x: Tensor) -> Messages:
        return self.heard(self.phases[phase].rounds.start, x)

    async def diffuse(self, phase: int, x: Any, blank: StandIn) -> Tensor:
        if phase == 0 and self._first is not None:
            return torch.from_numpy(self._first)
        return self.registers(phase, x)

    async def to_sink(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor | None:
        return x

    def spend(self, phase: int) -> None:
        pass

    def keep(self, old: Any, new: Any, blank: Any) -> Any:
        """The nodes' next memory: `new`, but `blank` at nodes that are not on the network."""
        if self.positions is None or not (away := np.isnan(self.positions[..., 0])).any():
            return new
        present = (~away).reshape(*away.shape, *[1] * (new.ndim - 2))
        if isinstance(new, Tensor):
            return new.where(torch.tensor(present), blank)
        return np.where(present, new, blank)

    def registers(self, number: int, x: Tensor) -> Tensor:
        """A phase's registers [samples, receivers, width, q], from the signal of its holders."""
        phase = self.phases[number]
        if self.by_rounds:
            return self.in_turn(number, x)
        if phase.holders is None:
            return _by_rows(self._operator(number), x, len(phase.receivers))
        return relay(self._operator(number), x)

    def in_turn(self, number: int, x: Tensor) -> Tensor:
        return round_by_round(self.phases[number], x, self.nodes, self.heard, self._held)

    def _operator(self, number: int) -> Any:
        """The matrix that maps a phase's signal to its registers, computed once.

        Row `k * count + p` is the pth receiver's row of S^k. If only some nodes hold a value, it is
        a dense tensor [q, receivers, holders].
        """
        if number not in self._operators:
            phase, count = self.phases[number], len(self.phases[number].receivers)
            picks = np.ones(count), (np.arange(count), phase.receivers)
            powers: Any = [csr_array(picks, (count, self.nodes))]
            for _ in phase.rounds:
                powers.append(powers[-1] @ self._fixed.shift)
            rows: Any = csr_array(vstack(powers))
            if phase.holders is not None:
                block = rows[:, np.array(phase.holders)].toarray()
                rows = torch.from_numpy(block).unflatten(0, (-1, count))
            self._operators[number] = rows
        return self._operators[number]

    def run(self, program: Program, readings: Floats | None) -> Any:
        return torch.as_tensor(at_once(program.run(self, readings)))

    @torch.inference_mode()
    def outputs(self, program: Program, samples: Samples, size: int) -> Floats:
        """The outputs [samples, outputs] or [samples, nodes, outputs], run `size` at a time."""
        chunks = samples.chunks(size)
        return torch.cat([self.on(samples, some).run(program, x) for some, x in chunks]).numpy()

    def first_registers(self, samples: Samples) -> Floats:
        """The first phase's registers [samples, receivers, features, q].

        The model must begin by diffusing its readings.
        """
        if samples.support is not None and not self.by_rounds:
            rows, count = self._operator(0)[:, samples.support.nodes], len(self.phases[0].receivers)
            parts = (_by_rows(rows, as_signal(x), count) for _, x in samples.narrowed()[1].chunks())
        else:
            parts = (self.on(samples, i).registers(0, as_signal(x)) for i, x in samples.chunks())
        return np.concatenate([part.numpy() for part in parts])

    def independent_variances(self, variances: Floats) -> Floats:
        """The first registers' variances, if the readings were independent with these variances.

        With `by_rounds` it treats the walks between two nodes as independent too, which is close
        enough for a floor on the variances.
        """
        phase, x, links = self.phases[0], as_signal(variances[None]), self._fixed
        if not self.by_rounds:
            return _by_rows(self._operator(0).power(2), x, len(phase.receivers))[0].numpy()
        squared = InLinks(links.senders, links.receivers, links.weights**2, links.diagonal**2)
        return Central(self.phases, squared, by_rounds=True).registers(0, x)[0].numpy()


class Recorder:
    """A wrapper around a transport that keeps, by phase, what was `sent` and `received`."""

    def __init__(self, inner: Central) -> None:
        self._inner, self.holds, self.link_signals = inner, inner.holds, inner.link_signals
        self.spend, self.keep = inner.spend, inner.keep
        self.sent: dict[int, Any] = {}
        self.received: dict[int, Any] = {}

    @property
    def links(self) -> InLinks:
        return self._inner.links

    async def exchange(self, phase: int, x: Tensor) -> Messages:
        self.sent[phase] = x
        return await self._inner.exchange(phase, x)

    async def diffuse(self, phase: int, x: Any, blank: StandIn) -> Tensor:
        self.sent[phase] = x
        return self.received.setdefault(phase, await self._inner.diffuse(phase, x, blank))

    async def to_sink(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor | None:
        self.sent[phase] = x
        return self.received.setdefault(phase, await self._inner.to_sink(phase, x, stand_in))

    def run(self, program: Program, readings: Floats | None) -> Any:
        return torch.as_tensor(at_once(program.run(self, readings)))


def round_by_round(
    phase: Phase,
    x: Tensor,
    nodes: int,
    heard_in: Callable[[int, Tensor], Messages],
    carried: dict[int, Any] | None,
) -> Tensor:
    """A phase's registers, computed one round at a time from the messages that `heard_in` gives.

    Under `hold`, a stream keeps each round's held values in `carried`. Outside a stream, `carried`
    is None and values are held only within the phase.
    """
    if phase.holders is not None:
        padding = x.new_zeros(len(x), nodes, x.shape[2])
        x = padding.index_copy(1, torch.as_tensor(phase.holders), x)
    entries, held = [x], {} if carried is None else carried
    for round in phase.rounds:
        heard, slot = heard_in(round, entries[-1]), 0 if carried is None else round
        held[slot] = hold(heard, held.get(slot))
        entries.append(heard.shifted())
    registers = torch.stack(entries, dim=3)
    return registers if isinstance(phase.receivers, range) else registers[:, phase.receivers]


def relay(operator: Tensor, features: Tensor) -> Tensor:
    """A later stage's registers [samples, nodes, width, q] from the stage before.

    `operator` is [q, nodes, earlier nodes], or one such for each sample; `features` is
    [samples, earlier nodes, width]. All other nodes hold zero, so this is all that matters of S.
    """
    products = operator.to(features.dtype).flatten(-3, -2) @ features
    return products.unflatten(1, operator.shape[-3:-1]).permute(0, 2, 3, 1)


def _by_rows(rows: Sparse, x: Tensor, receivers: int) -> Tensor:
    products = Product.apply(rows, x.transpose(0, 1)).unflatten(0, (-1, receivers))
    return products.permute(2, 1, 3, 0).contiguous()
