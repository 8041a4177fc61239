"""A smooth field drifts over the nodes, and each estimates it from noisy readings."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy.sparse import coo_array

from aggsim.agents.samples import Samples
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.task import Size, Task, TaskKeys
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import stream
from aggsim.simulator.topology import MovingTopology

_WAVES = 64
# The truth is held for every node and tick.
_MOST_VALUES = 2 * 10**8


class FieldTask(TaskKeys):
    """A sum of random plane waves with mean 0 and variance 1, carried along by one wind.

    Distances are in median link lengths, so that the task is the same on a graph of any size.
    """

    kind: Literal["field"] = "field"
    # Two places this far apart have a correlation of exp(-1/2).
    length: Annotated[float, Field(ge=1e-3, le=1e6)] = 4.0
    # How far the field moves in a tick.
    speed: Annotated[float, Field(ge=0, le=1e6)] = 2.0
    # The standard deviation of Gaussian noise on every reading.
    noise: Annotated[float, Field(ge=0, le=1e12)] = 0.5
    # Ticks, each part's after a warm-up that is not counted.
    train: Size = 400
    valid: Size = 100
    test: Size = 100
    warm_up: Annotated[int, Field(ge=0, le=10_000)] = 8

    def build(self, graph: Graph, seed: int) -> Task:
        if graph.positions is None:
            raise InputError(
                'task.kind = "field" needs a graph with positions, such as "geometric", "grid", '
                "or a file that has them"
            )
        if (self.train + self.valid + self.test + 3 * self.warm_up) * graph.nodes > _MOST_VALUES:
            raise InputError(f"task: a field can have at most {_MOST_VALUES:,} ticks times nodes")
        names = ("train", "valid", "test")
        period_s = self.period or 1.0
        ends = np.cumsum([self.warm_up + getattr(self, n) for n in names])
        places = [graph.positions] * 3
        unit = _link_length(graph, graph.positions)
        if (motion := graph.motion) is not None:
            times_s = motion.times_of(np.arange(ends[-1]), period_s)
            places = np.split(motion.at(times_s)[..., :2], ends[:-1])
            unit = _moving_link_length(graph, motion.radius, motion.on_network(times_s)[..., :2])
        train, valid, test = (
            self._part(p / unit, seed, n) for p, n in zip(places, names, strict=True)
        )
        return Task((), train, valid, test, meaning="field", period_s=period_s)

    def _part(self, places: Floats, seed: int, part: str) -> Samples:
        """One part's samples, with waves and a wind of its own so that none can be memorized.

        `places` is [nodes, 2], or [ticks, nodes, 2] if they move.
        """
        rng, ticks = stream(seed, "field", part), self.warm_up + getattr(self, part)
        waves = rng.normal(size=(2, _WAVES)) / self.length
        heading, *phases = rng.uniform(0, 2 * np.pi, _WAVES + 1)
        wind = self.speed * np.array([np.cos(heading), np.sin(heading)])
        in_time = np.exp(-1j * np.outer(np.arange(ticks), wind @ waves))

        def field(in_time: Any, places: Floats) -> Floats:
            return (in_time @ np.exp(1j * (places @ waves + phases)).T).real

        sums = (
            field(in_time, places) if places.ndim == 2 else np.array([*map(field, in_time, places)])
        )
        truth = sums[:, :, None] * np.sqrt(2 / _WAVES)

        def signals(indices: Ints) -> Floats:
            streams = (stream(seed, "noise", part, tick) for tick in indices.tolist())
            noise = np.array([generator.normal(size=truth.shape[1:]) for generator in streams])
            return truth[indices] + self.noise * noise

        targets = truth.copy()
        targets[: self.warm_up] = np.nan
        return Samples(targets, signals, truth.shape[1], 1, self.warm_up)


def _link_length(graph: Graph, positions: Floats) -> float:
    senders, receivers = coo_array(graph.adjacency).coords
    lengths = np.linalg.norm(positions[senders] - positions[receivers], axis=1)
    return float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0


def _moving_link_length(graph: Graph, radius: float, places: Floats) -> float:
    """The median link length over the whole motion, as its start may be untypical."""
    moments = (MovingTopology(graph.labels, radius, p) for p in places[:: 1 + len(places) // 100])
    ends = [now.positions[[now.senders, now.receivers]] for now in moments]  # type: ignore[index]
    lengths = np.linalg.norm(np.subtract(*np.concatenate(ends, axis=1)), axis=1)
    return float(np.median(lengths[lengths > 0])) if lengths.any() else radius
