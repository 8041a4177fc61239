"""Fingerprints of a model's samples, by which a later test is known to be free of them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aggsim.agents.samples import Samples, known, with_label
from aggsim.scenarios.tasks.task import Task, fingerprints
from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.draws import mix


class Seen(NamedTuple):
    """A fingerprint for each labeled sample of each part, or for each node if nodes are split.

    A sample with one reading throughout, as in an outage, has none: any recording may have it.
    """

    train: Ints
    valid: Ints
    test: Ints

    @classmethod
    def of(cls, task: Task, order: Ints, graph_digest: str) -> "Seen | None":
        """The fingerprints of a user's data. None for a task that draws each part apart.

        `order` is each node's place in the natural order, so that the graph's own does not matter.
        """
        if not (task.by_node or task.unfilled):
            return None
        parts = _of_nodes(task, graph_digest) if task.by_node else _of_samples(task, order)
        return cls(*(prints.view(np.int64) for prints in parts))

    def overlap_with(self, other: "Seen") -> float | None:
        """The share of another test's samples that this model was trained on.

        None if the two seem unrelated, as one may be an altered copy of the other.
        """
        if not (len(other.test) and self._shares_samples_with(other)):
            return None
        return float(np.isin(other.test, self.train).mean())

    def leaked_into(self, other: "Seen") -> int:
        """How many of another test's samples served to train this model, or to choose it.

        Readings such as those of switches also repeat by chance, which is no leak.
        """
        used = np.setdiff1d(np.concatenate([self.train, self.valid]), self.test)
        suspects = other.test[np.isin(other.test, used)]
        if not (len(suspects) and self._shares_samples_with(other)):
            return 0
        # By Good and Turing, a new sample equals one that occurred once about as often as an old
        # sample is one of a pair.
        prints, counts = np.unique(self._all, return_counts=True)
        by_chance = len(other.test) * 2 * np.count_nonzero(counts == 2) / counts.sum()
        rare = np.isin(suspects, prints[counts == 1]).sum()
        return len(suspects) if _is_beyond(rare, by_chance) else 0

    @property
    def _all(self) -> Ints:
        """All parts' fingerprints. A run of equal ones, as from a frozen sensor, counts once."""
        prints = np.concatenate(self)
        return prints[np.append(True, prints[1:] != prints[:-1])[: len(prints)]]

    def _shares_samples_with(self, other: "Seen") -> bool:
        """Whether two data sets have more equal samples than independent ones would have.

        Between independent sets, two samples are equal at most as often as the geometric mean of
        how often they are within each set, by the Cauchy-Schwarz inequality.
        """
        sets = [np.unique(seen._all, return_counts=True) for seen in (self, other)]
        (one, counts), (another, other_counts) = sets
        _, here, there = np.intersect1d(one, another, return_indices=True)
        # One more pair than was found, as a set may have none by luck.
        within = [(own * (own - 1)).sum() + 2.0 for _, own in sets]
        return _is_beyond(int(counts[here] @ other_counts[there]), math.sqrt(within[0] * within[1]))


def _is_beyond(count: int, by_chance: float) -> bool:
    """Whether a count is four standard deviations above what chance would give."""
    return bool(count > by_chance + 4 * math.sqrt(by_chance))


def _of_nodes(task: Task, graph_digest: str) -> Iterator[np.ndarray]:
    """A node is known by its features or, if those are mostly alike, by its place in its graph."""
    features = task.train.signals(np.array([0]))[0]
    prints = fingerprints(Samples.of(features[:, None], np.zeros(len(features))))
    if 2 * len(np.unique(prints)) <= len(prints):
        prints += mix(np.arange(len(prints), dtype=np.uint64) + int(graph_digest[:15], 16))
    for part in task.train, task.valid, task.test:
        labels = part.labels if part.targets is None else part.targets
        yield prints[known(labels[0]).reshape(part.nodes, -1).any(axis=1)]


def _of_samples(task: Task, order: Ints) -> Iterator[np.ndarray]:
    parts = task.train, task.valid, task.test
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
