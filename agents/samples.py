"""Labeled graph signals, made on demand so that samples x nodes is never held for a large graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints

# How many values a chunk of signals may hold: 16 MB.
CHUNK_VALUES = 1 << 21


@dataclass(frozen=True, eq=False)
class Samples:
    """`signals(indices)` gives those samples as [samples, nodes, features], always the same."""

    labels: Ints
    signals: Callable[[Ints], Floats]
    nodes: int
    features: int

    @classmethod
    def of(cls, signals: Floats, labels: Ints) -> "Samples":
        """Samples that are in memory already, as [samples, nodes, features]."""
        return cls(labels, signals.__getitem__, signals.shape[1], signals.shape[2])

    def __len__(self) -> int:
        return len(self.labels)

    def spaced(self, count: int) -> "Samples":
        """At most `count` of them, evenly spaced, as they may be in order of time or class."""
        chosen = np.linspace(0, len(self) - 1, min(count, len(self))).round().astype(np.int64)
        return replace(self, labels=self.labels[chosen], signals=lambda i: self.signals(chosen[i]))

    def chunks(self, size: int | None = None) -> Iterator[tuple[Ints, Floats]]:
        """Yield (indices, signals), at most `size` samples or one chunk's worth at a time."""
        fit = max(1, CHUNK_VALUES // (self.nodes * self.features))
        step = min(size or fit, fit)
        for start in range(0, len(self), step):
            indices = np.arange(start, min(start + step, len(self)))
            yield indices, self.signals(indices)

    def kept(self) -> "Samples":
        """The same samples, held in memory if they are small enough."""
        if len(self) * self.nodes * self.features > 4 * CHUNK_VALUES:
            return self
        return Samples.of(self.signals(np.arange(len(self))), self.labels)
