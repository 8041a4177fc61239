"""The reference engine: a process for each node, one inference or tick at a time."""

import gc
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aggsim.agents.agent import Agent
from aggsim.agents.engines.outcome import Outcome, outcome_of, wire_for
from aggsim.agents.episodes import Episode
from aggsim.agents.fabric import Runnable
from aggsim.agents.observations import Observations
from aggsim.agents.samples import Samples, link_signals_at
from aggsim.agents.setup.briefing import Briefing, briefings
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.bus import Bus
from aggsim.simulator.draws import Draws
from aggsim.simulator.host import Host, Routine
from aggsim.simulator.journal import Journal
from aggsim.simulator.ledger import link_totals
from aggsim.simulator.media.medium import USES
from aggsim.simulator.world import Ending, Stream, idle, simulate


@dataclass(frozen=True)
class DetailedOutcome:
    """An outcome, with the agents' registers and the state in which they ended."""

    outcome: Outcome
    seen: Observations
    ending: Ending


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause Python's cycle collector, which would walk every live node often and free nothing.

    The pause must last until nothing refers to the bus, or the bus would outlive the next
    inference.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class AgentEngine:
    """Runs episodes with an agent for each node, on a simulated bus."""

    def __init__(
        self, deployment: Deployment, model: Runnable, seed: int, notes_exchanges: bool = False
    ) -> None:
        self._notes_exchanges = notes_exchanges
        self._deployment, self._model, self._seed = deployment, model, seed
        self._sink = deployment.schedule.sink
        self._wire = wire_for(deployment, model)
        # Totals over `run`, by node: as `Ending.load` and `Ending.energy_j`.
        self.load = np.zeros((deployment.network.topology.nodes, 2), np.int64)
        self.energy_j = np.zeros((deployment.network.topology.nodes, len(USES)))
        # [links, 2]: the messages that were sent and dropped on each, including the warm-up.
        self.on_links = link_totals(deployment.network.topology)
        # The agents' observations of the latest inference, even if it has not ended.
        self.seen = Observations()
        # The bus of the latest stream, to look at between its ticks.
        self.stream_bus: Bus | None = None

    @cached_property
    def _briefings(self) -> list[Briefing]:
        return briefings(self._deployment, self._model)

    def run(self, episode: Episode, first_number: int = 0) -> Iterator[Outcome]:
        for index, inference in enumerate(self.each(episode, first_number)):
            if len(self.on_links):
                self.on_links += inference.ending.on_links.totals(self._deployment.network.topology)
            if index >= episode.warm_up:
                self.load += inference.ending.load
                if inference.ending.energy_j is not None:
                    self.energy_j += inference.ending.energy_j
            yield inference.outcome

    def each(
        self, episode: Episode, first_number: int = 0, journal: Journal | None = None
    ) -> Generator[DetailedOutcome, None, None]:
        """Run an episode, and yield the detailed outcome of each sample or tick.

        The nth is inference `first_number + n`, which keys the random draws.
        """
        if (ticks := self._deployment.schedule.ticks) is None:
            for index, (signal, _) in enumerate(episode.observe()):
                by_link = self._link_signals(episode, index)
                yield self.infer(signal, first_number + index, journal, by_link)
            return
        bus = self.stream_bus = self._bus(first_number, None)
        agents: dict[int, Agent] = {}

        def boot(host: Host) -> Routine:
            if host.index not in agents or agents[host.index].host is not host:
                agents[host.index] = self._agent(host)
            return self._infer(agents[host.index], readings, by_link, seen, stream.tick)

        with closing(Stream(bus, boot, to_ns(ticks.period_s), range(len(episode)))) as stream:
            for readings, positions in episode.observe():  # noqa: B007 (`boot` reads them)
                if journal is not None and journal.first_tick == stream.tick + 1:
                    bus.record(journal)
                # Noted from one tick before the journal's first, to recognize that tick's values.
                is_watched = journal is not None and journal.first_tick <= stream.tick + 2
                seen, start_ns = self._observations(is_watched), bus.clock.now_ns
                by_link = self._link_signals(episode, stream.tick + 1)
                with _collector_paused():
                    ending = stream.advance(positions if bus.topology.moves else None)
                outcome = outcome_of(self._deployment, seen, ending, stream.tick, start_ns)
                episode.act(outcome.logits, seen.heard)
                yield DetailedOutcome(outcome, seen, ending)

    def sample(
        self, samples: Samples, index: int, first_number: int = 0, journal: Journal | None = None
    ) -> DetailedOutcome:
        """Run the sample at `index` as an independent inference."""
        signal = samples.signals(np.array([index]))[0]
        by_link = self._link_signals(samples, index)
        return self.infer(signal, first_number + index, journal, by_link)

    @_collector_paused()
    def infer(
        self,
        signal: Floats,
        number: int,
        journal: Journal | None = None,
        by_link: Floats | None = None,
    ) -> DetailedOutcome:
        """Run one signal [nodes, features] through the network, as an independent inference."""
        seen = self._observations(journal is not None)
        wanted = len(signal) if self._sink is None else 1
        ending = simulate(
            self._bus(number, journal),
            lambda host: self._infer(self._agent(host), signal, by_link, seen),
            lambda: len(seen.decisions) == wanted,
        )
        return DetailedOutcome(outcome_of(self._deployment, seen, ending), seen, ending)

    def sink_alone(self, signal: Floats, number: int, recording: Journal) -> Floats | None:
        """The sink's logits when no other node runs, and its recorded messages are replayed."""
        seen, bus, sink = Observations(), self._bus(number, None), self._sink
        bus.replay(fate for fate in recording.fates if fate.receiver == sink and not fate.cause)

        def boot(host: Host) -> Routine:
            if host.index != sink:
                return idle()
            return self._infer(self._agent(host), signal, None, seen)

        simulate(bus, boot)
        return next((decision.logits for decision in seen.decisions.values()), None)

    def _observations(self, is_watched: bool) -> Observations:
        self.seen = Observations(exchanges={} if self._notes_exchanges or is_watched else None)
        return self.seen

    def _link_signals(self, episode: Episode, index: int) -> Floats | None:
        return episode.link_signals_on(self._deployment.network.topology, np.array([index]))

    def _infer(
        self,
        agent: Agent,
        signal: Floats,
        by_link: Floats | None,
        seen: Observations,
        tick: int = 0,
    ) -> Routine:
        """One agent's inference, given only its own readings and link signals."""
        node = agent.host.index
        if by_link is not None:
            into = self._deployment.weights.links.into(node)
            by_link = link_signals_at(by_link, into, node, len(signal))
        return agent.infer(signal[node].copy(), by_link, seen, tick)

    def _bus(self, number: int, journal: Journal | None) -> Bus:
        deployment, draws = self._deployment, Draws(self._seed, number)
        wirings = [round.wiring for round in deployment.schedule.rounds]
        spread_ns = to_ns(deployment.stack.spread_s)
        return Bus(
            deployment.network,
            self._wire,
            draws,
            wirings,
            spread_ns,
            journal,
            deployment.timing.timetable,
            upkeep=deployment.upkeep,
        )

    def _agent(self, host: Host) -> Agent:
        return Agent(host, self._briefings[host.index])
