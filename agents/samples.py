"""Labeled graph signals, made on demand so that samples x nodes is never held for a large graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError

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
    """The indices of the samples that have at least one label."""
    return np.flatnonzero(known(labels).reshape(len(labels), -1).any(axis=1))


class Support(NamedTuple):
    """The few `nodes` whose readings are not always zero, and the `signals` of those alone."""

    nodes: Ints
    signals: Callable[[Ints], Floats]


@dataclass(frozen=True, eq=False)
class GivenLinks:
    """A graph's links and self-loops in the user's order: [2, links], the senders first."""

    ends: Ints
    nodes: int

    def places(self, senders: Ints, receivers: Ints) -> Ints:
        """The index in `ends` of each link from `senders` to `receivers`, or -1 if it is absent."""
        codes, order = self._sorted
        wanted = senders * self.nodes + receivers
        found = np.searchsorted(codes, wanted)
        return np.where(codes[found] == wanted, order[found], -1)

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        """Each link as one number, sorted, and the order that sorts them. A sentinel comes last."""
        codes = np.append(self.ends[0] * self.nodes + self.ends[1], self.nodes**2)
        order = codes.argsort()
        return codes[order], order


class Ends(Protocol):
    """Anything that lists links by their senders and receivers."""

    @property
    def senders(self) -> Ints: ...

    @property
    def receivers(self) -> Ints: ...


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
    # [samples, links, features]: what the receiver of each of the `links` reads about it.
    link_signals: Floats | None = None
    links: GivenLinks | None = None
    # Under an objective, the task's own labels. `labels` then say which outputs are wanted.
    targets: Labels | None = None

    @classmethod
    def of(cls, signals: Floats, labels: Labels, warm_up: int = 0) -> "Samples":
        """Samples that are in memory already, as [samples, nodes, features]."""
        return cls(labels, signals.__getitem__, signals.shape[1], signals.shape[2], warm_up)

    @classmethod
    def flown(cls, ticks: Sequence[tuple[Floats, Floats, Floats]]) -> "Samples":
        """Samples from a closed loop's ticks, each given as its readings, positions and targets."""
        readings, positions, targets = map(np.array, zip(*ticks, strict=True))
        return replace(cls.of(readings, targets), positions=positions)

    def __len__(self) -> int:
        return len(self.labels)

    inferences = property(__len__)

    def observe(self) -> Iterator[tuple[Floats, Floats | None]]:
        """Each tick's readings and positions, as `Episode` asks."""
        return zip(self, repeat(None) if self.positions is None else self.positions, strict=False)

    def act(self, outputs: Floats | None, heard: object = None) -> None:
        """Recorded data ignores the outputs."""

    def pieces(self, size: int) -> Iterator[Callable[[], "Samples"]]:
        """Split the samples into episodes of `size`, and yield a function that makes each."""
        if size == 1 < len(self):  # as making a few signals at once is faster than one by one
            for n, x in enumerate(self):
                own = {"signals": x[None].__getitem__, "warm_up": int(n < self.warm_up)}
                yield partial(replace, self.among(np.array([n])), **own)
            return
        for start in range(0, len(self), size):
            some = self if size >= len(self) else self.among(np.arange(len(self))[start:][:size])
            yield partial(replace, some, warm_up=max(0, self.warm_up - start))

    @property
    def has_target_outputs(self) -> bool:
        """Under an objective, whether there is a target for each output."""
        targets = self.targets
        return (
            targets is not None
            and are_numbers(targets)
            and targets.shape[1:] == self.labels.shape[1:]
        )

    def positions_of(self, indices: Ints) -> Floats | None:
        return None if self.positions is None else self.positions[indices]

    def link_signals_on(self, links: Ends, indices: Ints) -> Floats | None:
        """The link signals of some samples as [samples, links + nodes, features], or None.

        The rows of `links` come first, and then one for each node's self-loop, which is zeros
        if it has none. That is how a transport holds them.
        """
        if self.link_signals is None or self.links is None:
            return None
        everyone = np.arange(self.nodes)
        between = self.links.places(links.senders, links.receivers)
        if (between < 0).any():
            raise InputError("link_signals: the network has links that they say nothing about")
        places = np.concatenate([between, self.links.places(everyone, everyone)])
        rows = np.zeros((len(indices), len(places), self.link_signals.shape[2]))
        rows[:, places >= 0] = self.link_signals[indices][:, places[places >= 0]]
        return rows

    def lagged(self, lags: int, episode_ticks: int | None = None) -> "Samples":
        """These samples with each node's last `lags` readings as its features, oldest first.

        A node that has just begun or entered repeats its first reading, as `Lagged` does.
        """
        if lags == 1:
            return self
        ticks = np.arange(len(self))[:, None]
        begins = ticks % (episode_ticks or len(self)) == 0
        if self.positions is not None:
            away = np.isnan(self.positions[: len(self), :, 0])
            begins = begins | np.roll(away, 1, axis=0)
        firsts = np.maximum.accumulate(ticks * begins, axis=0)[..., None]

        def signals(indices: Ints) -> Floats:
            sources = np.maximum(indices[:, None, None] - np.arange(lags)[::-1], firsts[indices])
            needed, places = np.unique(sources, return_inverse=True)
            rows = self.signals(needed)[
                places.reshape(sources.shape), np.arange(self.nodes)[:, None]
            ]
            return rows.reshape(len(indices), self.nodes, -1)

        return replace(self, signals=signals, features=self.features * lags, support=None)

    def spaced(self, count: int) -> "Samples":
        """At most `count` samples, evenly spaced, as they may be in order of time or class."""
        count = min(count, len(self))
        return self.among(np.linspace(0, len(self) - 1, count).round().astype(np.int64))

    def among(self, chosen: Ints) -> "Samples":
        support = self.support
        by_sample = ("positions", "last_known", "link_signals", "targets")
        given = {name: vars(self)[name] for name in by_sample if vars(self)[name] is not None}
        return replace(
            self,
            labels=self.labels[chosen],
            signals=lambda indices: self.signals(chosen[indices]),
            support=support and Support(support.nodes, lambda some: support.signals(chosen[some])),
            **{name: values[chosen] for name, values in given.items()},
        )

    def first(self, count: int) -> "Samples":
        """The warm-up, and at most `count` samples that follow it."""
        return replace(self, labels=self.labels[: self.warm_up + count])

    def narrowed(self) -> tuple[Ints | slice, "Samples"]:
        """The nodes whose readings are not always zero, and the samples of those nodes alone."""
        if self.support is None:
            return slice(None), self
        nodes, signals = self.support
        return nodes, Samples(self.labels, signals, len(nodes), self.features, self.warm_up)

    def __iter__(self) -> Iterator[Floats]:
        """Each sample's signal.

        Few are made at a time, so that a long stream takes little memory.
        """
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
        """These samples with their signals held in memory, if they are small enough."""
        if len(self) * self.nodes * self.features > 4 * CHUNK_VALUES:
            return self
        return replace(self, signals=self.signals(np.arange(len(self))).__getitem__)


def link_signals_at(signals: Floats | None, into: slice, node: int, nodes: int) -> Floats | None:
    """One node's share of `link_signals_on`: the links `into` it, and its self-loop."""
    if signals is None:
        return None
    return np.concatenate([signals[:, into], signals[:, [node - nodes]]], axis=1)
