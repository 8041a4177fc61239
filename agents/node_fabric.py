"""The fabric of one node: values travel by its protocol, over the bus."""

from collections.abc import Mapping

import numpy as np

from aggsim.agents.fabric import Layer, StandIn, on_arrays
from aggsim.agents.observations import Observations, Register
from aggsim.agents.setup.briefing import Briefing
from aggsim.agents.weighing import Weigher, as_rows, broken
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.host import Host
from aggsim.simulator.node import Node


class NodeFabric:
    __slots__ = ("_briefing", "_first", "_host", "_protocol", "_seen", "heard_all")

    def __init__(self, host: Host, briefing: Briefing, seen: Observations) -> None:
        self._host, self._briefing, self._seen = host, briefing, seen
        # Whether the readout has brought the values of every origin.
        self.heard_all = False
        # A restarted node rejoins in the stage that its neighbors are in.
        stages, self._first = briefing.plan.stages, 0
        if host.round:
            unfinished = (n for n, stage in enumerate(stages) if host.round < stage.rounds.stop)
            self._first = next(unfinished, len(stages) - 1)
        self._protocol = briefing.stack.instance()
        self._protocol.node = Node(host, briefing.plan, briefing.plan.origins)
        self._protocol.start()

    async def diffuse(self, phase: int, x: Floats | None, stand_in: StandIn) -> Floats | None:
        if phase < self._first:
            return None
        host, briefing, exchange = self._host, self._briefing, self._protocol.exchange
        rounds, width, receives, _ = briefing.duties[phase]
        value, weigher = np.zeros(width) if x is None else x[0, 0], Weigher(briefing, width)
        # After a restart, some of the rounds may be over.
        missed = min(host.round, rounds.stop) - rounds.start
        if receives:
            registers = np.zeros((1, width, len(rounds) + 1)) + stand_in
            registers[0, :, 0], times_ns = value, [host.now_ns] * (len(rounds) + 1)
            host.count_filled(missed)
        own_weight = briefing.own_weight
        for round in rounds[missed:]:
            host.begin_round(value)
            # Before the protocol has a chance to change `value`.
            own = own_weight * value if own_weight else None
            value, filled = weigher.sum(round, await exchange(round, value))
            if own is not None:
                value += own
            host.end_round(filled)
            if receives:
                entry = round - rounds.start + 1
                registers[0, :, entry], times_ns[entry] = value, host.now_ns
        heard_nothing = rounds and missed == len(rounds)
        if not receives or (heard_nothing and not briefing.plan.is_sink):
            return None
        self._seen.registers[phase, host.index] = Register(registers[0], times_ns)
        return registers[None]

    async def read_out(self, phase: int, x: Floats | None, stand_in: StandIn) -> Floats | None:
        host, plan, start_ns = self._host, self._briefing.plan, self._host.now_ns
        own = x[0, 0] if x is not None and plan.readout_tag else None
        host.use_all_links()
        heard = await self._protocol.readout(None if own is None else own.copy())
        if plan.origins or plan.readout_tag:
            host.note("readout", start_ns)
        return self._by_origin(heard, own, np.asarray(stand_in))[None] if plan.is_sink else None

    async def compute(self, phase: int, layer: Layer, x: Floats | None) -> Floats | None:
        if x is None:
            return None
        if time_s := self._briefing.duties[phase].compute_s:
            await self._host.compute(time_s)
        return on_arrays(layer, x)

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
