"""Graphs in the files of numerical software: NumPy, SciPy, MATLAB, Matrix Market and Octave."""

import io
import math
import re
import subprocess
import sys
import warnings
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy import sparse
from scipy.io import loadmat, whosmat
from scipy.sparse import issparse

from aggsim.scenarios.files.archives import read_arrays
from aggsim.scenarios.files.labels import brief, name_of, repeated, some, typed
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.text import MAX_BYTES
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats.positions import are_points, array_positions
from aggsim.scenarios.graphs.formats.tables import entries
from aggsim.scenarios.graphs.graph import MAX_NODES, check_size
from aggsim.scenarios.graphs.keys import AXES, MATRIX_KEYS, FileKeys
from aggsim.scenarios.graphs.matrices import as_entries, index_edges, is_edge_index, matrix_edges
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
    """Validate a loaded sparse matrix. SciPy trusts its indices, and would write out of bounds."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


def variable_edges(variables: Mapping[str, Any], origin: str, keys: FileKeys, first: int) -> Edges:
    """The edges of the variable that holds the graph. Unlabeled nodes count from `first`."""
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
            + (f", and the other variables {some(others, 8)}" if others else "")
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


# MATLAB files of versions 5 to 7. Nodes count from 1, as they do in MATLAB.

_HEADER_BYTES = 128
_COMPRESSED = 15
# A variable with more values is read only if the graph may need it.
_LARGE = 1_000_000
_TRIAL = "import io, sys, scipy.io; scipy.io.loadmat(io.BytesIO(sys.stdin.buffer.read()))"


def read_matlab(data: bytes, origin: str, keys: FileKeys) -> Edges:
    if data.startswith(b"MATLAB 7.3"):
        raise InputError(f"{origin}: MATLAB 7.3 files are not read; save it with the option -v7")
    try:
        variables = _variables(data, origin, keys)
    except InputError:
        raise
    except Exception as error:  # SciPy's reader fails in many ways on a damaged file
        raise InputError(f"{origin}: the MATLAB file is cut short or damaged ({error})") from None
    return variable_edges(variables, origin, keys, first=1)


def _variables(data: bytes, origin: str, keys: FileKeys) -> dict[str, Any]:
    """A MATLAB file's variables by name, with None for those that are left unread."""
    variables: dict[str, Any] = {}
    elements = []
    stream = cast(Any, io.BytesIO(data))
    for element, (name, shape, kind) in zip(list(_elements(data)), whosmat(stream), strict=True):
        if _is_unrelated(name, shape, kind, keys):
            variables[name] = None
            continue
        check_size(f"{origin}, variable {name!r}", max(shape, default=0))
        if kind not in ("sparse", "logical") and math.prod(shape) > MAX_BYTES:
            raise InputError(f"{origin}: the variable {name!r} of shape {shape} is too large")
        elements.append(element)
    checksummed = _check_content(elements, origin)
    data = data[:_HEADER_BYTES] + b"".join(whole for _, whole in elements)
    if not checksummed:
        # One wrong byte can crash the process that runs SciPy's reader, so another goes first.
        trial = subprocess.run([sys.executable, "-Pc", _TRIAL], input=data, capture_output=True)
        if trial.returncode not in (0, 1):
            raise ValueError("SciPy's reader crashes on it")
    with warnings.catch_warnings(action="ignore"):
        loaded: dict[str, Any] = loadmat(cast(Any, io.BytesIO(data)), simplify_cells=True)
    for name, value in loaded.items():
        if not name.startswith("__"):
            variables |= _parts(name, value)
    for matrix in filter(issparse, variables.values()):
        check_indices(matrix)
    return variables


def _is_unrelated(name: str, shape: tuple[int, ...], kind: str, keys: FileKeys) -> bool:
    wanted = {re.split(r"[.{]", str(key))[0] for key in (keys.variable, keys.labels, keys.weight)}
    if name in wanted:
        return False
    if kind in ("struct", "cell") and name != "nodes":
        return keys.variable is not None  # their shape does not tell their size
    if math.prod(shape) <= _LARGE or (name in BESIDE and max(shape) <= MAX_NODES):
        return False
    return keys.variable is not None or not could_be_graph(shape, keys)


def _parts(name: str, value: Any) -> dict[str, Any]:
    """Flatten structs and cell arrays, under MATLAB's names such as Problem.A or graphs{2}.W."""
    if isinstance(value, dict):
        inner = [(f"{name}.{field}", part) for field, part in value.items()]
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        cells = value if isinstance(value, list) else value.ravel(order="F")
        if not any(isinstance(cell, dict) or getattr(cell, "ndim", 0) == 2 for cell in cells):
            return {name: value}
        inner = [(f"{name}{{{place}}}", cell) for place, cell in enumerate(cells, 1)]
    else:
        return {name: value}
    return {key: found for entry in inner for key, found in _parts(*entry).items()}


def _elements(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each variable's type of element, and its bytes with their tag."""
    words = ">u4" if data[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"MI" else "<u4"
    start = _HEADER_BYTES
    while start + 8 <= len(data):
        kind, length = np.frombuffer(data, words, 2, start).tolist()
        if start + 8 + length > len(data):
            raise EOFError("a variable ends early")
        yield kind, data[start : start + 8 + length]
        start += 8 + length


def _check_content(elements: list[tuple[int, bytes]], origin: str) -> bool:
    """Bound the unpacked size, and say whether a checksum vouches for every variable."""
    room = MAX_BYTES
    checksummed = True
    for kind, whole in elements:
        unpacker = zlib.decompressobj()
        room -= len(unpacker.decompress(whole[8:], room + 1) if kind == _COMPRESSED else whole)
        checksummed &= unpacker.eof
        if room < 0:
            raise InputError(
                f"{origin}: the content is larger than the limit of {MAX_BYTES >> 20} MiB; "
                "if most is not the graph, set graph.variable to the part that is"
            )
    return checksummed


# Matrix Market files, whose nodes count from 1.
#
# They go through the table reader and not SciPy's, which takes "2,5" for 2 and, in a file that
# declares integers, 2.5 for 2.

OPENING = re.compile(r"\s*%+\s*MatrixMarket", re.IGNORECASE)

_BANNER = re.compile(
    r"\s*%+\s*MatrixMarket\s+matrix\s+(coordinate|array)\s+"
    r"(?:real|double|(?:unsigned-)?integer|pattern)\s+(general|symmetric)[ \t]*\n"
    r"(?:[ \t]*(?:%.*)?\n)*+(.*)",
    re.IGNORECASE,
)


def read_matrix_market(text: str, origin: str, keys: FileKeys) -> Edges:
    banner = _BANNER.match(text)
    if not banner:
        opening = text.lstrip().partition("\n")[0]
        raise InputError(
            f"{origin}: expected the banner of a real, integer or pattern matrix that is general "
            f"or symmetric, and then its sizes, not {brief(opening)}"
        )
    dense, symmetric = banner[1].lower() == "array", banner[2].lower() == "symmetric"
    line = banner[0].count("\n") + 1
    sizes = [int(size) for size in banner[3].split() if size.isdecimal() and len(size) < 30]
    if len(sizes) != (2 if dense else 3) or len(sizes) != len(banner[3].split()):
        raise InputError(f"{origin}, line {line}: expected the sizes, not {brief(banner[3])}")
    nodes = sizes[0]
    triangle = nodes * (nodes + 1) // 2
    count = sizes[2] if not dense else triangle if symmetric else nodes * nodes
    check_size(f"{origin}, line {line}", max(sizes[:2]), 0 if dense else count)
    if sizes[1] != nodes:
        raise InputError(f"{origin}: an adjacency matrix is square, not {nodes} by {sizes[1]}")
    rows = Rows(text, origin, keys.changed(skip_lines=line, delimiter=" ", comments=True))
    table = rows.table(0, header=False)
    if len(table) != count:
        raise InputError(
            f"{origin}: line {line} declares {count:,} entries, but {len(table):,} follow"
            + ("; is the file cut short?" if len(table) < count else "")
        )
    if len(table.columns) not in ((1,) if dense else (2, 3)):
        raise InputError(f"{origin}, line {table.lines[0]}: an entry has too many or few numbers")
    if not dense:
        return coordinates(table, nodes, symmetric, keys)
    values = entries(table, [0], keys)[:, 0]
    if not symmetric:
        return matrix_edges(values.reshape(nodes, nodes).T, origin, keys, first=1)
    matrix = np.zeros((nodes, nodes))
    upper = np.triu_indices(nodes)
    matrix[upper] = matrix.T[upper] = values
    return matrix_edges(matrix, origin, keys, first=1)


def coordinates(table: Sheet, nodes: int, symmetric: bool, keys: FileKeys) -> Edges:
    """The edges of a sparse matrix, from rows `i j` or `i j value` that count from 1."""
    ends = table.finite([0, 1], "an index")
    for row, column in np.argwhere((ends < 1) | (ends > nodes) | (ends % 1 != 0))[:1].tolist():
        raise InputError(
            f"{table.place(row, column)}: an index is a whole number from 1 to {nodes}, "
            f"not {table.columns[column][row]}"
        )
    senders, receivers = ends.astype(np.int64).T - 1
    weights = entries(table, [2], keys)[:, 0] if len(table.columns) == 3 else None
    labels = tuple(range(1, nodes + 1))
    edges = Edges(table.origin, labels, senders, receivers, weights, lines=table.lines)
    if symmetric:
        edges = edges.both_ways(np.ones(len(table), dtype=bool))
    return as_entries(replace(edges, labeled=False), keys)


# What Octave saves by default: text, with each variable described in comments.

_OPENING = re.compile(r"(?:# Created by .*\n)?\s*# name: .*\n\s*# type: ")
_TYPE = re.compile(r"^# type: (?:global )?(.*?)\s*$", re.MULTILINE)
_SPARSE = re.compile(r"# nnz: (\d{1,18})\s+# rows: (\d{1,18})\s+# columns: (\d{1,18})\s")


def needs_own_reader(text: str, origin: str) -> bool:
    """Whether this is an Octave text file with a sparse matrix. A dense one reads as a table."""
    if not _OPENING.match(text):
        return False
    kinds = _TYPE.findall(text)
    if (
        len(kinds) != 1
        or "# ndims:" in text
        or not re.fullmatch("(sparse )?(bool )?matrix", kinds[0])
    ):
        raise InputError(
            f"{origin}: Octave's text format is read only for one real matrix; "
            "save the file with the option -v7"
        )
    return bool(kinds[0].startswith("sparse"))


def read_sparse(text: str, origin: str, keys: FileKeys) -> Edges:
    if not (sizes := _SPARSE.search(text)):
        raise InputError(f"{origin}: the sizes of the sparse matrix are missing")
    count, nodes, columns = map(int, sizes.groups())
    check_size(origin, nodes, count)
    if nodes != columns:
        raise InputError(f"{origin}: an adjacency matrix is square, not {nodes} by {columns}")
    table = Rows(text, origin, keys.changed(delimiter=" ", comments=True)).table(0, header=False)
    if (len(table), len(table.columns)) != (count, 3):
        raise InputError(
            f"{origin}: {count:,} entries of three numbers should follow; is the file cut short?"
        )
    return coordinates(table, nodes, False, keys)
