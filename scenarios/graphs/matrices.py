"""Graphs as arrays: adjacency matrices, and edges as pairs of node numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import check_size
from aggsim.scenarios.graphs.keys import LINK_VALUES, EdgeKeys
from aggsim.simulator.base.arrays import Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label

IF_MISSING = '; set graph.missing = "zero" if a missing one is no link'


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
    notes: list[str] = []
    if not dense:
        # In SciPy, entries at one place stand for their sum.
        entries: Any = coo_array(matrix, dtype=float, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        (rows, columns), weights = entries.coords, entries.data
    else:
        given, notes = _measured(matrix) if keys.entries == "distance" else (matrix, [])
        rows, columns = np.nonzero(given)
        weights = matrix[rows, columns].astype(float)
    edges = Edges(
        origin,
        labels or tuple(range(first, first + nodes)),
        rows.astype(np.int64),
        columns.astype(np.int64),
        weights,
        labeled=labels is not None,
        notes=tuple(notes),
    )
    return as_entries(edges, keys)


def _measured(distances: Any) -> tuple[Mask, list[str]]:
    """Which entries of a distance matrix are real distances, and notes.

    Zeros off the diagonal count only if the two nodes of each agree on all other distances.
    """
    zeros = (distances == 0) & ~np.eye(len(distances), dtype=bool)
    pairs = np.argwhere(zeros)[:10_000]
    if all(np.allclose(distances[i], distances[j], equal_nan=True) for i, j in pairs):
        return (distances != 0) | zeros, []
    return distances != 0, ["Took a distance of 0 between two nodes for no link."]


def as_entries(edges: Edges, keys: EdgeKeys) -> Edges:
    """Take edges as the entries of a matrix, which is undirected if it is symmetric."""
    for key, name in keys.columns(("weight", *LINK_VALUES)).items():
        raise InputError(f"{edges.origin}: a matrix has no {name!r} for graph.{key} to name")
    weights = np.ones(len(edges.senders)) if edges.weights is None else edges.weights
    edges, unknown = replace(edges, weights=weights), np.isnan(weights)
    if keys.entries == "distance":
        for edge in np.flatnonzero((edges.senders == edges.receivers) & (weights > 1e-4))[:1]:
            if np.isfinite(weights[edge]):
                raise InputError(f"{edges.place(edge)} is not 0, so these are no distances")
        edges = edges.only(np.isfinite(weights))
    elif keys.missing == "zero" and unknown.any():
        note = f"Took {counted(int(unknown.sum()), 'missing value')} for no link."
        edges = edges.only(~unknown).noting(note)
    else:
        for edge in np.flatnonzero(unknown)[:1].tolist():
            raise InputError(
                f"{edges.place(edge)} has weight nan; a weight must be a finite number{IF_MISSING}"
            )
    edges.check_values()
    if keys.entries:
        edges = directed_if_uneven(edges.only(edges.senders != edges.receivers), keys)
        return replace(edges, weights=None, link_values={keys.entries: np.asarray(edges.weights)})
    if keys.weight is False:
        edges = replace(edges, weights=1.0 * (np.asarray(edges.weights) != 0))
    return directed_if_uneven(edges, keys)


def directed_if_uneven(edges: Edges, keys: EdgeKeys) -> Edges:
    """Make the edges undirected if each is there both ways with one weight, or else directed.

    `keys.directed` overrules that.
    """
    nodes, weights = len(edges.labels), np.asarray(edges.weights)
    forward, backward = (
        np.lexsort((weights, pairs))
        for pairs in (
            edges.senders * nodes + edges.receivers,
            edges.receivers * nodes + edges.senders,
        )
    )
    paired = np.array_equal(edges.senders[forward], edges.receivers[backward])
    paired = paired and np.array_equal(edges.receivers[forward], edges.senders[backward])
    even = paired and np.array_equal(weights[forward], weights[backward])
    nearly = paired and np.allclose(weights[forward], weights[backward], rtol=1e-5, atol=0)
    are_distances = keys.entries == "distance"
    if (even or (nearly and are_distances)) and not keys.directed:
        return edges.oriented(False).only(edges.senders <= edges.receivers)
    if keys.directed is not None:
        return edges.oriented(keys.directed)
    edges = edges.oriented(True)
    if nearly:
        return edges.noting(
            "The matrix is symmetric only up to rounding, so the graph is directed; "
            'graph.directed = false with graph.repeats = "mean" evens it out.'
        )
    if (edges.senders <= edges.receivers).all() or (edges.senders >= edges.receivers).all():
        if are_distances:
            return edges.oriented(False)
        return edges.noting(
            "Only one triangle of the matrix is filled, so every link is one-way; "
            "graph.directed = false mirrors it."
        )
    return edges.noting(
        "The matrix is not symmetric, so the graph is directed: row sends to column."
    )


# Edges as an array of node numbers, as PyTorch Geometric and DGL keep them.


def is_edge_index(array: Any) -> bool:
    return (
        isinstance(array, np.ndarray)
        and array.ndim == 2
        and 2 in array.shape
        and array.size > 0
        and array.dtype.kind in "iuf"
        and bool(np.isfinite(array).all() and (array % 1 == 0).all())
    )


def index_edges(
    array: Any,
    origin: str,
    keys: EdgeKeys,
    labels: tuple[Label, ...] | None = None,
    first: int = 0,
    weights: Any = None,
) -> Edges:
    """The edges of an array [2, edges] or [edges, 2] of node numbers that count from `first`."""
    if not is_edge_index(array):
        raise InputError(f"{origin}: edges are whole numbers of shape [2, edges] or [edges, 2]")
    check_size(origin, float(array.max()) + 1 - first, array.size // 2)
    nodes = len(labels) if labels else int(array.max()) + 1 - first
    if array.min() < first or array.max() >= first + nodes:
        raise InputError(
            f"{origin}: nodes count from {first} to {first + nodes - 1}, but the edges name "
            f"{array.min():g} to {array.max():g}"
        )
    senders, receivers = (array if len(array) == 2 else array.T).astype(np.int64) - first
    unnamed = nodes - len(np.union1d(senders, receivers))
    if not labels and 2 * unnamed > nodes:
        raise InputError(
            f"{origin}: the edges name only {nodes - unnamed:,} of the nodes {first} to "
            f"{first + nodes - 1}; number them without gaps, or save them as a text edge list"
        )
    if weights is not None and (weights.dtype.kind not in "biuf" or weights.size != len(senders)):
        raise InputError(f"{origin}: the weights should be one number for each edge")
    edges = Edges(
        origin,
        labels or tuple(range(first, first + nodes)),
        senders,
        receivers,
        np.ones(len(senders)) if weights is None else weights.ravel().astype(float),
        labeled=labels is not None,
    )
    edges.check_values()
    uneven = directed_if_uneven(edges, keys)
    notes = []
    if unnamed:
        notes.append(f"Nodes count from {first}, so no edge names {counted(unnamed, 'node')}.")
    if uneven.directed and keys.directed is None:
        notes.append(
            "Not every edge is there both ways, so the graph is directed, as in PyG; "
            "graph.directed = false mirrors them."
        )
    return replace(uneven, notes=tuple(notes))
