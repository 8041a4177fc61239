"""Where a local model runs: on the whole graph, or on one node."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from aggsim.agents.setup.weights import LinkWeights
from aggsim.simulator.base.arrays import Floats, Ints, Sparse


@dataclass(frozen=True, eq=False)
class Place:
    """Link k brings row `senders[k]` of what was sent to node `receivers[k]`. They are in order."""

    senders: Ints
    receivers: Ints
    # The entries of S: by link, and by node.
    weights: Floats
    diagonal: Floats
    is_whole: bool

    @classmethod
    def whole(cls, weights: LinkWeights) -> "Place":
        topology = weights.topology
        return cls(topology.senders, topology.receivers, weights.by_link, weights.own, True)

    def of_node(self, node: int) -> "Place":
        weights = self.weights[self.links_into(node)]
        count = len(weights)
        own = self.diagonal[node : node + 1]
        return Place(np.arange(count), np.zeros(count, np.int64), weights, own, False)

    def links_into(self, node: int) -> slice:
        return slice(*self.starts[node : node + 2].tolist())

    @cached_property
    def starts(self) -> Ints:
        return np.searchsorted(self.receivers, np.arange(len(self.diagonal) + 1))

    @cached_property
    def by_degree(self) -> list[tuple[Tensor, Tensor]]:
        """Groups of nodes, each with a table [nodes, degree] of their links that -1 fills up.

        A group's degrees are within a factor of two, so a hub does not widen every node's row.
        """
        degrees, groups = np.diff(self.starts), []
        octaves = np.frexp(degrees)[1]
        for octave in np.unique(octaves):
            nodes = np.flatnonzero(octaves == octave)
            ranks = np.arange(degrees[nodes].max())
            links = np.where(ranks < degrees[nodes, None], self.starts[nodes, None] + ranks, -1)
            groups.append((torch.tensor(nodes), torch.tensor(links)))
        return groups

    @cached_property
    def ends(self) -> tuple[Tensor, Tensor]:
        return torch.tensor(self.senders), torch.tensor(self.receivers)

    @cached_property
    def matrix(self) -> Sparse:
        """S without its diagonal, for the whole graph."""
        shape = len(self.diagonal), len(self.diagonal)
        return csr_array((self.weights, self.senders, self.starts), shape)
