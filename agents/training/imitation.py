"""Training a controller: it imitates the expert in the states that it gets itself into (DAgger)."""

from itertools import count

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.episodes import Episode, Episodes
from aggsim.agents.fabric import at_once
from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.models.control_gnn import ControlGnn
from aggsim.agents.models.moving_form import InRange
from aggsim.agents.models.settings import StreamingSettings
from aggsim.agents.models.sizes import Sizes
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training import calibration
from aggsim.agents.training.fitting import AfterEpoch, Lesson, fit, seeded_torch
from aggsim.agents.training.memory import check_memory
from aggsim.agents.training.rehearsal import Rehearsal, Rehearsed, Underway
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.draws import stream
from aggsim.simulator.moving_topology import MovingTopology

# In episode n, the expert drives a tick with this chance to the power of n.
_EXPERT_DRIVES = 0.8
_BATCHES_AN_EPOCH = 100
# 0.1, 0.15, 0.22, ..., 1,000.
_GAINS = [float(f"{gain:.2g}") for gain in np.logspace(-1, 3, 25)]


class Pilot:
    """A controller that flies one episode centrally, on a perfect network or a rehearsed one."""

    def __init__(
        self,
        model: ControlGnn,
        deployment: Deployment,
        rehearsal: Rehearsal | None = None,
        first_number: int = 0,
    ) -> None:
        topology = deployment.network.topology
        assert isinstance(topology, MovingTopology)
        self.program, self._topology, self._rehearsal = model.program(), topology, rehearsal
        self._numbers, self._underway = (
            count(first_number),
            Underway(np.zeros(0, np.int64), np.zeros(0)),
        )
        low, high = model.spans[0].tolist()
        self._span = (low, high) if low < high else None

    def __call__(self, episode: Episode) -> Floats:
        topology, rehearsal = self._topology.at(episode.positions), self._rehearsal
        fabric = InRange(topology)
        if rehearsal is not None:
            fabric = Rehearsed(topology, rehearsal, next(self._numbers), self._underway, self._span)
        return at_once(self.program.run(fabric, episode.readings[None]))[0]


def teach_controller(
    deployment: Deployment,
    architecture: StreamingSettings,
    episodes: tuple[Episodes, Episodes],
    sizes: Sizes,
    gain: float | None,
    settings: TrainingSettings,
    seed: int,
    cnn: CnnFactory | None = None,
    after_epoch: AfterEpoch = lambda epoch: None,
) -> ControlGnn:
    """`episodes` is (training, validation). A local controller with no `gain` gets the best."""
    training, validation = episodes
    check_memory(architecture, settings, len(training) * training.ticks, sizes, cnn is not None)
    with seeded_torch(seed):
        model = ControlGnn(architecture, sizes, seed, cnn).knowing(training.make()).eval()
        if sizes.controller == "expert":
            return model
        rehearsal = Rehearsal(deployment, settings, seed) if settings.through_network else None
        school = _School(model, deployment, rehearsal, training, seed)
        if sizes.controller == "learned":
            school.teach(settings, after_epoch)
        else:
            model.gain.fill_(school.best_gain(validation) if gain is None else gain)
    return model.double()


class _School:
    def __init__(
        self,
        model: ControlGnn,
        deployment: Deployment,
        rehearsal: Rehearsal | None,
        episodes: Episodes,
        seed: int,
    ) -> None:
        self._model, self._deployment, self._rehearsal = model, deployment, rehearsal
        self._episodes, self._seed, self._rng = episodes, seed, stream(seed, "imitation")
        # All that has been flown, a row for each node and tick: registers, and what the expert did.
        rows = len(episodes) * episodes.ticks * deployment.network.topology.nodes
        self._pasts = np.empty((rows, *model.program().shape))
        self._targets, self._rows, self._flown = np.empty((rows, model.sizes.outputs)), 0, 0
        self._fly()
        self._calibrate()

    def teach(self, settings: TrainingSettings, after_epoch: AfterEpoch) -> None:
        """Each epoch flies its share of the episodes, and then learns from all that were flown."""
        chosen = self._rng.integers(self._rows, size=_BATCHES_AN_EPOCH * settings.batch_size)
        labels, epochs = self._targets[chosen], count()

        def renew() -> None:
            due = next(epochs) * len(self._episodes) // settings.epochs + 1
            self._model.eval()
            while self._flown < due:
                self._fly()
            self._model.train()
            chosen[:] = self._rng.integers(self._rows, size=len(chosen))
            labels[:] = self._targets[chosen]

        def forward(batch: Ints) -> Tensor:
            return network(torch.from_numpy(self._pasts[chosen[batch], None]))[:, 0]

        network = self._model.network()
        fit(self._model, Lesson(forward, labels, renew), None, settings, self._seed, after_epoch)

    def best_gain(self, episodes: Episodes) -> float:
        """By the median cost: of every third gain, and then of those around the best."""
        costs: dict[int, float] = {}
        for coarse in (True, False):
            best = min(costs, key=costs.__getitem__, default=0)
            places = range(0, len(_GAINS), 3) if coarse else range(max(0, best - 2), best + 3)
            for place in (p for p in places if p not in costs and p < len(_GAINS)):
                self._model.gain.fill_(_GAINS[place])
                flights = (e.flown(self._pilot(n, episodes)) for n, e in enumerate(episodes))
                costs[place] = float(np.median([sum(flight.costs) for flight in flights]))
        return _GAINS[min(costs, key=costs.__getitem__)]

    def _pilot(self, number: int, episodes: Episodes) -> Pilot:
        return Pilot(self._model, self._deployment, self._rehearsal, number * episodes.ticks)

    def _fly(self) -> None:
        episode, pilot = self._episodes.start(self._flown), self._pilot(self._flown, self._episodes)
        while not episode.over:
            own, targets = pilot(episode), episode.targets()
            rows = slice(self._rows, self._rows + len(targets))
            self._pasts[rows], self._targets[rows], self._rows = (
                pilot.program.past,
                targets,
                rows.stop,
            )
            if not self._flown:
                calibration.widen(self._model.input_span, episode.readings)
            episode.act(targets if self._rng.random() < _EXPERT_DRIVES**self._flown else own)
        self._flown += 1

    def _calibrate(self) -> None:
        """From the first episode, which the expert flies alone."""
        model, pasts, targets = self._model, self._pasts[: self._rows], self._targets[: self._rows]
        model.spans[0] = model.input_span
        calibration.widen(model.spans[0], calibration.bounded(pasts)[:, 0, :-1])
        if model.sizes.controller == "learned" and model.settings.standardize:
            model.scale[:] = torch.from_numpy(_typical(pasts))
            model.target_scale[:] = torch.from_numpy(_typical(targets))


def _typical(values: Floats) -> Floats:
    """The mean size over the first axis. An action of zero means something, so none is centered."""
    sizes = np.abs(values).mean(axis=0)
    return np.where(sizes > 0, sizes, 1.0)
