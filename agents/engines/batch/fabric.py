"""The fabric of a chunk of inferences.

Under `sync` and `deadline`, when a message arrives does not depend on what it says. So times
follow from a max-plus recursion over the rounds, and values from which messages were in time.
"""

from collections.abc import Iterator

import numpy as np

from aggsim.agents.engines.batch import kernels
from aggsim.agents.engines.batch.propagation import Propagation
from aggsim.agents.engines.batch.readout import read_out
from aggsim.agents.engines.batch.traffic import Traffic
from aggsim.agents.engines.outcome import Outcome, node_list, waited_for
from aggsim.agents.fabric import Layer, StandIn, on_arrays
from aggsim.agents.observations import Register
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.wire.encoding import Wire


class BatchFabric:
    # From the first phase: the sink's register, by inference.
    _registers: list[Register | None]
    # From the readout: when the sink is done, and which origins [inferences, origins] it heard.
    _decided_ns: Ints
    _heard: Mask

    def __init__(self, deployment: Deployment, wire: Wire, traffic: Traffic, size: int) -> None:
        self._deployment, self._wire, self._traffic = deployment, wire, traffic
        self._schedule = schedule = deployment.schedule
        self._values = Propagation(
            deployment.weights, deployment.stack, schedule.phases, schedule.rounds
        )
        # [inferences, nodes]: when each node is ready for what comes next.
        self._ready_ns = np.zeros((size, deployment.network.topology.nodes), np.int64)
        # When the sink began each round, and the first node to get stuck in one, by inference.
        self._sink_ready_ns = [np.zeros(size, np.int64)]
        self._stalls: dict[int, str] = {}

    async def diffuse(self, phase: int, x: Floats, stand_in: StandIn) -> Floats:
        registers = self._values.registers(
            phase, x, lambda round: self._round(round, x.shape[2]), self._wire.spans
        )
        if phase == 0:
            times_ns = np.column_stack(self._sink_ready_ns).tolist()
            self._registers = [
                Register(register.copy(), times) if times[-1] < NEVER else None
                for register, times in zip(registers[:, 0], times_ns, strict=True)
            ]
        return registers

    async def read_out(self, phase: int, x: Floats, stand_in: StandIn) -> Floats:
        self._decided_ns, self._heard = read_out(
            self._traffic, self._wire, self._ready_ns, x.shape[2]
        )
        return np.where(
            self._heard[:, :, None], self._values.carried(x, self._wire.spans), stand_in
        )

    async def compute(self, phase: int, layer: Layer, x: Floats) -> Floats:
        _, _, _, receivers, cnns = self._schedule.phases[phase]
        self._ready_ns[:, receivers] += to_ns(cnns * self._schedule.compute_s)
        self._ready_ns[self._ready_ns > self._traffic.limit_ns] = NEVER
        return on_arrays(layer, x)

    def outcomes(self, logits: Floats) -> Iterator[Outcome]:
        missed, slow = (~self._heard).sum(axis=1), self._traffic.slow_readout
        for b, ledger in enumerate(self._traffic.ledgers()):
            time_ns, register = self._decided_ns.item(b), self._registers[b]
            if time_ns < NEVER:
                hasty = bool(missed[b] and (slow[b] or not ledger.dropped))
                yield Outcome(logits[b], time_ns, not missed[b], ledger, None, register, hasty)
            else:
                yield Outcome(None, None, False, ledger, self._stall(b), register)

    def _round(self, round: int, width: int) -> Mask:
        """Time a round and count it. Returns which messages were in time."""
        deployment, traffic, ready_ns = self._deployment, self._traffic, self._ready_ns
        wiring, links = self._schedule.rounds[round].wiring, deployment.network.links
        in_use = slice(None) if wiring is deployment.network.topology else wiring.links
        deadline_ns = NEVER
        if timeout_s := deployment.stack.parameters.get("timeout"):
            deadline_ns = min(NEVER, to_ns(self._schedule.plan.deadline(round, timeout_s)))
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
            deployment.check_fill()
        if end_ns.max() >= NEVER:
            stuck = (end_ns >= NEVER) & (ready_ns < NEVER)
            for b in np.flatnonzero(stuck.any(axis=1)).tolist():
                node = int(stuck[b].argmax())
                into = slice(*wiring.starts[node : node + 2])
                missing = wiring.senders[into][~arrived[b, into]].tolist()
                self._stalls.setdefault(
                    b, waited_for(deployment, node, round, node_list(deployment, missing))
                )
        self._ready_ns = end_ns
        self._sink_ready_ns.append(end_ns[:, self._schedule.sink].copy())
        return arrived

    def _stall(self, b: int) -> str:
        deployment, schedule = self._deployment, self._schedule
        missing = np.array([*schedule.origins])[~self._heard[b]].tolist()
        what = f"the values of {node_list(deployment, missing)}" if missing else "its computation"
        return self._stalls.get(
            b, waited_for(deployment, schedule.sink, len(schedule.rounds), what)
        )
