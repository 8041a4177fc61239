"""The batch engine: it runs the model on a chunk of samples, or on one tick, at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.agent import Register
from aggsim.agents.central import round_by_round
from aggsim.agents.engines.batch import kernels
from aggsim.agents.engines.batch.kernels import DELIVERED, IN_FLIGHT, LOST, SENT, Keys
from aggsim.agents.engines.batch.propagation import Propagation, Vicinity
from aggsim.agents.engines.outcome import Outcome, node_list, waited_for, wire_for
from aggsim.agents.fabric import Runnable, StandIn, at_once, diffusions
from aggsim.agents.messages import Messages
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.draws import keys, uniform
from aggsim.simulator.ledger import Ledger, link_totals
from aggsim.simulator.links import delay_ns
from aggsim.simulator.wire.encoding import Tag, Wire, ack_tag, in_tick


class Traffic:
    """The draws and the ledgers of a chunk of inferences."""

    def __init__(
        self, deployment: Deployment, seed: int, numbers: Ints, load: Ints, on_links: Ints
    ) -> None:
        self.deployment, self.on_links = deployment, on_links
        # When the nodes' work is cut off, and until when their messages are followed.
        self.limit_ns = self.horizon_ns = to_ns(deployment.network.settings.time_limit)
        self._tick: int | None = None
        self.counters = {name: np.zeros(len(numbers), np.int64) for name in ("acks", "retries")}
        # Whether a message of the readout came after its receiver had given up, by inference.
        self.slow_readout = np.zeros(len(numbers), bool)
        self._load = load
        self._seed = seed
        self._numbers = numbers.astype(np.uint64)
        self._counts = np.zeros((len(numbers), 6), np.int64)
        self._payload_bytes = np.zeros(len(numbers), np.int64)

    def place_in_stream(self, tick: int, ticks: int, period_s: float) -> None:
        """Its one inference is that tick of so many. Times count from the tick's start."""
        self._tick, period_ns = tick, to_ns(period_s)
        self.limit_ns, self.horizon_ns = min(self.limit_ns, period_ns), (ticks - tick) * period_ns

    def round_tag(self, round: int) -> int:
        return round + (self._tick or 0) * len(self.deployment.schedule.rounds)

    def readout_tag(self, tag: str) -> str:
        return tag if self._tick is None else in_tick(tag, self._tick)

    def keys(self, purpose: str, tag: Tag, nth: int = 0) -> Keys:
        return keys(self._seed, self._numbers, purpose, tag, nth)

    def delays_ns(self, senders: Ints, receivers: Ints, tag: Tag, uses: int) -> Ints:
        """[links, inferences, uses]: the delay of each use of a tag; NEVER if it is lost."""
        links = self.deployment.network.links
        link = self.deployment.network.topology.link_numbers(senders, receivers)[:, None, None]
        place = link.astype(np.uint64)
        delay, loss = (
            uniform(np.column_stack([self.keys(purpose, tag, n) for n in range(uses)]), place)
            for purpose in ("delay", "loss")
        )
        delays = delay_ns(links.latency_ns[link], links.jitter_ns, delay)
        return np.where(loss < links.loss[link], NEVER, delays)

    def add(self, counts: Ints, payload_bytes: int, senders: int | slice, frames: Ints) -> None:
        """`counts` is by inference, and `frames` by sender."""
        size = payload_bytes + self.deployment.network.settings.header_bytes
        self._load[senders] += np.multiply.outer(frames, [1, size])
        self._counts += counts
        self._payload_bytes += counts[:, SENT] * payload_bytes

    def add_messages(
        self, ends: tuple[int, int], sent: Mask, arrivals_ns: Ints, payload_bytes: int
    ) -> None:
        """Count the messages [inferences, uses] that were `sent` from one end to the other."""
        counts = np.zeros_like(self._counts)
        counts[:, SENT] = sent.sum(axis=1)
        counts[:, LOST] = (sent & (arrivals_ns >= NEVER)).sum(axis=1)
        counts[:, DELIVERED] = (sent & (arrivals_ns <= self.horizon_ns)).sum(axis=1)
        flying = (self.horizon_ns < arrivals_ns) & (arrivals_ns < NEVER)
        counts[:, IN_FLIGHT] = (sent & flying).sum(axis=1)
        self.add(counts, payload_bytes, ends[0], sent.sum())
        if len(self.on_links):
            link = self.deployment.network.topology.outward[ends[0]][ends[1]]
            self.on_links[link] += counts[:, [SENT, LOST]].sum(axis=0)

    def ledgers(self) -> Iterator[Ledger]:
        header_bytes = self.deployment.network.settings.header_bytes
        for b, counts in enumerate(self._counts.tolist()):
            sent, delivered, lost, in_flight, late, filled = counts
            ledger = Ledger(
                messages=sent,
                frames=sent,
                payload_bytes=self._payload_bytes.item(b),
                header_bytes=sent * header_bytes,
                delivered=delivered,
                in_flight=in_flight,
                late=late,
                filled=filled,
                counters={name: float(n[b]) for name, n in self.counters.items() if n[b]},
            )
            ledger.drop("loss", lost)
            ledger.check_balance()
            yield ledger


def read_out(traffic: Traffic, wire: Wire, ready_ns: Ints, width: int) -> tuple[Ints, Mask]:
    """`Protocol.readout`, with `Deadline`'s retries, for many inferences at once.

    When the sink decides (NEVER: it does not), and which origins [inferences, origins] it heard.

    `ready_ns` [inferences, nodes] is when each node begins its readout.
    """
    schedule, parameters = traffic.deployment.schedule, traffic.deployment.stack.parameters
    deadline_ns = NEVER
    if timeout_s := parameters.get("timeout"):
        hop_s = (parameters["retries"] + 1) * timeout_s
        deadline_ns = min(NEVER, to_ns(schedule.plan.readout_deadline(timeout_s, hop_s)))
    attempts = parameters.get("retries", 0) + 1
    read_ns = []
    for origin, stem in schedule.origins.items():
        tag = traffic.readout_tag(stem)
        size = len(wire.encode(tag, np.zeros(width), len(schedule.rounds)))
        ack_size = len(wire.encode(ack_tag(tag), None, 0))
        time_ns = ready_ns[:, origin]
        route = np.array(schedule.routes.path(origin))
        out_ns = traffic.delays_ns(route[:-1], route[1:], tag, attempts)
        # With one attempt nothing is acknowledged, and the way back need not exist.
        back_ns = (
            traffic.delays_ns(route[1:], route[:-1], ack_tag(tag), attempts)
            if attempts > 1
            else out_ns
        )
        for ends, *delays_ns in zip(pairwise(route.tolist()), out_ns, back_ns, strict=True):
            arrival_ns = _hop(traffic, ends, (size, ack_size), time_ns, *delays_ns)
            receiver = ends[1]
            # A relay reads its mail once it is ready, and until the deadline.
            time_ns = np.maximum(arrival_ns, ready_ns[:, receiver])
            given_up_ns = np.minimum(
                np.maximum(deadline_ns, ready_ns[:, receiver]), traffic.limit_ns
            )
            traffic.slow_readout |= (given_up_ns < time_ns) & (time_ns < NEVER)
            time_ns[time_ns > given_up_ns] = NEVER
        read_ns.append(time_ns)
    times_ns = np.column_stack(read_ns)
    given_up_ns = np.maximum(deadline_ns, ready_ns[:, schedule.routes.sinks[0]])
    decided_ns = np.minimum(times_ns.max(axis=1), given_up_ns)
    return np.where(decided_ns > traffic.limit_ns, NEVER, decided_ns), times_ns < NEVER


def _hop(
    traffic: Traffic,
    ends: tuple[int, int],
    sizes: tuple[int, int],
    start_ns: Ints,
    delays_ns: Ints,
    ack_delays_ns: Ints,
) -> Ints:
    """Count one hop that begins at `start_ns`, and return when its first copy arrives.

    `sizes` are those of the message and its acknowledgment. Delays are [inferences, attempts].
    """
    parameters, limit_ns = traffic.deployment.stack.parameters, traffic.horizon_ns
    attempts = delays_ns.shape[1]
    sent_ns = start_ns[:, None] + np.arange(attempts) * to_ns(parameters.get("timeout", 0))
    arrivals_ns = sent_ns + delays_ns
    sent = sent_ns <= limit_ns
    if attempts > 1:
        # The nth acknowledgment answers the nth copy to arrive, whichever attempt that was.
        for made in range(1, attempts + 1):
            so_far = sent & (np.arange(attempts) < made)
            copies_ns = np.sort(np.where(so_far, arrivals_ns, NEVER), axis=1)
            acked_ns = (copies_ns + ack_delays_ns).min(axis=1)
            sent[:, made:] &= sent_ns[:, made:] < acked_ns[:, None]
            if not sent[:, made:].any():
                break
        answered = copies_ns <= limit_ns
        traffic.add_messages(ends[::-1], answered, copies_ns + ack_delays_ns, sizes[1])
        traffic.counters["acks"] += answered.sum(axis=1)
        traffic.counters["retries"] += sent[:, 1:].sum(axis=1)
    traffic.add_messages(ends, sent, arrivals_ns, sizes[0])
    return np.where(sent, arrivals_ns, NEVER).min(axis=1)


class BatchTransport:
    """The transport of a chunk of inferences, which also times and counts their messages.

    Under `sync` and `deadline`, when a message arrives does not depend on what it says. So times
    follow from a max-plus recursion over the rounds, and values from which messages were in time.
    """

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
        link_signals: Floats | None,
    ) -> None:
        self.links, self.link_signals = deployment.weights.links, link_signals
        self._deployment, self._wire, self._traffic = deployment, wire, traffic
        self._schedule, self._values = deployment.schedule, values
        self._vicinity_of = vicinity_of
        self.holds = values.held is not None and deployment.stack.fill.holds
        # By inference, the sink's register in the first phase.
        self._registers: list[Register | None] = [None] * size
        # [inferences, nodes]: when each node is ready for what comes next.
        self._ready_ns = np.zeros((size, deployment.network.topology.nodes), np.int64)
        # When the sink began each round, and the first node to get stuck in one, by inference.
        self._sink_ready_ns = [np.zeros(size, np.int64)]
        self._stalls: dict[int, str] = {}

    async def diffuse(self, phase: int, x: Tensor, blank: StandIn) -> Tensor:
        arrivals, spans = partial(self._round, width=x.shape[2]), self._wire.spans
        if self._values.channel is not None:  # so each link has a value of its own
            own, nodes = self._schedule.phases[phase], self._deployment.network.topology.nodes
            registers = round_by_round(own, x, nodes, self._messages, self._values.held).numpy()
        elif vicinity := self._vicinity_of(phase):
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
        return self._messages(self._schedule.phases[phase].rounds.start, x)

    def _messages(self, round: int, x: Tensor) -> Messages:
        arrived = self._round(round, x.shape[2])
        sent = self._values.coded(x, self._wire.spans[round])
        return self._values.messages(
            round, x, sent, arrived, lambda nth: self._traffic.keys("channel", round, nth)[:, None]
        )

    async def to_sink(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor:
        self._decided_ns, self._heard = read_out(
            self._traffic, self._wire, self._ready_ns, x.shape[2]
        )
        carried = self._values.carried(x.numpy(), self._wire.spans)
        return torch.from_numpy(np.where(self._heard[:, :, None], carried, np.asarray(stand_in)))

    def spend(self, phase: int) -> None:
        own = self._schedule.phases[phase]
        time_ns = to_ns(own.cnns * self._schedule.compute_s)
        times_ns = self._decided_ns if own.kind == "readout" else self._ready_ns
        times_ns[... if own.kind == "readout" else np.s_[:, own.receivers]] += time_ns
        times_ns[times_ns > self._traffic.limit_ns] = NEVER

    def keep(self, old: Any, new: Any, blank: Any) -> Any:
        if (is_stuck := self._ready_ns >= NEVER).any():
            np.asarray(new)[is_stuck] = np.broadcast_to(np.asarray(old), new.shape)[is_stuck]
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
            traffic.on_links,
        )
        size = len(self._wire.encode(tag, np.zeros(width), tag))
        sends = (ready_ns < NEVER).sum(axis=0)
        traffic.add(counts, size, slice(None), sends * wiring.out_degrees)
        if len(traffic.on_links):
            traffic.on_links[in_use, 0] += sends[wiring.senders]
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


# How many bytes the arrays of one chunk may take, roughly.
_CHUNK_BYTES = 1 << 22


class BatchEngine:
    """Runs samples as arrays, on a deployment that `uses_batch` finds it fit for."""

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
        # [nodes, 2]: the frames and bytes that each has sent, over `run`.
        self.load = np.zeros((deployment.network.topology.nodes, 2), np.int64)
        # [links, 2]: the messages that were sent and dropped on each, with any warm-up.
        self.on_links = link_totals(deployment.network.topology)

    def run(self, samples: Samples, first_number: int = 0) -> Iterator[Outcome]:
        deployment, schedule = self._deployment, self._deployment.schedule
        program = self._model.program()
        values = replace(self._values, held={} if schedule.ticks else None)
        for indices, signals in samples.chunks(1 if schedule.ticks else self.chunk_size):
            first = indices.item(0)
            load = self.load if first >= samples.warm_up else self.load.copy()
            traffic = Traffic(deployment, self._seed, indices + first_number, load, self.on_links)
            if schedule.ticks:
                traffic.place_in_stream(first, len(samples), schedule.ticks.period_s)
                self._wire.forget()
            by_link = samples.link_signals_on(deployment.network.topology, indices)
            transport = BatchTransport(
                deployment, self._wire, traffic, values, self._vicinity_of, len(indices), by_link
            )
            with torch.no_grad():
                outputs = at_once(program.run(transport, signals))
            yield from transport.outcomes(outputs.numpy())

    @property
    def chunk_size(self) -> int:
        """How many samples run together, outside a stream."""
        deployment, topology = self._deployment, self._deployment.network.topology
        width = max(phase.width for phase in diffusions(deployment.schedule.phases))
        by_link = deployment.stack.fill.holds or any(p.gathers for p in deployment.schedule.phases)
        per_link = 1 + 8 * width * (by_link or deployment.channel is not None)
        size = _CHUNK_BYTES // (len(topology.links) * per_link + 16 * topology.nodes * (width + 1))
        return max(1, size)
