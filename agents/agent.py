"""An agent: what one node does in an inference. It senses, runs its part of the model, and emits.

It is given its own host, briefing and reading, and nothing else. So whatever it learns of other
nodes has come over the bus, by its protocol.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.channel import through
from aggsim.agents.fabric import Signal, StandIn
from aggsim.agents.messages import InLinks, Messages
from aggsim.agents.observations import Decision, Exchange, Observations, Register
from aggsim.agents.setup.briefing import Briefing
from aggsim.agents.weighing import HeardWeigher, Weigher, as_rows, broken, heard_rows
from aggsim.protocols import merging
from aggsim.protocols.carrier import READOUT, Carrier
from aggsim.protocols.plan import Calendar, Plan
from aggsim.protocols.protocol import Protocol, boot
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.clock import NEVER
from aggsim.simulator.host import Host
from aggsim.simulator.node import begin_tick, node_kind, timely_senders
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.encoding import EveryTick, Tag


class Agent:
    """A node's program for one life: one inference, or all the ticks until the node crashes."""

    __slots__ = ("_program", "_transport", "host")

    def __init__(self, host: Host, briefing: Briefing) -> None:
        self.host = host
        self._program = briefing.program.anew()
        self._transport = NodeTransport(host, briefing)

    async def infer(
        self, reading: Floats, link_signals: Floats | None, seen: Observations, tick: int = 0
    ) -> None:
        host, transport = self.host, self._transport
        transport.link_signals = link_signals
        transport.begin(tick, seen)
        try:
            outputs = await self._program.run(transport, reading[None, None])
        finally:
            transport.end()
        if outputs is not None:
            values = outputs if type(outputs) is np.ndarray else outputs.numpy()
            seen.decide(host.index, Decision(values.ravel(), host.now_ns, transport.heard_all))


class NodeTransport:
    """The transport of one node: values travel by its protocol, over the bus."""

    __slots__ = (
        "_briefing",
        "_calendar",
        "_carrier",
        "_first",
        "_held",
        "_host",
        "_protocol",
        "_seen",
        "_started",
        "heard_all",
        "holds",
        "link_signals",
    )

    _protocol: Protocol
    _carrier: Carrier
    link_signals: Floats | None

    def __init__(self, host: Host, briefing: Briefing) -> None:
        self._host, self._briefing, self._started = host, briefing, False
        plan = briefing.plan
        self._calendar = Calendar(plan) if plan.ticks else None
        self.holds = plan.ticks is not None and briefing.stack.fill.holds
        # By slot, the last value from each neighbor, if the fill rule wants them.
        self._held: dict[int, Floats] | None = {} if briefing.stack.fill.holds else None
        # A node that restarts within an inference rejoins in the stage that its neighbors are in.
        self._first = 0
        if host.round and not plan.ticks:
            unfinished = (n for n, s in enumerate(plan.stages) if host.round < s.rounds.stop)
            self._first = next(unfinished, len(plan.stages) - 1)

    def begin(self, tick: int, seen: Observations) -> None:
        """Start an inference or tick. The first call also boots the protocol."""
        self._seen, plan = seen, self._briefing.plan
        # On a sink, whether the readout has brought the values of every origin.
        self.heard_all = True
        if self._calendar is not None:
            self._calendar.turn_to(tick)
            plan = self._calendar.plan
        if self._started:
            begin_tick(self._protocol.node)
        else:
            stack = self._briefing.stack
            self._protocol = stack.instance()
            kind = node_kind(self._briefing.moves, stack.options.use_late)
            self._carrier = boot(self._protocol, kind(self._host, plan, _reserved(plan)))
            self._started = True
        self._carrier.wake()

    def end(self) -> None:
        """End an inference or tick, even one that is cut off, so that the radio may sleep."""
        self._carrier.rest()

    async def diffuse(self, phase: int, x: Any, blank: StandIn) -> Signal | None:
        """Run a stage's rounds, and return this node's registers, or None if it has none.

        The registers are a NumPy array if `x` is one, and otherwise a tensor.
        """
        if phase < self._first:
            return None
        host, briefing, exchange = self._host, self._briefing, self._exchanging
        plan = self._protocol.node.plan
        width, receives, _ = briefing.duties[phase]
        rounds, held = plan.stages[phase].rounds, None
        # A node that the stage before did not select sends zeros, whatever its model made up.
        is_holder = not phase or briefing.duties[phase - 1].receives
        is_array = type(x) is np.ndarray
        if x is not None and is_holder:
            value = (x if is_array else x.numpy()).flatten()
        else:
            value = np.zeros(width)
        weigher = (
            HeardWeigher(briefing, width, self._note)
            if briefing.moves
            else Weigher(briefing, width)
        )
        # After a restart, some of the rounds may be over.
        missed = min(host.round, rounds.stop) - rounds.start
        if receives:
            registers = np.zeros((1, width, len(rounds) + 1))
            if missed:
                registers += np.asarray(blank)
            registers[0, :, 0] = value
            times_ns = [host.now_ns] * (1 + missed) + [NEVER] * (len(rounds) - missed)
            host.count_filled(missed)
            if self._seen.exchanges is not None:
                self._seen.begun[phase, host.index] = Register(registers[0], times_ns)
        own_weight, takes_own = briefing.own_weight, briefing.stack.fill.takes_own
        are_alike = host.rounds_are_alike
        for round in rounds[missed:]:
            if not are_alike:
                host.begin_round(value)
            # Before the protocol has a chance to change `value`.
            own = own_weight * value if own_weight else None
            if self._held is not None:
                slot = plan.slot(round)
                if plan.holds_zero(round) or slot not in self._held:
                    self._held[slot] = np.zeros((len(briefing.weights), width))
                held = self._held[slot]
            instead = value.copy() if takes_own else None
            value, filled = weigher.sum(round, await exchange(round, value), held, instead)
            if own is not None:
                value += own
            host.end_round(filled)
            if receives:
                entry = round - rounds.start + 1
                registers[0, :, entry], times_ns[entry] = value, host.now_ns
        heard_nothing = rounds and missed == len(rounds)
        if not receives or (heard_nothing and not plan.is_sink):
            return None
        self._seen.registers[phase, host.index] = Register(registers[0], times_ns)
        return registers[None] if is_array else torch.from_numpy(registers[None])

    async def exchange(self, phase: int, x: Any) -> Messages:
        host, briefing, protocol = self._host, self._briefing, self._protocol
        round = protocol.node.plan.stages[phase].rounds.start
        received: object = {}
        # A copy, which the protocol may change.
        value = (x if type(x) is np.ndarray else x.numpy())[0, 0].copy()
        if type(x) is not np.ndarray:  # a controller's registers are never asked for
            self._seen.registers[phase, host.index] = Register(value[:, None].copy(), [host.now_ns])
        if is_due := round >= host.round:  # after a restart, it may be over
            host.begin_round(value)
            received = await self._exchanging(round, value)
        if briefing.moves:
            senders, rows = heard_rows(type(protocol), received, len(value))
            self._note(senders)
            if is_due:
                host.end_round()
            return Messages(InLinks.heard_by_one(len(rows), briefing.takes_mean), x, rows[None])
        rows, arrived = Weigher(briefing, len(value)).rows(round, received)
        missing = arrived.count(0) if arrived else 0
        if missing and briefing.fill_refusal:
            raise InputError(briefing.fill_refusal)
        if is_due:
            host.end_round(missing)
        else:
            host.count_filled(missing)
        came = np.array([[*arrived]], bool) if arrived and missing else None
        return Messages(self.links, x, rows[None], came, briefing.stack.fill)

    @property
    def links(self) -> InLinks:
        return InLinks.into_one(self._briefing.weights, self._briefing.own_weight)

    @property
    def _exchanging(self) -> Callable[[int, Floats], Awaitable[Any]]:
        is_plain = self._briefing.channel is None and self._seen.exchanges is None
        return self._protocol.exchange if is_plain else self._exchange_and_receive

    async def _exchange_and_receive(self, round: int, value: Floats) -> Mapping[Label, Floats]:
        """Run the protocol's exchange, record it if asked to, and apply any `network.channel`."""
        protocol, sent, within = self._protocol, value.copy(), round % len(self._briefing.rounds)
        senders, rows = heard_rows(type(protocol), await protocol.exchange(round, value), len(sent))
        if self._seen.exchanges is not None:
            timely = timely_senders(protocol.node, round)
            late = () if timely is None else {*senders}.difference(timely)
            self._seen.exchanges[within, self._host.index] = Exchange(sent, senders, rows, late)
        if (own := self._briefing.channel) is not None and len(rows):
            numbers = np.array([own.numbers.get(sender, 0) for sender in senders])
            keys = partial(self._host.key, "channel", within)
            ends = numbers, np.full_like(numbers, own.numbers[protocol.node.id])
            rows = through(own.channel, torch.tensor(rows)[None], keys, *ends)[0].numpy()
        return dict(zip(senders, rows, strict=True))

    def _note(self, senders: Collection[Label]) -> None:
        self._seen.heard.setdefault(self._host.index, senders)

    async def to_sink(self, phase: int, x: Signal | None, stand_in: StandIn) -> Tensor | None:
        host, plan, start_ns = self._host, self._protocol.node.plan, self._host.now_ns
        own = np.asarray(x)[0, 0] if x is not None and self._briefing.has_value else None
        host.begin_readout(in_stream=plan.ticks is not None)
        if self._briefing.stack.options.merge:
            heard: object = await merging.read_out(
                self._protocol, own, self._briefing.duties[phase].width
            )
        else:
            heard = await self._protocol.readout(None if own is None else own.copy())
        if plan.origins or plan.readout_tag:
            host.note("readout", start_ns)
        if not plan.is_sink:
            return None
        stand_ins = np.asarray(stand_in)
        if not stand_ins.ndim:
            shape = len(self._briefing.origins), self._briefing.duties[phase].width
            stand_ins = np.full(shape, stand_ins)
        return torch.from_numpy(self._by_origin(heard, own, stand_ins)[None])

    async def from_sink(self, phase: int, x: Tensor | None) -> Tensor | None:
        """Carry each row of the sink's signal to its node. Returns this node's, if it came."""
        protocol, start_ns = self._protocol, self._host.now_ns
        node, width = protocol.node, self._briefing.duties[phase].width
        rows = {} if x is None else dict(zip(self._briefing.origins, x.numpy()[0], strict=True))
        if self._briefing.stack.options.merge:
            own, came = None, await merging.send_back(protocol, rows, width)
        else:
            own = rows.pop(node.id, None)
            came = await protocol.return_outputs(
                dict(zip(node.plan.returns, rows.values(), strict=False))
            )
        self._host.note("return", start_ns)
        if own is None and came is None:
            return None
        row = came if own is None else own
        return torch.from_numpy(as_rows(type(protocol), [row], width, "return_outputs"))

    def keep(self, old: Any, new: Any, blank: Any) -> Any:
        return new

    def spend(self, phase: int) -> Awaitable[None] | None:
        _, receives, time_s = self._briefing.duties[phase]
        return self._host.compute(time_s) if time_s and receives else None

    def _by_origin(self, heard: object, own: Floats | None, stand_ins: Floats) -> Floats:
        """A row for each origin: what came from it, or else its stand-in."""
        origins, protocol = self._briefing.origins, type(self._protocol)
        sink = self._protocol.node.id
        if not isinstance(heard, Mapping):
            complaint = f"should return a mapping from origin to features: {heard!r}"
            raise broken(protocol, complaint, "readout")
        for label in heard.keys() - set(origins):
            complaint = f"returned features from {label!r}, which has none to send"
            raise broken(protocol, complaint, "readout")
        known = {label: row for label, row in heard.items() if label != sink}
        self.heard_all = len(known) == len(origins) - 1
        if own is not None:
            known[sink] = own
        rows = [known.get(label, row) for label, row in zip(origins, stand_ins, strict=True)]
        return as_rows(protocol, rows, stand_ins.shape[1], "readout")


def _reserved(plan: Plan) -> Collection[Tag]:
    """The tags that a protocol gets only by asking for them."""
    if plan.relaying.retries is not None:
        return READOUT
    if plan.ticks or plan.return_tag:
        return EveryTick([*plan.origins, *plan.returns, *filter(None, [plan.return_tag])])
    return plan.origins
