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
    """A fingerprint for each labeled sample of each part, or for each node if nodes are split."""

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

    def share_in_training(self, test: Ints) -> float:
        return float(np.isin(test, self.train).mean())

    def leaked_into(self, test: Ints) -> int:
        """How many of another `test`'s samples served to train this model, or to choose it.

        Data such as that of switches repeats by itself, as the model's own test then shows. Repeats
        are a leak only if there are surely more of them than in that test.
        """
        used = np.concatenate([self.train, self.valid])
        before, now = (int(np.isin(part, used).sum()) for part in (self.test, test))
        most_share = wilson_interval(before, len(self.test))[1] if before else 0
        return now if wilson_interval(now, len(test))[0] > most_share else 0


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
        yield fingerprints(replace(part, signals=signals), order)[with_label(part.labels)]
