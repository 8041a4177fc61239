"""The batch engine: many inferences at once, as arrays, with the draws that the agents would see.

Under `sync` and `deadline`, when a message arrives does not depend on what it says. So times
follow from a max-plus recursion over the rounds, and values from which messages were in time.
"""

from collections.abc import Iterator

import numpy as np

from aggsim.agents.engines.batch import kernels
from aggsim.agents.engines.batch.propagation import fill_registers, over_the_wire, padded
from aggsim.agents.engines.batch.readout import read_out
from aggsim.agents.engines.batch.traffic import Traffic
from aggsim.agents.engines.outcome import Outcome, Register, node_list, waited_for, wire_for
from aggsim.agents.models.aggregation import Model
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER

# How many bytes the arrays of one chunk may take, roughly.
_CHUNK_BYTES = 1 << 22


class BatchEngine:
    """For deployments that `coverage.beyond_batch` finds nothing against."""

    def __init__(self, deployment: Deployment, model: Model, seed: int) -> None:
        self._deployment = deployment
        self._model = model
        self._seed = seed
        self._wire = wire_for(deployment, model)
        self._timeout_s = deployment.stack.parameters.get("timeout")
        # [nodes, 2]: the frames and bytes that each has sent, over `run`.
        self.load = np.zeros((deployment.topology.nodes, 2), np.int64)

    def run(self, samples: Samples, first_number: int = 0) -> Iterator[Outcome]:
        topology, width = self._deployment.topology, max(self._model.widths[:-1])
        per_link = 1 + 8 * width * self._deployment.stack.fill.holds
        size = _CHUNK_BYTES // (len(topology.links) * per_link + 16 * topology.nodes * (width + 1))
        for indices, signals in samples.chunks(max(1, size)):
            yield from self._chunk(signals, indices + first_number)

    def _chunk(self, signals: Floats, numbers: Ints) -> Iterator[Outcome]:
        deployment, model = self._deployment, self._model
        traffic = Traffic(deployment, self._seed, numbers, self.load)
        # [inferences, nodes]: when each node is ready for what comes next.
        ready_ns = np.zeros(signals.shape[:2], np.int64)
        values = signals
        for number, stage in enumerate(deployment.stages):
            width = model.widths[number]
            arrivals = (self._round(traffic, round, width, ready_ns) for round in stage.rounds)
            registers = fill_registers(deployment, number, values, arrivals, self._wire.spans)
            features = model.run_stage(number, registers)
            if number == 0:
                times_ns = np.column_stack(traffic.sink_ready_ns).tolist()
                firsts = [
                    Register(register.copy(), times) if times[-1] < NEVER else None
                    for register, times in zip(registers[:, 0], times_ns, strict=True)
                ]
            ready_ns[:, model.nodes_of(number)] += to_ns(stage.compute_s)
            ready_ns[ready_ns > traffic.limit_ns] = NEVER
            if number + 1 < len(deployment.stages):
                values = padded(deployment, features)

        decided_ns, heard = read_out(traffic, self._wire, ready_ns, model.widths[-1])
        carried = over_the_wire(deployment.stack.codec, features, self._wire.spans[-1])
        carried[:, 0] = features[:, 0]  # the sink's own features cross no link
        logits = model.decide(np.where(heard[:, :, None], carried, model.mean_features.numpy()))
        complete = (heard.sum(axis=1) == heard.shape[1]).tolist()
        for b, (ledger, time_ns) in enumerate(
            zip(traffic.ledgers(), decided_ns.tolist(), strict=True)
        ):
            if time_ns < NEVER:
                hasty = not complete[b] and (traffic.slow_readout.item(b) or not ledger.dropped)
                yield Outcome(logits[b], time_ns, complete[b], ledger, None, firsts[b], hasty)
            else:
                yield Outcome(
                    None, None, False, ledger, self._stall(traffic, b, heard[b]), firsts[b]
                )

    def _round(self, traffic: Traffic, round: int, width: int, ready_ns: Ints) -> Mask:
        """Time a round, count it, and move `ready_ns` on. Returns which messages were in time."""
        deployment, links = self._deployment, self._deployment.network.links
        wiring = deployment.rounds[round].wiring
        in_use = slice(None) if wiring is deployment.topology else wiring.links
        deadline_ns = NEVER
        if self._timeout_s is not None:
            deadline_ns = min(NEVER, to_ns(traffic.plan.deadline(round, self._timeout_s)))
        end_ns, arrived, counts = kernels.time_round(
            wiring.starts,
            wiring.senders.view(np.uint64),
            wiring.links.view(np.uint64),
            links.latency_ns[in_use],
            links.jitter_ns,
            links.loss[in_use],
            traffic.keys("delay", round),
            traffic.keys("loss", round),
            ready_ns,
            deadline_ns,
            traffic.limit_ns,
        )
        size = len(self._wire.encode(round, np.zeros(width), round))
        frames = (ready_ns < NEVER).sum(axis=0) * wiring.out_degrees
        traffic.add(counts, size, slice(None), frames)
        if counts[:, kernels.FILLED].any():
            deployment.allow_filling()
        if end_ns.max() >= NEVER:
            stuck = (end_ns >= NEVER) & (ready_ns < NEVER)
            for b in np.flatnonzero(stuck.any(axis=1)).tolist():
                node = int(stuck[b].argmax())
                into = slice(*wiring.starts[node : node + 2])
                missing = wiring.senders[into][~arrived[b, into]].tolist()
                traffic.stalls.setdefault(
                    b, waited_for(deployment, node, round, node_list(deployment, missing))
                )
        ready_ns[:] = end_ns
        traffic.sink_ready_ns.append(end_ns[:, deployment.sink].copy())
        return arrived

    def _stall(self, traffic: Traffic, b: int, heard: Mask) -> str:
        deployment = self._deployment
        missing = np.array(deployment.origins)[~heard].tolist()
        what = f"the values of {node_list(deployment, missing)}" if missing else "its computation"
        in_readout = waited_for(deployment, deployment.sink, len(deployment.rounds), what)
        return traffic.stalls.get(b, in_readout)
