"""Graphs among named arrays, such as those of a NumPy or SciPy sparse file."""

import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from aggsim.scenarios.files.archives import read_arrays
from aggsim.scenarios.files.labels import brief, name_of, repeated, some, typed
from aggsim.scenarios.graphs.edge_index import index_edges, is_edge_index
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats.positions import are_points, array_positions
from aggsim.scenarios.graphs.keys import AXES, MATRIX_KEYS, FileKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.scenarios.graphs.matrices import matrix_edges
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label

_SHARED = ("format", "variable", "labels", "directed")
_POSITIONS = ("xy", "pos", "positions", "coords")
# The variables that may be read beside the graph.
BESIDE = (*_POSITIONS, "nodes", "edge_weight")


def read_numpy(data: bytes, path: Path, keys: FileKeys) -> Edges:
    arrays: dict[str, Any] = read_arrays(data, path)
    if {"format", "shape", "data"} <= arrays.keys():
        arrays = {"matrix": _sparse(arrays, data, str(path))}
    return variable_edges(arrays, str(path), keys, first=0)


def _sparse(arrays: Mapping[str, Any], data: bytes, origin: str) -> Any:
    try:
        check_size(origin, float(np.max(arrays["shape"])))
        return check_indices(sparse.load_npz(io.BytesIO(data)))
    except InputError:
        raise
    except (KeyError, NotImplementedError, TypeError, ValueError) as error:
        raise InputError(f"{origin}: the sparse matrix is damaged ({error})") from None


def check_indices(matrix: Any) -> Any:
    """SciPy trusts the indices of a matrix that it loads, and would write out of bounds."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


def variable_edges(variables: Mapping[str, Any], origin: str, keys: FileKeys, first: int) -> Edges:
    """Nodes without labels count from `first`."""
    if keys.format == "edges":
        keys.allow(origin, "an array of edges", (*_SHARED, "weight", "repeats"))
    elif keys.wants_positions:
        keys.allow(origin, "positions", (*_SHARED, *AXES, "radius", "neighbors"))
    else:
        keys.allow(origin, "a matrix", (*_SHARED, *MATRIX_KEYS))
    name = _choose(variables, origin, keys)
    array = variables[name]
    labels = _labels(variables, origin, keys, None if keys.format == "edges" else array.shape[0])
    if keys.wants_positions:
        edges = array_positions(array, origin, keys, labels)
        edges = replace(edges, labels=labels or tuple(range(first, first + len(array))))
    else:
        if keys.format == "edges":
            weights = _weights(variables, origin, keys)
            edges = index_edges(array, origin, keys, labels, first, weights)
        else:
            edges = matrix_edges(array, origin, keys, labels, first)
        for points in (variables[name] for name in _POSITIONS if name in variables):
            if are_points(points) and len(points) == len(edges.labels):
                edges = replace(edges, positions=points[:, :2].astype(float))
    if others := [other for other in variables if other != name]:
        return edges.noting(f"Read the variable {name!r}; the file also has {some(others, 5)}.")
    return edges


def could_be_graph(shape: tuple[int, ...], keys: FileKeys) -> bool:
    if len(shape) != 2:
        return False
    if keys.format == "edges":
        return 2 in shape
    if keys.wants_positions:
        return shape[1] in (2, 3) or (shape[1] > 3 and bool(keys.columns(AXES)))
    return shape[0] == shape[1]


def _choose(variables: Mapping[str, Any], origin: str, keys: FileKeys) -> str:
    shapes = {
        name: value.shape for name, value in variables.items() if getattr(value, "ndim", 0) == 2
    }
    listing = ", ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:8]) or "none"
    if keys.variable is not None:
        if keys.variable not in shapes:
            raise InputError(
                f"graph.variable: {origin} has no matrix {keys.variable!r} (it has {listing})"
            )
        return keys.variable
    fitting = [name for name, shape in shapes.items() if could_be_graph(shape, keys)]
    if keys.format == "edges":
        fitting = [name for name in fitting if is_edge_index(variables[name])] or fitting
    # What lies in a cell array or deep in a struct is a last resort.
    fitting = [name for name in fitting if "{" not in name and name.count(".") < 2] or fitting
    if len(fitting) > 1:
        raise InputError(f"{origin}: set graph.variable to one of {some(fitting, 8)}")
    if not fitting:
        others = [name for name in variables if name not in shapes]
        raise InputError(
            f"{origin}: expected a square matrix (of distances, with graph.distance = true), edges "
            'with graph.format = "edges", or positions [nodes, 2 or 3] with graph.radius or '
            f"graph.neighbors; the two-dimensional arrays are {listing}"
            + f", and the other variables {some(others, 8)}"
            * bool(others)
        )
    return fitting[0]


def _weights(variables: Mapping[str, Any], origin: str, keys: FileKeys) -> Any:
    weights = variables.get(str(keys.weight or "edge_weight"))
    if keys.weight and weights is None:
        raise InputError(f"graph.weight: {origin} has no variable {keys.weight!r}")
    return None if keys.weight is False or weights is None else np.asarray(weights)


def _labels(
    variables: Mapping[str, Any], origin: str, keys: FileKeys, nodes: int | None
) -> tuple[Label, ...] | None:
    # An NPZ file of signals names its nodes in the same way.
    name = "nodes" if keys.labels is None else str(keys.labels)
    shape: tuple[int, ...] = getattr(variables.get(name), "shape", ())
    if len(shape) != 1 or nodes not in (None, shape[0]):
        if keys.labels is None:
            return None
        count = "" if nodes is None else f"{nodes:,} "
        raise InputError(f"graph.labels: {origin} has no vector {name!r} of {count}names")
    names = [name_of(entry).strip() for entry in variables[name].tolist()]
    if (again := repeated(names)) is not None:
        raise InputError(f"{origin}: {name!r} has the label {brief(names[again])} twice")
    return typed(names)
