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
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats.positions import link_points
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.scenarios.graphs.matrices import matrix_edges
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label

_SHARED = ("format", "variable", "labels", "directed")
_POSITIONS = ("xy", "pos", "positions", "coords")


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
        raise InputError(f"{origin}: edge lists are read from text; an array is a matrix or points")
    if keys.wants_positions:
        keys.allow(origin, "positions", (*_SHARED, "radius", "neighbors"))
    else:
        keys.allow(origin, "a matrix", (*_SHARED, "weight", "repeats"))
    name = _choose(variables, origin, keys)
    array = variables[name]
    labels = _labels(variables, origin, keys, array.shape[0])
    if not keys.wants_positions:
        edges = matrix_edges(array, origin, keys, labels, first)
        for points in (variables[name] for name in _POSITIONS if name in variables):
            if _are_points(points) and len(points) == len(edges.labels):
                edges = replace(edges, positions=points[:, :2].astype(float))
    elif _are_points(array):
        edges = link_points(array.astype(float), origin, keys, labels)
        edges = replace(edges, labels=labels or tuple(range(first, first + len(array))))
    else:
        raise InputError(f"{origin}: positions are finite numbers of shape [nodes, 2 or 3]")
    if others := [other for other in variables if other != name]:
        return edges.noting(f"Read the variable {name!r}; the file also has {some(others, 5)}.")
    return edges


def _are_points(value: Any) -> bool:
    shaped = isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] in (2, 3)
    return shaped and value.size > 0 and value.dtype.kind in "iuf" and np.isfinite(value).all()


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
    if keys.wants_positions:
        fitting = [name for name, shape in shapes.items() if shape[1] in (2, 3)]
    else:
        fitting = [name for name, shape in shapes.items() if shape[0] == shape[1]]
    if len(fitting) > 1:
        raise InputError(f"{origin}: set graph.variable to one of {some(fitting, 8)}")
    if not fitting:
        raise InputError(
            f"{origin}: expected a square matrix, or positions [nodes, 2 or 3] with graph.radius "
            f"or graph.neighbors; the two-dimensional arrays are {listing}"
        )
    return fitting[0]


def _labels(
    variables: Mapping[str, Any], origin: str, keys: FileKeys, nodes: int
) -> tuple[Label, ...] | None:
    # An NPZ file of signals names its nodes in the same way.
    name = "nodes" if keys.labels is None else str(keys.labels)
    if name not in variables or np.shape(variables[name]) != (nodes,):
        if keys.labels is None:
            return None
        raise InputError(f"graph.labels: {origin} has no vector {name!r} of {nodes:,} names")
    names = [name_of(entry).strip() for entry in variables[name].tolist()]
    if (again := repeated(names)) is not None:
        raise InputError(f"{origin}: {name!r} has the label {brief(names[again])} twice")
    return typed(names)
