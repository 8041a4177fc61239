"""Graclus-style coarsening: merge neighbors in pairs."""

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints


def match(weights: Floats, order: Ints) -> Ints:
    """Pair nodes greedily for a small normalized cut, visiting them in `order`.

    `weights` [N, N] is symmetric and not negative. Returns the members of each cluster as
    [clusters, 2]. A node that finds no free neighbor is paired with itself.
    """
    degrees = weights.sum(axis=1)
    inverse = np.divide(1, degrees, out=np.zeros(len(degrees)), where=degrees > 0)
    free = np.ones(len(weights), dtype=bool)
    pairs = []
    for node in order:
        if free[node]:
            free[node] = False
            gains = free * weights[node] * (inverse[node] + inverse)
            partner = gains.argmax() if gains.any() else node
            free[partner] = False
            pairs.append((node, partner))
    return np.array(pairs, dtype=np.int64)


def merge(weights: Floats, pairs: Ints) -> Floats:
    """The graph of the clusters. Weight inside a cluster stays, as its self-loop."""
    members = np.zeros((len(pairs), len(weights)))
    np.put_along_axis(members, pairs, 1.0, axis=1)
    return members @ weights @ members.T
