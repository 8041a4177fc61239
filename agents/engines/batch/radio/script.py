"""The script of the compiled world: a deployment's schedule, as tables of steps and hops."""

import math
from collections import defaultdict
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from aggsim.agents.engines.batch.radio.world import (
    COMPUTE,
    NONE,
    READOUT,
    RETURN,
    ROUND,
    Hop,
    Station,
    Step,
    Turn,
)
from aggsim.agents.fabric import Phase
from aggsim.agents.setup.deployment import Deployment
from aggsim.protocols.deadline import readout_end
from aggsim.protocols.protocol import readout_due
from aggsim.simulator.base.arrays import Ints, Mask
from aggsim.simulator.base.records import Table
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.wire.encoding import Wire, ack_tag, bare


class Script:
    """What each node does in an inference: the tables as they stand when one starts."""

    def __init__(self, deployment: Deployment, wire: Wire) -> None:
        self._schedule = schedule = deployment.schedule
        self._topology = topology = deployment.network.topology
        self._wire, self._timeout_s = wire, deployment.stack.parameters.get("timeout")
        # In these plans, a node's label is its number.
        self.plans = schedule.plans(range(topology.nodes), deployment.timing.relaying)
        self.stations = Station.table(topology.nodes)
        self.value_bytes = np.zeros(1, np.int64)
        # By round, its step and its width. And the step of the readout, if there is one.
        self.rounds: list[tuple[int, int]] = []
        self.readout: int | None = None
        # For each node whose values go to a sink, the hop by which they are read there or, if they
        # are merged, by its parent.
        self._last_hops: dict[int, int] = {}
        self._kinds: list[int] = []
        self._turns: list[Table[Turn]] = []
        self._hops: list[dict[str, Any]] = []
        for phase in schedule.phases:
            self._add(phase)
        self.steps = Step.table(len(self._kinds), kind=self._kinds)
        self.steps["round"][[step for step, _ in self.rounds]] = range(len(self.rounds))
        self.turns: Any = np.array(self._turns)
        if self.plans[0].relaying.retries is not None:
            self._add_acknowledgments()
        self.hops = self._hop_table()

    @cached_property
    def in_use(self) -> Mask:
        """[rounds, links]: which links each round uses."""
        in_use = np.zeros((len(self.rounds), len(self._topology.links)), bool)
        for row, (wiring, _) in zip(in_use, self._schedule.rounds, strict=True):
            row[wiring.links] = True
        return in_use

    @cached_property
    def sinks(self) -> Ints:
        """By origin, the sink that its values go to."""
        tree = self._schedule.tree
        sinks = {origin: sink for sink, origins in tree.order.items() for origin in origins}
        return np.array([sinks[origin] for origin in self._schedule.origins], np.int64)

    def round_sizes(self, first_tag: int) -> list[int]:
        """By step, the bytes of a round's messages. They grow with the round's number."""
        sizes = [0] * len(self.steps)
        for tag, (step, width) in enumerate(self.rounds, first_tag):
            sizes[step] = len(self._wire.encode(tag, np.zeros(width), tag))
        return sizes

    def heard(self, is_read: Mask) -> Mask:
        """[inferences, origins]: whose values reached their sink.

        `is_read` is [inferences, hops].
        """
        heard = np.ones((len(is_read), self._topology.nodes), bool)
        heard[:, [*self._last_hops]] = is_read[:, [*self._last_hops.values()]]
        for nodes in self._by_depth if self._schedule.merges else ():
            heard[:, nodes] &= heard[:, self._schedule.routes.next_hop[nodes]]
        return heard[:, [*self._schedule.origins]]

    @cached_property
    def _by_depth(self) -> list[Ints]:
        senders, distance = np.array([*self._last_hops], int), self._schedule.routes.distance
        return [senders[distance[senders] == d + 1] for d in range(self._schedule.readout_hops)]

    def _add(self, phase: Phase) -> None:
        schedule = self._schedule
        for round in phase.rounds:
            self.rounds.append((len(self._kinds), phase.width))
            due_s = schedule.plan.deadline(round, self._timeout_s) if self._timeout_s else math.inf
            self._step(ROUND, _in_ns(due_s), np.diff(schedule.rounds[round].wiring.starts))
        if phase.kind == "readout":
            self._add_readout(phase)
        elif phase.kind == "return":
            self._add_return(phase)
        # A step for computing is added even if that takes no time, so that no script is empty.
        times_ns, shares = np.full(self._topology.nodes, NONE), schedule.compute_shares()
        if phase.cnns and schedule.compute_s:
            times_ns[[*phase.receivers]] = [
                to_ns(shares.get(node, 1.0) * phase.cnns * schedule.compute_s)
                for node in phase.receivers
            ]
        self._step(COMPUTE, times_ns, 0)

    def _step(self, kind: int, due_ns: Any, lacking: Any) -> None:
        self._kinds.append(kind)
        self._turns.append(Turn.table(self._topology.nodes, due_ns=due_ns, lacking=lacking))

    def _add_readout(self, phase: Phase) -> None:
        self.readout, first = len(self._kinds), len(self._hops)
        if self._schedule.merges:
            self._add_merged_hops(phase)
        else:
            self._add_routes(phase)
        receivers = np.array([hop["receiver"] for hop in self._hops[first:]], int)
        lacking = np.bincount(receivers, minlength=self._topology.nodes)
        due_ns = np.full(len(lacking), NEVER)
        if self._timeout_s:
            due_ns[lacking > 0] = [*map(self._readout_due_ns, np.flatnonzero(lacking).tolist())]
        self._step(READOUT, due_ns, lacking)

    def _readout_due_ns(self, node: int) -> int:
        assert self._timeout_s is not None
        plan, patience_s = self.plans[node], None
        if self.rounds:  # how long the node may wait in its first round
            before = self._turns[: self.rounds[0][0]]
            begin_ns = sum(max(0, turns["due_ns"].item(node)) for turns in before)
            patience_s = plan.deadline(0, self._timeout_s) - begin_ns / 1e9
        return _in_ns(readout_due(plan, readout_end(plan, self._timeout_s), patience_s, 0.0))

    def _add_routes(self, phase: Phase) -> None:
        """Add the hops of an unmerged readout, where each origin's values travel on their own."""
        for origin, tag in self._schedule.origins.items():
            size = self._size(tag, phase.width)
            for sender, receiver in pairwise(self._schedule.routes.path(origin)):
                if sender == origin:
                    self.stations["hop"][origin] = len(self._hops)
                else:
                    self._hops[-1]["onward"] = len(self._hops)
                self._last_hops[origin] = len(self._hops)
                self._hop(tag, sender, receiver, size=size)

    def _add_merged_hops(self, phase: Phase) -> None:
        schedule, tree = self._schedule, self._schedule.tree

        @cache
        def mask_bytes(length: int) -> int:
            tag, values = schedule.tags[phase.receivers[0]], np.zeros(0)
            return len(self._wire.encode(tag, [values, bytes(length)], None)) - self._size(tag, 0)

        for node, parent in tree.parents.items():
            self.stations["hop"][node] = self._last_hops[node] = len(self._hops)
            tag, whole = schedule.tags[node], len(tree.places[node])
            sizes = {"size": self._size(tag, 0), "mask_bytes": mask_bytes((whole + 7) // 8)}
            self._hop(tag, node, parent, whole=whole, values=node in schedule.origins, **sizes)
        tag = schedule.tags[phase.receivers[0]]
        counts = range(1 + max((hop["whole"] for hop in self._hops), default=0))
        totals = [self._size(tag, phase.width * (1 if phase.adds else count)) for count in counts]
        self.value_bytes = np.array(totals) - self._size(tag, 0)

    def _add_return(self, phase: Phase) -> None:
        """Add the hops that carry outputs back. Each child gets its branch's in one message."""
        places, lacking = self._schedule.tree.places, np.zeros(self._topology.nodes, int)
        for node, plan in enumerate(self.plans):
            self.stations["first_return"][node] = len(self._hops)
            for tag, child in plan.returns.items():
                size = self._size(tag, phase.width * len(places[int(child)]))
                self._hop(tag, node, int(child), size=size)
                lacking[int(child)] = 1
            self.stations["stop_return"][node] = len(self._hops)
        self._step(RETURN, NEVER, lacking)

    def _add_acknowledgments(self) -> None:
        for number, hop in enumerate(self._hops.copy()):
            hop["answer"], size = len(self._hops), len(bare(ack_tag(hop["tag"])))
            own = {"step": hop["step"], "is_ack": True, "answer": number, "size": size}
            self._hop(hop["tag"], hop["receiver"], hop["sender"], **own)

    def _hop(self, tag: str, sender: int, receiver: int, **fields: Any) -> None:
        ends = {"tag": tag, "origin": int(tag[1:]), "sender": sender, "receiver": receiver}
        self._hops.append({"step": len(self._kinds), **ends, **fields})

    def _hop_table(self) -> Table[Hop]:
        topology, hops = self._topology, Hop.table(len(self._hops))
        columns: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        for number, hop in enumerate(self._hops):
            for name, value in hop.items():
                columns[name][number] = value
        for name in columns.keys() - {"tag", "receiver"}:
            hops[name][[*columns[name]]] = [*columns[name].values()]
        # By link, its reception. A link that does not exist has the number -1, and so the last.
        receptions = np.append(np.argsort(topology.by_sender), NONE)
        ends = hops["sender"], np.array([*columns["receiver"].values()], int)
        hops["reception"][:] = receptions[topology.link_numbers(*ends)]
        hops["back"][:] = receptions[topology.link_numbers(*ends[::-1])]
        return hops

    def _size(self, tag: str, values: int) -> int:
        return len(self._wire.encode(tag, np.zeros(values), None))


def _in_ns(time_s: float) -> int:
    return to_ns(time_s) if time_s < NEVER / 2e9 else NEVER
