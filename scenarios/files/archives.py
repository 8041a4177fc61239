"""Arrays from outside: tensors, and NumPy's files, read without pickle and with sizes checked."""

import io
import math
import warnings
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeAlias

from numpy.lib import format as npy
from numpy.typing import NDArray
from scipy.sparse import coo_array

from aggsim.scenarios.files.text import MAX_BYTES
from aggsim.simulator.base.errors import InputError

AnyArray: TypeAlias = NDArray[Any]

_DAMAGE = (
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def is_numpy(data: bytes) -> bool:
    """Whether this is a .npy or .npz file. A spreadsheet is a zip too, but of other members."""
    first_member = data[30 : 30 + int.from_bytes(data[26:28], "little")]
    return data.startswith(b"\x93NUMPY") or (data[:2] == b"PK" and first_member.endswith(b".npy"))


def read_arrays(data: bytes, path: Path) -> dict[str, AnyArray]:
    """The arrays by name. The single array of a .npy file is called "array"."""
    try:
        if not data.startswith(b"PK"):
            return {"array": _array(data, str(path))}
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(
                    f"{path}: the content is larger than the limit of {MAX_BYTES >> 20} MiB"
                )
            return {
                name[:-4]: _array(archive.read(name), f"{path}, array {name[:-4]!r}")
                for name in archive.namelist()
                if name.endswith(".npy")
            }
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path}: the NumPy file is cut short or damaged ({error})") from None


def _array(data: bytes, place: str) -> AnyArray:
    stream = io.BytesIO(data)
    old = npy.read_magic(stream) == (1, 0)
    # NumPy warns of headers that Python 2 wrote, and reads them rightly.
    with warnings.catch_warnings(action="ignore"):
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        raise InputError(
            f"{place}: it holds Python objects, which are unsafe to load; save numbers or text "
            "(array.astype(str)), and a sparse matrix with scipy.sparse.save_npz"
        )
    if math.prod(shape) * max(dtype.itemsize, 1) > len(data) - stream.tell():
        raise InputError(
            f"{place}: the header declares the shape {shape}, but only "
            f"{len(data) - stream.tell():,} bytes follow; is the file cut short?"
        )
    with warnings.catch_warnings(action="ignore"):
        return npy.read_array(io.BytesIO(data), allow_pickle=False)


def plain(source: Any, origin: str, keep_sparse: bool = False) -> Any:
    """Torch tensors of any layout, type and device as NumPy and SciPy arrays.

    Anything but a tensor is left as it is. It goes by attributes, so torch is not imported.
    """
    if not hasattr(source, "detach"):
        return source
    try:
        tensor = source.detach().cpu()
        if (
            keep_sparse
            and "sparse" in str(tensor.layout)
            and tensor.sparse_dim() == tensor.ndim == 2
        ):
            entries = tensor.to_sparse_coo().coalesce()
            places = tuple(entries.indices().numpy())
            return coo_array((plain(entries.values(), origin), places), tuple(tensor.shape))
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)
    except (RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{origin}: the tensor's values cannot be read ({cause})") from None
