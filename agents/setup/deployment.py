"""What the nodes are given beforehand, apart from the weights: S, schedules, routes and plans.

None of this set-up is counted. Building it also checks that the settings fit together, so a
scenario that cannot run is refused before anything is trained.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Literal

import numpy as np

from aggsim.agents.models.settings import ModelSettings
from aggsim.agents.setup.routes import hops_to, prune, routes_to
from aggsim.protocols.fill import Renormalize
from aggsim.protocols.plan import Plan, StagePlan
from aggsim.protocols.settings import Stack
from aggsim.simulator.base.arrays import Floats, Sparse
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.network import Network
from aggsim.simulator.topology import Label, Wiring

Role = Literal["aggregate", "collect"]


@dataclass(frozen=True, eq=False)
class Round:
    """The links in use, and their weights in S."""

    wiring: Wiring
    weights: Floats


class Deployment:
    def __init__(
        self,
        network: Network,
        shift: Sparse,
        architecture: ModelSettings,
        selected: Sequence[int],
        stack: Stack,
        role: Role = "aggregate",
    ) -> None:
        self.network = network
        self.topology = topology = network.topology
        self.shift = shift
        self.architecture = architecture
        self.selected = list(selected)
        self.sink = self.selected[0]
        self.stack = stack
        self.role = role
        self.diagonal: Floats = shift.diagonal()
        # Per link, in the topology's order.
        self.weights: Floats = (
            shift[topology.receivers, topology.senders] if len(topology.links) else np.zeros(0)
        )
        self.stages = self._stage_plans() if role == "aggregate" else (StagePlan(range(0), 0.0),)
        self.rounds = [Round(topology, self.weights)] * self.stages[-1].rounds.stop
        if self.rounds and stack.prune:
            self.rounds = self._pruned_rounds(padding_too=True)
        self._route()
        self._check_fill()
        self._check_timing()

    def _stage_plans(self) -> tuple[StagePlan, ...]:
        compute_s = self.network.settings.compute
        return tuple(StagePlan(rounds, compute_s) for rounds in self.architecture.rounds)

    def _pruned_rounds(self, padding_too: bool) -> list[Round]:
        # Under `hold`, a receiver may go on using a value that its sender no longer has.
        keeps = (self.diagonal != 0) | self.stack.fill.holds
        rounds, holders = [], None
        for stage in self.architecture.stages:
            selected = self.selected[: stage.nodes]
            for wiring in prune(self.topology, stage.q - 1, selected, holders, keeps):
                rounds.append(Round(wiring, self.weights[wiring.links]))
            holders = selected if padding_too else None
        return rounds

    def _route(self) -> None:
        """Sets `distance`, `next_hop`, and the `origins` whose values the sink wants."""
        topology, acknowledges = self.topology, self.stack.instance().acknowledges
        usable: Wiring = topology
        if acknowledges != "nothing":
            one_way = topology.reverse < 0
            if acknowledges == "everything" and one_way.any():
                link = int(one_way.argmax())
                ends = (
                    topology.labels[end[link]] for end in (topology.senders, topology.receivers)
                )
                raise InputError(
                    "protocol.name: {} acknowledges over the reverse link, but the link from {!r} "
                    "to {!r} is one-way; set graph.two_way = true, or use another protocol".format(
                        self.stack.protocol.__name__, *ends
                    )
                )
            usable = topology.only(~one_way)
        self.next_hop, self.distance = routes_to(usable, self.sink, self.network.links.mean_loss)
        self.origins = self._origins()
        for origin in self.origins:
            if np.isinf(self.distance[origin]):
                links = "route" if usable is topology else "route of two-way links"
                raise InputError(
                    f"node {topology.labels[origin]!r} has no {links} to the sink, node "
                    f"{topology.labels[self.sink]!r}; set graph.largest_component = true"
                    + ("" if usable is topology else " and graph.two_way = true")
                    + ", or select other nodes"
                )
        self.readout_hops = int(self.distance[self.origins].max())

    def _origins(self) -> list[int]:
        stages = self.architecture.stages
        if self.role == "aggregate":
            return self.selected[: stages[-1].nodes]
        # A reading matters if it can reach a first register, and through the stages the sink.
        reach = hops_to(self.topology, self.selected) < stages[0].q
        matters = reach & np.isfinite(hops_to(self.topology, self.selected[: stages[-1].nodes]))
        if not self.stack.prune:
            matters |= np.isfinite(self.distance)
        return np.flatnonzero(matters).tolist()

    def _check_fill(self) -> None:
        receivers, nodes = self.topology.receivers, self.topology.nodes
        self.total_weight: Floats = np.bincount(receivers, self.weights, nodes).astype(float)
        positive, negative = (
            np.bincount(receivers[side], minlength=nodes) > 0
            for side in (self.weights > 0, self.weights < 0)
        )
        self._mixed = np.flatnonzero(positive & negative)
        if self.rounds and self.network.can_drop and self.stack.instance().tolerates_loss:
            self.allow_filling()

    def allow_filling(self) -> None:
        """Raise if the fill rule must not be used with these weights."""
        if len(self._mixed) and isinstance(self.stack.fill, Renormalize):
            raise InputError(
                "protocol.fill: values can go missing here, and renormalize cannot stand in for "
                f"them, as the neighbors of node {self.topology.labels[self._mixed[0]]!r} have "
                'weights of mixed signs; use "zero" or "hold"'
            )

    def _check_timing(self) -> None:
        for node in self.network.faults.slowdown.keys() - set(self.selected):
            raise InputError(
                f"network.faults.slow: node {self.topology.labels[node]!r} is not selected, so it "
                "computes nothing"
            )
        timeout, cycle_ns = self.stack.parameters.get("timeout"), self.network.cycle_ns
        if not isinstance(timeout, int | float):
            return
        if cycle_ns is not None and to_ns(timeout) < cycle_ns:
            raise InputError(
                f"protocol.timeout: {timeout * 1e3:g} ms is shorter than one cycle of TDMA slots, "
                f"{cycle_ns / 1e6:g} ms, so some nodes would never be heard in time"
            )
        if self.stack.spread_s >= timeout:
            raise InputError("protocol.spread: sends must be spread over less than the timeout")

    def for_training(self) -> "Deployment":
        """A copy without the links that no register depends on, which on a large graph are most.

        Zero padding stays unless the scenario prunes it, since `renormalize` reacts to its loss.
        """
        lean = copy.copy(self)
        lean.stages, lean.rounds = self._stage_plans(), self._pruned_rounds(self.stack.prune)
        return lean

    def route(self, origin: int) -> list[int]:
        """The nodes from an origin to the sink, both included."""
        nodes = [origin]
        while nodes[-1] != self.sink:
            nodes.append(self.next_hop.item(nodes[-1]))
        return nodes

    @cached_property
    def readout_tags(self) -> dict[int, str]:
        return {origin: f"@{origin}" for origin in self.origins}

    @cached_property
    def plans(self) -> list[Plan]:
        labels = self.topology.labels
        passing: defaultdict[int, dict[str, Label]] = defaultdict(dict)
        for origin, tag in self.readout_tags.items():
            for node in self.route(origin)[1:]:
                passing[node][tag] = labels[origin]
        nothing: MappingProxyType[str, Label] = MappingProxyType({})
        steps = zip(self.distance.tolist(), self.next_hop.tolist(), strict=True)
        return [
            Plan(
                self.stages,
                self.readout_hops,
                int(distance) if distance < np.inf else None,
                labels[step] if step >= 0 else None,
                self.readout_tags.get(node),
                MappingProxyType(passing[node]) if node in passing else nothing,
            )
            for node, (distance, step) in enumerate(steps)
        ]
