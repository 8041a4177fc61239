"""The graph that a PyG module is shown: the whole one for each sample, or one node's star."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from aggsim.agents.messages import InLinks
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError

Named = dict[str, Tensor]


class Attributes(Protocol):
    """What a PyG `Data` has beside `x` and its links."""

    # Whether it has edge weights, even if all of them are 1.
    is_weighted: bool
    # Its `edge_index` and weights, in its own order. None if the graph has other nodes.
    edges: tuple[Ints, Floats] | None

    def of(self, senders: Ints, receivers: Ints) -> tuple[Named, Named]:
        """The Data's other tensors: those for these edges, and those for the nodes."""


class Shown(NamedTuple):
    """All that a module gets but x, under PyG's names. Self-loops are edges too."""

    edge_index: Tensor
    by_edge: Named
    by_node: Named


@dataclass(frozen=True, eq=False)
class Whole:
    """The whole graph as a module sees it in a batch: one disjoint copy for each sample."""

    graph: InLinks
    attributes: Attributes | None

    @cached_property
    def one(self) -> Shown:
        graph, loops = self.graph, np.flatnonzero(self.graph.diagonal)
        ends = np.concatenate([[graph.senders, graph.receivers], [loops, loops]], axis=1)
        return self._on(ends, np.concatenate([graph.weights, graph.diagonal[loops]]))

    def _on(self, ends: Ints, weights: Floats) -> Shown:
        by_edge, by_node = self.attributes.of(*ends) if self.attributes else ({}, {})
        return Shown(torch.tensor(ends), by_edge | {"edge_weight": torch.tensor(weights)}, by_node)

    @cached_property
    def is_weighted(self) -> bool:
        if self.attributes is not None and self.attributes.is_weighted:
            return True
        return bool((self.one.by_edge["edge_weight"] != 1).any())

    def shown(self, samples: int) -> Shown:
        offsets = torch.arange(samples)[:, None] * len(self.graph.diagonal)
        return _repeated(self.one, (self.one.edge_index[:, None] + offsets).flatten(1), samples)

    def rows(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1)

    def own(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (-1, len(self.graph.diagonal)))

    def links(self, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Which edges are computed here, and each one's index among all samples' links.

        A self-loop has the index -1.
        """
        nodes, graph = len(self.graph.diagonal), self.graph
        codes = torch.tensor(np.append(graph.receivers * nodes + graph.senders, nodes**2))
        wanted = targets % nodes * nodes + sources % nodes
        found, loops = torch.searchsorted(codes, wanted), sources == targets
        _check_linked(loops | ((codes[found] == wanted) & (sources // nodes == targets // nodes)))
        links = (targets // nodes * len(graph.weights) + found).where(~loops, -1)
        return torch.ones_like(loops), links

    def on_edges(self, link_signals: Tensor, edge_index: Tensor) -> Tensor:
        """A transport's link signals, rearranged into a row for each of these edges."""
        count, nodes = len(self.graph.weights), len(self.graph.diagonal)
        between, loops = link_signals[:, :count].flatten(0, 1), link_signals[:, -nodes:]
        links = self.links(edge_index[0], edge_index[1])[1]
        table = torch.cat([between, loops.flatten(0, 1)])
        return table[links.where(links >= 0, len(between) + edge_index[1])]

    def blanked(self, rows: Tensor, dim: int) -> Tensor:
        return rows

    def star(self, node: int) -> "OwnStar":
        """One node's star: the node, its in-neighbors, and a ghost that stands for all other nodes.

        Each neighbor keeps its other edges, which lead to the ghost. Without those, a layer that
        normalizes by degree would be silently wrong.
        """
        senders, receivers = self.one.edge_index.numpy()
        by_sender, by_receiver = self._incident
        members = [node, *self.graph.senders[self.graph.into(node)].tolist()]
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
        table = torch.tensor(edges, dtype=torch.long).view(-1, 3).T
        by_edge = {name: values[table[2]] for name, values in self.one.by_edge.items()}
        by_node = {name: values[[node] * (ghost + 1)] for name, values in self.one.by_node.items()}
        for values in by_edge.values():  # one number for each edge may be what makes up a degree
            if values.is_floating_point() and values.numel() > len(values):
                values[(table[:2] != 0).all(dim=0)] = torch.nan
        for values in by_node.values():
            values[1:] = torch.nan if values.is_floating_point() else 0
        return OwnStar(ghost + 1, Shown(table[:2].contiguous(), by_edge, by_node))

    @cached_property
    def _incident(self) -> list[list[list[int]]]:
        """For each node, the edges from it; and those into it."""
        lists: list[list[list[int]]] = [[[] for _ in self.graph.diagonal] for _ in range(2)]
        for by_node, ends in zip(lists, self.one.edge_index.tolist(), strict=True):
            for edge, node in enumerate(ends):
                by_node[node].append(edge)
        return lists


class AsGiven(Whole):
    """The graph of one sample, as the user would pass it to the module."""

    @cached_property
    def as_given(self) -> Shown:
        """The Data's own edges in their own order, unless the scenario has changed the graph."""
        if self.attributes is None or self.attributes.edges is None:
            return self.one
        (senders, receivers), weights = self.attributes.edges
        shift = self.graph.shift
        is_changed = (shift - csr_array((weights, (receivers, senders)), shift.shape)).nnz
        return self.one if is_changed else self._on(*self.attributes.edges)

    def shown(self, samples: int) -> Shown:
        return _repeated(self.as_given, self.as_given.edge_index.clone(), 1)


@dataclass(frozen=True, eq=False)
class OwnStar:
    """One node's graph: itself in row 0, then its in-neighbors and a ghost, which are NaN."""

    size: int
    one: Shown

    def shown(self, samples: int) -> Shown:
        return _repeated(self.one, self.one.edge_index.clone(), 1)

    def rows(self, x: Tensor) -> Tensor:
        return torch.cat([x[0], x.new_full((self.size - 1, x.shape[2]), torch.nan)])

    def own(self, rows: Tensor) -> Tensor:
        return rows[None, :1]

    def links(self, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        _check_linked((targets != 0) | (sources < self.size - 1))
        return targets == 0, sources - 1

    def on_edges(self, link_signals: Tensor, edge_index: Tensor) -> Tensor:
        """A row of link signals for each edge, which is NaN unless the edge leads into this node.

        In `link_signals`, the self-loop's row comes last.
        """
        is_own, links = self.links(edge_index[0], edge_index[1])
        return link_signals[0, links.where(is_own, 0)].where(is_own[:, None], torch.nan)

    def blanked(self, rows: Tensor, dim: int) -> Tensor:
        """The rows with NaN for every node but this one."""
        if not rows.is_floating_point():
            return rows
        return rows.index_fill(dim, torch.arange(1, rows.shape[dim]), torch.nan)


@dataclass(frozen=True, eq=False)
class Told(Whole):
    """The graph for an exported node, which has only its own star."""

    own_star: OwnStar
    has_weights: bool

    @cached_property
    def is_weighted(self) -> bool:
        return self.has_weights

    def star(self, node: int) -> OwnStar:
        return self.own_star


def apart(star: Mapping[str, Tensor]) -> tuple[Named, Named]:
    """An exported star's tensors by edge, and those by node."""
    by_edge, by_node = (
        {name.removeprefix(kind): t for name, t in star.items() if name.startswith(kind)}
        for kind in ("by_edge.", "by_node.")
    )
    return by_edge, by_node


def _repeated(one: Shown, edge_index: Tensor, samples: int) -> Shown:
    """The graph's tensors, repeated for each sample. They are new, so a module may change them."""
    by_edge, by_node = (
        {name: torch.cat([values] * samples) for name, values in named.items()} for named in one[1:]
    )
    return Shown(edge_index, by_edge, by_node)


def _check_linked(is_fine: Tensor) -> None:
    if not is_fine.all():
        raise InputError(
            "it passes messages between nodes that have no link that way; are the edges flipped?"
        )
