"""Which messages are lost in training: by assumed loss rates, or as a pilot run has measured."""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.batch import kernels
from aggsim.agents.fabric import Runnable
from aggsim.agents.observations import Exchange
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.draws import Draws, keys, uniform
from aggsim.simulator.faults import FaultModel, FaultSettings
from aggsim.simulator.links import Links
from aggsim.simulator.topology import MovingTopology, Topology

# A pilot's usual and fewest inferences, and the number of messages above which it is shortened.
_PILOT, _SHORTEST_PILOT, _MOST_MESSAGES = 200, 8, 2_000_000
# Its inferences are numbered from here, so that no test or validation meets the same draws.
_FIRST_PILOT = 1 << 40


class Fates(NamedTuple):
    """By link: whether its message came in time, and whether a late one is used instead."""

    timely: Mask
    late: Mask | None = None


class Losses(Protocol):
    """The fates of the messages of a batch. Each sample has a number, which keys its draws."""

    # By link, a factor that the protocol puts on what comes; None if it puts none.
    @property
    def gains(self) -> Floats | None: ...

    def of_batch(self, numbers: Ints, carried: dict[Any, Any] | None) -> "Losses":
        """The losses of one batch. In a stream, `carried` is what its earlier ticks have left."""

    def on_links(self, round: int, links: Ints) -> Fates:
        """The fates [samples, links] on fixed links.

        A `late` message is that of the tick before.
        """

    def in_range(self, sample: int, round: int, graph: MovingTopology) -> Fates:
        """The fates [links] where nodes move. A `late` message is used in the next tick."""


@dataclass(frozen=True)
class Assumed:
    """Independent losses. A link loses `factor * loss`, and each sample draws its factor."""

    deployment: Deployment
    seed: int
    loss: Floats
    factors: list[float]
    # Whether messages also come late, by the links' latency and jitter, where nodes move.
    has_delays: bool
    numbers: Any = None
    gains = None

    def of_batch(self, numbers: Ints, carried: dict[Any, Any] | None) -> Self:
        return replace(self, numbers=numbers)

    def on_links(self, round: int, links: Ints) -> Fates:
        numbers, (low, high) = self.numbers.astype(np.uint64), self.factors
        factors = low + (high - low) * uniform(keys(self.seed, numbers, "rate"), 0)
        own = keys(self.seed, numbers, "loss", round)
        return Fates(kernels.survive(links.view(np.uint64), self.loss[links], factors, own))

    def in_range(self, sample: int, round: int, graph: MovingTopology) -> Fates:
        number, stack = self.numbers.item(sample), self.deployment.stack
        draws, schedule = Draws(self.seed, number), self.deployment.schedule
        low, high = (factor * self.loss.item() for factor in self.factors)
        rate = low + (high - low) * draws.one("rate", 0)
        if not self.has_delays:
            return Fates(draws.block("loss", graph.links, round) >= rate)
        assert schedule.ticks is not None
        tag, period_s = number * len(schedule.rounds) + round, schedule.ticks.period_s
        due_ns = to_ns(stack.instance().round_duration or period_s)
        last_ns = due_ns + to_ns(period_s) if stack.options.use_late else due_ns
        delays_ns = Links(self.deployment.network.links, draws).first_delays_ns(graph.links, tag)
        used = (draws.block("loss", graph.links, tag) >= rate) & (delays_ns <= last_ns)
        return Fates(used & (delays_ns <= due_ns), used & (delays_ns > due_ns))


@dataclass(frozen=True)
class Recorded:
    """The losses of a pilot run on the agents, replayed in order so that bursts stay bursts.

    Where nodes move, other links are in range by now, and each is lost at the pilot's rate.
    """

    seed: int
    # [inferences, rounds, links]. Where nodes move, [inferences, rounds] of shares.
    timely: Any
    late: Any
    gains: Floats | None
    numbers: Any = None
    # For each sample, the inference of the pilot that it meets.
    places: Any = None

    @classmethod
    def of(cls, deployment: Deployment, model: Runnable, samples: Samples, seed: int) -> Self:
        """Measure the losses with no faults, so that training cannot know the test's crashes."""
        network, rounds = copy.copy(deployment.network), len(deployment.schedule.rounds)
        network.settings = network.settings.changed(faults=FaultSettings(), channel=None)
        network.faults = FaultModel(FaultSettings(), network.topology, {})
        engine = AgentEngine(replace(deployment, network=network), model, seed, True)
        topology = network.topology
        messages = max(1, len(topology.links) or topology.nodes * round(network.degree)) * rounds
        count = min(_PILOT, max(_SHORTEST_PILOT, _MOST_MESSAGES // messages))
        if deployment.schedule.ticks is None:
            samples = samples.among(np.arange(count) % len(samples))
        samples = replace(samples, warm_up=0).first(count)
        tally = _Tally(topology, rounds)
        for (_, positions), inference in zip(
            samples.observe(), engine.each(samples, _FIRST_PILOT), strict=False
        ):
            tally.add(inference.seen.exchanges or {}, positions)
        is_exact = topology.moves or not deployment.stack.instance().approximate
        return cls(
            seed, np.array(tally.timely), np.array(tally.late), None if is_exact else tally.gains
        )

    def of_batch(self, numbers: Ints, carried: dict[Any, Any] | None) -> Self:
        count, carried = len(self.timely), {} if carried is None else carried
        starts = uniform(keys(self.seed, numbers.astype(np.uint64), "pilot"), 0) * count
        carried["places"] = (carried.get("places", starts.astype(np.int64)) + 1) % count
        return replace(self, numbers=numbers, places=carried["places"])

    def on_links(self, round: int, links: Ints) -> Fates:
        timely, late = (own[self.places, round].take(links, 1) for own in (self.timely, self.late))
        return Fates(timely, late if late.any() else None)

    def in_range(self, sample: int, round: int, graph: MovingTopology) -> Fates:
        timely, late = (own[self.places[sample], round] for own in (self.timely, self.late))
        draws = Draws(self.seed, self.numbers.item(sample)).block("replay", graph.links, round)
        return Fates(draws < timely, (timely <= draws) & (draws < timely + late))


class _Tally:
    """Collects the fields of `Recorded` from the exchanges of a pilot's inferences."""

    def __init__(self, topology: Topology, rounds: int) -> None:
        self._topology, self._rounds = topology, rounds
        self.timely: list[Any] = []
        self.late: list[Any] = []
        # By link, the sums for a least-squares slope of what came against what was sent.
        self._products, self._squares = np.zeros((2, len(topology.links)))

    @property
    def gains(self) -> Floats:
        sent = self._squares > 0
        return np.where(sent, self._products / np.where(sent, self._squares, 1), 1.0)

    def add(self, exchanges: dict[tuple[int, int], Exchange], positions: Floats | None) -> None:
        if isinstance(self._topology, MovingTopology) and positions is not None:
            self._add_shares(exchanges, self._topology.at(positions))
            return
        # A node that never ends a round has no output, and so nothing to learn from it.
        timely = np.ones((self._rounds, len(self._topology.links)), bool)
        late, topology = np.zeros_like(timely), self._topology
        for (round, node), own in exchanges.items():
            senders, _, into = topology.inward[node]
            rows = dict(zip(own.senders, own.rows, strict=True))
            for link, (sender, label) in enumerate(
                zip(senders, topology.in_labels[node], strict=True), into.start
            ):
                late[round, link] = label in own.late
                timely[round, link] = label in rows and label not in own.late
                if timely[round, link] and (theirs := exchanges.get((round, sender))):
                    self._products[link] += rows[label] @ theirs.sent
                    self._squares[link] += theirs.sent @ theirs.sent
        self.timely.append(timely)
        self.late.append(late)

    def _add_shares(self, exchanges: dict[tuple[int, int], Exchange], now: Topology) -> None:
        timely, late, links = np.zeros((3, self._rounds))
        for (round, node), own in exchanges.items():
            timely[round] += len(own.senders) - len(own.late)
            late[round] += len(own.late)
            links[round] += len(now.in_labels[node])
        # A late message stands in only for one that is missing, so more were late than were used.
        shares = np.where(links > 0, timely / np.maximum(links, 1), 1)
        missing = np.maximum(links - timely, 1)
        self.timely.append(shares)
        self.late.append(np.minimum(late / missing, 1 - shares))
