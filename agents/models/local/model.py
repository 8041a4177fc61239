"""The interface of a model that is written round by round."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor, nn

from aggsim.agents.models.local.neighborhood import Neighborhood
from aggsim.agents.models.local.place import Place


class Model(nn.Module, ABC):
    """A GNN as a formula. The same code runs on one node, and on all at once for training.

    Annotated class attributes are parameters, which a scenario sets and validates.
    """

    # Oddly named, so that they stay clear of a subclass's own state.
    _aggsim_place: Place
    _aggsim_own: dict[str, str]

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

    def _aggsim_part(self, node: int) -> Self:
        """What one node holds."""
        if not self._aggsim_own:
            return self
        rows = {"node": slice(node, node + 1), "link": self._aggsim_place.links_into(node)}
        part = copy.copy(self)
        part._parameters = self._parameters | {
            name: nn.Parameter(self.get_parameter(name)[rows[kind]], requires_grad=False)
            for name, kind in self._aggsim_own.items()
        }
        return part
