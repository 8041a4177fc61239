"""The links of one round, and the messages that came over them, with the fill rule applied."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from aggsim.protocols.fill import FILLS, FillRule
from aggsim.simulator.base.arrays import Floats, Ints, Mask, Sparse


class Product(torch.autograd.Function):
    """A SciPy matrix times [nodes, ...], with gradients."""

    @staticmethod
    def forward(ctx: Any, matrix: Any, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        product = torch.from_numpy(matrix @ x.detach().flatten(1).numpy())
        return product.to(x.dtype).view(-1, *x.shape[1:])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, Product.apply(ctx.matrix.T, gradients[0])


@dataclass(frozen=True, eq=False)
class InLinks:
    """The links into some nodes, with their weights.

    Link k brings row `senders[k]` of what was sent to node `receivers[k]`. They are in order.
    """

    senders: Ints
    receivers: Ints
    # The entries of S: by link, and by node.
    weights: Floats
    diagonal: Floats
    # Whether what was sent has a row for each of these nodes, and no other.
    is_whole: bool = True
    # S, if the caller has it already.
    known_shift: "Sparse | None" = None

    @classmethod
    def heard(cls, ends: Sequence[tuple[Ints, Ints]], nodes: int, takes_mean: bool) -> "InLinks":
        """The links of moving nodes. Each sample has its own `ends`, and all make one graph."""
        senders, receivers = np.hstack([np.add(own, n * nodes) for n, own in enumerate(ends)])
        counts = np.bincount(receivers)[receivers] if takes_mean else np.ones(len(receivers))
        return cls(senders, receivers, 1 / counts, np.zeros(len(ends) * nodes))

    @classmethod
    def into_one(cls, weights: Floats, own_weight: float) -> "InLinks":
        """The links into a node that runs by itself, from its row of S."""
        return _into_one(weights.tobytes(), own_weight)

    @staticmethod
    @lru_cache(maxsize=4096)
    def heard_by_one(count: int, takes_mean: bool) -> "InLinks":
        """The links into one moving node that has heard `count` neighbors."""
        return InLinks.into_one(np.full(count, 1 / max(1, count) if takes_mean else 1.0), 0.0)

    @staticmethod
    @lru_cache(maxsize=8)
    def none(nodes: int) -> "InLinks":
        nobody = np.zeros(0, np.int64)
        return InLinks(nobody, nobody, np.zeros(0), np.zeros(nodes))

    def only_loops(self) -> "InLinks":
        return replace(InLinks.none(len(self.diagonal)), diagonal=self.diagonal)

    def into(self, node: int) -> slice:
        return slice(*self.starts[node : node + 2].tolist())

    @cached_property
    def starts(self) -> Ints:
        return np.searchsorted(self.receivers, np.arange(len(self.diagonal) + 1))

    @cached_property
    def shift(self) -> Sparse:
        if self.known_shift is not None:
            return self.known_shift
        shape = len(self.diagonal), len(self.diagonal)
        shift: Any = csr_array((self.weights, self.senders, self.starts), shape)
        return shift if self.loops is None else shift + diags_array(self.diagonal)

    @cached_property
    def counts(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def is_one_node(self) -> bool:
        """Whether these are a lone node's links. What was sent then has a row for each link."""
        return not self.is_whole and len(self.diagonal) == 1

    @cached_property
    def ends(self) -> tuple[Tensor, Tensor]:
        return torch.tensor(self.senders), torch.tensor(self.receivers)

    @cached_property
    def loops(self) -> Tensor | None:
        """The diagonal as [nodes, 1], unless it is all zero."""
        return torch.tensor(self.diagonal[:, None]) if self.diagonal.any() else None

    @cached_property
    def by_degree(self) -> list[tuple[Tensor, Tensor]]:
        """Groups of nodes, each with a table [nodes, degree] of their links that -1 fills up.

        A group's degrees are within a factor of two, so a hub does not widen every node's row.
        """
        degrees, groups = self.counts, []
        octaves = np.frexp(degrees)[1]
        for octave in np.unique(octaves):
            nodes = np.flatnonzero(octaves == octave)
            ranks = np.arange(degrees[nodes].max())
            links = np.where(ranks < degrees[nodes, None], self.starts[nodes, None] + ranks, -1)
            groups.append((torch.tensor(nodes), torch.tensor(links)))
        return groups


@lru_cache(maxsize=4096)
def _into_one(row: bytes, own_weight: float) -> InLinks:
    """`InLinks.into_one`, cached, as nodes of one degree mostly have the same row."""
    weights = np.frombuffer(row)
    count = len(weights)
    return InLinks(
        np.arange(count), np.zeros(count, np.int64), weights, np.array([own_weight]), False
    )


class Messages:
    """What the nodes have heard in one round. Tensors have a row for each link into them.

    `rows` [samples, links, width] are the neighbors' values. `present` [samples or 1, links] is
    false where none came and nothing stands in. `weights` are the links' entries of S in that
    shape, zero where nothing is present, and scaled if the fill rule scales. `link_signals`
    [samples, links, features] are what the receivers read about the links, if the task has such.
    """

    link_signals: Tensor | None = None

    def __init__(
        self,
        links: InLinks,
        own: Tensor | Floats,
        sent: Tensor | Floats | None = None,
        arrived: Mask | None = None,
        fill: FillRule = FILLS["zero"],
        alter: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """`sent` is `own` as it came off the wire. `arrived` is [samples, links] or None.

        `alter` is what happens to the rows on each link, before anything stands in for them.
        """
        self._is_exact = sent is None and arrived is None and alter is None
        self._links, self._arrived, self._fill, self._alter = links, arrived, fill, alter
        self._given = own, own if sent is None else sent
        self._is_stacked = own.shape[1] != len(links.diagonal)
        self._held: Tensor | None = None

    @cached_property
    def _own(self) -> Tensor:
        return self._stacked(torch.as_tensor(self._given[0]))

    @cached_property
    def _sent(self) -> Tensor:
        return self._stacked(torch.as_tensor(self._given[1]))

    @cached_property
    def rows(self) -> Tensor:
        links, rows = self._links, self._sent
        if not links.is_one_node:
            rows = rows.index_select(1, links.ends[0])
        if self._alter is not None:
            rows = self._alter(rows)
        if self._arrived is None:
            return rows
        instead = self.to_each(self._own) if self._fill.takes_own else self._held
        came = torch.tensor(self._arrived)[..., None]
        return rows.where(came, 0.0 if instead is None else instead)

    @cached_property
    def present(self) -> Tensor:
        if self._arrived is None or self._fill.holds or self._fill.takes_own:
            return torch.ones(1, len(self._links.senders), dtype=torch.bool)
        return torch.tensor(self._arrived)

    @cached_property
    def weights(self) -> Tensor:
        links, arrived, weights = self._links, self._arrived, self._links.weights[None]
        if arrived is not None and links.is_one_node:  # whose rule may be a user's
            weights = np.asarray(self._fill.weights(links.weights.copy(), arrived[0]))[None]
        elif arrived is not None:
            parts = torch.tensor(np.stack([weights + 0 * arrived, weights * arrived, ~arrived], 2))
            total, received, missing = self._add_up(parts).numpy().transpose(2, 0, 1)
            gains = np.where(missing, self._fill.gain(total, received), 1)
            weights = weights * gains[:, links.receivers]
        return torch.tensor(weights).to(self._own.dtype) * self.present

    def to_each(self, by_node: Tensor) -> Tensor:
        """For each link, its receiver's row of [samples, nodes, width]."""
        return self._stacked(by_node).index_select(1, self._links.ends[1])

    def sum(self, by_link: Tensor) -> Tensor:
        """For each node, the sum of [samples, links, width] over the links that are present."""
        if self._arrived is not None:
            by_link = by_link.where(self.present[..., None], 0.0)
        return self._unstacked(self._add_up(by_link))

    def max(self) -> Tensor:
        """For each node and entry, the maximum of its own value and the rows that are present."""
        rows = self.rows.where(self.present[..., None], -torch.inf)
        receivers = self._links.ends[1][:, None].expand_as(rows)
        return self._unstacked(self._own.scatter_reduce(1, receivers, rows, "amax"))

    def median(self) -> Tensor:
        """Like `max`, for the median. Of two values in the middle, it is the lower."""
        samples, _, width = self._own.shape
        rows = self.rows.where(self.present[..., None], torch.nan)
        padded = torch.cat([rows, rows.new_full((samples, 1, width), torch.nan)], dim=1)
        medians = torch.empty_like(self._own)
        for nodes, links in self._links.by_degree:
            table = torch.cat([self._own[:, nodes, None], padded[:, links]], dim=2)
            medians[:, nodes] = table.nanmedian(dim=2).values
        return self._unstacked(medians)

    def shifted(self) -> Tensor:
        """S times what the nodes sent."""
        links = self._links
        all_alike = self._arrived is None and self._alter is None
        is_plain = self._is_exact or (all_alike and links.loops is None)
        if is_plain and links.is_whole:  # without a copy for each link
            sums = Product.apply(links.shift, self._sent.transpose(0, 1)).transpose(0, 1)
            return self._unstacked(sums)
        sums = self._add_up(self.weights[..., None] * self.rows)
        if links.loops is not None:
            sums = sums + links.loops.to(sums.dtype) * self._own
        return self._unstacked(sums)

    @property
    def _may_be_present(self) -> Tensor:
        """The links whose edges a PyG layer is shown: those present, but all in a trace for C."""
        return self.present

    def _guarding(self, links: Tensor) -> AbstractContextManager[object]:
        """A context for a PyG layer's work on these links (-1: a self-loop), for a trace for C."""
        return nullcontext()

    def _add_up(self, by_link: Tensor) -> Tensor:
        if len(self._links.diagonal) == 1:
            return by_link.sum(1, keepdim=True)
        zeros = by_link.new_zeros(len(by_link), self._own.shape[1], *by_link.shape[2:])
        return zeros.index_add(1, self._links.ends[1], by_link)

    def _stacked(self, by_node: Tensor) -> Tensor:
        return by_node.flatten(0, 1)[None] if self._is_stacked else by_node

    def _unstacked(self, by_node: Tensor) -> Tensor:
        return by_node[0].unflatten(0, self._given[0].shape[:2]) if self._is_stacked else by_node


# For aggsim's own use. They are no methods, as a user's model sees all of those.


def is_exact(heard: Messages) -> bool:
    """Whether all messages came, and as they were sent."""
    return heard._is_exact


def hold(heard: Messages, before: Tensor | None) -> Tensor | None:
    """Under `hold`, let `before` stand in for what did not come. Returns what is held now."""
    heard._held = before
    return heard.rows if heard._fill.holds else None


def add_link_signals(heard: Messages, link_signals: Floats) -> None:
    own = torch.tensor(link_signals[:, : len(heard._links.senders)]).to(heard._own.dtype)
    heard.link_signals = own.expand(len(heard._own), -1, -1)


def present_rows(heard: Messages) -> tuple[Floats, Ints]:
    """For a model in NumPy: one sample's rows that are present, and each node's count of them."""
    links, sent = heard._links, cast(Floats, heard._given[1])
    if heard._arrived is None and heard._alter is None:
        rows = sent[0] if links.is_one_node else np.asarray(sent)[0, links.senders]
        return rows, links.counts
    present = heard.present[0].numpy()
    counts = np.bincount(links.receivers[present], minlength=len(links.diagonal))
    return heard.rows[0].numpy()[present], counts
