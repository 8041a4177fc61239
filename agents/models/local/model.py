"""The interface of a model that is written round by round."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from aggsim.agents.models.local.neighborhood import Neighborhood
from aggsim.agents.models.local.place import Place
from aggsim.simulator.base.errors import InputError

M = TypeVar("M", bound=nn.Module)


class Model(nn.Module, ABC):
    """A GNN as a formula. The same code runs on one node, and on all at once for training.

    Annotated class attributes are parameters, which a scenario sets and validates.
    """

    # Oddly named, so that they stay clear of a subclass's own state.
    _aggsim_place: Place
    _aggsim_own: dict[str, str]
    # The values of its attributes, and its layers', as `build` left them.
    _aggsim_built: list[object]

    @abstractmethod
    def build(self, features: int, outputs: int) -> None:
        """Make the layers and weights."""

    @abstractmethod
    async def run(self, fabric: Neighborhood, x: Tensor) -> Tensor:
        """From [samples, nodes, features] to [samples, nodes, outputs].

        Other nodes' rows must be reached through `fabric` alone, in the same rounds every time.
        """

    def add_node_weights(self, name: str, *shape: int) -> None:
        """A parameter [nodes, *shape] of zeros. A node holds only its own row."""
        self._add(name, "node", len(self._aggsim_place.diagonal), shape)

    def add_link_weights(self, name: str, *shape: int) -> None:
        """A parameter [links, *shape] of zeros, in the order of the rows of `gather`."""
        self._add(name, "link", len(self._aggsim_place.weights), shape)

    def _add(self, name: str, kind: str, count: int, shape: tuple[int, ...]) -> None:
        self._aggsim_own[name] = kind
        self.register_parameter(name, nn.Parameter(torch.zeros(count, *shape)))

    def _aggsim_build(self, place: Place, features: int, outputs: int) -> None:
        self._aggsim_place, self._aggsim_own = place, {}
        self.build(features, outputs)
        self._aggsim_built = _attributes(self)

    def _aggsim_copy(self) -> Self:
        """A copy with the same parameters, and with attributes and buffers of its own.

        What earlier runs left on it can be as large as the graph. That is not copied, as the next
        run replaces it.
        """
        built = {*map(id, self._aggsim_built)}
        left = [value for value in _attributes(self) if id(value) not in built]
        return deep_copy(self, [*self.parameters(), self._aggsim_place, *left])

    def _aggsim_plain(self) -> Self:
        """A copy that runs as the user wrote it."""
        return self._aggsim_copy()

    def _aggsim_on(self, node: int) -> Self:
        """What one node runs. Whatever it keeps on `self` is its own."""
        return self._aggsim_part(node)._aggsim_copy()

    def _aggsim_part(self, node: int) -> Self:
        """A view of what one node holds."""
        if not self._aggsim_own:
            return self
        rows = {"node": slice(node, node + 1), "link": self._aggsim_place.links_into(node)}
        part = copy.copy(self)
        part._parameters = self._parameters | {
            name: nn.Parameter(self.get_parameter(name)[rows[kind]], requires_grad=False)
            for name, kind in self._aggsim_own.items()
        }
        return part


def _attributes(module: nn.Module) -> list[object]:
    return [value for layer in module.modules() for value in vars(layer).values()]


class _Detaching(TorchFunctionMode):
    """Lets `deepcopy` take a tensor that a forward pass left behind in an autograd graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def deep_copy(module: M, shared: Iterable[object] = ()) -> M:
    """A copy of all but the `shared` objects."""
    try:
        with _Detaching():
            return copy.deepcopy(module, {id(value): value for value in shared})
    except (TypeError, RuntimeError) as error:
        raise InputError(f"model: each node needs a copy of it, which fails: {error}") from None
