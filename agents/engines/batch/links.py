"""Point-to-point links on the batch engine: when each message arrives, as arrays."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from aggsim.agents.engines.batch import kernels
from aggsim.agents.engines.batch.kernels import DELIVERED, IN_FLIGHT, LOST, SENT, Keys
from aggsim.agents.engines.outcome import Outcome, node_list, waited_for
from aggsim.agents.observations import Register
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.draws import keys, uniform
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.links import delay_ns
from aggsim.simulator.wire.encoding import Tag, Wire, ack_tag, in_tick


class Tally:
    """The draws and the ledgers of a chunk of inferences."""

    def __init__(
        self, deployment: Deployment, seed: int, numbers: Keys, load: Ints, on_links: Ints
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
        self._numbers = numbers
        self._counts = np.zeros((len(numbers), 6), np.int64)
        self._payload_bytes = np.zeros(len(numbers), np.int64)

    def place_in_stream(self, tick: int, ticks: int, period_s: float) -> None:
        """Treat the chunk's one inference as `tick` of a stream of `ticks`.

        Times count from the tick's start.
        """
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
        """Add to the ledgers and to the nodes' load.

        `counts` is by inference, and `frames` by sender.
        """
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


def read_out(tally: Tally, wire: Wire, ready_ns: Ints, width: int) -> tuple[Ints, Mask]:
    """`Protocol.readout`, with `Deadline`'s retries, for many inferences at once.

    Returns when the sink decides (NEVER if it does not), and which origins it heard, as
    [inferences, origins]. `ready_ns` [inferences, nodes] is when each node begins its readout.
    """
    schedule, parameters = tally.deployment.schedule, tally.deployment.stack.parameters
    deadline_ns = NEVER
    if timeout_s := parameters.get("timeout"):
        hop_s = (parameters["retries"] + 1) * timeout_s
        deadline_ns = min(NEVER, to_ns(schedule.plan.readout_deadline(timeout_s, hop_s)))
    attempts = parameters.get("retries", 0) + 1
    read_ns = []
    for origin, stem in schedule.origins.items():
        tag = tally.readout_tag(stem)
        size = len(wire.encode(tag, np.zeros(width), len(schedule.rounds)))
        ack_size = len(wire.encode(ack_tag(tag), None, 0))
        time_ns = ready_ns[:, origin]
        route = np.array(schedule.routes.path(origin))
        out_ns = tally.delays_ns(route[:-1], route[1:], tag, attempts)
        # With one attempt nothing is acknowledged, and the way back need not exist.
        back_ns = (
            tally.delays_ns(route[1:], route[:-1], ack_tag(tag), attempts)
            if attempts > 1
            else out_ns
        )
        for ends, *delays_ns in zip(pairwise(route.tolist()), out_ns, back_ns, strict=True):
            arrival_ns = _hop(tally, ends, (size, ack_size), time_ns, *delays_ns)
            receiver = ends[1]
            # A relay reads its mail once it is ready, and until the deadline.
            time_ns = np.maximum(arrival_ns, ready_ns[:, receiver])
            given_up_ns = np.minimum(np.maximum(deadline_ns, ready_ns[:, receiver]), tally.limit_ns)
            tally.slow_readout |= (given_up_ns < time_ns) & (time_ns < NEVER)
            time_ns[time_ns > given_up_ns] = NEVER
        read_ns.append(time_ns)
    times_ns = np.column_stack(read_ns)
    given_up_ns = np.maximum(deadline_ns, ready_ns[:, schedule.routes.sinks[0]])
    decided_ns = np.minimum(times_ns.max(axis=1), given_up_ns)
    return np.where(decided_ns > tally.limit_ns, NEVER, decided_ns), times_ns < NEVER


def _hop(
    tally: Tally,
    ends: tuple[int, int],
    sizes: tuple[int, int],
    start_ns: Ints,
    delays_ns: Ints,
    ack_delays_ns: Ints,
) -> Ints:
    """Count one hop that begins at `start_ns`, and return when its first copy arrives.

    `sizes` are those of the message and its acknowledgment. Delays are [inferences, attempts].
    """
    parameters, limit_ns = tally.deployment.stack.parameters, tally.horizon_ns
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
        tally.add_messages(ends[::-1], answered, copies_ns + ack_delays_ns, sizes[1])
        tally.counters["acks"] += answered.sum(axis=1)
        tally.counters["retries"] += sent[:, 1:].sum(axis=1)
    tally.add_messages(ends, sent, arrivals_ns, sizes[0])
    return np.where(sent, arrivals_ns, NEVER).min(axis=1)


class LinkTraffic:
    """The `Traffic` of a chunk on independent links. It is timed as the model asks for its rounds.

    Times follow from a max-plus recursion: a node ends a round with its last message, or else at
    its deadline.
    """

    # From the readout: when the sink is done, and which origins [inferences, origins] it heard.
    _decided_ns: Ints
    _heard: Mask

    def __init__(self, deployment: Deployment, wire: Wire, tally: Tally, size: int) -> None:
        self._deployment, self._schedule = deployment, deployment.schedule
        self._wire, self._tally = wire, tally
        # [inferences, nodes]: when each node is ready for what comes next.
        self._ready_ns = np.zeros((size, deployment.network.topology.nodes), np.int64)
        # When the sink began each round, and the first node to get stuck in one, by inference.
        self._sink_ready_ns = [np.zeros(size, np.int64)]
        self._stalls: dict[int, str] = {}

    def read_out(self, width: int) -> Mask:
        self._decided_ns, self._heard = read_out(self._tally, self._wire, self._ready_ns, width)
        return self._heard

    def spend(self, phase: int) -> None:
        own = self._schedule.phases[phase]
        time_ns = to_ns(own.cnns * self._schedule.compute_s)
        times_ns = self._decided_ns if own.kind == "readout" else self._ready_ns
        times_ns[... if own.kind == "readout" else np.s_[:, own.receivers]] += time_ns
        times_ns[times_ns > self._tally.limit_ns] = NEVER

    @property
    def is_stuck(self) -> Mask:
        return self._ready_ns >= NEVER

    def sink_times_ns(self, rounds: int) -> Ints:
        return np.column_stack(self._sink_ready_ns[: rounds + 1])

    def outcomes(self, outputs: Floats, registers: Sequence[Register | None]) -> Iterator[Outcome]:
        if self._schedule.sink is None:
            return self._everywhere(outputs)
        return self._at_sink(outputs, registers)

    def _everywhere(self, outputs: Floats) -> Iterator[Outcome]:
        for b, ledger in enumerate(self._tally.ledgers()):
            times_ns, stall = self._ready_ns[b], self._stalls.get(b)
            if stall is None and times_ns.max() >= NEVER:
                where = int(times_ns.argmax()), len(self._schedule.rounds)
                stall = waited_for(self._deployment, *where, "its computation")
            yield Outcome.everywhere(outputs[b], times_ns, ledger, stall)

    def _at_sink(self, logits: Floats, registers: Sequence[Register | None]) -> Iterator[Outcome]:
        missed, slow = (~self._heard).sum(axis=1), self._tally.slow_readout
        for b, ledger in enumerate(self._tally.ledgers()):
            time_ns, register = self._decided_ns.item(b), registers[b]
            if time_ns < NEVER:
                hasty = bool(missed[b] and (slow[b] or not ledger.dropped))
                yield Outcome(logits[b], time_ns, not missed[b], ledger, None, register, hasty)
            else:
                yield Outcome(None, None, False, ledger, self._stall(b), register)

    def arrivals(self, round: int, width: int) -> Mask:
        """Time a round, count its messages, and return which came in time."""
        deployment, tally, ready_ns = self._deployment, self._tally, self._ready_ns
        wiring, links = self._schedule.rounds[round].wiring, deployment.network.links
        in_use = slice(None) if wiring is deployment.network.topology else wiring.links
        deadline_ns, tag = NEVER, tally.round_tag(round)
        if timeout_s := deployment.stack.parameters.get("timeout"):
            deadline_ns = min(NEVER, to_ns(self._schedule.plan.deadline(round, timeout_s)))
        end_ns, arrived, counts = kernels.time_round(
            wiring.starts,
            wiring.senders.view(np.uint64),
            wiring.links.view(np.uint64),
            links.latency_ns[in_use],
            links.jitter_ns,
            links.loss[in_use],
            tally.keys("delay", tag),
            tally.keys("loss", tag),
            ready_ns,
            deadline_ns,
            tally.limit_ns,
            tally.horizon_ns,
            tally.on_links,
        )
        size = len(self._wire.encode(tag, np.zeros(width), tag))
        sends = (ready_ns < NEVER).sum(axis=0)
        tally.add(counts, size, slice(None), sends * wiring.out_degrees)
        if len(tally.on_links):
            tally.on_links[in_use, 0] += sends[wiring.senders]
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
