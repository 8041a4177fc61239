"""Adjacency matrices: row i and column j is the edge from node i to node j."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import EdgeKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label


def matrix_edges(
    matrix: Any,
    origin: str,
    keys: EdgeKeys,
    labels: tuple[Label, ...] | None = None,
    first: int = 0,
) -> Edges:
    """The edges of a dense or sparse matrix. Without `labels`, nodes count from `first`."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{origin}: an adjacency matrix is square, not of shape {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{origin}: the matrix should hold real numbers, not {matrix.dtype.name}")
    nodes = matrix.shape[0]
    dense = isinstance(matrix, np.ndarray)
    check_size(origin, nodes, int(np.count_nonzero(matrix)) if dense else matrix.nnz)
    if not dense:
        # In SciPy, entries at one place stand for their sum.
        entries: Any = coo_array(matrix, dtype=float, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        (rows, columns), weights = entries.coords, entries.data
    else:
        rows, columns = np.nonzero(matrix)
        weights = matrix[rows, columns].astype(float)
    edges = Edges(
        origin,
        labels or tuple(range(first, first + nodes)),
        rows.astype(np.int64),
        columns.astype(np.int64),
        weights,
        labeled=labels is not None,
    )
    return as_entries(edges, keys)


def as_entries(edges: Edges, keys: EdgeKeys) -> Edges:
    """Take edges as the entries of a matrix, which is undirected if it is symmetric."""
    if keys.weight is not None and keys.weight is not False:
        raise InputError(
            f"{edges.origin}: a matrix has no {keys.weight!r} for graph.weight to name"
        )
    edges.check_values()
    weights = np.ones(len(edges.senders)) if edges.weights is None else edges.weights
    if keys.weight is False:
        weights = 1.0 * (weights != 0)
    nodes = len(edges.labels)
    forward, backward = (
        np.lexsort((weights, pairs))
        for pairs in (
            edges.senders * nodes + edges.receivers,
            edges.receivers * nodes + edges.senders,
        )
    )
    paired = np.array_equal(edges.senders[forward], edges.receivers[backward])
    paired = paired and np.array_equal(edges.receivers[forward], edges.senders[backward])
    if paired and np.array_equal(weights[forward], weights[backward]):
        if keys.directed:
            return replace(edges, weights=weights, directed=True)
        upper = edges.senders <= edges.receivers
        return replace(edges, weights=weights, directed=False).only(upper)
    edges = replace(edges, weights=weights, directed=True)
    if keys.directed is not None:
        return edges.oriented(keys.directed)
    if paired and np.allclose(weights[forward], weights[backward], rtol=1e-5, atol=0):
        return edges.noting(
            "The matrix is symmetric only up to rounding, so the graph is directed; "
            'graph.directed = false with graph.repeats = "mean" evens it out.'
        )
    if (edges.senders <= edges.receivers).all() or (edges.senders >= edges.receivers).all():
        return edges.noting(
            "Only one triangle of the matrix is filled, so every link is one-way; "
            "graph.directed = false mirrors it."
        )
    return edges.noting(
        "The matrix is not symmetric, so the graph is directed: row sends to column."
    )
