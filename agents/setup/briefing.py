"""A briefing: all that one node is told before a run.

Its arrays are views, to save memory on large graphs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from aggsim.agents.channel import Channel
from aggsim.agents.fabric import Program, Runnable
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.setup.schedule import RoundLinks
from aggsim.protocols.plan import Plan, Range
from aggsim.protocols.settings import Stack
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.topology import Label, Topology, Wiring
from aggsim.simulator.wire.codecs import Codec, Span
from aggsim.simulator.wire.encoding import BACK, UP, Prefixes, Wire


@dataclass(frozen=True, slots=True)
class Neighbors:
    """The neighbors that a node hears in one round, their weights, and their indices among all."""

    labels: tuple[Label, ...]
    weights: Floats
    places: Ints | slice


class Duty(NamedTuple):
    """A phase, as one node sees it."""

    width: int
    receives: bool
    compute_s: float


class Reception(NamedTuple):
    """A simulated channel, and the nodes' numbers, which key its draws."""

    channel: Channel
    numbers: Mapping[Label, int]


@dataclass(frozen=True, slots=True, eq=False)
class Briefing:
    """All that one node is told: its program, its protocol, its plan and its row of S."""

    # A `Program`, or a wrapper from models/roles.py with the same methods.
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
    # Whether it has a value of its own for the readout, and does not just relay.
    has_value: bool
    # If it moves it has no row of S, and takes the mean or else the sum of what it hears.
    moves: bool
    takes_mean: bool
    channel: Reception | None = None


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
    shares = schedule.compute_shares()
    channel = deployment.channel
    reception = None if channel is None else Reception(channel, topology.index)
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
            reception,
        )
        for node, plan in enumerate(schedule.plans(topology.labels, deployment.timing.relaying))
    ]


def _neighbors(round: RoundLinks, topology: Topology) -> list[Neighbors]:
    """Each node's `Neighbors` in a round."""
    wiring = round.wiring
    places = wiring.links - topology.starts[wiring.receivers]
    return [
        Neighbors(labels, round.weights[span], ALL if wiring is topology else places[span])
        if labels
        else _NOBODY
        for labels, (_, _, span) in zip(wiring.in_labels, wiring.inward, strict=True)
    ]


class Plain(BaseModel):
    """A frozen record that is stored as JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, ser_json_inf_nan="constants")


class Neighbor(Plain):
    """A node's neighbor, as it is stored."""

    label: Label
    number: int
    # Its entry in this node's row of S; None if it is not heard.
    weight: float | None
    # Whether it hears this node.
    listens: bool


class Round(Plain):
    """The neighbors that a node receives from and sends to in one round."""

    hears: list[Label]
    tells: list[Label]


class Step(Plain):
    """A phase, as it is stored for one node."""

    kind: Literal["diffusion", "readout", "return"]
    rounds: Range
    width: int
    receives: bool


class Part(Plain):
    """A briefing as plain data, for a node that runs by itself. Its fields are stored format.

    `number` is a node's place in the graph's order, in which its neighbors are listed too.
    """

    label: Label
    number: int
    own_weight: float
    neighbors: list[Neighbor]
    rounds: list[Round]
    phases: list[Step]
    plan: Plan
    origins: list[Label]
    has_value: bool
    fill_refusal: str | None
    spans: list[Span]
    seed: int

    @property
    def numbers(self) -> list[int]:
        """The numbers of this node and its neighbors, in the order of `topology`."""
        return sorted([self.number, *(neighbor.number for neighbor in self.neighbors)])

    @property
    def heard(self) -> list[Neighbor]:
        return [neighbor for neighbor in self.neighbors if neighbor.weight is not None]

    def topology(self) -> Topology:
        """The node's star: itself, its neighbors, and its links with them."""
        numbers = self.numbers
        labels = {self.number: self.label} | {n.number: n.label for n in self.neighbors}
        ends = [(n.number, self.number) for n in self.heard]
        ends += [(self.number, n.number) for n in self.neighbors if n.listens]
        senders, receivers = np.searchsorted(numbers, np.reshape(ends, (-1, 2)).T)
        return Topology([labels[number] for number in numbers], senders, receivers)

    def wirings(self, star: Topology) -> list[Wiring]:
        def among(ends: np.ndarray, labels: list[Label]) -> np.ndarray:
            return np.isin(ends, [star.index[label] for label in labels])

        return [
            star.only(among(star.senders, round.hears) | among(star.receivers, round.tells))
            for round in self.rounds
        ]

    def wire(self, codec: Codec) -> Wire:
        kinds = {phase.kind for phase in self.phases}
        up = Prefixes([UP] if "readout" in kinds else [])
        back = Prefixes([BACK] if "return" in kinds else [])
        rounds_per_tick = len(self.rounds) if self.plan.ticks else 0
        return Wire(codec, self.spans, up, back, rounds_per_tick)

    def briefing(self, program: Program, stack: Stack) -> Briefing:
        """The node's `Briefing`. It simulates no compute time, as a real node takes its own."""
        weights = np.array([neighbor.weight for neighbor in self.heard], float)
        place_of = {neighbor.label: place for place, neighbor in enumerate(self.heard)}
        places = [np.array([place_of[label] for label in r.hears], np.int64) for r in self.rounds]
        return Briefing(
            program,
            stack,
            self.plan,
            [Duty(phase.width, phase.receives, 0.0) for phase in self.phases],
            [
                Neighbors((*r.hears,), weights[some], some)
                for r, some in zip(self.rounds, places, strict=True)
            ],
            self.own_weight,
            weights,
            self.fill_refusal,
            self.origins,
            self.has_value,
            moves=False,
            takes_mean=False,
        )


def parts(deployment: Deployment, model: Runnable, seed: int) -> Iterator[tuple[Part, Briefing]]:
    """Each node's `Part`, with the briefing that it has in the simulator."""
    topology, schedule = deployment.network.topology, deployment.schedule
    labels, spans = topology.labels, model.spans.tolist()
    for node, told in enumerate(briefings(deployment, model)):
        weights = dict(zip(topology.inward[node][0], told.weights.tolist(), strict=True))
        listeners = topology.outward[node]
        part = Part(
            label=labels[node],
            number=node,
            own_weight=told.own_weight,
            neighbors=[
                Neighbor(label=labels[n], number=n, weight=weights.get(n), listens=n in listeners)
                for n in sorted({*weights, *listeners})
            ],
            rounds=[
                Round(hears=[*w.in_labels[node]], tells=[labels[n] for n in w.outward[node]])
                for w, _ in schedule.rounds
            ],
            phases=[
                Step.model_construct(
                    kind=p.kind, rounds=p.rounds, width=p.width, receives=d.receives
                )
                for p, d in zip(schedule.phases, told.duties, strict=True)
            ],
            plan=told.plan,
            origins=[*told.origins],
            has_value=told.has_value,
            fill_refusal=told.fill_refusal,
            spans=spans,
            seed=seed,
        )
        yield part, told
