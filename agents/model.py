"""The base class of every model, built in or a user's."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from aggsim.agents.copying import attributes, deep_copy, tensors_in
from aggsim.agents.fabric import Fabric
from aggsim.agents.messages import InLinks


class Model(nn.Module, ABC):
    """A GNN: its weights, and its formula. The same code runs on one node, and on all at once.

    Annotated class attributes are parameters, which a scenario sets and validates. A subclass
    writes `build` and `run`. The methods after `add_link_weights` are for aggsim to call.
    """

    # Why it cannot run where links change from tick to tick, if it cannot.
    needs_fixed_links: str | None = None

    built_on: InLinks
    # By name, whether a parameter has a row for each "node" or each "link".
    own_rows: dict[str, str]
    # The values of its attributes and its layers', and all their tensors, as `build` left them.
    _as_built: Mapping[int, object]

    @abstractmethod
    def build(self, features: int, outputs: int) -> None:
        """Make the layers and weights."""

    @abstractmethod
    async def run(self, fabric: Fabric, x: Tensor) -> Any:
        """From [samples, nodes, features] to [samples, nodes, outputs], or to the sink's answer.

        Other nodes' rows must be reached through `fabric` alone, in the same rounds every time.
        """

    def add_node_weights(self, name: str, *shape: int) -> None:
        """A parameter [nodes, *shape] of zeros. A node holds only its own row."""
        self.own_rows[name] = "node"
        self.register_parameter(name, _zeros(len(self.built_on.diagonal), shape))

    def add_link_weights(self, name: str, *shape: int) -> None:
        """A parameter [links, *shape] of zeros, in the order of the rows of `gather`."""
        self.own_rows[name] = "link"
        self.needs_fixed_links = "It has a weight for each link"
        self.register_parameter(name, _zeros(len(self.built_on.weights), shape))

    def build_on(self, links: InLinks, features: int, outputs: int) -> None:
        self.built_on, self.own_rows = links, {}
        self.build(features, outputs)
        self._as_built = {id(v): v for v in (*attributes(self), *tensors_in(self))}

    def view_for(self, node: int) -> Self:
        """What one node holds of it."""
        if not self.own_rows:
            return self
        rows = {"node": slice(node, node + 1), "link": self.built_on.into(node)}
        own = {name: self.get_parameter(name)[rows[kind]] for name, kind in self.own_rows.items()}
        return self.with_members(**{name: nn.Parameter(t, False) for name, t in own.items()})

    def copy_for(self, node: int) -> Self:
        """What one node runs. Whatever it keeps on `self` is its own."""
        return self.view_for(node).fresh_copy()

    def fresh_copy(self) -> Self:
        """A copy with the same parameters, and with attributes and buffers of its own.

        What earlier runs left on it can be as large as the graph. Of that only lists and the like
        are copied, as the next run replaces the rest.
        """
        built, buffers = self._as_built, {*map(id, self.buffers())}
        left = (value for value in attributes(self) if id(value) not in built)
        shared = [value for value in left if not isinstance(value, list | dict | set)]
        shared += [*self.parameters(), self.built_on, built]
        return deep_copy(self, shared, lambda tensor: id(tensor) in built or id(tensor) in buffers)

    def as_written(self) -> Self:
        """A copy that runs the user's code with nothing of aggsim's in between."""
        return self.fresh_copy()

    def with_members(self, **members: object) -> Self:
        """A shallow copy in which these layers, tensors or plain attributes are replaced."""
        twin = copy.copy(self)
        for registry in "_parameters", "_buffers", "_modules":
            vars(twin)[registry] = dict(vars(self)[registry])
        for name, member in members.items():
            setattr(twin, name, member)
        return twin


def _zeros(count: int, shape: tuple[int, ...]) -> nn.Parameter:
    return nn.Parameter(torch.zeros(count, *shape))
