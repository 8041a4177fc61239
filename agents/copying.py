"""Copying a user's module, so that each node, and the central reference, has state of its own."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

M = TypeVar("M", bound=nn.Module)


def shallow_copy(module: M, /, **members: object) -> M:
    """A copy that shares all with `module`, but for these layers, tensors or plain attributes."""
    twin = copy.copy(module)
    for registry in "_parameters", "_buffers", "_modules":
        vars(twin)[registry] = dict(vars(module)[registry])
    for name, member in members.items():
        setattr(twin, name, member)
    return twin


def attributes(module: nn.Module) -> list[object]:
    """The values of a module's attributes, and of those of all its layers."""
    return [value for layer in module.modules() for value in vars(layer).values()]


def tensors_in(module: nn.Module) -> list[Tensor]:
    """All tensors but the parameters, however deep they lie in a module's attributes."""
    found: list[Tensor] = []

    def note(tensor: Tensor) -> bool:
        found.append(tensor)
        return False

    deep_copy(module, module.parameters(), note)
    return found


def deep_copy(
    module: M, shared: Iterable[object] = (), is_own: Callable[[Tensor], bool] = lambda _: True
) -> M:
    """A deep copy that shares the `shared` objects, and every tensor for which `is_own` is false.

    An attribute that cannot be copied, such as an open file, is shared too.
    """
    memo: dict[int, Any] = {id(value): value for value in shared}
    with _CopyingTensors(is_own):
        try:
            return _copy_with_closures(module, dict(memo))
        except (TypeError, RuntimeError):
            memo |= {id(v): v for v in attributes(module) if not _can_copy(v, module, memo)}
            return _copy_with_closures(module, memo)


class _CopyingTensors(TorchFunctionMode):
    """A mode in which `deepcopy` copies a tensor only if `is_own` holds, and else shares it."""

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


def _copy_with_closures(module: M, memo: dict[int, Any]) -> M:
    """A deep copy in which lambdas and hooks refer to the copied layers, not the originals."""
    layers = {*map(id, module.modules())}
    cells: dict[int, tuple[CellType, object]] = {}

    def own(cell: CellType) -> CellType:
        with suppress(ValueError):  # as for a cell that is empty
            if id(cell.cell_contents) in layers:
                return cells.setdefault(id(cell), (CellType(), cell.cell_contents))[0]
        return cell

    for old in _closures(module):
        closure = tuple(map(own, old.__closure__ or ()))
        new = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, closure)
        new.__kwdefaults__ = old.__kwdefaults__
        memo[id(old)] = new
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
