"""The batch engine: it runs the model on a chunk of samples, or on one tick, at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, cast

import numpy as np
import torch

from aggsim.agents.engines.batch.kernels import Keys
from aggsim.agents.engines.batch.links import LinkTraffic, Tally
from aggsim.agents.engines.batch.propagation import Propagation, Vicinity
from aggsim.agents.engines.batch.radio.traffic import Radios, RadioTraffic
from aggsim.agents.engines.batch.transport import (
    BatchTransport,
    CutOffError,
    SinkTransport,
    Traffic,
)
from aggsim.agents.engines.outcome import Outcome, wire_for
from aggsim.agents.fabric import Runnable, at_once, diffusions
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.draws import keys
from aggsim.simulator.ledger import link_totals
from aggsim.simulator.media.medium import USES

# How many bytes the arrays of one chunk may take, roughly.
_CHUNK_BYTES = 1 << 22


class BatchEngine:
    """Runs many samples at once, as arrays. `uses_batch` says which deployments it can run."""

    def __init__(self, deployment: Deployment, model: Runnable, seed: int) -> None:
        self._deployment, self._model, self._seed = deployment, model, seed
        self._wire = wire_for(deployment, model)
        schedule = deployment.schedule
        self._values = Propagation(
            deployment.weights,
            deployment.stack,
            schedule.phases,
            schedule.rounds,
            None,
            deployment.channel,
        )
        self._vicinity_of = cache(partial(Vicinity.of, self._values))
        topology = deployment.network.topology
        is_radio = deployment.network.settings.shared_as is not None
        self._radios = Radios(deployment, self._wire, seed) if is_radio else None
        # Totals over `run`, by node: the frames and bytes that it has sent, and its joules.
        self.load = np.zeros((topology.nodes, 2), np.int64)
        self.energy_j = np.zeros((topology.nodes, len(USES)))
        # [links, 2]: the messages that were sent and dropped on each, with any warm-up.
        self.on_links = link_totals(topology)

    def run(self, samples: Samples, first_number: int = 0) -> Iterator[Outcome]:
        deployment, schedule = self._deployment, self._deployment.schedule
        collects = not diffusions(schedule.phases)
        nodes: Iterable[int | None] = schedule.routes.sinks if collects else [None]
        programs = {node: self._model.program(node).anew() for node in nodes}
        values = replace(self._values, held={} if schedule.ticks else None)
        for indices, signals in samples.chunks(1 if schedule.ticks else self.chunk_size):
            numbers = (indices + first_number).astype(np.uint64)
            traffic = self._traffic(samples, indices.item(0), numbers)
            by_link = samples.link_signals_on(deployment.network.topology, indices)
            own_keys = partial(keys, self._seed, numbers)
            transport = BatchTransport(
                deployment, self._wire, traffic, values, self._vicinity_of, own_keys, by_link
            )
            with torch.no_grad():
                if isinstance(traffic, RadioTraffic) and collects:
                    outputs = self._collected(programs, traffic, signals)
                else:
                    outputs = at_once(programs[None].run(transport, signals)).numpy()
            yield from traffic.outcomes(outputs, transport.registers or [None] * len(indices))

    def _traffic(self, samples: Samples, first: int, numbers: Keys) -> Traffic:
        """The traffic of the chunk that begins at sample `first`. Its costs go into the totals."""
        deployment, ticks = self._deployment, self._deployment.schedule.ticks
        is_counted = first >= samples.warm_up
        if self._radios is None:
            load = self.load if is_counted else self.load.copy()
            tally = Tally(deployment, self._seed, numbers, load, self.on_links)
            if ticks:
                tally.place_in_stream(first, len(samples), ticks.period_s)
            return LinkTraffic(deployment, self._wire, tally, len(numbers))
        place = (first, len(samples)) if ticks else (0, 1)
        courses = [self._radios.run(n, *place, self.on_links) for n in numbers.tolist()]
        for course in courses if is_counted else ():
            self.load += course.ending.load
            self.energy_j += cast(Floats, course.ending.energy_j)
        return RadioTraffic(deployment, self._radios.script, courses)

    def _collected(self, programs: dict[Any, Any], traffic: RadioTraffic, x: Floats) -> Floats:
        """The outputs under `collect`, where each sink runs the model on the readings it got."""
        schedule, spans, outputs = self._deployment.schedule, self._wire.spans, None
        heard = np.zeros(x.shape[:2], bool)
        heard[:, [*schedule.origins]] = traffic.read_out(x.shape[2])
        readings, sinks = self._values.over_the_wire(x, spans[-1]), [*programs]
        readings[:, sinks] = x[:, sinks]
        if schedule.returns:
            outputs = np.zeros((*x.shape[:2], schedule.phases[-1].width))
        for sink, origins in self._origins.items():
            own = SinkTransport(readings[:, origins], heard[:, origins], *traffic.reached(sink))
            with suppress(CutOffError):
                answers = at_once(programs[sink].run(own, x[:, [sink]])).numpy()
                if outputs is None:
                    return answers
                outputs[:, origins] = self._values.over_the_wire(answers, spans[-2])
                outputs[:, sink] = answers[:, origins.index(sink)]
        return np.zeros((len(x), 0)) if outputs is None else outputs

    @cached_property
    def _origins(self) -> dict[int, list[int]]:
        return self._deployment.schedule.by_sink()

    @property
    def chunk_size(self) -> int:
        """How many samples run together, outside a stream."""
        deployment, topology = self._deployment, self._deployment.network.topology
        schedule, has_channel = deployment.schedule, deployment.channel is not None
        width = max(phase.width for phase in diffusions(schedule.phases) or schedule.phases)
        by_link = deployment.stack.fill.holds or any(p.gathers for p in schedule.phases)
        per_link, per_node = 1 + 8 * width * (by_link or has_channel), 16 * (width + 1)
        if self._radios is not None:  # all rounds are timed before the first is computed
            per_link += len(schedule.rounds)
            per_node += 8 * len(schedule.rounds) + 64
        return max(1, _CHUNK_BYTES // (len(topology.links) * per_link + topology.nodes * per_node))
