"""Other ways to deploy a model: with lags, at a sink that collects, or with a merged readout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import Fabric, Phase, Program
from aggsim.agents.models.aggregation import Aggregation
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.settings import Sizes
from aggsim.agents.setup.schedule import Routes, Schedule, Tree, hops_to, pieces_and_roots
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Topology


@dataclass
class Lagged:
    """A program that gets its node's last `lags` readings as its features, oldest first."""

    program: Any
    lags: int
    _last: Floats | None = None

    async def run(self, transport: Any, readings: Floats) -> Any:
        before = np.tile(readings, self.lags) if self._last is None else self._last
        self._last = np.concatenate([before[..., readings.shape[2] :], readings], axis=2)
        return await self.program.run(transport, self._last.copy())

    def anew(self) -> "Lagged":
        return Lagged(self.program.anew(), self.lags)


def lagged(program: Any, lags: int) -> Any:
    """Wrap a program that takes `lags` readings at once, so that it takes one a tick."""
    return program if lags == 1 else Lagged(program, lags)


class WithLags:
    """A model whose nodes keep their own last readings."""

    def __init__(self, model: "Gnn | Merged", lags: int) -> None:
        self._model, self._lags = model, lags
        self.spans, self.held_by = model.spans, model.held_by

    def program(self, node: int | None = None) -> Lagged:
        return Lagged(self._model.program(node), self._lags)


def sink_for_each_piece(topology: Topology, sink: int) -> list[int]:
    """A sink for each connected component: `sink` in its own, and else the node of highest degree.

    Only two-way links connect nodes here. A one-way link between components is refused.
    """
    pieces, sinks = pieces_and_roots(topology.only(topology.reverse >= 0), [sink])
    for link in np.flatnonzero(pieces[topology.senders] != pieces[topology.receivers])[:1]:
        sender, receiver = (
            topology.labels[ends[link]] for ends in (topology.senders, topology.receivers)
        )
        raise InputError(
            'role = "collect": outputs travel back over two-way links, but none lead from node '
            f"{sender!r} to {receiver!r}, which hears it; set graph.two_way = true"
        )
    return sinks


def collect_phases(
    gnn: Gnn, sizes: Sizes, topology: Topology, routes: Routes, prune: bool
) -> list[Phase]:
    """The phases that replace a model's own under `collect`: a readout, and perhaps a return."""
    phases = gnn.phases
    first, sinks, width = phases[0], routes.sinks, sizes.readings
    cnns = sum(phase.cnns * len(phase.receivers) for phase in phases)
    if sizes.everywhere:
        everyone = range(sizes.nodes)
        # The computing of the sink with the most nodes.
        cnns = cnns // sizes.nodes * max(map(len, Tree(routes, everyone).order.values()))
        return [
            Phase(range(0), width, everyone, sinks, cnns, "readout"),
            Phase(range(0), sizes.outputs, sinks, everyone, 0, "return"),
        ]
    # A reading matters if it can reach a first register, and through the stages the sink.
    matters = hops_to(topology, first.receivers) <= len(first.rounds)
    matters &= np.isfinite(hops_to(topology, phases[-1].holders or ()))
    if not (prune and gnn.diffuses_readings):  # any other model may use a reading at any time
        matters |= np.isfinite(routes.distance)
    origins = np.flatnonzero(matters).tolist()
    return [Phase(range(0), width, origins, sinks, cnns, "readout")]


@dataclass
class Collecting:
    """One node's program under `collect`. Only a sink has `origins`; other nodes send and relay."""

    gnn: Gnn
    origins: Sequence[int]
    # Whether a missing reading counts as the last one that came, and not as the mean.
    holds: bool

    def __post_init__(self) -> None:
        sizes = self.gnn.sizes
        self._means = self.gnn.mean_input[:, -sizes.readings :]
        self._stand_ins = self._means[list(self.origins)]
        if self.origins:
            self._program = lagged(self.gnn.program(), sizes.lags)
            self._central = self.gnn.central()

    async def run(self, transport: Any, x: Floats) -> Tensor | None:
        readings = await transport.to_sink(0, torch.from_numpy(x), self._stand_ins)
        outputs = None
        if readings is not None:
            if self.holds:
                self._stand_ins = readings[0]
            if computing := transport.spend(0):
                await computing
            outputs = self._decide(readings)
        return await transport.from_sink(1, outputs) if self.gnn.sizes.everywhere else outputs

    def anew(self) -> "Collecting":
        return replace(self) if self.holds and self.origins else self

    def _decide(self, readings: Tensor) -> Tensor:
        signals = self._means.repeat(len(readings), 1, 1)
        signals[:, self.origins] = readings
        outputs = self._central.run(self._program, signals.numpy())
        return outputs[:, self.origins] if self.gnn.sizes.everywhere else outputs


class Collect:
    """The central baseline: the readings travel to the sink, which runs the whole model.

    Where every node has an output, those travel back, and each connected component has a sink.
    """

    def __init__(self, gnn: Gnn, schedule: Schedule, fill_holds: bool) -> None:
        has_memory = gnn.remembers or gnn.sizes.lags > 1
        holds = has_memory or (fill_holds and schedule.ticks is not None)
        self._relay = Collecting(gnn, (), holds=False)
        self._sinks = {n: Collecting(gnn, own, holds) for n, own in schedule.by_sink().items()}
        back = [gnn.output_span] if gnn.sizes.everywhere else []
        self.spans = torch.stack([*back, gnn.input_span])

    def program(self, node: int | None = None) -> Collecting:
        return self._relay if node is None else self._sinks.get(node, self._relay)


class Merged:
    """An Aggregation GNN whose readout is added up on the way. It needs no training of its own.

    The sink's layer is linear, so origin p sends its share W_p (f_p - mean_p) of the logits, and
    the sink adds those of the means. A share that never comes counts as the mean, as unmerged.
    `features` [samples, origins, width] are typical ones, which give a quantizer its span.
    """

    def __init__(self, gnn: Aggregation, features: Tensor) -> None:
        assert gnn.readout is not None
        self._gnn, self._means = gnn, gnn.mean_features
        origins, width = self._means.shape
        self._ranks = {node: rank for rank, node in enumerate(gnn.selected[:origins])}
        # [origins, width, outputs], from a layer that takes its inputs feature by feature.
        self._weights = gnn.readout.weight[0].detach().view(-1, width, origins).permute(2, 1, 0)
        self._of_means = torch.einsum("pw,pwo->o", self._means, self._weights)
        self._of_means += gnn.readout.bias[0].detach()
        self._nothing = self._of_means.new_zeros(origins, len(self._of_means))
        # Whichever shares a relay adds up, the sum lies between these.
        shares = torch.einsum("spw,pwo->spo", features - self._means, self._weights).numpy()
        low, high = shares.clip(max=0).sum(axis=1), shares.clip(min=0).sum(axis=1)
        self.spans = gnn.spans.clone()
        self.spans[-1] = torch.tensor([low.min(initial=0), high.max(initial=0)])

    def program(self, node: Any = None) -> Program:
        own = self._gnn if node is None else self._gnn.view_for(node)
        formula = partial(self._run, own, node)
        return Program(formula, self._gnn.phases, self._gnn.selected, self._nothing)

    async def _run(self, own: Aggregation, node: Any, fabric: Fabric, x: Any) -> Tensor | None:
        x = await own.features(fabric, x)
        if node is None:  # all nodes at once
            x = torch.einsum("spw,pwo->spo", x - self._means, self._weights)
        elif x is not None:
            x = (x - self._means[self._ranks[node]]) @ self._weights[self._ranks[node]]
        shares = await fabric.read_out(x)
        return None if shares is None else own.in_units(self._of_means + shares.sum(dim=1))

    def held_by(self, node: int) -> dict[str, Tensor]:
        held = {n: t for n, t in self._gnn.held_by(node).items() if not n.startswith("readout.")}
        if (rank := self._ranks.get(node)) is not None:
            held |= {"share.mean": self._means[rank], "share.weight": self._weights[rank]}
        return held | {"share.offset": self._of_means} if rank == 0 else held
