"""The schedule: who sends what to whom in an inference, in which round, and along which route."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from aggsim.agents.fabric import Phase, diffusions
from aggsim.agents.messages import InLinks
from aggsim.protocols.plan import Branch, Plan, Relaying, StagePlan, Ticks
from aggsim.simulator.base.arrays import Floats, Ints, Mask, Sparse
from aggsim.simulator.topology import Label, MovingTopology, Topology, Wiring
from aggsim.simulator.wire.encoding import BACK, UP

# Keeps the cost of a dead link finite: it is still a route, if there is no other.
_LEAST_DELIVERY = 1e-6


def hops_to(wiring: Wiring, targets: Sequence[int], costs: Floats | None = None) -> Floats:
    """Each node's distance along links to the nearest target; infinite if there is no way."""
    costs = np.ones(len(wiring.links)) if costs is None else costs
    backward = csr_array((costs, (wiring.receivers, wiring.senders)), (wiring.nodes, wiring.nodes))
    return dijkstra(backward, indices=list(targets), min_only=True)


def pieces_and_roots(wiring: Wiring, first: Sequence[int]) -> tuple[Ints, list[int]]:
    """Each node's connected component (its piece), and a root for each component.

    The root is the earliest node of `first` in the component, or else its node of highest
    out-degree.
    """
    nodes = wiring.nodes
    links = csr_array(
        (np.ones(len(wiring.links)), (wiring.senders, wiring.receivers)), (nodes, nodes)
    )
    pieces = connected_components(links)[1].astype(np.int64)
    order = np.concatenate([first, np.argsort(-wiring.out_degrees, kind="stable")])
    return pieces, order[np.sort(np.unique(pieces[order], return_index=True)[1])].tolist()


def _transmissions(loss: Floats) -> Floats:
    """The expected number of transmissions until one gets through (ETX)."""
    return 1 / np.maximum(1 - loss, _LEAST_DELIVERY)


class Routes:
    """The cheapest routes to a sink: each node's `next_hop` (or -1) and `distance` in hops.

    A route takes the fewest expected transmissions, which on equal links is the fewest hops. There
    is one sink, except where each connected component collects its own readings.
    """

    def __init__(self, wiring: Wiring, sinks: Sequence[int], loss: Floats) -> None:
        senders, receivers = wiring.senders, wiring.receivers
        costs = _transmissions(loss[wiring.links])
        total = hops_to(wiring, sinks, costs)
        best = total[receivers] + costs <= total[senders] * (1 + 1e-12)
        best &= np.isfinite(total[senders])
        # Links are sorted by receiver, so of equal routes the lowest neighbor comes first.
        routed, first = np.unique(senders[best], return_index=True)
        self.sinks, self._wiring = sinks, wiring
        self._loss, self._total = loss, total
        self.next_hop: Ints = np.full(wiring.nodes, -1)
        self.next_hop[routed] = receivers[best][first]
        self.distance = hops_to(wiring.only(self.next_hop[senders] == receivers), sinks)

    def path(self, origin: int) -> list[int]:
        """The nodes from an origin to its sink, both included."""
        nodes = [origin]
        while self.next_hop[nodes[-1]] >= 0:
            nodes.append(self.next_hop.item(nodes[-1]))
        return nodes

    def detours(self, node: int) -> list[int]:
        """The neighbors to send to if a node's next hop fails, the cheapest first.

        They are no farther from the sink, and their routes avoid both the node and its next hop. If
        the next hop is the sink, only the link to it is avoided.
        """
        relay = self.next_hop.item(node)
        avoided = {node} if relay in self.sinks else {node, relay}
        others = [
            other
            for other in self._wiring.outward[node]
            if other != relay
            and self.distance[other] <= self.distance[node]
            and avoided.isdisjoint(path := self.path(other))
            and path[-1] == self.path(node)[-1]
        ]
        links = [self._wiring.outward[node][other] for other in others]
        costs = _transmissions(self._loss[links]) + self._total[others]
        return [others[k] for k in np.argsort(costs, kind="stable")] if relay >= 0 else []


class Tree:
    """The routes that a readout uses, as a tree under each sink.

    `places[node]` is the range of `order[sink]` that holds the origins in the node's branch.
    """

    def __init__(self, routes: Routes, origins: Collection[int]) -> None:
        self.parents: dict[int, int] = {}
        self.children: defaultdict[int, list[int]] = defaultdict(list)
        for node in origins:
            while node not in self.parents and (parent := routes.next_hop.item(node)) >= 0:
                self.parents[node] = parent
                self.children[parent].append(node)
                node = parent
        self.places: dict[int, range] = {}
        # By sink: its origins, and all the nodes under it. Each comes before its children.
        self.order: dict[int, list[int]] = {}
        self.members: dict[int, list[int]] = {}
        for sink in routes.sinks if origins else ():
            members, waiting = self.members.setdefault(sink, []), [sink]
            while waiting:
                members.append(waiting.pop())
                waiting += self.children[members[-1]]
            self.order[sink] = [node for node in members if node in origins]
            stop = len(self.order[sink])
            for node in reversed(members):
                size = (node in origins) + sum(len(self.places[c]) for c in self.children[node])
                stop -= node in origins
                self.places[node] = range(stop, stop + size)


# The shifts that a node can apply from what it hears alone, and whether each takes the mean.
TAKES_MEAN = {"neighbor-mean": True, "random-walk": True, "adjacency": False}


class RoundLinks(NamedTuple):
    """The links in use, and their weights in S."""

    wiring: Wiring
    weights: Floats


class LinkWeights:
    """The entries of S, link by link.

    Where nodes move there are none, and `takes_mean` says whether to average or to add.
    """

    def __init__(self, shift: Sparse, topology: Topology, takes_mean: bool = False) -> None:
        self.shift, self.topology, self.takes_mean = shift, topology, takes_mean
        receivers, nodes = topology.receivers, topology.nodes
        # In the topology's order.
        self.by_link: Floats = shift[receivers, topology.senders] if len(receivers) else np.zeros(0)
        # By node: its own weight, the sum of its neighbors', and whether those differ in sign.
        self.own: Floats = shift.diagonal()
        self.totals: Floats = np.bincount(receivers, self.by_link, nodes).astype(float)
        positive, negative = (
            np.bincount(receivers[side], minlength=nodes) > 0
            for side in (self.by_link > 0, self.by_link < 0)
        )
        self.mixed: Mask = positive & negative

    @property
    def motion(self) -> MovingTopology | None:
        return self.topology if isinstance(self.topology, MovingTopology) else None

    @cached_property
    def links(self) -> InLinks:
        topology = self.topology
        return InLinks(
            topology.senders, topology.receivers, self.by_link, self.own, True, self.shift
        )

    def whole_rounds(self, diffusions: Sequence[Phase]) -> list[RoundLinks]:
        return [RoundLinks(self.topology, self.by_link)] * sum(len(p.rounds) for p in diffusions)

    def pruned_rounds(self, diffusions: Sequence[Phase], holds: bool) -> list[RoundLinks]:
        """Each round's links, without those whose message cannot change a register.

        Under a fill rule that `holds`, a receiver may use a value that its sender has lost.
        """
        keeps = (self.own != 0) | holds
        wirings = (w for phase in diffusions for w in _prune(self.topology, phase, keeps))
        return [RoundLinks(wiring, self.by_link[wiring.links]) for wiring in wirings]


def _prune(wiring: Wiring, phase: Phase, keeps: Mask) -> Iterator[Wiring]:
    """For each round, the links whose message can change a register.

    The receiver must be able to reach one of the phase's receivers in the rounds left, and the
    sender must hold more than zero padding. A node in `keeps` may hold a value in the round after
    it held one, without hearing anything.
    """
    distance = hops_to(wiring, phase.receivers)
    holding = np.zeros(wiring.nodes, bool)
    holding[slice(None) if phase.holders is None else list(phase.holders)] = True
    for left in reversed(range(len(phase.rounds))):
        carries = holding[wiring.senders]
        yield wiring.only(carries & (distance[wiring.receivers] <= left))
        if phase.holders is not None:
            holding = holding & keeps
            holding[wiring.receivers[carries]] = True


_NOTHING: MappingProxyType[str, Label] = MappingProxyType({})


class Schedule:
    """A model's phases on one graph, with the links of each round and the readout's routes."""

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

    def compute_shares(self) -> dict[int, float]:
        """Each sink's compute time, as a share of that of the sink with the most origins."""
        most = max(map(len, self.tree.order.values()), default=0)
        return {sink: len(origins) / most for sink, origins in self.tree.order.items()}

    def by_sink(self) -> dict[int, list[int]]:
        """The origins whose values go to each sink, in the order in which it takes them."""
        rank = {origin: place for place, origin in enumerate(self.origins)}
        return {
            sink: sorted(order, key=rank.__getitem__) for sink, order in self.tree.order.items()
        }
