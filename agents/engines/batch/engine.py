"""The batch engine: it runs the model on a chunk of samples at a time."""

from collections.abc import Iterator

import numpy as np

from aggsim.agents.engines.batch.fabric import BatchFabric
from aggsim.agents.engines.batch.traffic import Traffic
from aggsim.agents.engines.outcome import Outcome, wire_for
from aggsim.agents.fabric import Model, at_once
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment

# How many bytes the arrays of one chunk may take, roughly.
_CHUNK_BYTES = 1 << 22


class BatchEngine:
    """For deployments that `uses_batch` finds it fit for."""

    def __init__(self, deployment: Deployment, model: Model, seed: int) -> None:
        self._deployment, self._program, self._seed = deployment, model.program(), seed
        self._wire = wire_for(deployment, model)
        # [nodes, 2]: the frames and bytes that each has sent, over `run`.
        self.load = np.zeros((deployment.network.topology.nodes, 2), np.int64)

    def run(self, samples: Samples, first_number: int = 0) -> Iterator[Outcome]:
        deployment, topology = self._deployment, self._deployment.network.topology
        width = max(phase.width for phase in deployment.schedule.phases[:-1])
        per_link = 1 + 8 * width * deployment.stack.fill.holds
        size = _CHUNK_BYTES // (len(topology.links) * per_link + 16 * topology.nodes * (width + 1))
        for indices, signals in samples.chunks(max(1, size)):
            traffic = Traffic(deployment, self._seed, indices + first_number, self.load)
            fabric = BatchFabric(deployment, self._wire, traffic, len(indices))
            yield from fabric.outcomes(at_once(self._program.run(fabric, signals)))
