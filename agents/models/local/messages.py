"""The messages of one round, kept apart, with the fill rule applied."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import Passed
from aggsim.agents.models.local.place import Place
from aggsim.agents.models.matrix_form import Product


class Messages:
    """What the nodes have heard. Arrays have a row for each link into them.

    `rows` [samples, links, width] are the neighbors' values. `present` [samples or 1, links] is
    false where none came and nothing stands in. `weights` are the links' entries of S in that
    shape, zero where nothing is present, and scaled if the fill rule scales.
    """

    def __init__(self, place: Place, own: Tensor, passed: Passed, held: Tensor | None) -> None:
        self._place, self._own, self._passed, self._held = place, own, passed, held
        self._senders, self._receivers = place.ends

    @cached_property
    def rows(self) -> Tensor:
        sent, arrived, fill, _ = self._passed
        rows = sent.index_select(1, self._senders)
        if arrived is None:
            return rows
        instead = self.to_each(self._own) if fill.takes_own else self._held
        return rows.where(torch.tensor(arrived)[..., None], 0.0 if instead is None else instead)

    @cached_property
    def present(self) -> Tensor:
        _, arrived, fill, _ = self._passed
        if arrived is None or fill.holds or fill.takes_own:
            return torch.ones(1, len(self._senders), dtype=torch.bool)
        return torch.tensor(arrived)

    @cached_property
    def weights(self) -> Tensor:
        (_, arrived, fill, _), place = self._passed, self._place
        weights = place.weights[None]
        if arrived is not None and not place.is_whole:
            weights = np.asarray(fill.weights(place.weights.copy(), arrived[0]))[None]
        elif arrived is not None:
            parts = torch.tensor(np.stack([weights + 0 * arrived, weights * arrived, ~arrived], 2))
            total, received, missing = self._add_up(parts).numpy().transpose(2, 0, 1)
            weights = weights * np.where(missing, fill.gain(total, received), 1)[:, place.receivers]
        return torch.tensor(weights).to(self._own.dtype) * self.present

    def to_each(self, by_node: Tensor) -> Tensor:
        """For each link, its receiver's row of [samples, nodes, width]."""
        return by_node.index_select(1, self._receivers)

    def sum(self, by_link: Tensor) -> Tensor:
        """For each node, the sum of [samples, links, width] over the links that are present."""
        if self._passed.arrived is not None:
            by_link = by_link.where(self.present[..., None], 0.0)
        return self._add_up(by_link)

    def max(self) -> Tensor:
        """Entry by entry, over a node's own value and those that are present."""
        rows = self.rows.where(self.present[..., None], -torch.inf)
        return self._own.scatter_reduce(1, self._receivers[:, None].expand_as(rows), rows, "amax")

    def median(self) -> Tensor:
        """The same for the median. Of two values in the middle, it is the lower."""
        samples, _, width = self._own.shape
        rows = self.rows.where(self.present[..., None], torch.nan)
        padded = torch.cat([rows, rows.new_full((samples, 1, width), torch.nan)], dim=1)
        medians = torch.empty_like(self._own)
        for nodes, links in self._place.by_degree:
            table = torch.cat([self._own[:, nodes, None], padded[:, links]], dim=2)
            medians[:, nodes] = table.nanmedian(dim=2).values
        return medians

    def shifted(self) -> Tensor:
        """S times what the nodes sent."""
        place, (sent, arrived, *_) = self._place, self._passed
        if arrived is None and place.is_whole:  # without a copy for each link
            sums = Product.apply(place.matrix, sent.transpose(0, 1).contiguous()).transpose(0, 1)
        else:
            sums = self._add_up(self.weights[..., None] * self.rows)
        if not place.diagonal.any():
            return sums
        return sums + torch.tensor(place.diagonal[:, None]).to(sums.dtype) * self._own

    @property
    def _is_exact(self) -> bool:
        return self._passed.arrived is None and self._passed.sent is self._own

    def _add_up(self, by_link: Tensor) -> Tensor:
        zeros = by_link.new_zeros(len(by_link), self._own.shape[1], *by_link.shape[2:])
        return zeros.index_add(1, self._receivers, by_link)
