"""The base class of every model, built in or a user's."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from aggsim.agents.fabric import Fabric
from aggsim.agents.messages import InLinks
from aggsim.simulator.base.arrays import Mask


class Model(nn.Module, ABC):
    """A GNN: its weights, and its formula. The same code runs on one node, and on all at once.

    Annotated class attributes are parameters, which a scenario sets and validates. A subclass
    writes `build` and `run`. The members with an underscore are for `Wrapped` to use and for the
    PyG adapter to override. They are private so that their names stay free for a user's parameters.
    """

    # For `build`: how many features the messages' `link_signals` have.
    link_features: int

    # The hint in the error, if the model's outputs round by round differ from its own code's.
    _why_it_differs = "docs/local-models.md says what a model must not depend on"
    # By feature, or for all: whether it is an index into a table, which must stay as it is.
    _index_features: Mask | bool = False
    # Whether all of its inputs are better left as they are than standardized.
    _keeps_inputs = False
    _built_on: InLinks
    # By name, whether a parameter has a row for each "node" or each "link".
    _own_rows: dict[str, str]
    # The values of its attributes and its layers', and all their tensors, as `build` left them.
    _as_built: Mapping[int, object]

    @abstractmethod
    def build(self, features: int, outputs: int) -> None:
        """Make the layers and weights."""

    @abstractmethod
    async def run(self, fabric: Fabric, x: Tensor) -> Any:
        """The model's formula, on readings [samples, nodes, features].

        It returns [samples, nodes, outputs], or the sink's answer.

        Other nodes' rows must be reached through `fabric` alone, in the same rounds every time.
        """

    def add_node_weights(self, name: str, *shape: int) -> None:
        """Add a parameter [nodes, *shape] of zeros. A node holds only its own row."""
        self._own_rows[name] = "node"
        self.register_parameter(name, _zeros(len(self._built_on.diagonal), shape))

    def add_link_weights(self, name: str, *shape: int) -> None:
        """Add a parameter [links, *shape] of zeros, in the order of the rows of `gather`."""
        self._own_rows[name] = "link"
        self.register_parameter(name, _zeros(len(self._built_on.weights), shape))

    def _build_on(
        self, links: InLinks, features: int, outputs: int, link_features: int = 0
    ) -> None:
        self._built_on = links
        self._own_rows = {}
        self.link_features = link_features
        self.build(features, outputs)
        self._as_built = {id(v): v for v in (*attributes(self), *tensors_in(self))}

    def _view_for(self, node: int) -> Self:
        """The model as one node holds it: with only its own rows of node and link weights."""
        if not self._own_rows:
            return self
        rows = {"node": slice(node, node + 1), "link": self._built_on.into(node)}
        own = {name: self.get_parameter(name)[rows[kind]] for name, kind in self._own_rows.items()}
        return shallow_copy(self, **{name: nn.Parameter(t, False) for name, t in own.items()})

    def _copy_for(self, node: int) -> Self:
        """A node's view as a copy, so that what `run` keeps on `self` is that node's alone."""
        return self._view_for(node)._fresh_copy()

    def _fresh_copy(self) -> Self:
        """A copy with the same parameters, and with attributes and buffers of its own.

        Attributes that earlier runs have left can be as large as the graph. Of those only lists,
        dicts and sets are copied, as the next run replaces the rest.
        """
        built, buffers = self._as_built, {*map(id, self.buffers())}
        left = (value for value in attributes(self) if id(value) not in built)
        shared = [value for value in left if not isinstance(value, list | dict | set)]
        shared += [*self.parameters(), self._built_on, built]
        return deep_copy(self, shared, lambda tensor: id(tensor) in built or id(tensor) in buffers)

    def _as_written(self) -> Self:
        """A copy that runs the user's code with nothing of aggsim's in between."""
        return self._fresh_copy()


def _zeros(count: int, shape: tuple[int, ...]) -> nn.Parameter:
    return nn.Parameter(torch.zeros(count, *shape))


# Copying a user's module, so that each node, and the central reference, has state of its own.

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
