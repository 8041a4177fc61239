"""Edges as an array of node numbers, as PyTorch Geometric and DGL keep them."""

from dataclasses import replace
from typing import Any

import numpy as np

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import EdgeKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.scenarios.graphs.matrices import directed_if_uneven
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label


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
    """From [2, edges] or [edges, 2]. Nodes count from `first`, as far as any `labels` go."""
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
    notes = [f"Nodes count from {first}, so no edge names {counted(unnamed, 'node')}."] * bool(
        unnamed
    )
    if uneven.directed and keys.directed is None:
        notes.append(
            "Not every edge is there both ways, so the graph is directed, as in PyG; "
            "graph.directed = false mirrors them."
        )
    return replace(uneven, notes=tuple(notes))
