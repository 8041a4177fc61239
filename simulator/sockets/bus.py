"""The bus of one node. A message that reaches the far end of its link leaves by the socket."""

from collections.abc import Callable, Sequence

from aggsim.simulator.bus import Bus
from aggsim.simulator.clock import DELIVERY
from aggsim.simulator.draws import OwnDraws
from aggsim.simulator.network import Network
from aggsim.simulator.sockets.books import Book
from aggsim.simulator.sockets.datagrams import Letter
from aggsim.simulator.sockets.pacing import PacedClock
from aggsim.simulator.sockets.post import Post
from aggsim.simulator.stream import KEPT_TICKS
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import Packet, Wire


class SocketBus(Bus):
    """`network` has one node and its neighbors, whose `numbers` in the whole graph are given."""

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
        # By inference, the latest ones.
        self.books: dict[int, Book] = {}
        self._open_book()

    def begin_tick(self, first_round: int) -> None:
        super().begin_tick(first_round)
        self._open_book()

    def _open_book(self) -> None:
        number = self.draws.inference
        self.books[number] = Book(self.ledger)
        self.books.pop(number - KEPT_TICKS - 1, None)
        self._post.turn_to(range(min(self.books), number + 1))

    def _fly(self, packet: Packet, receiver: int, link: int, delay_ns: int) -> None:
        """From the real moment of sending, so that the time that the node has taken counts."""
        behind_ns = max(0, self.clock.real_ns - self.clock.now_ns)
        super()._fly(packet, receiver, link, behind_ns + delay_ns)

    def _arrive(self, packet: Packet, receiver: int, link: int, flying: int) -> None:
        self._on_the_way -= flying
        packet.ledger.delivered += 1
        own, neighbor = self._numbers[self.own], self._numbers[receiver]
        for inference, book in self.books.items():
            if book.sent is packet.ledger:
                book.handed[neighbor] += 1
                self._post.send(Letter(own, inference, packet.round, packet.payload), neighbor)

    def _take_in(self, delay_ns: int) -> None:
        for number, inference, round, payload in self._post.take():
            if (tag := self.wire.tag_of(payload)) is None:
                self._post.rejected["malformed"] += 1
                continue
            book, sender = self.books[inference], self._places[number]
            book.heard[number] += 1
            packet = Packet(self.wire, sender, tag, payload, round, self.clock.now_ns, book.came)
            link = self.topology.outward[sender][self.own]
            self.clock.call(delay_ns, DELIVERY, super()._arrive, packet, self.own, link, 0)
