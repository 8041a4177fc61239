"""The graph that a PyG module is shown: the whole one for each sample, or one node's star."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.models.local.place import Place
from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import InputError

# From senders and receivers to the attributes of the edges between them.
Attributes = Callable[[Ints, Ints], Tensor]


class EdgeSet(NamedTuple):
    """As PyG names them, self-loops included."""

    edge_index: Tensor
    edge_weight: Tensor
    edge_attr: Tensor | None


@dataclass(frozen=True, eq=False)
class Whole:
    """A copy of the graph for each sample."""

    place: Place
    attributes: Attributes | None

    @cached_property
    def _edges(self) -> EdgeSet:
        place, loops = self.place, np.flatnonzero(self.place.diagonal)
        ends = np.concatenate([[place.senders, place.receivers], [loops, loops]], axis=1)
        weights = torch.tensor(np.concatenate([place.weights, place.diagonal[loops]]))
        return EdgeSet(torch.tensor(ends), weights, self.attributes and self.attributes(*ends))

    @cached_property
    def is_weighted(self) -> bool:
        return bool((self._edges.edge_weight != 1).any())

    def edges(self, samples: int) -> EdgeSet:
        ends, weights, attr = self._edges
        offsets = torch.arange(samples)[:, None] * len(self.place.diagonal)
        many = None if attr is None else torch.cat([attr] * samples)
        return EdgeSet((ends[:, None] + offsets).flatten(1), weights.repeat(samples), many)

    def rows(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1)

    def own(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (-1, len(self.place.diagonal)))

    def links(self, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Which edges are computed here, and each one's link among all samples', or else -1."""
        nodes, place = len(self.place.diagonal), self.place
        codes = torch.tensor(np.append(place.receivers * nodes + place.senders, nodes**2))
        wanted = targets % nodes * nodes + sources % nodes
        found, loops = torch.searchsorted(codes, wanted), sources == targets
        _check_linked(loops | ((codes[found] == wanted) & (sources // nodes == targets // nodes)))
        links = (targets // nodes * len(place.weights) + found).where(~loops, -1)
        return torch.ones_like(loops), links

    def blanked(self, rows: Tensor, dim: int) -> Tensor:
        return rows

    def star(self, node: int) -> "Star":
        """Each neighbor keeps its other edges, which lead to the ghost.

        Without those, a layer that normalizes by degree would be silently wrong.
        """
        (senders, receivers), (by_sender, by_receiver) = (
            self._edges.edge_index.numpy(),
            self._incident,
        )
        members = [node, *self.place.senders[self.place.links_into(node)].tolist()]
        row_of, ghost = {member: row for row, member in enumerate(members)}, len(members)
        edges = [(row_of[senders[e]], 0, e) for e in by_receiver[node]]
        edges += [
            (0, row_of.get(receivers[e], ghost), e) for e in by_sender[node] if receivers[e] != node
        ]
        for row, member in enumerate(members[1:], 1):
            others = (e for e in by_receiver[member] if senders[e] != node)
            edges += [(row if senders[e] == member else ghost, row, e) for e in others]
            edges += [
                (row, ghost, e) for e in by_sender[member] if receivers[e] not in (node, member)
            ]
        table, (_, weights, attr) = torch.tensor(edges, dtype=torch.long).view(-1, 3).T, self._edges
        if attr is not None:  # it knows only those of the edges into it
            attr = attr[table[2]]
            attr[table[1] != 0] = torch.nan if attr.is_floating_point() else 0
        return Star(ghost + 1, EdgeSet(table[:2].contiguous(), weights[table[2]], attr))

    @cached_property
    def _incident(self) -> list[list[list[int]]]:
        """For each node, the edges from it; and those into it."""
        lists: list[list[list[int]]] = [[[] for _ in self.place.diagonal] for _ in range(2)]
        for by_node, ends in zip(lists, self._edges.edge_index.tolist(), strict=True):
            for edge, node in enumerate(ends):
                by_node[node].append(edge)
        return lists


@dataclass(frozen=True, eq=False)
class Star:
    """Row 0 is the node, then come its in-neighbors and a ghost. All but the first are NaN."""

    size: int
    _edges: EdgeSet

    def edges(self, samples: int) -> EdgeSet:
        return EdgeSet(*(None if part is None else part.clone() for part in self._edges))  # type: ignore[arg-type]

    def rows(self, x: Tensor) -> Tensor:
        return torch.cat([x[0], x.new_full((self.size - 1, x.shape[2]), torch.nan)])

    def own(self, rows: Tensor) -> Tensor:
        return rows[None, :1]

    def links(self, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        _check_linked((targets != 0) | (sources < self.size - 1))
        return targets == 0, sources - 1

    def blanked(self, rows: Tensor, dim: int) -> Tensor:
        if not rows.is_floating_point():
            return rows
        return rows.index_fill(dim, torch.arange(1, rows.shape[dim]), torch.nan)


def _check_linked(is_fine: Tensor) -> None:
    if not is_fine.all():
        raise InputError("it passes messages between nodes that have no link in that direction")
