"""Training in a closed loop: imitate the expert in the states that one gets into (DAgger)."""

from collections.abc import Iterator
from itertools import count
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.episodes import ClosedLoop, Episodes, Rollout
from aggsim.agents.fabric import Program
from aggsim.agents.models.controller import Controller
from aggsim.agents.models.roles import lagged
from aggsim.agents.samples import Samples
from aggsim.agents.training import calibration
from aggsim.agents.training.fitting import Lesson
from aggsim.agents.training.training import ByGraph, Trainer
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.draws import stream

# In episode n, the expert drives a tick with this chance to the power of n.
_EXPERT_DRIVES = 0.8
_BATCHES_AN_EPOCH = 100
# 0.1, 0.15, 0.22, ..., 1,000.
_GAINS = [float(f"{gain:.2g}") for gain in np.logspace(-1, 3, 25)]


def imitate(trainer: Trainer, loop: ClosedLoop) -> None:
    """Train a controller by imitating the expert.

    A hand-made controller has only a gain to learn, and the expert nothing.
    """
    gnn: Any = trainer.gnn
    if loop.pilot == "expert":
        return
    flown = (_ByNode if gnn.learns_by_node else _ByGraph)(trainer, loop.train)
    rng = stream(trainer.seed, "imitation")
    numbers = count()

    def run_episode() -> None:
        number = next(numbers)
        rollout = loop.train.start(number)
        for outputs, program in _flight(trainer, rollout, number):
            flown.add(rollout, program)
            rollout.act(rollout.targets if rng.random() < _EXPERT_DRIVES**number else outputs)
        flown.episodes += 1

    if trainer.rehearsal is not None and trainer.rehearsal.needs_pilot:
        trainer.run_pilot(_expert_samples(loop.train.start(0)))
    run_episode()
    flown.calibrate()
    if loop.pilot == "local":
        gnn.gain.fill_(_best_gain(trainer, loop.valid) if loop.gain is None else loop.gain)
        return
    settings, epochs = trainer.settings, count()
    chosen = rng.integers(len(flown.labels), size=_BATCHES_AN_EPOCH * settings.batch_size)
    labels = flown.labels[chosen]

    def renew() -> None:
        """Run this epoch's share of the episodes, and draw its examples from all so far."""
        epoch, due = next(epochs), len(loop.train)
        if epoch < settings.epochs - 1:
            due = epoch * due // settings.epochs + 1
        gnn.eval()
        while flown.episodes < due:
            run_episode()
        flown.renew()
        gnn.train()
        chosen[:] = rng.integers(len(flown.labels), size=len(chosen))
        labels[:] = flown.labels[chosen]

    trainer.fit(Lesson(lambda batch: flown.forward(chosen[batch]), labels, renew), None)
    flown.finish()


def _expert_samples(rollout: Rollout) -> Samples:
    for _ in rollout.observe():
        rollout.act(rollout.targets)
    return Samples.flown(rollout.states)


def _flight(trainer: Trainer, rollout: Rollout, number: int) -> Iterator[tuple[Floats, Program]]:
    """Yield each tick's outputs and the program, on a perfect network or a rehearsed one.

    The caller must act on the rollout before the next tick.
    """
    program = lagged(trainer.gnn.program(), trainer.gnn.sizes.lags)
    carried: dict[Any, Any] = {}
    for tick, (readings, positions) in enumerate(rollout.observe(), number * len(rollout)):
        rehearsal = trainer.rehearsal
        transport = rehearsal.drawn(np.array([tick]), carried) if rehearsal else trainer.central
        with torch.no_grad():
            outputs = transport.at(positions[None]).run(program, readings[None])
        yield outputs[0].double().numpy(), program


def _best_gain(trainer: Trainer, episodes: Episodes) -> float:
    """The gain with the lowest median cost.

    It tries every third, and then those around the best.
    """

    def cost(number: int) -> float:
        rollout = episodes.start(number)
        for outputs, _ in _flight(trainer, rollout, number):
            rollout.act(outputs)
        return sum(rollout.costs)

    costs: dict[int, float] = {}
    for coarse in (True, False):
        best = min(costs, key=costs.__getitem__, default=0)
        places = range(0, len(_GAINS), 3) if coarse else range(max(0, best - 2), best + 3)
        for place in (p for p in places if p not in costs and p < len(_GAINS)):
            trainer.gnn.get_buffer("gain").fill_(_GAINS[place])
            costs[place] = float(np.median([*map(cost, range(len(episodes)))]))
    return _GAINS[min(costs, key=costs.__getitem__)]


class _ByNode:
    """The episodes so far, as one example for each node and tick: what the node remembered."""

    def __init__(self, trainer: Trainer, episodes: Episodes) -> None:
        self._gnn = cast(Controller, trainer.gnn)
        rows = len(episodes) * episodes.ticks * trainer.central.nodes
        self._pasts = np.empty((rows, *self._gnn.shape))
        self._targets = np.empty((rows, self._gnn.sizes.outputs))
        self.labels, self.episodes = self._targets[:0], 0

    def add(self, rollout: Rollout, program: Program) -> None:
        rows = slice(len(self.labels), len(self.labels) + len(rollout.targets))
        self._pasts[rows], self._targets[rows] = program.memory["past"][0], rollout.targets
        self.labels = self._targets[: rows.stop]
        if not self.episodes:
            calibration.widen(self._gnn.input_span, rollout.readings)

    def calibrate(self) -> None:
        """Set the spans and scales from the first episode, in which only the expert acts."""
        gnn, pasts = self._gnn, self._pasts[: len(self.labels)]
        gnn.spans[0] = gnn.input_span
        calibration.widen(gnn.spans[0], calibration.bounded(pasts)[:, 0, :-1])
        if gnn.sizes.controller == "learned" and gnn.settings.standardize:
            gnn.scale[:], gnn.target_scale[:] = _typical(pasts), _typical(self.labels)

    def forward(self, batch: Ints) -> Tensor:
        return self._gnn.estimate(torch.from_numpy(self._pasts[batch, None]))[:, 0]

    def renew(self) -> None:
        """Nothing to renew, as its examples and ranges depend on no weight."""

    finish = renew


class _ByGraph:
    """The episodes so far, as recorded motion with the expert's actions for targets."""

    def __init__(self, trainer: Trainer, episodes: Episodes) -> None:
        self._trainer, self._episode_ticks, self.episodes = trainer, episodes.ticks, 0
        self._ticks: list[tuple[Floats, Floats, Floats]] = []

    def add(self, rollout: Rollout, program: Program) -> None:
        self._ticks.append((rollout.readings, rollout.positions, rollout.targets))

    def calibrate(self) -> None:
        self._gather()
        self._trainer.standardize(self._samples)
        self.finish()

    def renew(self) -> None:
        self._gather()
        self._trainer.renew_ranges(self._samples)

    def finish(self) -> None:
        calibration.learn_ranges(self._trainer.gnn, self._trainer.central, self._samples)

    def _gather(self) -> None:
        trainer, ticks = self._trainer, self._episode_ticks
        self._samples = Samples.flown(self._ticks).lagged(trainer.gnn.sizes.lags, ticks)
        examples = ByGraph(
            trainer.gnn, self._samples, trainer.transports(), trainer.window, episode_ticks=ticks
        )
        self.labels, self.forward = examples.labels, examples.forward


def _typical(values: Floats) -> Tensor:
    """The mean absolute value over the first axis, or 1 where that is 0.

    Nothing is centered, as an action of zero means something.
    """
    sizes = np.abs(values).mean(axis=0)
    return torch.from_numpy(np.where(sizes > 0, sizes, 1.0))
