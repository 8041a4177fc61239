"""The central baseline: the readings travel to the sink, which runs the whole model.

It is an Aggregation with no stages, whose one readout carries readings.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from aggsim.agents.fabric import ELSEWHERE, Step
from aggsim.agents.models.aggregation import Aggregation
from aggsim.agents.models.matrix_form import MatrixForm
from aggsim.agents.setup.phases import Phase
from aggsim.agents.setup.routes import Routes, hops_to
from aggsim.simulator.topology import Topology


def collect_phase(
    phases: Sequence[Phase], topology: Topology, routes: Routes, prune: bool
) -> Phase:
    """The readout that takes the place of a model's `phases`."""
    first, last = phases[0], phases[-2]
    # A reading matters if it can reach a first register, and through the stages the sink.
    matters = hops_to(topology, first.receivers) <= len(first.rounds)
    matters &= np.isfinite(hops_to(topology, last.receivers))
    if not prune:
        matters |= np.isfinite(routes.distance)
    cnns = sum(phase.cnns * len(phase.receivers) for phase in phases)
    return Phase(range(0), first.width, np.flatnonzero(matters).tolist(), [routes.sink], cnns)


class Collect:
    def __init__(self, form: MatrixForm, phase: Phase) -> None:
        self._form, self._origins, self._sinks = form, phase.holders, phase.receivers
        self._means = form.model.mean_input
        self.spans = form.model.input_span[None]

    def program(self, node: int | None = None) -> Aggregation:
        if node not in (None, *self._sinks):
            return Aggregation([], ELSEWHERE)
        return Aggregation([], Step(self._decide, self._means[self._origins].numpy()))

    def _decide(self, readings: Tensor) -> Tensor:
        signals = self._means.repeat(len(readings), 1, 1)
        signals[:, self._origins] = readings
        return self._form.forward(signals.numpy())
