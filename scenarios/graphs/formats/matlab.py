"""MATLAB files of versions 5 to 7. Nodes count from 1, as they do in MATLAB."""

import io
import math
import subprocess
import sys
import warnings
import zlib
from typing import Any

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.sparse import issparse

from aggsim.scenarios.files.text import MAX_BYTES
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats.variables import check_indices, variable_edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.simulator.base.errors import InputError

_HEADER_BYTES = 128
_COMPRESSED = 15
_TRIAL = "import io, sys, scipy.io; scipy.io.loadmat(io.BytesIO(sys.stdin.buffer.read()))"


def read_matlab(data: bytes, origin: str, keys: FileKeys) -> Edges:
    if data.startswith(b"MATLAB 7.3"):
        raise InputError(f"{origin}: MATLAB 7.3 files are not read; save it with the option -v7")
    try:
        variables = _variables(data, origin)
    except InputError:
        raise
    except Exception as error:  # SciPy's reader fails in many ways on a damaged file
        raise InputError(f"{origin}: the MATLAB file is cut short or damaged ({error})") from None
    return variable_edges(variables, origin, keys, first=1)


def _variables(data: bytes, origin: str) -> dict[str, Any]:
    checksummed = _check_elements(data, origin)
    stream: Any = io.BytesIO(data)
    for name, shape, kind in whosmat(stream):
        check_size(f"{origin}, variable {name!r}", max(shape, default=0))
        if kind not in ("sparse", "logical") and math.prod(shape) > MAX_BYTES:
            raise InputError(f"{origin}: the variable {name!r} of shape {shape} is too large")
    if not checksummed:
        # One wrong byte can crash the process that runs SciPy's reader, so another goes first.
        trial = subprocess.run([sys.executable, "-Pc", _TRIAL], input=data, capture_output=True)
        if trial.returncode not in (0, 1):
            raise ValueError("SciPy's reader crashes on it")
    with warnings.catch_warnings(action="ignore"):
        loaded: dict[str, Any] = loadmat(stream, simplify_cells=True)
    variables: dict[str, Any] = {}
    for name, value in loaded.items():
        if isinstance(value, dict):  # a struct, such as SuiteSparse's Problem.A
            variables |= {f"{name}.{field}": part for field, part in value.items()}
        elif not name.startswith("__"):
            variables[name] = value
    for matrix in filter(issparse, variables.values()):
        check_indices(matrix)
    return variables


def _check_elements(data: bytes, origin: str) -> bool:
    """Bound the unpacked size, and say whether a checksum vouches for every variable."""
    words = ">u4" if data[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"MI" else "<u4"
    start, room, checksummed = _HEADER_BYTES, MAX_BYTES, True
    while start + 8 <= len(data):
        kind, length = np.frombuffer(data, words, 2, start).tolist()
        body, start = data[start + 8 : start + 8 + length], start + 8 + length
        if len(body) < length:
            raise EOFError("a variable ends early")
        unpacker = zlib.decompressobj()
        room -= len(unpacker.decompress(body, room + 1)) if kind == _COMPRESSED else length
        checksummed &= unpacker.eof
        if room < 0:
            raise InputError(
                f"{origin}: the content is larger than the limit of {MAX_BYTES >> 20} MiB"
            )
    return checksummed
