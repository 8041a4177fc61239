"""The central baseline: the readings travel to the sink, which runs the whole model.

Where every node has an output, those travel back, and each piece of the graph has its own sink.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import Roundabout
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.matrix_form import MatrixForm
from aggsim.agents.models.sizes import Sizes
from aggsim.agents.setup.phases import Phase
from aggsim.agents.setup.routes import Routes, hops_to, pieces_and_roots
from aggsim.agents.setup.schedule import Schedule
from aggsim.agents.setup.tree import Tree
from aggsim.simulator.base.arrays import Floats, Sparse
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Topology


def sink_for_each_piece(topology: Topology, sink: int) -> list[int]:
    """`sink`, and the best linked node of each other piece. Only two-way links join a piece."""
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
    phases: Sequence[Phase], sizes: Sizes, topology: Topology, routes: Routes, prune: bool
) -> list[Phase]:
    """What takes the place of a model's `phases`."""
    first, sinks = phases[0], routes.sinks
    cnns = sum(phase.cnns * len(phase.receivers) for phase in phases)
    if sizes.everywhere:
        everyone = range(sizes.nodes)
        # At the sink of the largest piece.
        cnns = cnns // sizes.nodes * max(map(len, Tree(routes, everyone).order.values()))
        return [
            Phase(range(0), sizes.features, everyone, sinks, cnns, "readout"),
            Phase(range(0), sizes.outputs, sinks, everyone, 0, "return"),
        ]
    # A reading matters if it can reach a first register, and through the stages the sink.
    matters = hops_to(topology, first.receivers) <= len(first.rounds)
    matters &= np.isfinite(hops_to(topology, phases[-1].holders or ()))
    if not prune:
        matters |= np.isfinite(routes.distance)
    origins = np.flatnonzero(matters).tolist()
    return [Phase(range(0), sizes.features, origins, sinks, cnns, "readout")]


@dataclass
class Collecting:
    """One node's program. All but a sink have no `origins`, and only pass values on."""

    model: Gnn
    shift: Sparse
    origins: Sequence[int]
    # Whether a missing reading counts as the last one that came, and not as the mean.
    holds: bool

    def __post_init__(self) -> None:
        self._stand_ins: Floats = self.model.mean_input.numpy()[list(self.origins)]

    async def run(self, fabric: Roundabout[Any], x: Any) -> Any:
        readings = await fabric.read_out(0, x, self._stand_ins)
        if self.holds and readings is not None:
            self._stand_ins = readings[0]
        outputs = await fabric.compute(0, self._decide, readings)
        return await fabric.send_back(1, outputs) if self.model.sizes.everywhere else outputs

    def anew(self) -> "Collecting":
        return replace(self) if self.holds else self

    @cached_property
    def _form(self) -> MatrixForm:
        return MatrixForm(self.model, self.shift)

    def _decide(self, readings: Tensor) -> Tensor:
        signals = self.model.mean_input.repeat(len(readings), 1, 1)
        signals[:, self.origins] = readings
        outputs = self._form.forward(signals.numpy())
        return outputs[:, self.origins] if self.model.sizes.everywhere else outputs


class Collect:
    def __init__(self, model: Gnn, schedule: Schedule, shift: Sparse, fill_holds: bool) -> None:
        holds = model.remembers or (fill_holds and schedule.ticks is not None)
        self._relay = Collecting(model, shift, (), holds=False)
        self._sinks = {
            sink: Collecting(model, shift, origins, holds)
            for sink, origins in schedule.by_sink().items()
        }
        back = [model.output_span] if model.sizes.everywhere else []
        self.spans = torch.stack([*back, model.input_span])

    def program(self, node: int | None = None) -> Collecting:
        return self._relay if node is None else self._sinks.get(node, self._relay)
