"""A diffusion on only the nodes that its receivers can hear of.

On a large graph every node sends, but nearly all values are too far away to enter a register.
Nodes at the rim lack neighbors here and go wrong, by one hop a round, which is too late to matter.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from aggsim.agents.engines.batch.propagation import Propagation
from aggsim.agents.setup.reach import among, few_within
from aggsim.agents.setup.weights import LinkWeights, RoundLinks
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.topology import Topology, Wiring
from aggsim.simulator.wire.codecs import Span


class Vicinity:
    def __init__(self, whole: Propagation, number: int, nodes: Ints) -> None:
        phase, topology = whole.phases[number], whole.weights.topology
        inside, place = np.zeros(topology.nodes, bool), np.zeros(topology.nodes, np.int64)
        inside[nodes], place[nodes] = True, np.arange(len(nodes))

        def kept(wiring: Wiring) -> Ints:
            into = np.flatnonzero(inside[wiring.receivers])
            return into[inside[wiring.senders[into]]]

        links = kept(topology)
        ends = place[topology.senders[links]], place[topology.receivers[links]]
        near = Topology(range(len(nodes)), *ends)
        weights = LinkWeights(among(whole.weights.shift, nodes), near)
        rounds = [RoundLinks(near, weights.by_link)] * len(whole.rounds)
        # By round: where the links that are kept stand among those in use.
        self._places = dict.fromkeys(phase.rounds, links)
        for round in phase.rounds:
            if (wiring := whole.rounds[round].wiring) is not topology:
                self._places[round] = kept(wiring)
                in_use = np.isin(links, wiring.links)
                rounds[round] = RoundLinks(near.only(in_use), weights.by_link[in_use])
        holders = None if phase.holders is None else place[list(phase.holders)].tolist()
        own = phase._replace(holders=holders, receivers=place[list(phase.receivers)].tolist())
        self._values = replace(whole, weights=weights, phases=[own], rounds=rounds)
        self._columns = nodes if holders is None else slice(None)

    @classmethod
    def of(cls, whole: Propagation, number: int) -> "Vicinity | None":
        """None if it would be most of the graph."""
        phase, topology = whole.phases[number], whole.weights.topology
        # Not from S, which may have no entry for a link of weight zero.
        links = np.ones(len(topology.links), bool), topology.senders, topology.starts
        hears: Any = csr_array(links, (topology.nodes, topology.nodes))
        nodes = few_within(hears, phase.receivers, len(phase.rounds))
        if nodes is None:
            return None
        return cls(whole, number, np.union1d(nodes, phase.holders or nodes))

    def registers(
        self, x: Floats, arrivals: Callable[[int], Mask], spans: Sequence[Span], held: Any
    ) -> Floats:
        """What `Propagation.registers` gives on the whole graph."""

        def near(round: int) -> Mask:
            return arrivals(round).take(self._places[round], axis=1)

        return replace(self._values, held=held).registers(0, x[:, self._columns], near, spans)
