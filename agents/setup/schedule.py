"""Who sends what to whom in an inference, and in which round."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from types import MappingProxyType

import numpy as np

from aggsim.agents.fabric import Phase, diffusions
from aggsim.agents.setup.routes import Routes
from aggsim.agents.setup.tree import Tree
from aggsim.agents.setup.weights import RoundLinks
from aggsim.protocols.plan import Branch, Plan, Relaying, StagePlan, Ticks
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.tags import BACK, UP

_NOTHING: MappingProxyType[str, Label] = MappingProxyType({})


class Schedule:
    def __init__(
        self,
        phases: Sequence[Phase],
        rounds: Sequence[RoundLinks],
        routes: Routes,
        compute_s: float,
        ticks: Ticks | None,
        merges: bool,
    ) -> None:
        self.phases, self.rounds, self.routes, self.compute_s = phases, rounds, routes, compute_s
        self.ticks, self.merges = ticks, merges
        # The node that puts out the answer; None if every node puts out its own.
        self.sink = routes.sinks[0] if phases[-1].kind == "readout" else None
        # The nodes whose values go to a sink, and those whose outputs come back from one, each
        # with the tag under which they travel.
        self.origins = {
            n: f"{UP}{n}" for p in phases if p.kind == "readout" for n in p.holders or ()
        }
        self.returns = {n: f"{BACK}{n}" for p in phases if p.kind == "return" for n in p.receivers}
        self.tree = Tree(routes, self.origins)
        # The tags that values go up under: their origin's or, if they are merged, their sender's.
        self.tags = {n: f"{UP}{n}" for n in self.tree.places} if merges else self.origins
        self.readout_hops = int(routes.distance[[*self.origins]].max(initial=0))
        stages = tuple(StagePlan(p.rounds, p.cnns * compute_s) for p in diffusions(phases))
        stages = stages or (StagePlan(range(0), 0.0),)
        # What all nodes' plans have in common, which is enough for deadlines.
        self.plan = Plan(stages, self.readout_hops, None, None, None, _NOTHING, ticks=ticks)

    def plans(self, labels: Sequence[Label], relaying: Callable[[int], Relaying]) -> list[Plan]:
        if not self.origins:
            return [replace(self.plan, relaying=relaying(0))] * len(labels)
        up: defaultdict[int, dict[str, Label]] = defaultdict(dict)
        down: defaultdict[int, dict[str, Label]] = defaultdict(dict)
        for origin, tag in self.tags.items():
            path = self.routes.path(origin)
            for below, node in pairwise(path[:2] if self.merges else path):
                up[node][tag] = labels[origin]
                if origin in self.returns:
                    down[node][self.returns[origin]] = labels[below]
            if self.merges and path[1:]:  # a detour leads past the relays, but ends at the sink
                up[path[-1]][tag] = labels[origin]
        steps = zip(self.routes.distance.tolist(), self.routes.next_hop.tolist(), strict=True)
        return [
            replace(
                self.plan,
                distance=int(distance) if distance < np.inf else None,
                next_hop=labels[step] if step >= 0 else None,
                readout_tag=self.tags.get(node),
                origins=MappingProxyType(up[node]) if node in up else _NOTHING,
                return_tag=self.returns.get(node),
                returns=MappingProxyType(down[node]) if node in down else _NOTHING,
                relaying=self._with_branch(relaying(node), node, labels),
            )
            for node, (distance, step) in enumerate(steps)
        ]

    def _with_branch(self, relaying: Relaying, node: int, labels: Sequence[Label]) -> Relaying:
        tree = self.tree
        if not (self.merges and node in tree.places):
            return relaying
        senders = tree.members[node][1:] if node in tree.members else tree.children[node]
        branch = Branch(
            tree.places[node],
            node in self.origins,
            {self.tags[sender]: tree.places[sender] for sender in senders},
            frozenset(self.tags[child] for child in tree.children[node]),
            any(phase.adds for phase in self.phases),
            [labels[origin] for origin in tree.order.get(node, ())],
        )
        return replace(relaying, branch=branch)

    def by_sink(self) -> dict[int, list[int]]:
        """The origins whose values go to each sink, in the order in which it takes them."""
        rank = {origin: place for place, origin in enumerate(self.origins)}
        return {
            sink: sorted(order, key=rank.__getitem__) for sink, order in self.tree.order.items()
        }
