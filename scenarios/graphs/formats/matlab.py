"""MATLAB files of versions 5 to 7. Nodes count from 1, as they do in MATLAB."""

import io
import math
import re
import subprocess
import sys
import warnings
import zlib
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.sparse import issparse

from aggsim.scenarios.files.text import MAX_BYTES
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats.variables import (
    BESIDE,
    check_indices,
    could_be_graph,
    variable_edges,
)
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.scenarios.graphs.limits import MAX_NODES, check_size
from aggsim.simulator.base.errors import InputError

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
    """By name, with None for those that are left unread."""
    variables: dict[str, Any] = {}
    elements, stream = [], cast(Any, io.BytesIO(data))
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
    """By the names that MATLAB gives them: SuiteSparse's Problem.A, or graphs{2}.W."""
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
    room, checksummed = MAX_BYTES, True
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
