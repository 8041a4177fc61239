"""Torch tensors of any layout, type and device as NumPy and SciPy arrays."""

from typing import Any

from scipy.sparse import coo_array

from aggsim.simulator.base.errors import InputError


def plain(source: Any, origin: str, keep_sparse: bool = False) -> Any:
    """Anything but a tensor is left as it is. It goes by attributes, so torch is not imported."""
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
