"""Torch's operations on tensors that hold symbols, each as blocks of a circuit."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from aggsim.scenarios.export.c.circuit import MAPS, Circuit, is_symbol, numbers_of
from aggsim.simulator.base.arrays import Floats, Mask
from aggsim.simulator.base.errors import InputError

# Beside the views, these only move values or make new ones, and so work on symbols as they are.
_MOVING = {
    *("cat", "stack", "clone", "copy", "repeat", "flip", "roll", "constant_pad_nd", "fill", "zero"),
    *("index", "index_select", "gather", "index_fill", "index_copy", "_unsafe_view"),
    *("unsafe_split", "unsafe_chunk", "lift_fresh", "tril", "triu", "diag_embed"),
}
_SCATTERING = "index_add", "scatter_add", "scatter_reduce"
_LEAVING = Tensor.numpy, Tensor.__array__, Tensor.tolist
_INDEXING = Tensor.__getitem__, Tensor.__setitem__
# A placeholder for the index of a maximum or a median, which a circuit cannot compute.
_NO_PLACE = 2.0**999
_NEUTRAL = {"sum": 0.0, "max": -math.inf, "min": math.inf}


class UntranslatableError(InputError):
    """A model does something that the C generator has no code for."""


def _has(value: object, test: Callable[[Floats], Mask]) -> bool:
    if isinstance(value, list | tuple):
        return any(_has(part, test) for part in value)
    is_double = isinstance(value, Tensor) and value.dtype == torch.float64
    return is_double and bool(test(_array(value)).any())


def _has_symbols(value: object) -> bool:
    return _has(value, is_symbol)


def _array(value: Any) -> Floats:
    return np.asarray(value.detach().numpy() if isinstance(value, Tensor) else value, np.float64)


class Watching(TorchFunctionMode):
    """A torch mode that refuses to let symbols leave torch or serve as indices.

    It sees Python-level calls, before any operation is dispatched.
    """

    _is_reading = False

    def values_of(self, x: Tensor) -> Floats:
        self._is_reading = True
        try:
            return _array(x)
        finally:
            self._is_reading = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__invert__ and args[0].is_floating_point():  # a truth value as a symbol
            return args[0].logical_not()
        if func in _LEAVING and not self._is_reading and _has_symbols(args[0]):
            raise UntranslatableError("it computes outside torch, as in NumPy")
        if func in _INDEXING and _has_symbols(args[1]):
            raise UntranslatableError("it indexes by a value; use where or masked_fill for a mask")
        return func(*args, **kwargs or {})


class Tracing(TorchDispatchMode):
    """A torch mode in which arithmetic on symbols builds a circuit. `on_x` translates ATen's x."""

    def __init__(self, circuit: Circuit) -> None:
        super().__init__()
        self._circuit = circuit
        # While a PyG layer aggregates: by edge, whether its message is present.
        self._guards: Tensor | None = None

    @contextmanager
    def guarding(self, guards: Tensor) -> Iterator[None]:
        """Make each scatter in the block skip the edges whose guard is 0.

        A trace has every edge, so a missing message can only be left out at run time.
        """
        self._guards = guards if len(guards) else None
        try:
            yield
        finally:
            self._guards = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        full_name = func.overloadpacket.__name__
        name = full_name.removesuffix("_")
        if name in ("empty", "empty_like", "new_empty"):  # whose memory may hold old symbols
            return func(*args, **kwargs).zero_()
        is_guarded = self._guards is not None and name in _SCATTERING  # as counting edges is
        is_moving = func.is_view or name in _MOVING or name.endswith("_like") or name[:4] == "new_"
        is_moving |= name == "index_put" and not any(args[3:4])
        is_moving |= name == "equal" and args[0] is args[1]  # a test for the NaN of other nodes
        if not func.is_view and _has(args, lambda values: values == _NO_PLACE):
            raise UntranslatableError("it goes by where a maximum, minimum or median lies")
        # With no neighbors, a condition on the messages has no symbols and is a float all the same.
        is_guarded |= name == "where" and args[0].is_floating_point()
        if is_moving or not (is_guarded or _has_symbols([args, [*kwargs.values()]])):
            return func(*args, **kwargs)
        if name == "_local_scalar_dense":
            raise UntranslatableError("its Python code branches on a value, or takes one by item()")
        try:
            result = getattr(self, f"on_{name.removeprefix('_')}")(*args, **kwargs)
        except (AttributeError, TypeError, NotImplementedError):
            raise UntranslatableError(f"it uses the operation {func}") from None
        if name == full_name:
            return result
        if args[0].dtype != torch.float64:
            raise UntranslatableError(f"it uses the operation {func} on {args[0].dtype}")
        return args[0].copy_(result)

    def _map(self, operation: str, *operands: Any) -> Tensor:
        return torch.from_numpy(self._circuit.compute(operation, *map(_array, operands)))

    def _fold(self, operation: str, x: Tensor, dims: Any, keepdim: bool = False) -> Tensor:
        dims = [dims] if isinstance(dims, int) else [*(dims or range(x.ndim))]
        dims = sorted(dim % x.ndim for dim in dims)
        rows = x.movedim(dims, [*range(-len(dims), 0)]).flatten(-len(dims))
        folded = self._map(operation, _NEUTRAL.get(operation, 0.0), rows)
        kept = [1 if dim in dims else length for dim, length in enumerate(x.shape)]
        return folded.reshape(kept) if keepdim else folded

    # Single values.

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        """The method for an operation that a circuit knows under ATen's own name."""
        if name.removeprefix("on_") not in MAPS:
            raise AttributeError(name)
        return partial(self._map, name.removeprefix("on_"))

    def on_add(self, x: Any, y: Any, alpha: float = 1) -> Tensor:
        return self._map("add", x, y if alpha == 1 else self._map("mul", y, alpha))

    def on_sub(self, x: Any, y: Any, alpha: float = 1) -> Tensor:
        return self._map("sub", x, y if alpha == 1 else self._map("mul", y, alpha))

    def on_rsub(self, x: Any, y: Any, alpha: float = 1) -> Tensor:
        return self.on_sub(y, x, alpha)

    def on_div(self, x: Any, y: Any) -> Tensor:
        return self._map("div", x, y)

    def on_neg(self, x: Tensor) -> Tensor:
        return self.on_sub(0, x)

    def on_reciprocal(self, x: Tensor) -> Tensor:
        return self.on_div(1, x)

    def on_rsqrt(self, x: Tensor) -> Tensor:
        return self.on_div(1, self.on_sqrt(x))

    def on_log1p(self, x: Tensor) -> Tensor:
        return self.on_log(self.on_add(x, 1))

    def on_pow(self, x: Tensor, exponent: Any) -> Tensor:
        if isinstance(exponent, Tensor) or (2 * exponent) % 1 or abs(exponent) > 8:
            raise NotImplementedError
        factors = [x] * int(abs(exponent)) + ([self.on_sqrt(x)] if exponent % 1 else [])
        power = reduce(self.on_mul, factors) if factors else torch.ones_like(x)
        return power.clone() if exponent >= 0 else self.on_div(1, power)

    def on_addcmul(self, x: Tensor, y: Tensor, z: Tensor, value: float = 1) -> Tensor:
        return self.on_add(x, self.on_mul(y, z), value)

    def on_clamp(self, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
        x = x if low is None else self.on_maximum(x, low)
        return x if high is None else self.on_minimum(x, high)

    on_clamp_min = on_clamp

    def on_clamp_max(self, x: Tensor, high: Any) -> Tensor:
        return self.on_minimum(x, high)

    def on_to_copy(self, x: Tensor, dtype: torch.dtype = torch.float64, **how: object) -> Tensor:
        if dtype == torch.bool:
            return self.on_ne(x, 0)
        if not dtype.is_floating_point:
            raise NotImplementedError
        return x.clone()

    # Truth values.

    def on_lt(self, x: Any, y: Any) -> Tensor:
        return self.on_gt(y, x)

    def on_le(self, x: Any, y: Any) -> Tensor:
        return self.on_ge(y, x)

    def on_ne(self, x: Any, y: Any) -> Tensor:
        return self.on_logical_not(self.on_eq(x, y))

    def on_isnan(self, x: Tensor) -> Tensor:
        return self.on_ne(x, x)

    def on_nan_to_num(
        self, x: Tensor, nan: Any = None, high: Any = None, low: Any = None
    ) -> Tensor:
        most = float(np.finfo(np.float32).max)
        x = self.on_where(self.on_eq(x, math.inf), most if high is None else high, x)
        x = self.on_where(self.on_eq(x, -math.inf), -most if low is None else low, x)
        return self.on_where(self.on_eq(x, x), x, nan or 0)

    def on_logical_not(self, x: Tensor) -> Tensor:
        return self.on_eq(x, 0)

    def on_bitwise_and(self, x: Any, y: Any) -> Tensor:
        return self.on_minimum(x, y)

    def on_bitwise_or(self, x: Any, y: Any) -> Tensor:
        return self.on_maximum(x, y)

    def on_where(self, condition: Tensor, x: Any, y: Any) -> Tensor:
        if _has_symbols(condition):
            return self._map("where", condition, x, y)
        return torch.from_numpy(np.where(_array(condition), _array(x), _array(y)))

    def on_masked_fill(self, x: Tensor, mask: Tensor, value: Any) -> Tensor:
        return self.on_where(mask, value, x)

    # Activations and normalizing.

    def on_relu(self, x: Tensor) -> Tensor:
        return self.on_maximum(x, 0)

    def on_hardtanh(self, x: Tensor, low: float = -1, high: float = 1) -> Tensor:
        return self.on_clamp(x, low, high)

    def on_leaky_relu(self, x: Tensor, slope: Any = 0.01) -> Tensor:
        return self.on_where(self.on_gt(x, 0), x, self.on_mul(x, slope))

    on_prelu_kernel = on_leaky_relu

    def on_elu(self, x: Tensor, alpha: float = 1, scale: float = 1, inner: float = 1) -> Tensor:
        below = self.on_mul(self.on_sub(self.on_exp(self.on_mul(x, inner)), 1), alpha)
        return self.on_mul(self.on_where(self.on_gt(x, 0), x, below), scale)

    def on_silu(self, x: Tensor) -> Tensor:
        return self.on_mul(x, self.on_sigmoid(x))

    def on_gelu(self, x: Tensor) -> Tensor:
        return self.on_mul(x, self.on_add(0.5, self.on_erf(self.on_mul(x, 0.5**0.5)), 0.5))

    def on_softplus(self, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
        bend = self.on_log1p(self.on_exp(self.on_mul(self.on_abs(x), -beta)))
        return self.on_add(self.on_relu(x), bend, 1 / beta)

    def on_softmax(self, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
        powers = self.on_exp(self.on_sub(x, self.on_amax(x, dim, True)))
        return self.on_div(powers, self.on_sum(powers, dim, True))

    def on_log_softmax(self, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
        x = self.on_sub(x, self.on_amax(x, dim, True))
        return self.on_sub(x, self.on_log(self.on_sum(self.on_exp(x), dim, True)))

    def on_native_batch_norm(self, x: Tensor, *constants: Any) -> tuple[Tensor, ...]:
        weight, bias, mean, variance, is_training, _, epsilon = constants
        if is_training:
            raise NotImplementedError
        scale = (variance + epsilon).rsqrt() * (1 if weight is None else weight)
        shift = (0 if bias is None else bias) - mean * scale
        shape = -1, *[1] * (x.ndim - 2)
        return self.on_addcmul(shift.view(shape), x, scale.view(shape)), mean, variance

    def on_native_layer_norm(
        self, x: Tensor, shape: Sequence[int], weight: Any, bias: Any, epsilon: float
    ) -> tuple[Tensor, ...]:
        dims = range(-len(shape), 0)
        mean = self.on_mean(x, dims, True)
        x = self.on_sub(x, mean)
        scale = self.on_rsqrt(self.on_add(self.on_mean(self.on_mul(x, x), dims, True), epsilon))
        x = self.on_mul(x, scale)
        x = x if weight is None else self.on_mul(x, weight)
        return x if bias is None else self.on_add(x, bias), mean, scale

    # Over axes.

    def on_sum(
        self, x: Tensor, dims: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> Tensor:
        return self._fold("sum", x, dims, keepdim)

    def on_mean(self, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
        sums = self.on_sum(x, dims, keepdim)
        return self.on_div(sums, x.numel() / sums.numel())

    def on_amax(self, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
        return self._fold("max", x, dims, keepdim)

    def on_amin(self, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
        return self._fold("min", x, dims, keepdim)

    def on_max(self, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        return _with_places(self.on_amax(x, dim, keepdim), dim)

    def on_min(self, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        return _with_places(self.on_amin(x, dim, keepdim), dim)

    def on_nanmedian(self, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        return _with_places(self._fold("median", x, dim, keepdim), dim)

    on_median = on_nanmedian

    def on_linalg_vector_norm(
        self, x: Tensor, order: float = 2, dims: Any = None, keepdim: bool = False
    ) -> Tensor:
        if order not in (1, 2):
            raise NotImplementedError
        return self.on_pow(
            self.on_sum(self.on_pow(self.on_abs(x), order), dims, keepdim), 1 / order
        )

    # Products.

    def on_addmm(self, bias: Any, x: Tensor, y: Tensor) -> Tensor:
        rows, columns = self._in_rows(x), self._in_rows(y.mT)
        return self._map("dot", bias, rows[..., :, None, :], columns[..., None, :, :])

    def _in_rows(self, x: Tensor) -> Tensor:
        """`x` with each row's symbols side by side, as a product reads them many times over."""
        values = _array(x)
        rows = values[is_symbol(values).any(axis=-1)]
        return x if (np.diff(numbers_of(rows)) == 1).all() else self._map("copy", x)

    on_baddbmm = on_addmm

    def on_mm(self, x: Tensor, y: Tensor) -> Tensor:
        return self.on_addmm(0, x, y)

    on_bmm = on_mm

    def on_mv(self, x: Tensor, y: Tensor) -> Tensor:
        return self._map("dot", 0, x, y)

    on_dot = on_mv

    def on_convolution(self, x: Tensor, weight: Tensor, bias: Any, *how: Any) -> Tensor:
        """A 1-D convolution. Registers have only one axis, so no other is needed."""
        stride, padding, dilation, is_transposed, _, groups = how
        if x.ndim != 3 or is_transposed or groups != 1:
            raise NotImplementedError
        reach = (weight.shape[2] - 1) * dilation[0] + 1
        windows = functional.pad(x, 2 * padding).unfold(2, reach, stride[0])[..., :: dilation[0]]
        columns = windows.transpose(2, 3).flatten(1, 2)
        return self.on_addmm(0 if bias is None else bias[:, None], weight.flatten(1), columns)

    def on_max_pool2d_with_indices(
        self,
        x: Tensor,
        kernel: list[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        dilation: Sequence[int] = (1,),
        ceil_mode: bool = False,
    ) -> tuple[Tensor, Tensor]:
        if any(padding) or max(dilation) > 1:
            raise NotImplementedError
        pooled = functional.max_pool2d(torch.zeros(x.shape), kernel, [*stride], ceil_mode=ceil_mode)
        for dim, size, step in zip((-2, -1), 2 * kernel, 2 * [*(stride or kernel)], strict=False):
            # A last, shorter window repeats its last value.
            places = step * torch.arange(pooled.shape[dim])[:, None] + torch.arange(size)
            windows = x.movedim(dim, -1)[..., places.clamp(max=x.shape[dim] - 1)]
            x = (self.on_amax(windows, -1) if size > 1 else windows[..., 0]).movedim(-1, dim)
        return _with_places(x, -1)

    # From edges to nodes.

    def on_index_add(self, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        shape = [-1 if axis == dim % x.ndim else 1 for axis in range(x.ndim)]
        return self.on_scatter_add(x, dim, index.view(shape).expand_as(source), source)

    def on_scatter_add(self, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        return self.on_scatter_reduce(x, dim, index, source, "sum")

    def on_scatter_reduce(
        self,
        x: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        how: str,
        include_self: bool = True,
    ) -> Tensor:
        fold = how.removeprefix("a")
        x, index, source = (tensor.movedim(dim, -1) for tensor in (x, index, source))
        result, targets = x.double().clone(), index[(0,) * (index.ndim - 1)]
        if fold not in _NEUTRAL or not torch.equal(index, targets.expand_as(index)):
            raise NotImplementedError
        guards = torch.ones(len(targets), dtype=torch.float64)
        if self._guards is not None:  # any before them are spare ones, for a row of their own
            guards[-len(self._guards) :] = self._guards
        for target in targets.unique().tolist():
            own, first = guards[targets == target], x[..., target]
            values = self.on_where(own, source[..., targets == target], _NEUTRAL[fold])
            total = self._map(fold, first if include_self else _NEUTRAL[fold], values)
            if not include_self:  # it stays as it was if nothing has come
                total = self.on_where(self._map("max", 0, own), total, first)
            result[..., target] = total
        return result.movedim(-1, dim)


def _with_places(values: Tensor, dim: int | None) -> Any:
    places = torch.full(values.shape, _NO_PLACE, dtype=torch.float64)
    return values if dim is None else (values, places)
