"""Flying episodes: the closed loop between an environment and the agents."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.outcome import Outcome
from aggsim.agents.episodes import Episode, Episodes
from aggsim.agents.models.control_gnn import ControlGnn
from aggsim.agents.observations import Observations
from aggsim.agents.training.imitation import Pilot
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.results import Still
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.journal import Journal
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.moving_topology import MovingTopology
from aggsim.simulator.world import Ending

# An episode is filmed in so many stills at most, fewer if they would show more nodes in all.
_MOST_STILLS, _MOST_NODES_SHOWN, _FEWEST_STILLS = 100, 20_000, 10


@dataclass
class Flight:
    """One episode. The lists have an entry for each tick, but for `stills`."""

    outcomes: list[Outcome] = field(default_factory=list)
    # The expert's actions, and those of the controller run centrally, in the very same states.
    targets: list[Floats] = field(default_factory=list)
    central_outputs: list[Floats] = field(default_factory=list)
    links: list[int] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    # Of another flight from the same start, by the controller run centrally.
    central_costs: list[float] = field(default_factory=list)
    measures: dict[str, float] = field(default_factory=dict)
    stills: list[Still] = field(default_factory=list)
    # As `Ending.load`, over all ticks. The joules are apart, as their sum depends on its order.
    load: Ints | int = 0
    energies_j: list[Floats] = field(default_factory=list)

    def count(self, ending: Ending) -> None:
        self.load = self.load + ending.load
        if ending.energy_j is not None:
            self.energies_j.append(ending.energy_j.copy())


class Airfield:
    """Tick t of episode n is inference `first_number + n * ticks + t`, which keys its draws."""

    def __init__(
        self, experiment: Experiment, gnn: ControlGnn, episodes: Episodes, first_number: int = 0
    ) -> None:
        self._deployment, self._episodes, self._first_number = (
            experiment.deployment,
            episodes,
            first_number,
        )
        self._agents = AgentEngine(
            self._deployment, experiment.in_role(gnn), experiment.scenario.seed
        )
        self._gnn, self.is_central = gnn, gnn.sizes.controller == "expert"

    def fly(self, number: int, after_tick: Callable[[], object] = lambda: None) -> Flight:
        episode, flight, shadow = self._episodes.start(number), Flight(), self._central_pilot()
        topology = self._deployment.network.topology
        assert isinstance(topology, MovingTopology)
        count = min(_MOST_STILLS, _MOST_NODES_SHOWN // topology.nodes)
        filmed = set(
            np.linspace(0, self._episodes.ticks - 1, count * (count >= _FEWEST_STILLS)).round()
        )
        with self.pilot(number, count=flight.count) as pilot:
            for tick in range(self._episodes.ticks):
                links = topology.at(positions := episode.positions)
                flight.links.append(len(links.links))
                flight.targets.append(episode.targets())
                flight.central_outputs.append(shadow(episode))
                outcome, seen = pilot(episode)
                flight.outcomes.append(outcome)
                if tick in filmed:
                    flight.stills.append(_still(tick, positions, links, seen))
                after_tick()
        flight.costs, flight.measures = episode.costs, episode.measures()
        flight.central_costs = self._episodes.start(number).flown(self._central_pilot()).costs
        return flight

    @contextmanager
    def pilot(
        self,
        number: int,
        journal: Journal | None = None,
        count: Callable[[Ending], None] = lambda ending: None,
    ) -> Iterator[Callable[[Episode], tuple[Outcome, Observations | None]]]:
        """What takes an episode through its next tick."""
        ticks = self._episodes.ticks

        def by_agents(episode: Episode) -> tuple[Outcome, Observations]:
            done = tick(episode.readings, episode.positions)
            count(done.ending)
            episode.act(np.array(np.nan) if done.outcome.logits is None else done.outcome.logits)
            return done.outcome, done.seen

        if self.is_central:
            yield _by_expert
            return
        with self._agents.stream(ticks, self._first_number + number * ticks, journal) as tick:
            yield by_agents

    def _central_pilot(self) -> Callable[[Episode], Floats]:
        return Episode.targets if self.is_central else Pilot(self._gnn, self._deployment)


def _by_expert(episode: Episode) -> tuple[Outcome, None]:
    episode.act(actions := episode.targets())
    return Outcome(actions, None, True, Ledger(), None, None), None


def _still(tick: int, positions: Floats, links: MovingTopology, seen: Observations | None) -> Still:
    pairs = zip(links.senders.tolist(), links.receivers.tolist(), strict=True)
    missed = [] if seen is None else [(s, r) for s, r in pairs if s not in seen.heard.get(r, ())]
    return Still.model_construct(tick=tick, positions=positions.round(4).tolist(), missed=missed)
