"""Communities for a graph that has none planted: spectral clustering."""

import hashlib
import warnings
from collections.abc import Iterator
from itertools import islice, product

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.sparse.linalg import lobpcg

from aggsim.agents.setup.shift import among
from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.base.errors import InputError

_LARGEST_DENSE = 1000
_ITERATIONS = 60
_MOST_GROUPINGS = 4096


def detect_communities(adjacency: Sparse, count: int) -> Ints:
    """Each node's community, numbered by first member; -1 outside the largest component.

    The pivoted QR of Damle, Minden and Ying (2019) stands in for k-means, so nothing is random.
    """
    return next(groupings(adjacency, count))


def digest_of(communities: Ints) -> str:
    return hashlib.sha256(communities.astype("<i8").tobytes()).hexdigest()[:16]


def groupings(adjacency: Sparse, count: int) -> Iterator[Ints]:
    """Yield the communities found here, then those that other rounding could have given.

    A node halfway between two communities can fall either way on another processor.
    """
    weights = csr_array(abs(adjacency) + abs(adjacency.T))
    _, component = connected_components(weights, directed=False)
    inside = np.flatnonzero(component == np.bincount(component).argmax())
    if len(inside) < count:
        raise InputError(
            f"task.communities: cannot find {count} communities among {len(inside)} connected nodes"
        )
    if len(inside) < len(component):
        weights = among(weights, inside)
    vectors = _leading_vectors(weights, count)
    pivots = qr(vectors.T, mode="r", pivoting=True)[1][:count]
    left, _, right = np.linalg.svd(vectors[pivots].T)
    fits = np.abs(vectors @ left @ right)
    fits[pivots] = np.eye(count)  # so that none is empty
    found = fits.argmax(axis=1)

    def numbered() -> Ints:
        firsts = np.unique(found, return_index=True)[1]
        communities = np.full(adjacency.shape[0], -1)
        communities[inside] = np.argsort(np.argsort(firsts))[found]
        return communities

    yield numbered()
    best = fits >= fits.max(axis=1, keepdims=True) * (1 - 1e-9)
    tied = np.flatnonzero(best.sum(axis=1) > 1)
    for choice in islice(product(*map(np.flatnonzero, best[tied])), _MOST_GROUPINGS):
        found[tied] = choice
        yield numbered()


def _leading_vectors(weights: Sparse, count: int) -> Floats:
    root = np.sqrt(weights.sum(axis=1))
    normalized = diags_array(1 / root) @ weights @ diags_array(1 / root)
    if len(root) <= max(_LARGEST_DENSE, 5 * count):
        return np.linalg.eigh(normalized.toarray())[1][:, -count:]
    # On a large sparse graph the eigenvalues crowd, and convergence would take minutes. Starting
    # from functions that are smooth already, a few steps give contiguous communities.
    start = root[:, None] * _bumps(weights, count)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return lobpcg(normalized, start, maxiter=_ITERATIONS, largest=True)[1].astype(np.float64)


def _bumps(weights: Sparse, count: int) -> Floats:
    """[nodes, count]: functions that fall off with the distance from nodes that are far apart."""

    def hops_from(node: int) -> Floats:
        return dijkstra(weights, indices=[node], unweighted=True)[0]

    nearest = hops_from(0)
    distances = []
    for _ in range(count):
        distances.append(hops_from(int(nearest.argmax())))
        nearest = np.min(distances, axis=0)
    bumps = np.exp(-np.square(np.array(distances).T / max(1, nearest.max())))
    return bumps / bumps.sum(axis=1, keepdims=True)
