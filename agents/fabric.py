"""The fabric: all that a model can ask of the network.

A model is an async function over a fabric, and moves no values itself. The fabric keeps count of
its phases, and hands each to a transport: that of one node, of the batch engine, or the central
one. Only a node's ever suspends. So one formula serves training, simulation and deployment.

A signal is [samples, nodes, width]. On a node that is one row, or None if the node has no value.
"""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.messages import InLinks, Messages, add_link_signals, hold
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

T = TypeVar("T")
Layer = Callable[[Any], Any]
# What needs no gradient may be an array, which on one node's few values is several times as fast.
Signal = Tensor | Floats
# What takes the place of values that never come. It broadcasts to one sample of them.
StandIn = Tensor | float
# How many of the selected nodes take part, counted in the order of their selection.
Among = int | Literal["all"]


class Phase(NamedTuple):
    """One step of a schedule: values go from the `holders` to the `receivers`, which then compute.

    A model has any number of diffusions. A readout to the sink may follow, and then a return.
    """

    # Counted from 0 through all phases. Only a diffusion has any.
    rounds: range
    width: int
    # None stands for every node. All others begin a diffusion with zeros.
    holders: Sequence[int] | None
    receivers: Sequence[int]
    # How many times `network.compute` a receiver takes.
    cnns: int
    kind: Literal["diffusion", "readout", "return"] = "diffusion"
    # Whether the receiver needs only the sum of the values.
    adds: bool = False
    # Whether it gets the messages of its one round apart, and not S times them.
    gathers: bool = False

    def padded(self, x: Floats, nodes: int) -> Floats:
        """The holders' signal as [samples, nodes, width], with zeros at the other nodes."""
        if self.holders is None:
            return x
        values = np.zeros((len(x), nodes, x.shape[2]))
        values[:, self.holders] = x
        return values


def diffusions(phases: Sequence[Phase]) -> list[Phase]:
    return [phase for phase in phases if phase.kind == "diffusion"]


class Transport(Protocol):
    """What carries a model's values. Phases are given by their number."""

    # Whether the last value of each link is held into the next tick.
    holds: bool
    # As `Samples.link_signals_on` gives them for its links, if the task has any.
    link_signals: Floats | None

    @property
    def links(self) -> InLinks:
        """The links into its nodes."""

    async def exchange(self, phase: int, x: Any) -> Messages:
        """Carry out one round, and return its messages."""

    async def diffuse(self, phase: int, x: Any, blank: StandIn) -> Signal | None:
        """The registers of the phase's receivers."""

    async def to_sink(self, phase: int, x: Any, stand_in: StandIn) -> Tensor | None:
        """The rows of the phase's holders, at the sink."""

    def spend(self, phase: int) -> Awaitable[None] | None:
        """Let the phase's compute time pass. Returns what to await, if that takes any waiting."""

    def keep(self, old: Any, new: Any, blank: Any) -> Any:
        """What to remember: `new` at nodes that have got here in time, `blank` at those away."""


class Fabric:
    """A model's view of the network in one inference. All nodes must make the same calls."""

    __slots__ = (
        "_blanks",
        "_can_compute",
        "_has_computed",
        "_has_read_out",
        "_is_ranked",
        "_new",
        "_number",
        "_old",
        "_phases",
        "_program",
        "_rows",
        "_transport",
    )

    def __init__(self, program: "Program", transport: Transport, rows: int) -> None:
        self._program, self._transport, self._rows = program, transport, rows
        self._phases, self._number = program.phases, -1
        # By name: what the last tick left, what this one leaves, and what a new node begins with.
        self._old = program.memory
        self._new: dict[str, Any] = {}
        self._blanks: dict[str, Any] = {}
        self._can_compute = self._has_computed = self._has_read_out = False
        # Whether the signal has rows for selected nodes alone, in the order of their selection.
        self._is_ranked = False

    async def shift(self, x: Tensor) -> Tensor:
        """S x, in one round, with the fill rule for what did not come."""
        return (await self.gather(x)).shifted()

    def gather(self, x: Signal) -> Awaitable[Messages]:
        """Send `x` to the neighbors in one round, and return what came from them."""
        if x is None or x.ndim != 3 or x.shape[1] != self._rows or not x.shape[2]:
            found = None if x is None else [*x.shape]
            raise InputError(f"model: a round sends [samples, nodes, width], not {found}")
        transport = self._transport
        if self._program.is_isolated:
            return self._completed(_from_nobody(x, links_of(self)), None)
        # These verbs hand on the transport's coroutine, as each one around it slows every wake-up.
        exchange = transport.exchange(self._begin(x, 1, None, True), x)
        if transport.holds or transport.link_signals is not None:
            return self._completed(exchange, self._number if transport.holds else None)
        return exchange

    def diffuse(
        self, x: Tensor | None, q: int, at: Among | None = None, blank: StandIn = 0.0
    ) -> Awaitable[Any]:
        """Registers [samples, nodes, width, q] of x, S x, ..., S^(q-1) x, in q - 1 rounds.

        With `at`, only those nodes fill one, in the order of their selection. All others get None
        and go on with zeros. An entry that a node misses by a restart is `blank`.
        """
        if self._program.is_isolated and q > 1:
            return _with_zeros(self.diffuse(x, 1, at), q)
        registers = self._transport.diffuse(self._begin(x, q - 1, at), x, blank)
        return self._or_blank(registers, x, blank) if at is None else registers

    async def compute(self, layer: Layer, x: Signal | None) -> Tensor | None:
        """`layer(x)` on the nodes that have `x`, which takes them `network.compute`."""
        if not self._can_compute:
            if self._has_read_out:
                raise InputError("model: only one compute can follow read_out; join the layers")
            self._begin(
                x, 0, len(self._phases[self._number].receivers) if self._is_ranked else None
            )
        self._can_compute, self._has_computed = False, True
        if self._program.is_tracing:
            self._phases[-1] = self._phases[-1]._replace(cnns=1)
        if x is None:
            return None
        if computing := self._transport.spend(self._number):
            await computing
        return layer(x)

    async def read_out(self, x: Tensor | None, at: Among | None = None) -> Tensor | None:
        """[samples, origins, width] at the sink: the rows of all that have `x`, or of those `at`.

        A row that does not come counts as its mean in training.
        """
        if self._has_read_out:
            raise InputError("model: it pools over the nodes twice, and there is only one readout")
        if not self._has_computed:
            await self._compute_once(x)
        self._old = dict(self._old)  # so that `recall` still gives the last tick's
        self._commit()
        self._number += 1
        if self._program.is_tracing:
            self._trace_readout(x, at)
        elif self._number != len(self._phases) - 1:
            raise _off_script()
        self._has_read_out = self._can_compute = True
        if x is not None and x.shape[1] > 1:  # so these are the rows of many nodes
            origins = self._phases[-1].holders or ()
            x = x[:, : len(origins)] if self._is_ranked else x[:, origins]
        return await self._transport.to_sink(self._number, x, self._program.stand_in)

    def recall(self, name: str, zeros: T) -> T:
        """What was remembered under a name in the last tick, or at first `zeros`."""
        self._blanks[name] = zeros
        return self._old.get(name, zeros)

    def remember(self, name: str, value: Signal) -> None:
        """Keep [samples, nodes, ...] for the next tick. That needs a stream."""
        if self._is_ranked or self._has_read_out:
            raise InputError("model: remember needs every node's row, so call it before any at=")
        self._new[name] = value

    async def _compute_once(self, x: Tensor | None) -> None:
        """Spend the compute time, in a phase of its own, for a model that never calls `compute`."""
        self._can_compute = False
        await self.compute(_unchanged, x)

    def _finish(self) -> None:
        if self._new:
            self._commit()
        if self._number != len(self._phases) - 1:
            raise _off_script()

    def _commit(self) -> None:
        """Store what was remembered. A node that is cut off before this keeps its old memory."""
        memory = self._program.memory
        for name, new in self._new.items():
            own = new.copy() if type(new) is np.ndarray else new.clone()
            blank = self._blanks.get(name, 0.0)
            memory[name] = self._transport.keep(memory.get(name, blank), own, blank)
        self._new.clear()

    async def _completed(self, exchange: Awaitable[Messages], holding: int | None) -> Messages:
        """A round's messages, with any link signals and the values held for phase `holding`."""
        heard, held = await exchange, self._program.held
        if holding is not None:
            held[holding] = hold(heard, held.get(holding))
        if (link_signals := self._transport.link_signals) is not None:
            add_link_signals(heard, link_signals)
        return heard

    async def _or_blank(self, diffusion: Awaitable[Any], x: Tensor | None, blank: StandIn) -> Any:
        """The registers. A node that restarted after the rounds gets its own value and blanks."""
        if (registers := await diffusion) is None:
            phase = self._phases[self._number]
            registers = torch.zeros(1, 1, phase.width, len(phase.rounds) + 1).double() + blank
            registers[..., 0] = 0.0 if x is None else torch.as_tensor(x)
        return registers

    def _begin(self, x: Signal | None, rounds: int, at: Among | None, gathers: bool = False) -> int:
        """Go on to the next diffusion, and return its number."""
        number = self._number = self._number + 1
        if self._has_read_out:
            raise _off_script()
        if self._program.is_tracing:
            self._trace_diffusion(x, rounds, at, gathers)
        elif number >= len(self._phases) or not _fits(self._phases[number], x, rounds):
            raise _off_script()
        self._can_compute, self._is_ranked = True, at is not None
        return number

    def _trace_diffusion(self, x: Any, rounds: int, at: Among | None, gathers: bool) -> None:
        before = self._phases[-1] if self._phases else None
        start = before.rounds.stop if before else 0
        if rounds < 0:
            raise InputError("model: diffuse needs a q of at least 1")
        holders = before.receivers if before and self._is_ranked else None
        if rounds and (x.ndim != 3 or x.shape[1] != len(holders or range(self._rows))):
            raise InputError(f"model: a round sends [samples, nodes, width], not {[*x.shape]}")
        if gathers and holders is not None:
            raise InputError("model: gather and shift cannot follow a diffuse with at=")
        receivers = range(self._rows) if at is None else self._selected(at)
        rounds_taken = range(start, start + rounds)
        self._phases.append(
            Phase(rounds_taken, x.shape[-1], holders, receivers, 0, gathers=gathers)
        )

    def _trace_readout(self, x: Any, at: Among | None) -> None:
        before = self._phases[-1]
        origins = self._selected(at or "all")
        if self._is_ranked:
            origins = origins[: len(before.receivers)]
        none = range(before.rounds.stop, before.rounds.stop)
        self._phases.append(Phase(none, x.shape[2], origins, origins[:1], 0, "readout"))

    def _selected(self, at: Among) -> Sequence[int]:
        selected = self._program.selected
        if at != "all" and not 0 < at <= len(selected):
            raise InputError(f"model: at = {at}, but there are {len(selected):,} selected nodes")
        return selected if at == "all" else selected[:at]


# For aggsim's own use. They are no methods, as a user's model sees all of those.


def has_read_out(fabric: Fabric) -> bool:
    return fabric._has_read_out


def link_signals_of(fabric: Fabric) -> Floats | None:
    return fabric._transport.link_signals


def links_of(fabric: Fabric) -> InLinks:
    """The links into a fabric's nodes. An isolated model has them only for their signals."""
    if fabric._program.is_isolated and link_signals_of(fabric) is None:
        return InLinks.none(fabric._rows)
    return fabric._transport.links


@dataclass(slots=True)
class Program:
    """A model's formula as it runs on one node or on all, with what it remembers between ticks."""

    formula: Callable[[Fabric, Any], Awaitable[Any]]
    # If it `is_tracing`, each run writes its schedule here. Otherwise each must keep to this one.
    phases: list[Phase]
    selected: Sequence[int]
    # For the rows of a readout that do not come.
    stand_in: StandIn = 0.0
    is_tracing: bool = False
    # Whether the formula takes its readings as an array, and not as a tensor.
    takes_arrays: bool = False
    # Whether it neither remembers nor holds anything, so that all its runs can share it.
    is_stateless: bool = False
    # Whether it takes no rounds, and hears nobody.
    is_isolated: bool = False
    memory: dict[str, Any] = field(default_factory=dict)
    # By phase, under the fill rule `hold`.
    held: dict[int, Tensor | None] = field(default_factory=dict)

    async def run(self, transport: Transport, readings: Floats | None) -> Any:
        """From readings to outputs, which are None on a node that has none."""
        if self.is_tracing:
            self.phases.clear()
        fabric = Fabric(self, transport, 0 if readings is None else readings.shape[1])
        x = readings if self.takes_arrays or readings is None else as_signal(readings)
        outputs = await self.formula(fabric, x)
        if not fabric._has_computed:
            await fabric._compute_once(outputs)
        fabric._finish()
        return outputs

    def anew(self) -> "Program":
        """A copy that remembers nothing."""
        if self.is_stateless:
            return self
        how = self.stand_in, self.is_tracing, self.takes_arrays, False, self.is_isolated
        return Program(self.formula, self.phases, self.selected, *how)

    def tracing(self) -> "Program":
        return replace(self, phases=[], is_tracing=True)


class Runnable(Protocol):
    """What an engine runs: a model, or a model in the role that a scenario gives it."""

    @property
    def spans(self) -> Tensor:
        """[rounds + 1, 2]: the lowest and highest value of each round, and of the readout."""

    def program(self, node: int | None = None) -> Any:
        """A `Program` or its like: with all the weights, or with those of one node alone."""


def as_signal(readings: Floats) -> Tensor:
    return torch.from_numpy(readings if readings.flags.writeable else readings.copy())


def at_once(running: Coroutine[Any, Any, T]) -> T:
    """The result of a program on a transport that never suspends. Autograd sees all of it."""
    try:
        running.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("this transport suspends, so it needs a clock")


async def _from_nobody(x: Signal, links: InLinks) -> Messages:
    """The messages of an isolated model: zeros on any links that it has."""
    rows = x.shape[1] if links.is_whole else len(links.senders)
    own = torch.as_tensor(x)
    return Messages(links, x, own.new_zeros(len(x), rows, x.shape[2]))


async def _with_zeros(diffusion: Awaitable[Tensor | None], q: int) -> Tensor | None:
    own = await diffusion
    return None if own is None else torch.nn.functional.pad(torch.as_tensor(own), (0, q - 1))


def _fits(phase: Phase, x: Signal | None, rounds: int) -> bool:
    return len(phase.rounds) == rounds and (not rounds or x is None or x.shape[2] == phase.width)


def _unchanged(x: Tensor) -> Tensor:
    return x


def _off_script() -> InputError:
    return InputError(
        "model: it is not local, as the number or width of its rounds differs between nodes or "
        "samples; all must keep to one schedule"
    )
