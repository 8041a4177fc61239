"""The part of a large graph that a few rounds can reach."""

import numpy as np
from numpy.typing import ArrayLike

from aggsim.simulator.base.arrays import Ints, Sparse


def few_within(links: Sparse, starts: ArrayLike, hops: int) -> Ints | None:
    """The nodes that so many hops from a row to a column lead to, in order and with the `starts`.

    None if they are over half of all, when working on them alone would gain nothing.
    """
    reached = np.zeros(links.shape[0], bool)
    front, count = np.unique(np.asarray(starts)), 0
    for left in range(hops, -1, -1):
        reached[front] = True
        count += len(front)
        if 2 * count > len(reached):
            return None
        if not (left and len(front)):
            break
        ends = links[front].indices
        front = np.unique(ends[~reached[ends]])
    return np.flatnonzero(reached)


def among(matrix: Sparse, nodes: Ints) -> Sparse:
    """Each row keeps the order of its entries, so its sums round as they do on the whole graph."""
    return matrix[nodes][:, nodes]
