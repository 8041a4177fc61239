"""All that one node is told, and nothing else. Its arrays are views, or large graphs would pay."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from aggsim.agents.fabric import Runnable
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.setup.weights import RoundLinks
from aggsim.protocols.plan import Plan
from aggsim.protocols.settings import Stack
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.topology import Label, Topology


@dataclass(frozen=True, slots=True)
class Neighbors:
    """Those that a node hears in one round, their weights, and their places among all of its."""

    labels: tuple[Label, ...]
    weights: Floats
    places: Ints | slice


class Duty(NamedTuple):
    """A phase, as one node sees it."""

    width: int
    receives: bool
    compute_s: float


@dataclass(frozen=True, slots=True, eq=False)
class Briefing:
    # A `Program`, or its like in another role.
    program: Any
    stack: Stack
    plan: Plan
    duties: Sequence[Duty]
    rounds: Sequence[Neighbors]
    # Its row of S: the diagonal entry, and those of all its neighbors.
    own_weight: float
    weights: Floats
    # Why its fill rule must not be used, if it must not.
    fill_refusal: str | None
    # On the sink, whose values it wants, in the order in which its last layer takes them.
    origins: Sequence[Label]
    # Whether it has one for the readout, and does not just relay.
    has_value: bool
    # If it moves it has no row of S, and takes the mean or else the sum of what it hears.
    moves: bool
    takes_mean: bool


# The places of a round that uses every link.
ALL = slice(None)
_NOBODY = Neighbors((), np.zeros(0), slice(0))


def briefings(deployment: Deployment, model: Runnable) -> list[Briefing]:
    schedule, topology = deployment.schedule, deployment.network.topology
    weights, refusal = deployment.weights, deployment.fill_refusal
    everyone = _neighbors(RoundLinks(topology, weights.by_link), topology)
    rounds = [
        everyone if r.wiring is topology else _neighbors(r, topology) for r in schedule.rounds
    ]
    origins = schedule.by_sink()
    # Of several sinks, each computes for its own piece alone.
    most = max(map(len, origins.values()), default=0)
    shares = {sink: len(some) / most for sink, some in origins.items()}
    receivers = [set(phase.receivers) for phase in schedule.phases]

    @cache
    def duties(share: float, *receives: bool) -> list[Duty]:
        pairs = zip(schedule.phases, receives, strict=True)
        return [Duty(p.width, does, share * p.cnns * schedule.compute_s) for p, does in pairs]

    return [
        Briefing(
            model.program(node),
            deployment.stack,
            plan,
            duties(shares.get(node, 1.0), *[node in some for some in receivers]),
            [by_node[node] for by_node in rounds],
            weights.own.item(node),
            everyone[node].weights,
            refusal,
            [topology.labels[origin] for origin in origins[node]] if plan.is_sink else (),
            node in schedule.origins,
            topology.moves,
            weights.takes_mean,
        )
        for node, plan in enumerate(schedule.plans(topology.labels, deployment.timing.relaying))
    ]


def _neighbors(round: RoundLinks, topology: Topology) -> list[Neighbors]:
    """By node."""
    wiring = round.wiring
    places = wiring.links - topology.starts[wiring.receivers]
    return [
        Neighbors(labels, round.weights[span], ALL if wiring is topology else places[span])
        if labels
        else _NOBODY
        for labels, (_, _, span) in zip(wiring.in_labels, wiring.inward, strict=True)
    ]
