"""The shift operator S. `S[i, j]` is the weight with which node i hears node j."""

import hashlib
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array, csr_array, diags_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, eigs, eigsh

from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.base.errors import InputError

ShiftKind = Literal[
    "scaled-adjacency",
    "adjacency",
    "normalized-adjacency",
    "random-walk",
    "neighbor-mean",
    "laplacian",
]

_LARGEST_DENSE = 300
# The last spectral radius, by its matrix's digest. It is slow, and often needed twice in a row.
_last_radius: dict[bytes, float] = {}


def shift_operator(adjacency: Sparse, kind: ShiftKind, believed: "Sparse | None" = None) -> Sparse:
    """The shift operator of a graph.

    `adjacency[i, j]` is the weight of the edge from i to j, so S starts as its transpose.

    Its degrees and spectral radius are taken from the graph that is `believed`, if there is one.
    """

    def heard_in(graph: Sparse) -> Any:
        hears: Any = graph.T.tocsr()
        return hears - diags_array(hears.diagonal()) if kind == "neighbor-mean" else hears

    hears = heard_in(adjacency)
    known = hears if believed is None else heard_in(believed)
    means = kind in ("random-walk", "neighbor-mean")
    heard, told = known.sum(axis=1), known.sum(axis=0)
    if (means or kind == "normalized-adjacency") and (hears.data < 0).any():
        raise InputError(f"model.shift: {kind} needs weights that are not negative")
    if kind == "scaled-adjacency" and hears.nnz:
        radius = spectral_radius(known)
        if radius == 0:
            raise InputError(
                "the graph has no cycle, so its spectral radius is 0 and cannot scale it; "
                'set model.shift = "adjacency", or read the graph as undirected'
            )
        hears = hears / radius
    elif kind == "normalized-adjacency":
        hears = diags_array(_inverse(heard) ** 0.5) @ hears @ diags_array(_inverse(told) ** 0.5)
    elif means:
        hears = diags_array(_inverse(heard)) @ hears
    elif kind == "laplacian":
        hears = diags_array(heard) - hears
    shift = csr_array(hears)
    shift.sort_indices()
    return shift


def _inverse(degrees: Floats) -> Floats:
    return 1 / np.where(degrees > 0, degrees, 1)


def spectral_radius(matrix: Sparse) -> float:
    digest = hashlib.sha256(repr((matrix.format, matrix.shape, matrix.dtype)).encode())
    for array in (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data):
        digest.update(np.ascontiguousarray(array).data)
    if (radius := _last_radius.get(digest.digest())) is None:
        radius = _radius(matrix)
        _last_radius.clear()
        _last_radius[digest.digest()] = radius
    return radius


def _radius(matrix: Sparse) -> float:
    # Links between strong components do not change the spectrum, but they make it ill conditioned.
    _, component = connected_components(matrix, connection="strong")
    entries = coo_array(matrix)
    inside = component[entries.row] == component[entries.col]
    if not inside.any():
        return 0.0
    places = entries.row[inside].astype(np.int32), entries.col[inside].astype(np.int32)
    matrix = csr_array((entries.data[inside], places), shape=matrix.shape)
    positive = bool((matrix.data > 0).all())
    sums: Floats = matrix.sum(axis=1)
    if positive and np.ptp(sums[sums > 0]) == 0:
        return float(sums.max())
    symmetric = not (matrix - matrix.T).count_nonzero()
    if matrix.shape[0] <= _LARGEST_DENSE:
        solve = np.linalg.eigvalsh if symmetric else np.linalg.eigvals
        return float(np.abs(solve(matrix.toarray())).max())
    return _iterated_radius(matrix, symmetric, positive)


def _iterated_radius(matrix: Sparse, symmetric: bool, positive: bool) -> float:
    """The spectral radius by ARPACK.

    On a long line or a large grid the top eigenvalues lie close together, and it settles for four
    digits.
    """
    start = np.random.default_rng(0).uniform(0.9, 1.1, matrix.shape[0])
    solve: Any = eigsh if symmetric else eigs
    which = ("LA" if symmetric else "LR") if positive else "LM"
    for tolerance, restarts in ((1e-12, 60), (1e-4, 1000)):
        try:
            values, _ = solve(matrix, 1, which=which, v0=start, tol=tolerance, maxiter=restarts)
        except ArpackNoConvergence:
            continue
        return float(np.abs(values[0]))
    raise InputError('the spectral radius does not converge; set model.shift = "random-walk"')


def few_within(links: Sparse, starts: ArrayLike, hops: int) -> Ints | None:
    """The sorted nodes within `hops` of the `starts`, where a hop leads from a row to a column.

    None if they are over half of all nodes, as working on them alone would then gain nothing.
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
    """The submatrix of these nodes.

    Each row keeps the order of its entries, so its sums round as they do on the whole graph.
    """
    return matrix[nodes][:, nodes]
