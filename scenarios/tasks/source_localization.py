"""Source localization: from a diffused signal, name the community where it began."""

from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array, vstack

from aggsim.agents.samples import Samples, Support
from aggsim.agents.setup.shift import among, few_within, spectral_radius
from aggsim.scenarios.graphs.communities import detect_communities, digest_of
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.task import Size, Task, TaskKeys
from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import stream

Pair = Field(min_length=2, max_length=2)

_USUAL_COMMUNITIES = 5
# With held-out sources, validation and test each get this share of every community.
_HELD_OUT = 0.2
# The distinct diffusions of a split are kept, as sparse rows, if they span no more values.
_KEPT_VALUES = 1 << 24


class SourceLocalization(TaskKeys):
    """Name the community in which a diffusion began.

    x = amplitude * (A^T / spectral radius)^t e_source + noise.
    """

    kind: Literal["source-localization"] = "source-localization"
    # By default as many as the graph has planted, or else 5.
    communities: Annotated[int, Field(ge=2, le=1000)] | None = None
    train: Size = 8000
    valid: Size = 2000
    test: Size = 200
    # t is uniform from the first to the second, both included.
    steps: Annotated[list[Annotated[int, Field(ge=0, le=10_000)]], Pair] = Field(default=[1, 3])
    sources: Literal["top-degree", "any", "held-out"] = "held-out"
    amplitude: Annotated[list[Annotated[float, Field(ge=-1e12, le=1e12)]], Pair] = Field(
        default=[0.5, 1.5]
    )
    # The standard deviation of Gaussian noise on every reading.
    noise: Annotated[float, Field(ge=0, le=1e12)] = 0.0

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        for key, (lowest, highest) in (("steps", self.steps), ("amplitude", self.amplitude)):
            if lowest > highest:
                raise ValueError(f"{key} is [lowest, highest]")
        return self

    def build(
        self, graph: Graph, seed: int, detected: Ints | None = None, split_seed: int | None = None
    ) -> Task:
        """The task on a graph.

        A stored model brings the communities that it `detected`, and the `split_seed` that chose
        the sources to hold out.
        """
        split_seed = seed if split_seed is None else split_seed
        radius = spectral_radius(graph.adjacency)
        if radius == 0:
            raise InputError(
                "source localization divides by the spectral radius, which is 0 on a graph with "
                "no cycle; read the graph as undirected, or use signals of your own"
            )
        communities, notes = self._communities(graph, detected)
        members = [np.flatnonzero(communities == c) for c in range(communities.max() + 1)]
        pools = zip(*(self._pools(graph, nodes, split_seed) for nodes in members), strict=True)
        step = graph.adjacency * (1 / radius)
        train, valid, test = (
            self._samples(step, list(pool), seed, split)
            for split, pool in zip(("train", "valid", "test"), pools, strict=True)
        )
        classes = tuple(range(len(members)))
        detected = communities if graph.communities is None else None
        return Task(classes, train, valid, test, notes, digest_of(communities), detected=detected)

    def _communities(self, graph: Graph, found: Ints | None) -> tuple[Ints, tuple[str, ...]]:
        if graph.communities is None:
            if found is None:
                found = detect_communities(graph.adjacency, self.communities or _USUAL_COMMUNITIES)
            sizes = ", ".join(map(str, np.bincount(found[found >= 0])[:10]))
            return found, (f"Detected communities of {sizes} nodes.",)
        planted = np.unique(graph.communities, return_inverse=True)[1]
        count = planted.max() + 1
        if count < 2 or self.communities not in (None, count):
            raise InputError(
                f"task.communities: the graph has {count} planted, and the task needs "
                f"{self.communities or 'at least 2'}"
            )
        return planted, ()

    def _pools(self, graph: Graph, members: Ints, seed: int) -> list[Ints]:
        """The sources that one community offers to training, validation and test."""
        if self.sources == "any":
            return [members] * 3
        if self.sources == "top-degree":
            degrees: Floats = graph.adjacency[members].sum(axis=1)
            return [members[[degrees.argmax()]]] * 3
        if len(members) < 3:
            raise InputError(
                f"task.sources: holding out needs 3 nodes in each community, and one has "
                f'{len(members)}; ask for fewer communities, or set task.sources = "any"'
            )
        held = max(1, round(_HELD_OUT * len(members)))
        shuffled = stream(seed, "sources", int(members[0])).permutation(members)
        return [shuffled[2 * held :], shuffled[:held], shuffled[held : 2 * held]]

    def _samples(self, step: Sparse, pools: list[Ints], seed: int, split: str) -> Samples:
        # A row of draws for each sample, so that a larger split begins with the smaller one.
        draws = stream(seed, "samples", split).random((getattr(self, split), 4)).T
        labels = (draws[0] * len(pools)).astype(np.int64)
        sizes = np.array([len(pool) for pool in pools])
        places = (np.cumsum(sizes) - sizes)[labels] + (draws[1] * sizes[labels]).astype(np.int64)
        sources = np.concatenate(pools)[places]
        steps = self.steps[0] + (draws[2] * (self.steps[1] - self.steps[0] + 1)).astype(np.int64)
        amplitudes = self.amplitude[0] + draws[3] * (self.amplitude[1] - self.amplitude[0])
        noise = partial(stream, seed, "noise", split)
        nodes, reached = step.shape[0], few_within(step, sources, self.steps[1])
        if reached is not None:
            step, sources = among(step, reached), np.searchsorted(reached, sources)
        pairs, which = np.unique(np.stack([sources, steps]), axis=1, return_inverse=True)
        few = pairs.shape[1] * step.shape[0] <= _KEPT_VALUES
        kept = _diffuse(step, *pairs) if few else None

        def diffused(indices: Ints) -> Floats:
            if kept is None:
                values = _diffuse(step, sources[indices], steps[indices]).toarray()
            else:
                values = kept[which[indices]].toarray()
            values *= amplitudes[indices, None]
            return values[:, :, None]

        def signals(indices: Ints) -> Floats:
            values = diffused(indices)
            if reached is not None:
                near, values = values, np.zeros((len(indices), nodes, 1))
                # A negative amplitude makes -0.0, which differs on the wire.
                values *= amplitudes[indices, None, None]
                values[:, reached] = near
            if self.noise:
                for row, index in zip(values, indices.tolist(), strict=True):
                    row += noise(index).normal(0, self.noise, row.shape)
            return values

        support = None if reached is None or self.noise else Support(reached, diffused)
        return Samples(labels, signals, nodes, 1, support=support)


def _diffuse(step: Sparse, sources: Ints, steps: Ints) -> Sparse:
    """Each source's impulse after its number of `steps`, as sparse [samples, nodes].

    Each distinct source is diffused once, and only as far as it reaches.
    """
    distinct, which = np.unique(sources, return_inverse=True)
    rows = np.arange(len(distinct) + 1, dtype=step.indices.dtype)
    unit = np.ones(len(distinct)), distinct.astype(rows.dtype), rows
    front = csr_array(unit, shape=(len(distinct), step.shape[0]))
    parts = []
    for t in range(steps.max(initial=0) + 1):
        if t:
            front = front @ step
        if (now := steps == t).any():
            parts.append(front[which[now]])
    return csr_array(vstack(parts))[np.argsort(np.argsort(steps, kind="stable"))]
