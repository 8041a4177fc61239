"""The `[change]` table of a scenario: what happens to the graph's links after training."""

from dataclasses import replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from aggsim.scenarios.graphs.graph import Graph
from aggsim.simulator.base.arrays import Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Probability, Settings
from aggsim.simulator.draws import stream

# The most passes in the search for new links. Each has as many tries as there are links.
_PASSES = 30


class Changed(NamedTuple):
    """A graph after a change."""

    graph: Graph
    # [2, links]: removed links that stay in the graph, because the nodes are unaware of the change.
    dead: Ints


class Change(Settings):
    """The `[change]` table: the shares of the edges to remove, add and reweight.

    For one seed, a larger share includes the edges of a smaller one.
    """

    remove: Probability = 0.0
    add: Probability = 0.0
    reweight: Probability = 0.0
    # A reweighted edge's weight is multiplied by a number from 1 / factor to factor.
    factor: Annotated[float, Field(ge=1, le=1e6)] = 2.0
    # Whether S and the routes are worked out anew.
    aware: bool = True

    @model_validator(mode="after")
    def _factor_applies(self) -> Self:
        if self.factor != 2 and "reweight" not in self.model_fields_set:
            raise ValueError("factor has no effect without reweight")
        return self

    def __bool__(self) -> bool:
        return bool(self.remove or self.add or self.reweight)

    def applied(self, graph: Graph, seed: int) -> Changed:
        if graph.motion is not None or (self.add and graph.trace is not None):
            raise InputError("change: it needs a fixed graph, and cannot add links to a trace")
        entries, nodes = coo_array(graph.adjacency), graph.nodes
        ends, weights = np.array(entries.coords, np.int64), entries.data.copy()
        # Both directions of an undirected edge share a code, and so their fate.
        pairs = ends if graph.directed else np.sort(ends, axis=0)
        codes = pairs[0] * nodes + pairs[1]
        edges = np.unique(codes[ends[0] != ends[1]])

        rng = stream(seed, "change", "reweight")
        factors = self.factor ** rng.uniform(-1, 1, len(edges))
        factors[rng.permutation(len(edges))[round(self.reweight * len(edges)) :]] = 1
        weights *= np.where(
            ends[0] != ends[1], np.append(factors, 1)[np.searchsorted(edges, codes)], 1
        )
        gone = np.isin(codes, self._removed(edges, nodes, seed))
        new = np.array(np.divmod(self._added(graph, edges, seed), nodes))
        like = (
            stream(seed, "change", "weights").choice(entries.data[ends[0] != ends[1]], new.shape[1])
            if new.size
            else np.zeros(0)
        )
        if not graph.directed:
            new, like = np.hstack([new, new[::-1]]), np.tile(like, 2)
        kept: Mask = ~gone | (not self.aware)
        both = np.hstack([ends[:, kept], new])
        order = np.lexsort(both[::-1])
        adjacency = csr_array((np.append(weights[kept], like), tuple(both)), (nodes, nodes))
        adjacency.sort_indices()
        values = {
            key: np.append(own[kept], like * np.nan)[order]
            for key, own in graph.link_values.items()
        }
        return Changed(
            replace(graph, adjacency=adjacency, link_values=values), ends[:, gone & kept]
        )

    def _removed(self, edges: Ints, nodes: int, seed: int) -> Ints:
        """Draw the edges to remove. A random spanning forest is spared, to keep connectivity."""
        rng, count = stream(seed, "change", "remove"), round(self.remove * len(edges))
        costs = csr_array(
            (rng.permutation(len(edges)) + 1.0, np.divmod(edges, nodes)), (nodes, nodes)
        )
        one, other = (
            end.astype(np.int64) for end in coo_array(minimum_spanning_tree(costs)).coords
        )
        spare = np.setdiff1d(edges, [one * nodes + other, other * nodes + one])
        if count > len(spare):
            raise InputError(
                f"change.remove: at most {len(spare) / len(edges):.1%} of this graph's edges can "
                "go before it falls apart"
            )
        return rng.permutation(spare)[:count]

    def _added(self, graph: Graph, edges: Ints, seed: int) -> Ints:
        """Draw the edges to add, between nodes two hops apart, so that the change is local."""
        rng, count, nodes = stream(seed, "change", "add"), round(self.add * len(edges)), graph.nodes
        matrix, found = graph.adjacency, np.zeros(0, np.int64)
        senders, middles = (end.astype(np.int64) for end in coo_array(matrix).coords)
        degrees = np.diff(matrix.indptr)
        for _ in range(_PASSES):
            if len(found) >= count:
                break
            tries = rng.permutation(np.flatnonzero(degrees[middles]))
            places = matrix.indptr[middles[tries]] + rng.integers(degrees[middles[tries]])
            pairs = np.array([senders[tries], matrix.indices[places]])
            pairs = pairs if graph.directed else np.sort(pairs, axis=0)
            codes = (pairs[0] * nodes + pairs[1])[pairs[0] != pairs[1]]
            found = np.append(found, codes[~np.isin(codes, edges)])
            found = found[np.sort(np.unique(found, return_index=True)[1])]
        if len(found) < count:
            raise InputError(
                f"change.add: only {len(found):,} pairs of nodes were found two hops apart"
            )
        return found[:count]
