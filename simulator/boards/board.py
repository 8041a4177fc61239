"""A round's vectors, under its number, broadcast and gathered once by each node.

A broadcast is decoded once and pinned to the board with the time at which it left the medium. Each
link's delay is known, so a gather wakes once, when its last message has arrived, and sees only what
has arrived by then. Deliveries are counted at the end.

Any other use of the tag closes the board, which hands what was pinned to it over to the mailboxes.
The two paths give the same results and ledgers, but for the ties in docs/architecture.md.
"""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Awaitable, Iterator, MutableMapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.clock import NEVER, Clock, Wakeup
from aggsim.simulator.endpoint import Endpoint
from aggsim.simulator.gathered import Gathered
from aggsim.simulator.ledger import Ledger, Load
from aggsim.simulator.links.model import Links
from aggsim.simulator.topology import Label, Wiring
from aggsim.simulator.wire.encoding import Packet, Wire


class Pinned(NamedTuple):
    """One message of a board that has closed."""

    packet: Packet
    receiver: int
    link: int
    arrival_ns: int
    is_read: bool
    has_arrived: bool
    # Its place among the events of its instant.
    rank: float


class Board(ABC):
    """A node that `moves` knows of no sender that it has not heard, so waits for its deadline."""

    def __init__(
        self, clock: Clock, links: Links, wire: Wire, tag: int, wiring: Wiring, moves: bool
    ) -> None:
        self.open = True
        self.wiring = wiring
        self.tag = tag
        self._clock, self._wire, self._moves = clock, wire, moves
        self._inward = wiring.inward
        self._labels = wiring.in_labels
        # Per link, also as plain integers. A lost message never arrives.
        self._delays = array("q", links.first_delays_ns(wiring.links, tag).tobytes())
        self._delays_ns: Ints = np.frombuffer(self._delays, np.int64)
        # Per sender.
        self._has_left, self._left_ns = [False] * wiring.nodes, [NEVER] * wiring.nodes
        self._width: int | None = None
        # With a last row of zeros, for what has not come.
        self._values: Floats = np.zeros((wiring.nodes + 1, 0))
        # If the codec only narrows, a payload follows from its values, and most are not kept.
        self._payloads: dict[int, bytes] = {}
        self._plain_type = wire.plain_type
        # Per receiver: its gather if under way, when its last message arrives, when it took them.
        self._wakeups: dict[int, Wakeup] = {}
        self._complete_ns = [NEVER] * wiring.nodes
        self._taken_ns = [-1] * wiring.nodes
        # Since the last broadcast left: when gathers last ran out, how many, and what they saw.
        self._short_ns, self._shorts = -1, 0
        self._snapshot: tuple[bytes, Ints] | None = None

    def foresee(self, sender: Endpoint, body: Any) -> bool:
        """Take a broadcast that no medium need carry, if it is one."""
        return False

    def land(self, packet: Packet, links: dict[int, int]) -> bool:
        """Take a frame that a medium has carried to `links`, if it fits this path."""
        return False

    @abstractmethod
    def wait(self, receiver: int, deadline_ns: int) -> Awaitable[None] | None:
        """Begin a gather, and return what it should await. None if it does not fit this path."""

    @abstractmethod
    def close(self, ledger: Ledger, load: Load) -> Iterator[Pinned]:
        """Count what has happened so far, and give up every message in order."""

    @abstractmethod
    def hand_over_gathers(self, nodes: Sequence[Endpoint]) -> None:
        """Once the mailboxes have its messages, let those that wait here wait there."""

    def _fits(self, vector: Floats) -> bool:
        if self._width is None:
            self._width, self._values = len(vector), np.zeros((len(self._values), len(vector)))
        return len(vector) == self._width

    def _arrivals_ns(self, receiver: int) -> list[int]:
        (senders, _, span), left_ns, delays = self._inward[receiver], self._left_ns, self._delays
        return [left_ns[sender] + delays[link] for link, sender in enumerate(senders, span.start)]

    def take(self, receiver: int) -> MutableMapping[Label, Any]:
        """End a gather."""
        now_ns = self._taken_ns[receiver] = self._clock.now_ns
        del self._wakeups[receiver]
        _, senders, span = self._inward[receiver]
        labels = self._labels[receiver]
        if self._complete_ns[receiver] <= now_ns:
            return Gathered(labels, self._values.take(senders, 0), None)
        if self._short_ns == now_ns and self._snapshot:
            arrived, rows = self._snapshot[0][span], self._snapshot[1][span]
        else:
            arrived, rows = self._arrived_now(receiver)
        if self._moves and 0 in arrived:
            labels, rows = tuple(compress(labels, arrived)), rows.compress([*arrived])
        return Gathered(labels, self._values.take(rows, 0), None if self._moves else arrived)

    def _arrived_now(self, receiver: int) -> tuple[bytes, Ints]:
        """For each of its links, whether the message has come, and its row of the values.

        At a deadline many nodes ask at once, and then it pays to answer for all links.
        """
        now_ns, wiring = self._clock.now_ns, self.wiring
        if self._short_ns != now_ns:
            self._short_ns, self._shorts, self._snapshot = now_ns, 0, None
        self._shorts += 1
        if self._shorts > 4 + len(wiring.links) // 500:
            came = self._all_arrivals_ns() <= now_ns
            self._snapshot = came.tobytes(), np.where(came, wiring.senders, -1)
        arrived = bytes([at_ns <= now_ns for at_ns in self._arrivals_ns(receiver)])
        return arrived, np.where(np.frombuffer(arrived, bool), self._inward[receiver][1], -1)

    def missing(self, receiver: int, until_ns: int) -> list[int]:
        senders = self._inward[receiver][0]
        return [*compress(senders, map(until_ns.__lt__, self._arrivals_ns(receiver)))]

    def settle(self, ledger: Ledger, load: Load, limit_ns: int, nodes: Sequence[Endpoint]) -> int:
        """Count everything, once the inference is over. Returns when the last delivery was."""
        arrivals_ns, due_ns = self._all_arrivals_ns(), np.full(len(nodes), NEVER)
        delivered, receivers = arrivals_ns <= limit_ns, self.wiring.receivers
        # What was read came in time.
        unread = delivered & self._unread(arrivals_ns)
        for node in {*receivers[unread].tolist()}:
            due_ns[node] = nodes[node].due_ns(self.tag, self.tag)
        late = unread & (due_ns[receivers] < arrivals_ns)
        ledger.late += int(np.count_nonzero(late))
        ledger.delivered += int(np.count_nonzero(delivered))
        ledger.in_flight += int(np.count_nonzero(~delivered & (arrivals_ns < NEVER)))
        return int(arrivals_ns.max(initial=0, where=delivered))

    @property
    def is_spent(self) -> bool:
        """Whether nobody waits at it, and each message was either read or lost."""
        arrivals_ns = self._all_arrivals_ns()
        return not (self._wakeups or (self._unread(arrivals_ns) & (arrivals_ns < NEVER)).any())

    def _unread(self, arrivals_ns: Ints) -> Mask:
        return arrivals_ns > _column(self._taken_ns)[self.wiring.receivers]

    def _all_arrivals_ns(self) -> Ints:
        """By link."""
        return _column(self._left_ns)[self.wiring.senders] + self._delays_ns

    def _packets(self, ledger: Ledger) -> dict[int, Packet]:
        """By sender."""
        wire, tag, packets = self._wire, self.tag, {}
        for node in compress(range(self.wiring.nodes), self._has_left):
            vector = self._values[node]
            payload = self._payloads.get(node) or wire.vector(tag, vector, tag)[0]
            packets[node] = Packet(
                wire, node, tag, payload, tag, self._left_ns[node], ledger, vector
            )
        return packets

    def _messages(self, positions: Ints) -> list[list[int]]:
        """For some of its links: the sender, the receiver, the link and the time of arrival."""
        wiring = self.wiring
        columns = wiring.senders, wiring.receivers, wiring.links, self._all_arrivals_ns()
        return np.column_stack(columns)[positions].tolist()


def _column(numbers: list[int]) -> Ints:
    return np.fromiter(numbers, np.int64, len(numbers))
