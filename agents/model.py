"""The base class of every model, built in or a user's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from aggsim.agents.copying import attributes, deep_copy, shallow_copy, tensors_in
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
