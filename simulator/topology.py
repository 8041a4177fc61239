"""Who can talk to whom."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np
from scipy.spatial import KDTree

from aggsim.simulator.base.arrays import LEEWAY, Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError

Label: TypeAlias = int | str


class Wiring:
    """A set of links, sorted by receiver and then by sender.

    `links` holds their numbers in the whole topology, which key their random draws. The links
    into node i are at positions `starts[i]` up to `starts[i + 1]`.
    """

    def __init__(
        self, labels: tuple[Label, ...], senders: Ints, receivers: Ints, links: Ints
    ) -> None:
        self.labels = labels
        self.nodes = len(labels)
        self.senders = senders
        self.receivers = receivers
        self.links = links
        self.starts: Ints = np.searchsorted(receivers, np.arange(self.nodes + 1))

    def only(self, keep: Mask) -> "Wiring":
        return Wiring(self.labels, self.senders[keep], self.receivers[keep], self.links[keep])

    def _listed(self, nodes: Ints) -> list[int]:
        """`nodes` as a list. Equal numbers share an object, for less memory and quick lookups."""
        return [*map(_numbers(self.nodes).__getitem__, nodes.tolist())]

    @cached_property
    def out_degrees(self) -> Ints:
        return np.bincount(self.senders, minlength=self.nodes)

    @cached_property
    def by_sender(self) -> Ints:
        """The positions of the links, sorted by sender and then by receiver."""
        return np.argsort(self.senders, kind="stable")

    @cached_property
    def inward(self) -> list[tuple[list[int], Ints, slice]]:
        """For each node, its senders as a list and as an array, and where their links are."""
        bounds, senders = self.starts.tolist(), self._listed(self.senders)
        spans = map(slice, bounds, bounds[1:])
        return [(senders[span], self.senders[span], span) for span in spans]

    @cached_property
    def in_labels(self) -> list[tuple[Label, ...]]:
        """For each node, the labels of its senders."""
        return [tuple([self.labels[node] for node in senders]) for senders, _, _ in self.inward]

    @cached_property
    def outward(self) -> list[dict[int, int]]:
        """For each node, the link to each of its receivers."""
        table: list[dict[int, int]] = [{} for _ in range(self.nodes)]
        columns = self.senders.tolist(), self._listed(self.receivers), self.links.tolist()
        for sender, receiver, link in zip(*columns, strict=True):
            table[sender][receiver] = link
        return table


@lru_cache(maxsize=1)
def _numbers(nodes: int) -> list[int]:
    return [*range(nodes)]


class Topology(Wiring):
    """All the nodes, with their labels, and all the links between them."""

    moves = False

    def __init__(self, labels: Sequence[Label], senders: Ints, receivers: Ints) -> None:
        order = np.argsort(receivers.astype(np.int64) * len(labels) + senders)
        super().__init__(
            tuple(labels),
            senders[order].astype(np.int64),
            receivers[order].astype(np.int64),
            np.arange(len(order)),
        )

    @cached_property
    def index(self) -> dict[Label, int]:
        return {label: node for node, label in enumerate(self.labels)}

    def find(self, label: Label, key: str) -> int:
        """The node that a setting names. In a scenario, 7 and "7" are the same node."""
        for node, known in enumerate(self.labels):
            if str(known) == str(label):
                return node
        some = ", ".join(map(repr, self.labels[:3]))
        raise InputError(f"{key}: the graph has no node {label!r} (its labels begin {some})")

    def link_numbers(self, senders: Ints, receivers: Ints) -> Ints:
        """The number of the link from each sender to its receiver, or -1 where there is none."""
        wanted = receivers.astype(np.int64) * self.nodes + senders
        # Looked up in order: for all links of a large graph, that is ten times as fast.
        order = np.argsort(wanted)
        wanted = wanted[order]
        found = np.searchsorted(self._codes, wanted)
        found[self._codes[found] != wanted] = -1
        wanted[order] = found
        return wanted

    @cached_property
    def _codes(self) -> Ints:
        """A sorted search key for each link, followed by a sentinel that no link has."""
        return np.append(self.receivers * self.nodes + self.senders, self.nodes**2)

    @cached_property
    def reverse(self) -> Ints:
        """For each link, the link that leads back, or -1."""
        return self.link_numbers(self.receivers, self.senders)


_MOST_LINKS = 20_000_000


class MovingTopology(Topology):
    """The links of one tick: between the nodes that are at most `radius` apart.

    Every ordered pair has a link number of its own, whether it is linked now or not. So a link's
    draws, queue, bursts and cuts do not depend on which other links there are.
    """

    moves = True

    def __init__(
        self, labels: Sequence[Label], radius: float, positions: Floats | None = None
    ) -> None:
        """Without `positions` there are no links, as none are known before a run.

        A node whose position is NaN is not on the network.
        """
        self.radius, self.positions = radius, positions
        pairs = np.zeros((0, 2), np.int64) if positions is None else _within(positions, radius)
        super().__init__(labels, pairs.ravel(), pairs[:, ::-1].ravel())
        self.links = self.link_numbers(self.senders, self.receivers)

    def at(self, positions: Floats) -> "MovingTopology":
        return MovingTopology(self.labels, self.radius, positions)

    def link_numbers(self, senders: Ints, receivers: Ints) -> Ints:
        return receivers * self.nodes + senders

    @cached_property
    def reverse(self) -> Ints:
        return self.link_numbers(self.receivers, self.senders)


def _within(positions: Floats, radius: float) -> Ints:
    present = np.flatnonzero(~np.isnan(positions[:, 0]))
    tree, reach = KDTree(positions[present]), radius * LEEWAY
    if tree.n**2 > _MOST_LINKS and tree.count_neighbors(tree, reach) > _MOST_LINKS:
        raise InputError(f"graph.radius: it makes over {_MOST_LINKS:,} links; lower it")
    return present[tree.query_pairs(reach, output_type="ndarray")]
