"""The interface of a model that is written round by round."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from aggsim.agents.models.local.copying import attributes, deep_copy, tensors_in
from aggsim.agents.models.local.neighborhood import Neighborhood
from aggsim.agents.models.local.place import Place


class Model(nn.Module, ABC):
    """A GNN as a formula. The same code runs on one node, and on all at once for training.

    Annotated class attributes are parameters, which a scenario sets and validates.
    """

    # Oddly named, so that they stay clear of a subclass's own state.
    _aggsim_place: Place
    _aggsim_own: dict[str, str]
    # The values of its attributes and its layers', and all their tensors, as `build` left them.
    _aggsim_built: Mapping[int, object]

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
        self._aggsim_built = {id(v): v for v in (*attributes(self), *tensors_in(self))}

    def _aggsim_copy(self) -> Self:
        """A copy with the same parameters, and with attributes and buffers of its own.

        What earlier runs left on it can be as large as the graph. Of that only lists and the like
        are copied, as the next run replaces the rest.
        """
        built, buffers = self._aggsim_built, {*map(id, self.buffers())}
        left = (value for value in attributes(self) if id(value) not in built)
        shared = [value for value in left if not isinstance(value, list | dict | set)]
        shared += [*self.parameters(), self._aggsim_place, built]
        return deep_copy(self, shared, lambda tensor: id(tensor) in built or id(tensor) in buffers)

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
