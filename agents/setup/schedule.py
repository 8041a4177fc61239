"""Who sends what to whom in an inference, and in which round."""

from collections import defaultdict
from collections.abc import Sequence
from types import MappingProxyType

import numpy as np

from aggsim.agents.setup.phases import Phase
from aggsim.agents.setup.routes import Routes
from aggsim.agents.setup.weights import RoundLinks
from aggsim.protocols.plan import Plan, StagePlan
from aggsim.simulator.topology import Label


class Schedule:
    def __init__(
        self,
        phases: Sequence[Phase],
        rounds: Sequence[RoundLinks],
        routes: Routes,
        compute_s: float,
    ) -> None:
        self.phases, self.rounds, self.routes, self.compute_s = phases, rounds, routes, compute_s
        self.sink = routes.sink
        # The nodes whose values the sink wants, each with the tag under which they travel.
        self.origins = {origin: f"@{origin}" for origin in phases[-1].holders or ()}
        self.readout_hops = int(routes.distance[[*self.origins]].max())
        stages = tuple(StagePlan(phase.rounds, phase.cnns * compute_s) for phase in phases[:-1])
        # What all nodes' plans have in common, which is enough for deadlines.
        self.plan = Plan(
            stages or (StagePlan(range(0), 0.0),), self.readout_hops, 0, None, None, {}
        )

    def plans(self, labels: Sequence[Label]) -> list[Plan]:
        passing: defaultdict[int, dict[str, Label]] = defaultdict(dict)
        for origin, tag in self.origins.items():
            for node in self.routes.path(origin)[1:]:
                passing[node][tag] = labels[origin]
        nothing: MappingProxyType[str, Label] = MappingProxyType({})
        steps = zip(self.routes.distance.tolist(), self.routes.next_hop.tolist(), strict=True)
        return [
            Plan(
                self.plan.stages,
                self.readout_hops,
                int(distance) if distance < np.inf else None,
                labels[step] if step >= 0 else None,
                self.origins.get(node),
                MappingProxyType(passing[node]) if node in passing else nothing,
            )
            for node, (distance, step) in enumerate(steps)
        ]
