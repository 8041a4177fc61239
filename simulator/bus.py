"""The bus: takes what nodes send, has the medium carry it, and delivers or drops it."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError, ProtocolError
from aggsim.simulator.boards import Board, Boards, CarriedBoard, ForeseenBoard
from aggsim.simulator.clock import DELIVERY, NEVER, WAKE, Clock
from aggsim.simulator.draws import Draws
from aggsim.simulator.endpoint import Endpoint
from aggsim.simulator.journal import ASLEEP, Fate, Journal
from aggsim.simulator.ledger import Ledger, Load
from aggsim.simulator.links import Links
from aggsim.simulator.media.medium import Port, Upkeep, Uses
from aggsim.simulator.media.timetable import Timetable
from aggsim.simulator.network import Network
from aggsim.simulator.topology import MovingTopology, Wiring
from aggsim.simulator.wire.encoding import Packet, Tag, Wire, bare

# An acknowledgment's arrival time, its rank in that instant, its sender, its receiver and its tag.
Receipt = tuple[int, int, int, int, Tag]


class Receipts:
    """Acknowledgments on links with only delay and independent loss, kept as arrival times.

    An acknowledgment's only effect is that its receiver knows of it from some time on. So it needs
    no packet and no event.
    """

    def __init__(self, port: Port) -> None:
        self._port = port
        # By receiver and tag, while they are awaited: when the first from each sender arrives.
        self.expected: dict[tuple[int, Tag], dict[int, int]] = {}
        # By tag, the first four fields of each `Receipt`, flattened. A lost one arrives at NEVER.
        self._uncounted: defaultdict[Tag, array[int]] = defaultdict(lambda: array("q"))

    def send(self, sender: int, receiver: int, link: int, tag: Tag) -> None:
        port = self._port
        links, nth = port.links, port.uses.note("link", tag, link)
        if links.lossy and links.loses(link, tag, nth):
            arrival_ns = NEVER
        else:
            arrival_ns = port.clock.now_ns + links.delays_ns(tag, nth)[link]
            known = self.expected.get((receiver, tag))
            if known is not None and (sender not in known or arrival_ns < known[sender]):
                known[sender] = arrival_ns
        self._uncounted[tag].fromlist([arrival_ns, port.clock.new_rank(), sender, receiver])

    def settle(self, ledger: Ledger, until_ns: int) -> Iterator[Receipt]:
        """Count the acknowledgments in a ledger, and yield those that are still under way.

        One is delivered if it arrives by `until_ns`, or before the present event.
        """
        while self._uncounted:
            tag, numbers = self._uncounted.popitem()
            sent = np.reshape(numbers, (-1, 4))
            arrivals_ns, _, senders, receivers = sent.T
            self._port.load.on_links.count_between(senders, receivers, arrivals_ns == NEVER)
            frames = np.bincount(senders, minlength=self._port.topology.nodes)
            self._port.load.count_frames(frames, np.full_like(frames, len(bare(tag))))
            ledger.messages += len(sent)
            ledger.drop("loss", int(np.count_nonzero(arrivals_ns == NEVER)))
            ledger.delivered += int(np.count_nonzero(arrivals_ns <= until_ns))
            under_way = (until_ns < arrivals_ns) & (arrivals_ns < NEVER)
            for arrival_ns, rank, sender, receiver in sent[under_way].tolist():
                if self._port.clock.is_past(arrival_ns, DELIVERY, rank):
                    ledger.delivered += 1
                    continue
                if (known := self.expected.get((receiver, tag), {})).get(sender) == arrival_ns:
                    del known[sender]
                yield arrival_ns, rank, sender, receiver, tag


class Bus:
    """Carries the messages of one inference or stream, and counts them.

    A tick's round k uses the links of `wirings[k]`. Each send first waits a random time up to
    `spread_ns`.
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
        upkeep: Upkeep | None = None,
    ) -> None:
        self.network = network
        self.topology, self.meters, self.timetable = network.topology, network.meters, timetable
        self.wire, self.upkeep = wire, upkeep
        self.quantizes = wire.needs_span
        self.draws = draws
        self.wirings = wirings
        self.journal = journal
        is_pruned = any(wiring is not self.topology for wiring in wirings)
        self.rounds_are_alike = not (is_pruned or self.quantizes or journal)
        self.clock = clock or Clock()
        self.ledger = Ledger()
        # The ledgers of this tick, and of earlier ticks whose messages may still be under way.
        self._open_ledgers = [self.ledger]
        self.load = Load(self.topology.nodes)
        self.links = Links(network.links, draws)
        self.endpoints: Sequence[Endpoint] = []
        # The nodes that have crashed, the links that are cut, and the nodes whose radio is off.
        self.down: set[int] = set()
        self.cut: set[int] = set()
        self.off: set[int] = set()
        self.has_switched = False
        # The nodes at which the bus drops messages as "asleep". A radio does that itself.
        self._deaf: Collection[int] = () if network.settings.shared_as else self.off
        # When something last happened. The clock runs on past that, through unused timeouts.
        self.active_ns = 0
        self._spread_ns = spread_ns
        self._spreads = draws.lots(self.topology.nodes)
        self.uses = Uses()
        self._on_the_way = 0
        self._most_under_way = _most_under_way(self.topology)
        # A board holds one message for each link, which is sure to arrive once it has landed.
        settings = network.settings
        is_fast = not (settings.faults.breaks_things or settings.duplicate or journal)
        self.boards = Boards(self._open_board if is_fast else None, self._take_over)
        self.foresees = network.complication is None and not spread_ns
        self.receipts = Receipts(self)
        self.foresees_receipts = is_fast and self.foresees and not self.topology.moves
        self.medium = network.settings.open(self)

    # The fast path.

    def _open_board(self, tag: int, wiring: Wiring) -> Board:
        kind = ForeseenBoard if self.foresees else CarriedBoard
        return kind(self.clock, self.links, self.wire, tag, wiring, self.topology.moves)

    def leave_fast_path(self, tags: Collection[Tag] | None) -> None:
        """From now on, messages under these tags, or under all, go through the mailboxes."""
        if tags is None and self.foresees_receipts:
            self.foresees_receipts = False
            self._fly_receipts(self.clock.now_ns - 1)
        self.boards.close(tags)

    def _fly_receipts(self, after_ns: int) -> None:
        """Count the receipts, and turn those that arrive after `after_ns` into messages."""
        for arrival_ns, rank, sender, receiver, tag in self.receipts.settle(self.ledger, after_ns):
            packet = Packet(self.wire, sender, tag, bare(tag), NEVER, after_ns, self.ledger)
            link = self.topology.outward[sender][receiver]
            self._resume(packet, receiver, link, arrival_ns, rank)

    def _resume(self, packet: Packet, receiver: int, link: int, at_ns: int, rank: float) -> None:
        """Schedule the delivery of a message that has so far been on the fast path."""
        self._on_the_way += 1
        self.clock.call_at(at_ns, DELIVERY, rank, self._arrive, packet, {receiver: link}, 1)

    def _take_over(self, board: Board) -> None:
        """Close a board, and put each message where the ordinary path would have it by now."""
        ledger, tag = self.ledger, board.tag
        for pinned in board.close(ledger, self.load):
            packet, receiver, link, arrival_ns, is_read, has_arrived, rank = pinned
            if self.foresees:
                self.uses.note("link", tag, link)
            if has_arrived:
                ledger.delivered += 1
                self.active_ns = max(self.active_ns, arrival_ns)
                self.endpoints[receiver].arrivals.append((tag, tag, arrival_ns, ledger))
                if not is_read:
                    self.endpoints[receiver].mailbox.put_back((arrival_ns, rank, packet))
            elif arrival_ns < NEVER:
                self._resume(packet, receiver, link, arrival_ns, rank)
        board.hand_over_gathers(self.endpoints)

    # What nodes call.

    def send(
        self,
        sender: Endpoint,
        tag: Tag,
        body: Any,
        links: dict[int, int],
        addressed: bool,
        board: Board | None = None,
    ) -> None:
        """Encode and count a message to each receiver, and hand the packet to the medium.

        `links` maps each receiver to its link. `board` is the one that a broadcast is bound for, if
        any.
        """
        if self.clock.standstill:
            raise ProtocolError(self.clock.standstill)
        round = sender.round
        payload, vector = self.wire.vector(
            tag, body, None if sender.reading_out else round, sender.offered
        )
        # A radio that moves sends even with nobody in range, as it cannot know that.
        if not (links or (self.topology.moves and self.network.settings.shared_as)):
            return
        is_astray = (board is None or self.foresees) and type(tag) is int
        if is_astray and self.boards.by_tag.get(tag, True):
            self.boards.close((tag,))
        ledger, node = self.ledger, sender.index
        if self._on_the_way + self.medium.held > self._most_under_way:
            raise self._overflow()
        now_ns = self.clock.now_ns
        packet = Packet(self.wire, node, tag, payload, round, now_ns, ledger, vector, addressed)
        self._count_sent(packet, links)
        if not self._spread_ns:
            self.medium.transmit(packet, links)
            return
        share = self._spreads["spread", tag, self.uses.note("spread", tag, node)][node]
        self._on_the_way += len(links)
        self.clock.call(int(share * self._spread_ns), WAKE, self._release, sender, packet, links)

    def _count_sent(self, packet: Packet, links: dict[int, int]) -> None:
        packet.ledger.messages += len(links)
        self.load.on_links.sent.append(links)
        if self.journal is not None:
            self.journal.note_sent(packet, links)

    def _overflow(self) -> Exception:
        if 2 * sum(old.in_flight for old in self._open_ledgers[:-1]) > self._most_under_way:
            return _piled_up(self._most_under_way)
        return ProtocolError(
            f"over {self._most_under_way:,} messages are under way at once; does a loop send "
            "without ever waiting?"
        )

    def switch(self, node: int, on: bool) -> None:
        if on == (node in self.off):
            if self._deaf is self.off:
                self.leave_fast_path(None)
            self.off ^= {node}
            self.has_switched = True
            if on:  # falling asleep must not lengthen an inference, for which the others would pay
                self.note_activity()
            if self.journal is not None and self._deaf is self.off:  # a radio notes it itself
                self.journal.note_state(node, ASLEEP, not on, self.clock.now_ns)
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

    def note_activity(self) -> None:
        self.active_ns = self.clock.now_ns

    def drop(self, packet: Packet, receiver: int, cause: str) -> None:
        packet.ledger.dropped[cause] += 1
        self.load.on_links.dropped += packet.sender, receiver
        if self.journal is not None:
            self.journal.note_fate(Fate(packet, receiver, self.clock.now_ns, cause))

    def land(self, packet: Packet, links: dict[int, int], nth: int) -> None:
        model, tag = self.links, packet.tag
        if board := self.boards.by_tag.get(tag):
            # A board counts what it delivers in this tick's ledger.
            if not nth and packet.ledger is self.ledger and board.land(packet, links):
                return
            self.boards.close((tag,))
        if model.instant:
            self._arrive(packet, links, 0)
        elif self.cut or model.duplicating:
            for receiver, link in links.items():
                self._land_one(packet, receiver, link, nth)
        elif model.one_delay_ns is not None:
            self._fly(packet, links, model.one_delay_ns)
        else:
            delays_ns, clock, arrive = model.delays_ns(tag, nth), self.clock, self._arrive
            self._on_the_way += len(links)
            for receiver, link in links.items():  # `_fly`, inlined for speed
                clock.call(delays_ns[link], DELIVERY, arrive, packet, {receiver: link}, 1)

    def _land_one(self, packet: Packet, receiver: int, link: int, nth: int) -> None:
        model, tag = self.links, packet.tag
        if link in self.cut:
            self.drop(packet, receiver, "cut")
            return
        self._fly(packet, {receiver: link}, model.delays_ns(tag, nth)[link])
        if model.duplicating and model.duplicates(link, tag, nth):
            self._count_sent(packet, {receiver: link})
            delay_ns = model.delays_ns(tag, nth, "delay of the copy")[link]
            self._fly(packet, {receiver: link}, delay_ns)

    def _fly(self, packet: Packet, links: dict[int, int], delay_ns: int) -> None:
        flying = len(links)
        self._on_the_way += flying
        self.clock.call(delay_ns, DELIVERY, self._arrive, packet, links, flying)

    def _arrive(self, packet: Packet, links: dict[int, int], flying: int) -> None:
        """Deliver or drop a packet at each receiver, as if each message had its own event.

        `flying` is how many of the messages were counted as under way: all, or none on instant
        links.
        """
        self._on_the_way -= flying
        now_ns = self.active_ns = self.clock.now_ns
        # Ranked as a board that closes later will rank its own messages of this instant.
        has_rank = flying and not self.foresees
        mail = now_ns, self.clock.present_rank if has_rank else self.clock.new_rank(), packet
        for receiver in links:
            if (self.cut or self.down or self._deaf) and (
                cause := self._drop_cause(receiver, links[receiver])
            ):
                self.drop(packet, receiver, cause)
                continue
            packet.ledger.delivered += 1
            if self.journal is not None:
                self.journal.note_fate(Fate(packet, receiver, now_ns, None))
            self.endpoints[receiver].receive(mail)
            if flying > 1:
                self.clock.start_processes()

    def _drop_cause(self, receiver: int, link: int) -> str | None:
        """Why a message that arrives now is dropped, or None if it is delivered."""
        if link in self.cut:
            return "cut"
        if receiver in self.down:
            return "crash"
        return "asleep" if receiver in self._deaf else None

    # What the world and the engine call.

    def record(self, journal: Journal) -> None:
        """Begin to keep a journal, between the ticks of a stream."""
        self.leave_fast_path(None)
        self.journal, self.rounds_are_alike = journal, False
        for node in self.off:
            journal.note_state(node, ASLEEP, True, self.clock.now_ns)

    def replay(self, deliveries: Iterable[Fate]) -> None:
        """Deliver recorded messages again, each at its time, though nobody sends them."""
        self.leave_fast_path(None)
        for packet, receiver, time_ns, _ in deliveries:
            self.ledger.messages += 1
            link = self.topology.outward[packet.sender][receiver]
            self._fly(replace(packet, ledger=self.ledger), {receiver: link}, time_ns)

    @property
    def busy(self) -> bool:
        return self._on_the_way > 0 or self.medium.busy

    @property
    def progress(self) -> int:
        """The number of rounds ended and readout hops taken, which stops rising in a livelock."""
        hops = self.uses.places(self.wire.readout_tags)
        return hops + sum(len(endpoint.ended_ns) for endpoint in self.endpoints)

    def settle(self, limit_ns: int) -> Ints:
        """Complete the ledger, once the inference is over. Returns each node's load."""
        self._fly_receipts(limit_ns)
        ledger, earlier = self.ledger, self._open_ledgers[:-1]
        for old in earlier:
            old.in_flight = old.messages - old.delivered - old.dropped.total()
        under_way = self._on_the_way + self.medium.held
        ledger.in_flight = under_way - sum(old.in_flight for old in earlier)
        for endpoint in self.endpoints:
            endpoint.count_late()
        for board in self.boards.open:
            last_ns = board.settle(ledger, self.load, limit_ns, self.endpoints)
            self.active_ns = max(self.active_ns, last_ns)
        ledger.check_balance()
        return self.load.settle(ledger, self.network.settings.header_bytes)

    def end_tick(self) -> Ints:
        """Complete a tick's ledger, as `settle` does. Unread and in-flight messages carry over."""
        self.boards.close([board.tag for board in self.boards.open if not board.is_spent])
        return self.settle(self.clock.now_ns)

    def move(self, positions: Floats) -> None:
        """Move the nodes, between ticks. A message that has left its sender still arrives."""
        assert isinstance(self.topology, MovingTopology)
        self.topology = self.topology.at(positions)
        self.wirings = [self.topology] * len(self.wirings)
        anywhere = np.nan_to_num(positions)  # a node that is away is down, so its place is moot
        self.meters = self.network.settings.meters(anywhere, anywhere)
        self._most_under_way = _most_under_way(self.topology)
        for endpoint in self.endpoints:
            endpoint.wiring = self.topology
        self.medium.move()

    def begin_tick(self, first_round: int) -> None:
        """Start a tick with new counts and draws. Everything else carries over."""
        self.ledger, self.load = Ledger(), Load(self.topology.nodes)
        self._open_ledgers = [*(old for old in self._open_ledgers if old.in_flight), self.ledger]
        self.boards.begin_tick(first_round)
        self.uses.clear()
        self.draws.advance()
        self.wire.forget()
        self.links.begin_tick(self.clock.now_ns)


def _most_under_way(topology: Wiring) -> int:
    return 300_000 + 20 * len(topology.links)


def check_backlog(messages: int, topology: Wiring) -> None:
    """Raise if more messages of earlier ticks are under way than a bus would take."""
    if messages > _most_under_way(topology):
        raise _piled_up(_most_under_way(topology))


def _piled_up(most: int) -> InputError:
    return InputError(
        f"task.period: the network cannot keep up, and over {most:,} messages have piled up; "
        "lengthen the period, or send less"
    )
