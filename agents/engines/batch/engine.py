"""The batch engine: it runs the model on a chunk of samples, or on one tick, at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from aggsim.agents.engines.batch.propagation import Propagation
from aggsim.agents.engines.batch.traffic import Traffic
from aggsim.agents.engines.batch.transport import BatchTransport
from aggsim.agents.engines.batch.vicinity import Vicinity
from aggsim.agents.engines.outcome import Outcome, wire_for
from aggsim.agents.fabric import Runnable, as_signal, at_once, diffusions
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment

# How many bytes the arrays of one chunk may take, roughly.
_CHUNK_BYTES = 1 << 22


class BatchEngine:
    """For deployments that `uses_batch` finds it fit for."""

    def __init__(self, deployment: Deployment, model: Runnable, seed: int) -> None:
        self._deployment, self._model, self._seed = deployment, model, seed
        self._wire = wire_for(deployment, model)
        schedule = deployment.schedule
        self._values = Propagation(
            deployment.weights, deployment.stack, schedule.phases, schedule.rounds
        )
        self._vicinity_of = cache(partial(Vicinity.of, self._values))
        # [nodes, 2]: the frames and bytes that each has sent, over `run`.
        self.load = np.zeros((deployment.network.topology.nodes, 2), np.int64)

    def run(self, samples: Samples, first_number: int = 0) -> Iterator[Outcome]:
        deployment, schedule = self._deployment, self._deployment.schedule
        program = self._model.program()
        values = replace(self._values, held={} if schedule.ticks else None)
        for indices, signals in samples.chunks(1 if schedule.ticks else self.chunk_size):
            first = indices.item(0)
            load = self.load if first >= samples.warm_up else self.load.copy()
            traffic = Traffic(deployment, self._seed, indices + first_number, load)
            if schedule.ticks:
                traffic.place_in_stream(first, len(samples), schedule.ticks.period_s)
                self._wire.forget()
            transport = BatchTransport(
                deployment, self._wire, traffic, values, self._vicinity_of, len(indices)
            )
            with torch.no_grad():
                outputs = at_once(program.run(transport, as_signal(signals)))
            yield from transport.outcomes(outputs.numpy())

    @property
    def chunk_size(self) -> int:
        """How many samples run together, outside a stream."""
        deployment, topology = self._deployment, self._deployment.network.topology
        width = max(phase.width for phase in diffusions(deployment.schedule.phases))
        per_link = 1 + 8 * width * (
            deployment.stack.fill.holds or any(p.gathers for p in deployment.schedule.phases)
        )
        size = _CHUNK_BYTES // (len(topology.links) * per_link + 16 * topology.nodes * (width + 1))
        return max(1, size)
