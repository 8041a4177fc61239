"""The batch engine's transports: a model's values, given which of its messages came in time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.central import round_by_round
from aggsim.agents.engines.batch.kernels import Keys
from aggsim.agents.engines.batch.propagation import Propagation, Vicinity
from aggsim.agents.engines.outcome import Outcome
from aggsim.agents.fabric import StandIn
from aggsim.agents.messages import Messages
from aggsim.agents.observations import Register
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.clock import NEVER
from aggsim.simulator.wire.codecs import Span
from aggsim.simulator.wire.encoding import Wire


class Traffic(Protocol):
    """The messages of a chunk of inferences: when they arrive, and what they cost.

    Under `sync` and `deadline`, none of that depends on what they say.
    """

    def arrivals(self, round: int, width: int) -> Mask:
        """[inferences, links in use]: the messages that a round's receivers took in."""

    def read_out(self, width: int) -> Mask:
        """[inferences, origins]: whose values reached their sink in time."""

    def spend(self, phase: int) -> None:
        """Let a phase's compute time pass."""

    @property
    def is_stuck(self) -> Mask:
        """[inferences, nodes]: which nodes do not finish their rounds and their computing."""

    def sink_times_ns(self, rounds: int) -> Ints:
        """[inferences, rounds + 1]: when the sink began, and ended each of its first rounds."""

    def outcomes(self, outputs: Floats, registers: Sequence[Register | None]) -> Iterator[Outcome]:
        """Each inference's outcome, from the model's outputs and the sink's first register."""


class BatchTransport:
    """The transport of a chunk of inferences, for all nodes at once."""

    def __init__(
        self,
        deployment: Deployment,
        wire: Wire,
        traffic: Traffic,
        values: Propagation,
        vicinity_of: Callable[[int], Vicinity | None],
        keys: Callable[[str, int, int], Keys],
        link_signals: Floats | None,
    ) -> None:
        """`keys` gives each inference's key for a purpose, a tag and its nth use."""
        self.links, self.link_signals = deployment.weights.links, link_signals
        self._deployment, self._wire, self._traffic = deployment, wire, traffic
        self._schedule, self._values = deployment.schedule, values
        self._vicinity_of, self._keys = vicinity_of, keys
        self.holds = values.held is not None and deployment.stack.fill.holds
        # By inference, the sink's register in the first phase. Empty if it has none.
        self.registers: list[Register | None] = []

    async def diffuse(self, phase: int, x: Tensor, blank: StandIn) -> Tensor:
        arrivals, spans = partial(self._traffic.arrivals, width=x.shape[2]), self._wire.spans
        if self._values.channel is not None:  # so each link has a value of its own
            own, nodes = self._schedule.phases[phase], self._deployment.network.topology.nodes
            registers = round_by_round(own, x, nodes, self._messages, self._values.held).numpy()
        elif vicinity := self._vicinity_of(phase):
            registers = vicinity.registers(x.numpy(), arrivals, spans, self._values.held)
        else:
            registers = self._values.registers(phase, x.numpy(), arrivals, spans)
        if phase == 0 and (sink := self._schedule.sink) is not None:
            row = self._schedule.phases[0].receivers.index(sink)
            times_ns = self._traffic.sink_times_ns(registers.shape[3] - 1).tolist()
            self.registers = [
                Register(register.copy(), times) if times[-1] < NEVER else None
                for register, times in zip(registers[:, row], times_ns, strict=True)
            ]
        return torch.from_numpy(registers)

    async def exchange(self, phase: int, x: Tensor) -> Messages:
        return self._messages(self._schedule.phases[phase].rounds.start, x)

    def _messages(self, round: int, x: Tensor) -> Messages:
        arrived = self._traffic.arrivals(round, x.shape[2])
        sent = self._values.coded(x, self._wire.spans[round])
        return self._values.messages(
            round, x, sent, arrived, lambda nth: self._keys("channel", round, nth)[:, None]
        )

    async def to_sink(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor:
        heard, spans = self._traffic.read_out(x.shape[2])[:, :, None], self._wire.spans
        if self._schedule.phases[phase].adds:
            rows = np.where(heard, x.numpy(), 0)
            return torch.from_numpy(self._added_on_the_way(rows, spans[-1]))
        carried = self._values.carried(x.numpy(), spans)
        return torch.from_numpy(np.where(heard, carried, np.asarray(stand_in)))

    def _added_on_the_way(self, rows: Floats, span: Span) -> Floats:
        """The sum of the origins' rows at the sink.

        Each relay's partial sum goes through the codec.
        """
        tree, sink = self._schedule.tree, self._schedule.routes.sinks[0]
        sums: defaultdict[int, Any] = defaultdict(float)
        sums.update(zip(self._schedule.origins, rows.swapaxes(0, 1), strict=True))
        for node in reversed(tree.members[sink][1:]):
            sums[tree.parents[node]] += self._values.over_the_wire(sums[node], span)
        return sums[sink][:, None]

    def spend(self, phase: int) -> None:
        self._traffic.spend(phase)

    def keep(self, old: Any, new: Any, blank: Any) -> Any:
        if (is_stuck := self._traffic.is_stuck).any():
            np.asarray(new)[is_stuck] = np.broadcast_to(np.asarray(old), new.shape)[is_stuck]
        return new


class CutOffError(Exception):
    """The tick ended before a sink's program did, so the program's memory stays as it was."""


@dataclass(frozen=True)
class SinkTransport:
    """The transport of one sink's own program under `collect`, for a chunk of inferences."""

    # [inferences, origins, width] as they came off the wire, and [inferences, origins] if they did.
    readings: Floats
    heard: Mask
    # Whether the sink finishes its readout, and its computing, in any of the inferences.
    has_read: bool
    has_computed: bool

    async def to_sink(self, phase: int, x: Tensor, stand_in: Tensor) -> Tensor:
        if not self.has_read:
            raise CutOffError
        return torch.from_numpy(np.where(self.heard[:, :, None], self.readings, stand_in.numpy()))

    def spend(self, phase: int) -> None:
        if not self.has_computed:
            raise CutOffError

    async def from_sink(self, phase: int, outputs: Tensor) -> Tensor:
        return outputs
