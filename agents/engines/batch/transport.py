"""The transport of a chunk of inferences.

Under `sync` and `deadline`, when a message arrives does not depend on what it says. So times
follow from a max-plus recursion over the rounds, and values from which messages were in time.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.agent import Register
from aggsim.agents.engines.batch import kernels
from aggsim.agents.engines.batch.propagation import Propagation
from aggsim.agents.engines.batch.readout import read_out
from aggsim.agents.engines.batch.traffic import Traffic
from aggsim.agents.engines.batch.vicinity import Vicinity
from aggsim.agents.engines.outcome import Outcome
from aggsim.agents.engines.stalls import node_list, waited_for
from aggsim.agents.fabric import StandIn
from aggsim.agents.messages import Messages
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.wire.encoding import Wire


class BatchTransport:
    # From the readout: when the sink is done, and which origins [inferences, origins] it heard.
    _decided_ns: Ints
    _heard: Mask

    def __init__(
        self,
        deployment: Deployment,
        wire: Wire,
        traffic: Traffic,
        values: Propagation,
        vicinity_of: Callable[[int], Vicinity | None],
        size: int,
    ) -> None:
        self._deployment, self._wire, self._traffic = deployment, wire, traffic
        self._schedule, self._values = deployment.schedule, values
        self._vicinity_of, self.in_stream = vicinity_of, values.held is not None
        # By inference, the sink's register in the first phase.
        self._registers: list[Register | None] = [None] * size
        # [inferences, nodes]: when each node is ready for what comes next.
        self._ready_ns = np.zeros((size, deployment.network.topology.nodes), np.int64)
        # When the sink began each round, and the first node to get stuck in one, by inference.
        self._sink_ready_ns = [np.zeros(size, np.int64)]
        self._stalls: dict[int, str] = {}

    async def diffuse(self, phase: int, x: Tensor, blank: StandIn) -> Tensor:
        arrivals, spans = partial(self._round, width=x.shape[2]), self._wire.spans
        if vicinity := self._vicinity_of(phase):
            registers = vicinity.registers(x.numpy(), arrivals, spans, self._values.held)
        else:
            registers = self._values.registers(phase, x.numpy(), arrivals, spans)
        if phase == 0 and (sink := self._schedule.sink) is not None:
            row = self._schedule.phases[0].receivers.index(sink)
            times_ns = np.column_stack(self._sink_ready_ns).tolist()
            self._registers = [
                Register(register.copy(), times) if times[-1] < NEVER else None
                for register, times in zip(registers[:, row], times_ns, strict=True)
            ]
        return torch.from_numpy(registers)

    async def exchange(self, phase: int, x: Tensor) -> Messages:
        round, deployment = self._schedule.phases[phase].rounds.start, self._deployment
        arrived, sent = (
            self._round(round, x.shape[2]),
            self._values.coded(x, self._wire.spans[round]),
        )
        arrivals = None if arrived.all() else arrived
        return Messages(deployment.weights.links, x, sent, arrivals, deployment.stack.fill)

    async def to_sink(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor:
        self._decided_ns, self._heard = read_out(
            self._traffic, self._wire, self._ready_ns, x.shape[2]
        )
        carried = self._values.carried(x.numpy(), self._wire.spans)
        return torch.from_numpy(np.where(self._heard[:, :, None], carried, np.asarray(stand_in)))

    async def spend(self, phase: int) -> None:
        own = self._schedule.phases[phase]
        time_ns = to_ns(own.cnns * self._schedule.compute_s)
        times_ns = self._decided_ns if own.kind == "readout" else self._ready_ns
        times_ns[... if own.kind == "readout" else np.s_[:, own.receivers]] += time_ns
        times_ns[times_ns > self._traffic.limit_ns] = NEVER

    def keep(self, old: Tensor | None, new: Tensor) -> Tensor:
        if (is_stuck := self._ready_ns >= NEVER).any():
            new.numpy()[is_stuck] = 0 if old is None else old.numpy()[is_stuck]
        return new

    def outcomes(self, logits: Floats) -> Iterator[Outcome]:
        return self._everywhere(logits) if self._schedule.sink is None else self._at_sink(logits)

    def _everywhere(self, outputs: Floats) -> Iterator[Outcome]:
        for b, ledger in enumerate(self._traffic.ledgers()):
            times_ns, stall = self._ready_ns[b], self._stalls.get(b)
            if stall is None and times_ns.max() >= NEVER:
                where = int(times_ns.argmax()), len(self._schedule.rounds)
                stall = waited_for(self._deployment, *where, "its computation")
            yield Outcome.everywhere(outputs[b], times_ns, ledger, stall)

    def _at_sink(self, logits: Floats) -> Iterator[Outcome]:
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
        deadline_ns, tag = NEVER, traffic.round_tag(round)
        if timeout_s := deployment.stack.parameters.get("timeout"):
            deadline_ns = min(NEVER, to_ns(self._schedule.plan.deadline(round, timeout_s)))
        end_ns, arrived, counts = kernels.time_round(
            wiring.starts,
            wiring.senders.view(np.uint64),
            wiring.links.view(np.uint64),
            links.latency_ns[in_use],
            links.jitter_ns,
            links.loss[in_use],
            traffic.keys("delay", tag),
            traffic.keys("loss", tag),
            ready_ns,
            deadline_ns,
            traffic.limit_ns,
            traffic.horizon_ns,
        )
        size = len(self._wire.encode(tag, np.zeros(width), tag))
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
            # A node that is cut off takes in nothing, so what it holds stays as it was.
            arrived &= (end_ns < NEVER)[:, wiring.receivers]
        self._ready_ns = end_ns
        if self._schedule.sink is not None:
            self._sink_ready_ns.append(end_ns[:, self._schedule.sink].copy())
        return arrived

    def _stall(self, b: int) -> str:
        deployment, schedule = self._deployment, self._schedule
        missing = np.array([*schedule.origins])[~self._heard[b]].tolist()
        what = f"the values of {node_list(deployment, missing)}" if missing else "its computation"
        return self._stalls.get(
            b, waited_for(deployment, schedule.routes.sinks[0], len(schedule.rounds), what)
        )
