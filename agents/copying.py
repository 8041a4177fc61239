"""Copying a user's module, so that each node, and the central reference, has state of its own."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

M = TypeVar("M", bound=nn.Module)


def attributes(module: nn.Module) -> list[object]:
    """Their values, with those of all its layers."""
    return [value for layer in module.modules() for value in vars(layer).values()]


def tensors_in(module: nn.Module) -> list[Tensor]:
    """However deep they lie in its attributes. Parameters are not among them."""
    found: list[Tensor] = []

    def note(tensor: Tensor) -> bool:
        found.append(tensor)
        return False

    deep_copy(module, module.parameters(), note)
    return found


def deep_copy(
    module: M, shared: Iterable[object] = (), is_own: Callable[[Tensor], bool] = lambda _: True
) -> M:
    """A copy of all but the `shared` objects, and the tensors of which `is_own` does not hold.

    An attribute that cannot be copied, such as an open file, is shared too.
    """
    memo: dict[int, Any] = {id(value): value for value in shared}
    with _CopyingTensors(is_own):
        try:
            return _with_closures(module, dict(memo))
        except (TypeError, RuntimeError):
            memo |= {id(v): v for v in attributes(module) if not _can_copy(v, module, memo)}
            return _with_closures(module, memo)


class _CopyingTensors(TorchFunctionMode):
    def __init__(self, is_own: Callable[[Tensor], bool]) -> None:
        super().__init__()
        self._is_own = is_own

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__:
            if not self._is_own(args[0]):
                return args[0]
            if not args[0].is_leaf:  # a forward pass left it behind, in an autograd graph
                return args[0].detach().clone()
        return func(*args, **kwargs or {})


def _can_copy(value: object, module: nn.Module, memo: dict[int, Any]) -> bool:
    try:
        copy.deepcopy(value, memo | {id(layer): layer for layer in module.modules()})
    except (TypeError, RuntimeError):
        return False
    return True


def _with_closures(module: M, memo: dict[int, Any]) -> M:
    """A lambda or a hook that refers to the module is made to refer to the copy."""
    layers, cells = {*map(id, module.modules())}, dict[int, tuple[CellType, object]]()

    def own(cell: CellType) -> CellType:
        with suppress(ValueError):  # as for a cell that is empty
            if id(cell.cell_contents) in layers:
                return cells.setdefault(id(cell), (CellType(), cell.cell_contents))[0]
        return cell

    for old in _closures(module):
        closure = tuple(map(own, old.__closure__ or ()))
        new = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, closure)
        new.__kwdefaults__, memo[id(old)] = old.__kwdefaults__, new
    copied = copy.deepcopy(module, memo)
    for cell, layer in cells.values():
        cell.cell_contents = memo[id(layer)]
    return copied


def _closures(module: nn.Module) -> Iterator[FunctionType]:
    for value in attributes(module):
        inner = value.values() if isinstance(value, dict) else [value]
        for item in value if isinstance(value, list | tuple) else inner:
            if isinstance(item, FunctionType) and item.__closure__:
                yield item
