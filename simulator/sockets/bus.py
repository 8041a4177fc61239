"""The bus of one node in real time. A message that its link does not lose leaves by the socket."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from aggsim.simulator.bus import Bus
from aggsim.simulator.clock import DELIVERY, NEVER, Clock
from aggsim.simulator.draws import OwnDraws
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.network import Network
from aggsim.simulator.sockets.post import Letter, Post
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import Packet, Wire
from aggsim.simulator.world import KEPT_TICKS


@dataclass
class Book:
    """One node's counts of the messages of one inference, whenever they left or came.

    `handed` and `heard` count them by neighbor, under its number in the whole graph.
    """

    # Its own messages. One counts as delivered once it is handed to the socket.
    sent: Ledger
    handed: Counter[int] = field(default_factory=Counter)
    # Its neighbors' messages, as far as they came: delivered, late, or missed while asleep.
    came: Ledger = field(default_factory=Ledger)
    heard: Counter[int] = field(default_factory=Counter)


class PacedClock(Clock):
    """SimPy's clock, held back to real time.

    `take_in(time_ns)` schedules the messages that have come. `before_waiting` precedes each wait.

    Events keep their own times, so a grid of deadlines stays exact however late a busy process gets
    to them. What has come by then goes first: a node does not give up on a message that it has.
    """

    def __init__(
        self, post: Post, take_in: Callable[[int], None], before_waiting: Callable[[], None]
    ) -> None:
        super().__init__()
        self._post, self._take_in, self._before_waiting = post, take_in, before_waiting
        self._origin_ns, self._is_over = 0, False

    def begin(self, start_ns: int) -> None:
        """Make the clock's current instant correspond to the real time `start_ns`."""
        self._origin_ns, self._is_over = start_ns - self.now_ns, False

    def skip_the_rest(self) -> None:
        """Stop pacing this inference, once nothing more will happen at any node."""
        self._is_over = True
        self._post.wake()

    @property
    def real_ns(self) -> int:
        return time.time_ns() - self._origin_ns

    def run_until_quiet(self, limit_ns: int, most_per_instant: int) -> bool:
        while True:
            until_ns = limit_ns if self._is_over else min(self.real_ns, limit_ns)
            self._take_in(min(until_ns, self._next_ns))
            if not super().run_until_quiet(until_ns, most_per_instant):
                return False
            if until_ns == limit_ns:
                return True
            self._before_waiting()
            if not self._is_over:
                self._post.wait(self._origin_ns + min(self._next_ns, limit_ns))

    @property
    def _next_ns(self) -> int:
        return int(min(self.peek(), NEVER))


class SocketBus(Bus):
    """The bus of one node and its neighbors, whose `numbers` in the whole graph are given."""

    clock: PacedClock

    def __init__(
        self,
        network: Network,
        wire: Wire,
        draws: OwnDraws,
        wirings: Sequence[Wiring],
        spread_ns: int,
        numbers: Sequence[int],
        post: Post,
        before_waiting: Callable[[], None],
    ) -> None:
        clock = PacedClock(post, self._take_in, before_waiting)
        super().__init__(network, wire, draws, wirings, spread_ns, clock=clock)
        self.leave_fast_path(None)
        self._post, self._numbers, self.own = post, numbers, numbers.index(draws.node)
        self._places = {number: place for place, number in enumerate(numbers)}
        # The counts of the latest few inferences, by number.
        self.books: dict[int, Book] = {}
        self._open_book()
        # Where links have a delay to emulate, each payload is preceded by the time it is due.
        self._stamp_bytes = 8 if network.links.delays else 0
        self._held = 0
        self._leaving: Packet | None = None

    def begin_tick(self, first_round: int) -> None:
        super().begin_tick(first_round)
        self._open_book()

    def _open_book(self) -> None:
        number = self.draws.inference
        self.books[number] = Book(self.ledger)
        self.books.pop(number - KEPT_TICKS - 1, None)
        self._post.turn_to(range(min(self.books), number + 1))

    @property
    def busy(self) -> bool:
        return self._held > 0 or super().busy

    def _fly(self, packet: Packet, links: dict[int, int], delay_ns: int) -> None:
        """Schedule a packet's datagrams, emulating the links' delay.

        The delay runs from the real moment of sending, so a node's own processing time counts. The
        datagram leaves halfway through the delay, and its receiver holds it for the rest. So the
        work of carrying it neither adds to the delay nor competes with the nodes' computing.
        """
        now_ns = self.clock.now_ns
        if self._leaving is not packet:  # a broadcast leaves at one moment
            self._leaving, self._left_ns = packet, max(now_ns, self.clock.real_ns)
        self._on_the_way += len(links)
        wait_ns, due_ns = self._left_ns - now_ns + delay_ns // 2, self._left_ns + delay_ns
        for neighbor in map(self._numbers.__getitem__, links):
            self.clock.call(wait_ns, DELIVERY, self._hand_over, packet, neighbor, due_ns)

    def _hand_over(self, packet: Packet, neighbor: int, due_ns: int) -> None:
        self._on_the_way -= 1
        packet.ledger.delivered += 1
        payload = due_ns.to_bytes(8, "big")[: self._stamp_bytes] + packet.payload
        for inference, book in self.books.items():
            if book.sent is packet.ledger:
                book.handed[neighbor] += 1
                letter = Letter(self._numbers[self.own], inference, packet.round, payload)
                self._post.send(letter, neighbor)

    def _take_in(self, came_ns: int) -> None:
        now_ns, split = self.clock.now_ns, self._stamp_bytes
        for number, inference, round, payload in self._post.take():
            book, sender = self.books[inference], self._places[number]
            packet = Packet.foreign(self.wire, sender, payload[split:], round, now_ns, book.came)
            if packet is None:
                self._post.rejected["malformed"] += 1
                continue
            book.heard[number] += 1
            self._held += 1
            due_ns = max(now_ns, came_ns, int.from_bytes(payload[:split], "big"))
            self.clock.call(due_ns - now_ns, DELIVERY, self._hand_in, packet)

    def _hand_in(self, packet: Packet) -> None:
        self._held -= 1
        self._arrive(packet, {self.own: self.topology.outward[packet.sender][self.own]}, 0)
