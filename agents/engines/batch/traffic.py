"""The draws and the ledgers of a chunk of inferences."""

from collections.abc import Iterator

import numpy as np

from aggsim.agents.engines.batch.kernels import DELIVERED, IN_FLIGHT, LOST, SENT, Keys
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Ints, Mask
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.draws import keys, uniform
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.links.model import delay_ns
from aggsim.simulator.wire.tags import Tag, in_tick


class Traffic:
    def __init__(self, deployment: Deployment, seed: int, numbers: Ints, load: Ints) -> None:
        self.deployment = deployment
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

    def add_messages(self, sender: int, sent: Mask, arrivals_ns: Ints, payload_bytes: int) -> None:
        """Count the messages [inferences, uses] that were `sent`."""
        counts = np.zeros_like(self._counts)
        counts[:, SENT] = sent.sum(axis=1)
        counts[:, LOST] = (sent & (arrivals_ns >= NEVER)).sum(axis=1)
        counts[:, DELIVERED] = (sent & (arrivals_ns <= self.horizon_ns)).sum(axis=1)
        flying = (self.horizon_ns < arrivals_ns) & (arrivals_ns < NEVER)
        counts[:, IN_FLIGHT] = (sent & flying).sum(axis=1)
        self.add(counts, payload_bytes, sender, sent.sum())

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
