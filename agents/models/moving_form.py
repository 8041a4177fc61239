"""The central fabrics for nodes that move: each hears exactly those that are in range."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from aggsim.agents.fabric import Inbox, Layer, on_arrays
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.matrix_form import MatrixForm, Product
from aggsim.agents.samples import Samples
from aggsim.agents.setup.weights import LinkWeights
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.moving_topology import MovingTopology

# From a sample's place in its batch, its links and a round, to the messages that arrive.
Survivors = Callable[[int, MovingTopology, int], Mask]


@dataclass(frozen=True)
class InRange:
    """One tick, for a formula that looks at each message."""

    topology: MovingTopology

    async def gather(self, phase: int, x: Floats) -> Inbox:
        return Inbox(x[0, self.topology.senders], np.diff(self.topology.starts))

    async def compute(self, phase: int, layer: Layer, x: Any) -> Floats:
        return on_arrays(layer, x)

    def keep(self, old: Floats, new: Floats) -> Floats:
        return new


class MovingForm(MatrixForm):
    """Each sample has an S of its own, so it must be put `on` the samples first."""

    moves = True

    def __init__(self, model: Gnn, weights: LinkWeights) -> None:
        super().__init__(model, weights.shift)
        assert isinstance(weights.topology, MovingTopology)
        self._topology, self._takes_mean = weights.topology, weights.takes_mean

    def on(self, samples: Samples, indices: Ints, survivors: Survivors | None = None) -> Self:
        assert samples.positions is not None
        form, positions = copy.copy(self), samples.positions[indices]
        form._graphs = cache(lambda: [*map(self._topology.at, positions)])
        form._survivors, form._away = survivors, np.isnan(positions[..., 0])
        return form

    _graphs: Callable[[], list[MovingTopology]]
    _survivors: Survivors | None
    _away: Mask

    def keep(self, old: Floats, new: Floats) -> Floats:
        """A node that is not on the network remembers nothing."""
        return np.where(self._away.reshape(*new.shape[:2], *[1] * (new.ndim - 2)), 0.0, new)

    def shifted(self, round: int, values: Tensor) -> Tensor:
        """By one matrix over all pairs of a node and a sample."""
        ends, (nodes, count, _) = [], values.shape
        for place, graph in enumerate(self._graphs()):
            came = slice(None) if self._survivors is None else self._survivors(place, graph, round)
            ends.append(np.stack([graph.receivers[came], graph.senders[came]]) * count + place)
        receivers, senders = np.concatenate(ends, axis=1)
        heard = np.bincount(receivers)[receivers] if self._takes_mean else np.ones(len(receivers))
        shift = csr_array((1 / heard, (receivers, senders)), (nodes * count, nodes * count))
        return Product.apply(shift, values.flatten(0, 1)).view(values.shape)


def central_form(model: Gnn, weights: LinkWeights) -> MatrixForm:
    return (
        MovingForm(model, weights) if weights.topology.moves else MatrixForm(model, weights.shift)
    )
