"""What a recurrent PyG module carries from tick to tick: in its arguments, or on `self`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from aggsim.simulator.base.errors import InputError

# An optional argument of `forward` is taken for a state if it is named like one.
STATE_NAME = re.compile(r"(?i)[hc]x?(_\w*|\d)?|.*(state|hidden|memory|prev).*")


class Attribute(NamedTuple):
    """An attribute of one of a module's layers."""

    layer: str
    name: str

    def of(self, module: nn.Module) -> Any:
        return getattr(module.get_submodule(self.layer), self.name, None)

    def set(self, module: nn.Module, value: Any) -> None:
        setattr(module.get_submodule(self.layer), self.name, value)


@dataclass(frozen=True)
class _Slot:
    """One tensor of a state: the axis that goes by node, and the shape of one node's part."""

    axis: int
    shape: torch.Size


@dataclass(frozen=True)
class State:
    """Where a module's state is. A node remembers it as one row of numbers."""

    arguments: Sequence[str] = ()
    attributes: Sequence[Attribute] = ()
    # Nested like the values of those, with a `_Slot` for each tensor.
    layout: Any = ()

    def __bool__(self) -> bool:
        return bool(self.arguments or self.attributes)

    @classmethod
    def of(cls, passed: dict[str, Any], kept: dict[Attribute, Any], nodes: int) -> "State":
        """The layout of the state that one call of `forward` has returned, or `kept` on self."""
        for name, value in passed.items():
            if not _is_by_node(value, nodes):
                raise InputError(
                    f"model: forward takes {name}, which the graph does not have. If that is its "
                    "state, return the new one after the outputs, with a row for each node"
                )

        def slot(tensor: Tensor) -> _Slot:
            axis = tensor.shape.index(nodes)
            return _Slot(axis, tensor.movedim(axis, 0).shape[1:])

        return cls([*passed], [*kept], _mapped(slot, [*passed.values(), *kept.values()]))

    def packed(self, values: list[Any]) -> Tensor:
        """The state's tensors as one row for each node: [rows, width]."""
        if len(_leaves(values)) != len(_leaves(self.layout)):
            raise InputError(
                "model: its state must have the same shape after every tick. For a window of "
                "earlier readings, set task.lags"
            )
        pairs = zip(_leaves(values), _leaves(self.layout), strict=True)
        parts = [tensor.movedim(slot.axis, 0) for tensor, slot in pairs]
        return torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)

    def unpacked(self, rows: Tensor) -> list[Any]:
        """The inverse of `packed`. The tensors are new, so a module may change them in place."""
        parts = iter(rows.split([slot.shape.numel() for slot in _leaves(self.layout)], dim=1))
        return _mapped(
            lambda slot: next(parts).reshape(-1, *slot.shape).movedim(0, slot.axis).clone(),
            self.layout,
        )

    def at_first(self, module: nn.Module, rows: Tensor, nodes: int) -> list[Any]:
        """A new node's state: None for an argument, and its rows of what the constructor left."""

        def own(value: Any, slot: Any) -> Any:
            if isinstance(value, tuple | list) and isinstance(slot, tuple | list):
                return type(value)(map(own, value, slot))
            if not isinstance(value, Tensor):
                return value
            value = value.detach().to(torch.get_default_dtype())
            is_by_node = value.ndim == len(slot.shape) + 1 and value.shape[slot.axis] == nodes
            return value.index_select(slot.axis, rows) if is_by_node else value.clone()

        slots = zip(self.attributes, self.layout[len(self.arguments) :], strict=True)
        return [None] * len(self.arguments) + [own(a.of(module), slot) for a, slot in slots]

    @contextmanager
    def put_on(self, module: nn.Module, values: list[Any]) -> Iterator[dict[str, Any]]:
        """Set the state's attributes on the module for a while, and yield its arguments.

        Afterwards the module is as it was, so that nodes can share it.
        """
        before = [attribute.of(module) for attribute in self.attributes]
        for attribute, value in zip(self.attributes, values[len(self.arguments) :], strict=True):
            attribute.set(module, value)
        try:
            yield dict(zip(self.arguments, values, strict=False))
        finally:
            for attribute, value in zip(self.attributes, before, strict=True):
                attribute.set(module, value)


def tensors_on(module: nn.Module, nodes: int) -> dict[Attribute, Any]:
    """Copies of a module's attributes and buffers that have a row for each node."""
    found = {}
    for prefix, layer in module.named_modules():
        for name, value in [*vars(layer).items(), *layer.named_buffers(recurse=False)]:
            if _is_by_node(value, nodes):
                found[Attribute(prefix, name)] = _mapped(torch.clone, value)
    return found


def kept_on_self(
    module: nn.Module, before: dict[Attribute, Any], forward: Callable[[], Any], nodes: int
) -> dict[Attribute, Any]:
    """The attributes that are state: the last forward changed them, and the next reads them.

    One that is only written, such as an embedding that is kept to be looked at, is no state.
    """
    after = tensors_on(module, nodes)
    changed = {a: value for a, value in after.items() if not _equal(value, before.get(a))}

    def is_read(attribute: Attribute) -> bool:
        for other, value in changed.items():
            factor = torch.nan if other == attribute else 1.0
            other.set(module, _mapped(lambda tensor, factor=factor: tensor * factor, value))
        with suppress(RuntimeError, ValueError, AssertionError):  # which NaN may cause
            results = [forward(), *(other.of(module) for other in changed)]
            return any(isinstance(t, Tensor) and t.isnan().any() for t in _leaves(results))
        return True

    return {attribute: value for attribute, value in changed.items() if is_read(attribute)}


def _is_by_node(value: Any, nodes: int) -> bool:
    leaves = _leaves(value)
    return bool(leaves) and all(
        isinstance(t, Tensor) and t.is_floating_point() and nodes in t.shape for t in leaves
    )


def _equal(one: Any, other: Any) -> bool:
    ours, theirs = _leaves(one), _leaves(other)
    return len(ours) == len(theirs) and all(map(torch.equal, ours, theirs))


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for part in value for leaf in _leaves(part)]
    return [] if value is None else [value]


def _mapped(change: Callable[..., Any], value: Any) -> Any:
    if isinstance(value, tuple | list):
        parts = [_mapped(change, part) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    return None if value is None else change(value)
