"""Tracing a node's program into a circuit, and checking the two against each other under loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import Program, StandIn, at_once
from aggsim.agents.messages import InLinks, Messages
from aggsim.agents.setup.briefing import Briefing, Part
from aggsim.scenarios.export.c.circuit import Block, Circuit, Tenure
from aggsim.scenarios.export.c.operations import Tracing, UntranslatableError, Watching
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import USER_ERRORS

# In the ticks of the check, these shares of the messages are lost.
_LOSSES = 0.0, 0.5, 0.3, 1.0, 0.5


class TracedRound(NamedTuple):
    """The blocks that a round shares with the runtime. With `marks`, the inbox has a row a link."""

    value: Block
    inbox: Block
    marks: Block | None
    held: Block | None


class TracedReadout(NamedTuple):
    """The blocks that the readout shares with the runtime."""

    own: Block | None
    rows: Block
    have: Block


@dataclass
class Traced:
    """A node's circuit, and the blocks that the runtime fills and reads."""

    circuit: Circuit = field(default_factory=Circuit)
    readings: Any = None
    rounds: list[TracedRound] = field(default_factory=list)
    readout: TracedReadout | None = None
    output: Block | None = None
    # What the model remembers: each block, and the values that it begins with.
    memory: list[tuple[Block, Floats]] = field(default_factory=list)


def traced(part: Part, told: Briefing, places: Mapping[Any, int], readings: Floats) -> Traced:
    """Trace a node's program, and check the circuit against the program on `readings`.

    `places` gives each origin's row in the node's readout.
    """
    program: Program = getattr(told.program, "program", told.program)  # the runtime keeps the lags
    trial, tried = _Trial(part, told, places), program.anew()
    ticks = []
    with torch.no_grad():
        for loss, reading in zip(_LOSSES, np.resize(readings, (5, readings.shape[1])), strict=True):
            ticks.append(trial.tick(tried, reading, loss))
        tracer = _Tracer(part, told, places)
        try:
            tracer.trace(replace(program, memory={}, held={}), len(readings[0]), trial.blanks)
        except UntranslatableError:
            raise
        except USER_ERRORS as error:
            raise UntranslatableError(f"it cannot be traced ({error})") from error
    _check(tracer, ticks)
    return tracer.traced


class _Transport(ABC):
    """A node's transport as the C runtime has it. It notes what goes into and out of the model."""

    holds = False
    link_signals: Floats | None = None

    def __init__(self, part: Part, told: Briefing, places: Mapping[Any, int]) -> None:
        self._part, self._told, self._places = part, told, places
        self.links = InLinks.into_one(told.weights, told.own_weight)

    @abstractmethod
    def heard(self, x: Tensor, held_from_before: bool) -> Messages:
        """Run one round, and return its messages with a row for each link."""

    @abstractmethod
    def summed(self, x: Tensor) -> Tensor:
        """Run one round, and return S x, which the runtime adds up."""

    @abstractmethod
    def collected(self, own: Tensor | None, count: int, width: int) -> tuple[Tensor, Tensor]:
        """The readout's rows, and which of them have come."""

    async def exchange(self, phase: int, x: Tensor) -> Messages:
        return self.heard(x, False)

    async def diffuse(self, phase: int, x: Tensor | None, blank: StandIn) -> Tensor | None:
        own, before = self._part.phases[phase], self._part.phases[phase - 1]
        is_holder = x is not None and (not phase or before.receives)
        entries: Any = [x if is_holder else torch.zeros(1, 1, own.width, dtype=torch.float64)]
        for round in own.rounds:
            if self._told.stack.fill.holds:
                entries.append(self.heard(entries[-1], round > own.rounds.start).shifted())
            else:
                entries.append(self.summed(entries[-1]))
        return torch.stack(entries, dim=3) if own.receives else None

    async def to_sink(self, phase: int, x: Tensor | None, stand_in: StandIn) -> Tensor | None:
        part, width = self._part, self._part.phases[phase].width
        adds = part.plan.relaying.branch is not None and part.plan.relaying.branch.adds
        rows, have = self.collected(
            x if part.has_value else None, 1 if adds else len(self._places), width
        )
        if not part.plan.is_sink:
            return None
        if adds:
            return torch.cat([rows, rows.new_zeros(len(part.origins) - 1, width)])[None]
        order = [self._places[origin] for origin in part.origins]
        return torch.where(have[order, None], rows[order], stand_in)[None]

    def spend(self, phase: int) -> None:
        return None

    def keep(self, old: Any, new: Any, blank: Any) -> Any:
        return new


class _Tick(NamedTuple):
    """What went into the model in one tick of a trial, and what came out, in their order."""

    inputs: list[Floats]
    outputs: list[Floats]


class _Trial(_Transport):
    """A transport that runs the program on made-up messages, of which some are lost."""

    def __init__(self, part: Part, told: Briefing, places: Mapping[Any, int]) -> None:
        super().__init__(part, told, places)
        self._rng = np.random.default_rng(0)
        # What the model remembers at first, in the order in which it does so.
        self.blanks: dict[str, Floats] = {}

    def tick(self, program: Program, reading: Floats, loss: float) -> _Tick:
        self._loss = loss
        self._log = _Tick([reading], [])
        self._new = list[Floats]()
        outputs = at_once(program.run(self, reading[None, None].copy()))
        self.blanks = self.blanks or dict(zip(program.memory, self._new, strict=True))
        results = [*([] if outputs is None else [outputs]), *program.memory.values()]
        self._log.outputs.extend(result.numpy().copy() for result in results)
        return self._log

    def heard(self, x: Tensor, held_from_before: bool) -> Messages:
        count = len(self._told.weights)
        rows = x.numpy() + self._rng.normal(size=(1, count, x.shape[2]))
        arrived = self._rng.random((1, count)) >= self._loss
        messages = Messages(self.links, x, rows, arrived, self._told.stack.fill)
        marks = np.concatenate([messages.present.numpy(), messages.weights.numpy()])
        self._log.outputs.append(x.numpy().copy())
        self._log.inputs.extend([messages.rows.numpy().copy(), marks])
        return messages

    def summed(self, x: Tensor) -> Tensor:
        self._log.outputs.append(x.numpy().copy())
        self._log.inputs.append(x.numpy() + self._rng.normal(size=x.shape))
        return torch.tensor(self._log.inputs[-1])

    def collected(self, own: Tensor | None, count: int, width: int) -> tuple[Tensor, Tensor]:
        rows, have = self._rng.normal(size=(count, width)), self._rng.random(len(self._places))
        self._log.outputs.extend([] if own is None else [own.numpy().copy()])
        self._log.inputs.extend([rows, (have >= self._loss).astype(float)])
        return torch.tensor(rows), torch.tensor(have >= self._loss)

    def keep(self, old: Any, new: Any, blank: Any) -> Any:
        self._new.append(np.broadcast_to(np.asarray(blank, float), new.shape).copy())
        return new


class _TracedMessages(Messages):
    """Messages whose rows, presence and weights are symbols, as the fill rule has left them."""

    def __init__(
        self, links: InLinks, own: Tensor, rows: Tensor, marks: Tensor, mode: Tracing
    ) -> None:
        super().__init__(links, own, rows, np.ones(rows.shape[:2], bool))
        vars(self).update(rows=rows, present=marks[:1], weights=marks[1:])
        self._mode = mode

    @property
    def _may_be_present(self) -> Tensor:
        return torch.ones(self.present.shape, dtype=torch.bool)

    def _guarding(self, links: Tensor) -> AbstractContextManager[object]:
        return self._mode.guarding(torch.cat([self.present[0], self.present.new_ones(1)])[links])


class _Tracer(_Transport):
    """A transport that runs the program on symbols, and so records its circuit."""

    def __init__(self, part: Part, told: Briefing, places: Mapping[Any, int]) -> None:
        super().__init__(part, told, places)
        self.traced, self._watching = Traced(), Watching()
        self._circuit, self._mode = self.traced.circuit, Tracing(self.traced.circuit)
        # In the same order as the inputs and outputs of a `_Tick`.
        self.inputs: list[Block] = []
        self.outputs: list[Block] = []

    def trace(self, program: Program, features: int, blanks: Mapping[str, Floats]) -> None:
        circuit, traced = self._circuit, self.traced
        traced.readings = self._input((1, 1, features), "life")
        old = {name: circuit.input(blank.shape, "life") for name, blank in blanks.items()}
        traced.memory = [(old[name], blank) for name, blank in blanks.items()]
        program.memory.update({name: _tensor(block) for name, block in old.items()})
        with self._watching, self._mode:
            outputs = at_once(program.run(self, traced.readings.symbols.copy()))
        circuit.part = last = len(self._part.rounds) + 1
        if outputs is not None:
            traced.output = self._output(outputs, last + 1)
        # Through copies, as the new memory may be made of the old.
        new = [self._output(program.memory[name], last) for name in old]
        for block, before in zip(new, old.values(), strict=True):
            circuit.output(block.symbols, last, replaces=before)

    def heard(self, x: Tensor, held_from_before: bool) -> Messages:
        count, rounds = len(self._told.weights), self.traced.rounds
        lasts = self._part.plan.ticks is not None and self._told.stack.fill.holds
        value = self._sent(x)
        inbox = self._input((1, count, x.shape[2]), "life" if lasts else "inference")
        marks = self._input((2, count), "inference")
        held = rounds[-1].inbox if held_from_before and not lasts else None
        rounds.append(TracedRound(value, inbox, marks, held))
        return _TracedMessages(self.links, x, _tensor(inbox), _tensor(marks), self._mode)

    def summed(self, x: Tensor) -> Tensor:
        value, inbox = self._sent(x), self._input(x.shape, "inference")
        self.traced.rounds.append(TracedRound(value, inbox, None, None))
        return _tensor(inbox)

    def collected(self, own: Tensor | None, count: int, width: int) -> tuple[Tensor, Tensor]:
        value = None if own is None else self._sent(own)
        self._circuit.part = len(self._part.rounds) + 1
        rows = self._input((count, width), "inference")
        have = self._input((len(self._places),), "inference")
        self.traced.readout = TracedReadout(value, rows, have)
        return _tensor(rows), _tensor(have)

    def _sent(self, x: Tensor) -> Block:
        """The block of a value that is sent. The circuit's next part begins after it."""
        value = self._output(x, self._circuit.part)
        self._circuit.part += 1
        return value

    def _input(self, shape: Any, tenure: Tenure) -> Block:
        self.inputs.append(self._circuit.input(shape, tenure))
        return self.inputs[-1]

    def _output(self, x: Tensor, until: int) -> Block:
        self.outputs.append(self._circuit.output(self._watching.values_of(x), until))
        return self.outputs[-1]


def _tensor(block: Block) -> Tensor:
    return torch.from_numpy(block.symbols.copy())


def _check(tracer: _Tracer, ticks: list[_Tick]) -> None:
    """Raise unless the circuit gives the program's outputs on the trial's ticks.

    A trace cannot see all that Python does, such as an aggregation that counts its edges.
    """
    memory = dict(tracer.traced.memory)
    for tick in ticks:
        given = zip(tracer.inputs, tick.inputs, strict=True)
        value_of = tracer.traced.circuit.evaluate(memory | dict(given))
        found = [value_of(block.symbols) for block in tracer.outputs]
        for own, expected in zip(found, tick.outputs, strict=True):
            tolerance = 1e-7 * np.abs(expected).max(initial=1)
            if not np.allclose(own, expected, 0, tolerance):
                raise UntranslatableError(
                    "its trace gives other results than it does itself. It may aggregate by more "
                    "than a sum, mean, minimum or maximum, or begin with a state that is not zero"
                )
        memory = dict(zip(memory, found[len(found) - len(memory) :], strict=True))
