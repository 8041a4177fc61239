"""The bus: takes what nodes send, has the medium carry it, and delivers or drops it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError, ProtocolError
from aggsim.simulator.board import Board
from aggsim.simulator.clock import DELIVERY, NEVER, WAKE, Clock
from aggsim.simulator.draws import Draws
from aggsim.simulator.endpoint import Endpoint
from aggsim.simulator.journal import Fate, Journal
from aggsim.simulator.ledger import Ledger, Load
from aggsim.simulator.links.model import Links
from aggsim.simulator.media.timetable import Timetable
from aggsim.simulator.moving_topology import MovingTopology
from aggsim.simulator.network import Network
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import Packet, Wire
from aggsim.simulator.wire.tags import Tag


class Bus:
    """The state of one inference or stream. A tick's round k uses the links of `wirings[k]`.

    Each send waits a random time within `spread_ns` first.
    """

    def __init__(
        self,
        network: Network,
        wire: Wire,
        draws: Draws,
        wirings: Sequence[Wiring] = (),
        spread_ns: int = 0,
        journal: Journal | None = None,
        timetable: Timetable | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.network = network
        self.topology, self.meters, self.timetable = network.topology, network.meters, timetable
        self.wire = wire
        self.quantizes = wire.needs_span
        self.draws = draws
        self.wirings = wirings
        self.journal = journal
        self.clock = clock or Clock()
        self.ledger = Ledger()
        # Those of this tick and of earlier ones whose messages may still be under way.
        self._open_ledgers = [self.ledger]
        self.load = Load(self.topology.nodes)
        self.links = Links(network.links, draws)
        self.endpoints: Sequence[Endpoint] = []
        # The nodes that have crashed, the links that are cut, and the nodes whose radio is off.
        self.down: set[int] = set()
        self.cut: set[int] = set()
        self.off: set[int] = set()
        # A radio knows who heard a frame. Any other medium leaves that to the moment of arrival.
        self._deaf: Collection[int] = () if network.settings.shared_as else self.off
        # When something last happened. The clock runs on past that, over timeouts that idle.
        self.active_ns = 0
        # Once time stands still, the complaint for the next task or listener that does anything.
        self.standstill = ""
        self._spread_ns = spread_ns
        self._uses: dict[tuple[str, Tag, int], int] = {}
        self._on_the_way = 0
        self._most_under_way = _most_under_way(self.topology)
        # None marks a tag that takes the ordinary path.
        self._boards: dict[Tag, Board | None] = {}
        self._first_round = 0
        self._fast = network.complication is None and not spread_ns and journal is None
        self.medium = network.settings.open(self)

    # What nodes call.

    def broadcast(self, sender: Endpoint, tag: Tag, body: Any) -> None:
        board = self.board(tag, sender.wiring) if tag == sender.round else None
        if board is None or not board.pin(
            sender.index, *self.wire.vector(tag, body, sender.round, sender.offered)
        ):
            self.send(sender, tag, body, sender.wiring.outward[sender.index])

    def board(self, tag: Tag, wiring: Wiring) -> Board | None:
        """The fast path for a tag, if it has one."""
        if not self._fast or type(tag) is not int or tag < self._first_round:
            return None
        try:
            board = self._boards[tag]
        except KeyError:
            board = self._boards[tag] = Board(self.clock, self.links, tag, wiring)
        if board is None or board.wiring is wiring:
            return board
        self.leave_fast_path((tag,))
        return None

    def leave_fast_path(self, tags: Collection[Tag] | None) -> None:
        """From now on, messages under these tags, or under all, go through the mailboxes."""
        if not self._fast:
            return
        for tag in list(self._boards) if tags is None else tags:
            board = self._boards.get(tag)
            self._boards[tag] = None
            if board is not None:
                self._take_over(board)
        self._fast = tags is not None

    def _take_over(self, board: Board) -> None:
        """Put each of its messages where the ordinary path would have it by now."""
        now_ns, pinned = self.clock.now_ns, board.close(self.ledger, self.load, self.wire)
        for packet, receiver, link, arrival_ns, read in pinned:
            self.use("link", board.tag, link)
            if now_ns < arrival_ns < NEVER:
                self._fly(packet, receiver, link, arrival_ns - now_ns)
            elif arrival_ns <= now_ns:
                self.endpoints[receiver].arrivals.append(
                    (board.tag, board.tag, arrival_ns, self.ledger)
                )
                if not read:
                    self.endpoints[receiver].mailbox.put(packet, arrival_ns)

    def send(
        self, sender: Endpoint, tag: Tag, body: Any, links: dict[int, int], addressed: bool = False
    ) -> None:
        """`links` maps each receiver to its link."""
        if self.standstill:
            raise ProtocolError(self.standstill)
        round = None if sender.reading_out else sender.round
        payload, vector = self.wire.vector(tag, body, round, sender.offered)
        # A radio that moves cannot know that nobody is there.
        if not (links or (self.topology.moves and self.network.settings.shared_as)):
            return
        if self._fast and self._boards.get(tag, True) is not None:
            self.leave_fast_path((tag,))
        self.ledger.messages += len(links)
        if self._on_the_way + self.medium.held > self._most_under_way:
            if 2 * sum(old.in_flight for old in self._open_ledgers[:-1]) > self._most_under_way:
                raise InputError(
                    f"task.period: the network cannot keep up, and over {self._most_under_way:,} "
                    "messages have piled up; lengthen the period, or send less"
                )
            raise ProtocolError(
                f"over {self._most_under_way:,} messages are under way at once; does a loop send "
                "without ever waiting?"
            )
        node, now_ns = sender.index, self.clock.now_ns
        packet = Packet(
            self.wire, node, tag, payload, sender.round, now_ns, self.ledger, vector, addressed
        )
        if not self._spread_ns:
            self.medium.transmit(packet, links)
            return
        share = self.draws.one("spread", node, tag, self.use("spread", tag, node))
        self._on_the_way += len(links)
        self.clock.call(int(share * self._spread_ns), WAKE, self._release, sender, packet, links)

    def switch(self, node: int, on: bool) -> None:
        if on == (node in self.off):
            self.leave_fast_path(None)
            self.off ^= {node}
            self.note_activity()
            self.medium.switch(node)

    def count(self, name: str, amount: float = 1) -> None:
        counters = self.ledger.counters
        counters[name] = counters.get(name, 0.0) + float(amount)

    def _release(self, sender: Endpoint, packet: Packet, links: dict[int, int]) -> None:
        self._on_the_way -= len(links)
        if sender.alive:
            self.medium.transmit(packet, links)
        else:
            for receiver in links:
                self.drop(packet, receiver, "crash")

    # The `Port` that media see.

    def use(self, scope: str, tag: Tag, place: int) -> int:
        key = scope, tag, place
        nth = self._uses.get(key, 0)
        self._uses[key] = nth + 1
        return nth

    def note_activity(self) -> None:
        self.active_ns = self.clock.now_ns

    def drop(self, packet: Packet, receiver: int, cause: str) -> None:
        packet.ledger.dropped[cause] += 1
        if self.journal is not None:
            self.journal.fates.append(Fate(packet, receiver, self.clock.now_ns, cause))

    def land(self, packet: Packet, receiver: int, link: int, nth: int) -> None:
        if link in self.cut:
            self.drop(packet, receiver, "cut")
            return
        links, tag = self.links, packet.tag
        self._fly(packet, receiver, link, links.delay_ns(link, tag, nth))
        if links.duplicating and links.duplicates(link, tag, nth):
            packet.ledger.messages += 1
            self._fly(packet, receiver, link, links.delay_ns(link, tag, nth, "delay of the copy"))

    def land_all(self, packet: Packet, links: dict[int, int], nth: int) -> None:
        if self.links.instant:
            for receiver, link in links.items():
                self._arrive(packet, receiver, link, 0)
        else:
            for receiver, link in links.items():
                self.land(packet, receiver, link, nth)

    def _fly(self, packet: Packet, receiver: int, link: int, delay_ns: int) -> None:
        self._on_the_way += 1
        self.clock.call(delay_ns, DELIVERY, self._arrive, packet, receiver, link, 1)

    def _arrive(self, packet: Packet, receiver: int, link: int, flying: int) -> None:
        self._on_the_way -= flying
        endpoint = self.endpoints[receiver]
        now_ns = self.active_ns = self.clock.now_ns
        if link in self.cut or not endpoint.alive:
            self.drop(packet, receiver, "cut" if link in self.cut else "crash")
            return
        if receiver in self._deaf:
            self.drop(packet, receiver, "asleep")
            return
        packet.ledger.delivered += 1
        if self.journal is not None:
            self.journal.fates.append(Fate(packet, receiver, now_ns, None))
        endpoint.receive(packet, now_ns)

    # What the world and the engine call.

    def replay(self, deliveries: Iterable[Fate]) -> None:
        """Deliver recorded messages again, each at its time, though nobody sends them."""
        self.leave_fast_path(None)
        for packet, receiver, time_ns, _ in deliveries:
            self.ledger.messages += 1
            link = self.topology.outward[packet.sender][receiver]
            self._fly(replace(packet, ledger=self.ledger), receiver, link, time_ns)

    @property
    def busy(self) -> bool:
        return self._on_the_way > 0 or self.medium.busy

    @property
    def progress(self) -> int:
        """Rounds ended and readout hops taken, of which an inference has only so many."""
        hops = sum(tag in self.wire.readout_tags for _, tag, _ in self._uses)
        return hops + sum(len(endpoint.ended_ns) for endpoint in self.endpoints)

    def settle(self, limit_ns: int) -> Ints:
        """Complete the ledger, once the inference is over. Returns each node's load."""
        ledger, earlier = self.ledger, self._open_ledgers[:-1]
        for old in earlier:
            old.in_flight = old.messages - old.delivered - old.dropped.total()
        under_way = self._on_the_way + self.medium.held
        ledger.in_flight = under_way - sum(old.in_flight for old in earlier)
        for endpoint in self.endpoints:
            endpoint.count_late()
        for board in filter(None, self._boards.values()):
            board.settle(ledger, self.load, limit_ns, self.endpoints)
        ledger.check_balance()
        return self.load.settle(ledger, self.network.settings.header_bytes)

    def end_tick(self) -> Ints:
        """`settle`, where what is unread or under way must last into the next tick."""
        live = [tag for tag, board in self._boards.items() if board and not board.is_spent]
        self.leave_fast_path(live)
        return self.settle(self.clock.now_ns)

    def move(self, positions: Floats) -> None:
        """Between ticks. A message that has left its sender still arrives."""
        assert isinstance(self.topology, MovingTopology)
        self.topology = self.topology.at(positions)
        self.wirings = [self.topology] * len(self.wirings)
        self.meters = self.network.settings.meters(positions, positions)
        self._most_under_way = _most_under_way(self.topology)
        for endpoint in self.endpoints:
            endpoint.wiring = self.topology
        self.medium.move()

    def begin_tick(self, first_round: int) -> None:
        """A tick has counts and draws of its own. All else carries over."""
        self.ledger, self.load = Ledger(), Load(self.topology.nodes)
        self._open_ledgers = [*(old for old in self._open_ledgers if old.in_flight), self.ledger]
        self._first_round = first_round
        self._boards = {
            tag: None
            for tag, board in self._boards.items()
            if board is None and isinstance(tag, int) and tag >= first_round
        }
        self._uses.clear()
        self.draws.advance()
        self.wire.forget()
        self.links.begin_tick(self.clock.now_ns)


def _most_under_way(topology: Wiring) -> int:
    return 300_000 + 20 * len(topology.links)
