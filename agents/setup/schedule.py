"""Who sends what to whom in an inference, and in which round."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from types import MappingProxyType

import numpy as np

from aggsim.agents.setup.phases import Phase, diffusions
from aggsim.agents.setup.routes import Routes
from aggsim.agents.setup.weights import RoundLinks
from aggsim.protocols.plan import Plan, StagePlan, Ticks
from aggsim.simulator.topology import Label

_NOTHING: MappingProxyType[str, Label] = MappingProxyType({})


class Schedule:
    def __init__(
        self,
        phases: Sequence[Phase],
        rounds: Sequence[RoundLinks],
        routes: Routes,
        compute_s: float,
        ticks: Ticks | None,
    ) -> None:
        self.phases, self.rounds, self.routes, self.compute_s = phases, rounds, routes, compute_s
        self.ticks = ticks
        # The node that puts out the answer; None if every node puts out its own.
        self.sink = routes.sinks[0] if phases[-1].kind == "readout" else None
        # The nodes whose values go to a sink, and those whose outputs come back from one, each
        # with the tag under which they travel.
        self.origins = {n: f"@{n}" for p in phases if p.kind == "readout" for n in p.holders or ()}
        self.returns = {n: f"<{n}" for p in phases if p.kind == "return" for n in p.receivers}
        self.readout_hops = int(routes.distance[[*self.origins]].max(initial=0))
        stages = tuple(StagePlan(p.rounds, p.cnns * compute_s) for p in diffusions(phases))
        stages = stages or (StagePlan(range(0), 0.0),)
        # What all nodes' plans have in common, which is enough for deadlines.
        self.plan = Plan(stages, self.readout_hops, None, None, None, _NOTHING, ticks=ticks)

    def plans(self, labels: Sequence[Label]) -> list[Plan]:
        if not self.origins:
            return [self.plan] * len(labels)
        up: defaultdict[int, dict[str, Label]] = defaultdict(dict)
        down: defaultdict[int, dict[str, Label]] = defaultdict(dict)
        for origin, tag in self.origins.items():
            for below, node in pairwise(self.routes.path(origin)):
                up[node][tag] = labels[origin]
                if origin in self.returns:
                    down[node][self.returns[origin]] = labels[below]
        steps = zip(self.routes.distance.tolist(), self.routes.next_hop.tolist(), strict=True)
        return [
            replace(
                self.plan,
                distance=int(distance) if distance < np.inf else None,
                next_hop=labels[step] if step >= 0 else None,
                readout_tag=self.origins.get(node),
                origins=MappingProxyType(up[node]) if node in up else _NOTHING,
                return_tag=self.returns.get(node),
                returns=MappingProxyType(down[node]) if node in down else _NOTHING,
            )
            for node, (distance, step) in enumerate(steps)
        ]

    def by_sink(self) -> dict[int, list[int]]:
        """The origins whose values go to each sink, in order."""
        origins: dict[int, list[int]] = {sink: [] for sink in self.routes.sinks}
        for origin in self.origins:
            origins[self.routes.path(origin)[-1]].append(origin)
        return origins
