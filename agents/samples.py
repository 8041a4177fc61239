"""Labeled graph signals, made on demand so that samples x nodes is never held for a large graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from aggsim.simulator.base.arrays import Floats, Ints, Mask

# Classes as [samples] or [samples, nodes], with -1 for a missing one. Or numbers, which have one
# more axis for the outputs, with NaN for a missing one.
Labels: TypeAlias = NDArray[Any]

# How many values a chunk of signals may hold: 16 MB.
CHUNK_VALUES = 1 << 21


def are_numbers(labels: Labels) -> bool:
    return labels.dtype.kind == "f"


def known(labels: Labels) -> Mask:
    return ~np.isnan(labels) if are_numbers(labels) else labels >= 0


def with_label(labels: Labels) -> Ints:
    """The samples that have any."""
    return np.flatnonzero(known(labels).reshape(len(labels), -1).any(axis=1))


class Support(NamedTuple):
    """The few `nodes` whose readings are not always zero, and the `signals` of those alone."""

    nodes: Ints
    signals: Callable[[Ints], Floats]


@dataclass(frozen=True, eq=False)
class Samples:
    """Recorded signals with their labels.

    `signals(indices)` gives those samples as [samples, nodes, features], always the same.

    In a stream they are the ticks, in order. The first `warm_up` are run, but not counted.
    """

    labels: Labels
    signals: Callable[[Ints], Floats]
    nodes: int
    features: int
    warm_up: int = 0
    # [samples, nodes, 2], where the nodes move.
    positions: Floats | None = None
    support: Support | None = None
    # [samples, nodes, features], in a forecast: the latest readings that were not missing.
    last_known: Floats | None = None

    @classmethod
    def of(cls, signals: Floats, labels: Labels, warm_up: int = 0) -> "Samples":
        """Samples that are in memory already, as [samples, nodes, features]."""
        return cls(labels, signals.__getitem__, signals.shape[1], signals.shape[2], warm_up)

    @classmethod
    def flown(cls, ticks: Sequence[tuple[Floats, Floats, Floats]]) -> "Samples":
        """From the readings, positions and targets of a closed loop's ticks."""
        readings, positions, targets = map(np.array, zip(*ticks, strict=True))
        return replace(cls.of(readings, targets), positions=positions)

    def __len__(self) -> int:
        return len(self.labels)

    inferences = property(__len__)

    def observe(self) -> Iterator[tuple[Floats, Floats | None]]:
        """As an episode."""
        return zip(self, repeat(None) if self.positions is None else self.positions, strict=False)

    def act(self, outputs: Floats | None, heard: object = None) -> None:
        """Recorded data ignores the outputs."""

    def pieces(self, size: int) -> Iterator[Callable[[], "Samples"]]:
        """Episodes of so many samples each."""
        if size == 1 < len(self):  # as making a few signals at once is faster than one by one
            for n, x in enumerate(self):
                yield partial(Samples.of, x[None], self.labels[[n]], int(n < self.warm_up))
            return
        for start in range(0, len(self), size):
            some = self if size >= len(self) else self.among(np.arange(len(self))[start:][:size])
            yield partial(replace, some, warm_up=max(0, self.warm_up - start))

    def positions_of(self, indices: Ints) -> Floats | None:
        return None if self.positions is None else self.positions[indices]

    def spaced(self, count: int) -> "Samples":
        """At most `count` of them, evenly spaced, as they may be in order of time or class."""
        count = min(count, len(self))
        return self.among(np.linspace(0, len(self) - 1, count).round().astype(np.int64))

    def among(self, chosen: Ints) -> "Samples":
        support = self.support
        return replace(
            self,
            labels=self.labels[chosen],
            signals=lambda indices: self.signals(chosen[indices]),
            positions=self.positions_of(chosen),
            last_known=None if self.last_known is None else self.last_known[chosen],
            support=support and Support(support.nodes, lambda some: support.signals(chosen[some])),
        )

    def first(self, count: int) -> "Samples":
        """At most `count` of them after the warm-up, with none left out in between."""
        return replace(self, labels=self.labels[: self.warm_up + count])

    def narrowed(self) -> tuple[Ints | slice, "Samples"]:
        """Some nodes, and the samples of those alone. All other readings are zero."""
        if self.support is None:
            return slice(None), self
        nodes, signals = self.support
        return nodes, Samples(self.labels, signals, len(nodes), self.features, self.warm_up)

    def __iter__(self) -> Iterator[Floats]:
        """Each one's signal, with so few made at once that a long stream takes no more memory."""
        return (signal for _, signals in self.chunks(16) for signal in signals)

    @property
    def chunk_size(self) -> int:
        return max(1, CHUNK_VALUES // (self.nodes * self.features))

    def chunks(self, size: int | None = None) -> Iterator[tuple[Ints, Floats]]:
        """Yield (indices, signals), at most `size` samples or one chunk's worth at a time."""
        step = min(size or self.chunk_size, self.chunk_size)
        for start in range(0, len(self), step):
            indices = np.arange(start, min(start + step, len(self)))
            yield indices, self.signals(indices)

    def kept(self) -> "Samples":
        """The same samples, held in memory if they are small enough."""
        if len(self) * self.nodes * self.features > 4 * CHUNK_VALUES:
            return self
        return replace(self, signals=self.signals(np.arange(len(self))).__getitem__)
