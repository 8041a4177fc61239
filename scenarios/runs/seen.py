"""Fingerprints of a model's samples, by which a later test is known to be free of them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aggsim.agents.samples import Samples, known, with_label
from aggsim.scenarios.intervals import wilson_interval
from aggsim.scenarios.tasks.task import Task, fingerprints
from aggsim.simulator.base.arrays import Ints


class Seen(NamedTuple):
    """A fingerprint for each labeled sample of each part, or for each node if nodes are split.

    A sample with one reading throughout, as in an outage, has none: any recording may have it.
    """

    train: Ints
    valid: Ints
    test: Ints

    @classmethod
    def of(cls, task: Task, order: Ints) -> "Seen | None":
        """The fingerprints of a user's data. None for a task that draws each part apart.

        `order` is each node's place in the natural order, so that the graph's own does not matter.
        """
        if not (task.by_node or task.unfilled):
            return None
        return cls(*(prints.view(np.int64) for prints in _fingerprints(task, order)))

    def overlap_with(self, other: "Seen") -> float | None:
        """The share of another test's samples that this model was trained on.

        None if the two have no sample in common, as one may be an altered copy of the other.
        """
        if not np.isin(other.test, np.concatenate(self)).any():
            return None
        return float(np.isin(other.test, self.train).mean())

    def leaked_into(self, other: "Seen") -> int:
        """How many of another test's samples served to train this model, or to choose it.

        Data such as that of switches repeats by itself. Repeats are then a leak only if they are
        surely more common than in the model's own test.
        """
        used, every = np.concatenate([self.train, self.valid]), np.concatenate(self)
        before, now = (int(np.isin(test, used).sum()) for test in (self.test, other.test))
        if not now or not len(self.test) or len(np.unique(every)) == len(every):
            return now
        by_chance = wilson_interval(before, len(self.test))[1]
        return now if wilson_interval(now, len(other.test))[0] > by_chance else 0


def _fingerprints(task: Task, order: Ints) -> Iterator[np.ndarray]:
    parts = task.train, task.valid, task.test
    if task.by_node:
        # Each node is a sample, whose name tells it from others with the same features.
        rows = np.column_stack([task.train.signals(np.array([0]))[0], order])
        prints = fingerprints(Samples.of(rows[:, None], order))
        for part in parts:
            labels = part.labels if part.targets is None else part.targets
            yield prints[known(labels[0]).reshape(part.nodes, -1).any(axis=1)]
        return
    for part, signals in zip(parts, task.unfilled, strict=True):
        unfilled = replace(part, signals=signals)
        counted = np.intersect1d(with_label(part.labels), _telling(unfilled))
        yield fingerprints(unfilled, order)[counted]


def _telling(samples: Samples) -> Ints:
    """The indices of the samples that have two different readings, or any on their links."""
    if samples.link_signals is not None:
        return np.arange(len(samples))
    rows = (signals.reshape(len(signals), -1) for _, signals in samples.chunks())
    differ = [np.fmin.reduce(some, axis=1) < np.fmax.reduce(some, axis=1) for some in rows]
    return np.flatnonzero(np.concatenate(differ))
