"""The bus: takes what nodes send, has the medium carry it, and delivers or drops it."""

from collections.abc import Collection
from typing import Any

import numpy as np

from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import ProtocolError
from aggsim.simulator.board import Board
from aggsim.simulator.clock import DELIVERY, WAKE, Clock
from aggsim.simulator.draws import Draws
from aggsim.simulator.host import Host
from aggsim.simulator.journal import Fate, Journal
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.links.model import Links
from aggsim.simulator.media.kinds import CsmaSettings, TdmaSettings
from aggsim.simulator.media.medium import Medium
from aggsim.simulator.media.point_to_point import PointToPoint
from aggsim.simulator.media.radio.csma import Csma
from aggsim.simulator.media.radio.tdma import Tdma
from aggsim.simulator.network import Network
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import Packet, Tag, Wire


class Bus:
    """The state of one inference. Each send waits a random time within `spread_ns` first."""

    def __init__(
        self, network: Network, wire: Wire, draws: Draws, spread_ns: int, journal: Journal | None
    ) -> None:
        self.network = network
        self.wire = wire
        self.draws = draws
        self.journal = journal
        self.clock = Clock()
        self.ledger = Ledger()
        self.links = Links(network.links, draws)
        self.hosts: list[Host] = []
        # The nodes that have crashed, and the links that are cut.
        self.down: set[int] = set()
        self.cut: set[int] = set()
        # When something last happened. The clock runs on past that, over timeouts that idle.
        self.active_ns = 0
        # Once time stands still, the complaint for the next task or listener that does anything.
        self.standstill = ""
        # [nodes, 2]: the frames and bytes that each has sent.
        self.load = np.zeros((network.topology.nodes, 2), np.int64)
        self._frames = [0] * network.topology.nodes
        self._payload_bytes = [0] * network.topology.nodes
        self._spread_ns = spread_ns
        self._uses: dict[tuple[str, Tag, int], int] = {}
        self._on_the_way = 0
        self._most_under_way = 300_000 + 20 * len(network.topology.links)
        # None marks a tag that takes the ordinary path.
        self._boards: dict[Tag, Board | None] = {}
        self._fast = network.complication is None and not spread_ns and journal is None
        self.medium = self._make_medium()

    def _make_medium(self) -> Medium:
        settings, cycle_ns = self.network.settings, self.network.cycle_ns
        if isinstance(settings, CsmaSettings):
            return Csma(self, settings)
        if isinstance(settings, TdmaSettings) and cycle_ns is not None:
            return Tdma(self, settings, cycle_ns)
        return PointToPoint(self)

    # What nodes call.

    def broadcast(self, host: Host, tag: Tag, body: Any) -> None:
        board = self.board(tag, host.wiring) if tag == host.round else None
        if board is None or not board.pin(
            host.index, *self.wire.vector(tag, body, host.round, host.offered)
        ):
            self.send(host, tag, body, host.wiring.outward[host.index])

    def board(self, tag: Tag, wiring: Wiring) -> Board | None:
        """The fast path for a tag, if it has one."""
        if not self._fast or type(tag) is not int:
            return None
        try:
            board = self._boards[tag]
        except KeyError:
            board = self._boards[tag] = Board(self, tag, wiring)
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
                board.close()
        self._fast = tags is not None

    def send(self, host: Host, tag: Tag, body: Any, links: dict[int, int]) -> None:
        """`links` maps each receiver to its link."""
        if self.standstill:
            raise ProtocolError(self.standstill)
        payload, vector = self.wire.vector(tag, body, host.round, host.offered)
        if not links:
            return
        if self._fast and self._boards.get(tag, True) is not None:
            self.leave_fast_path((tag,))
        self.ledger.messages += len(links)
        if self._on_the_way + self.medium.held > self._most_under_way:
            raise ProtocolError(
                f"over {self._most_under_way:,} messages are under way at once; does a loop send "
                "without ever waiting?"
            )
        packet = Packet(self.wire, host.index, tag, payload, host.round, self.clock.now_ns, vector)
        if not self._spread_ns:
            self.medium.transmit(packet, links)
            return
        share = self.draws.one("spread", host.index, tag, self.use("spread", tag, host.index))
        self._on_the_way += len(links)
        self.clock.call(int(share * self._spread_ns), WAKE, self._release, host, packet, links)

    def _release(self, host: Host, packet: Packet, links: dict[int, int]) -> None:
        self._on_the_way -= len(links)
        if host.alive:
            self.medium.transmit(packet, links)
        else:
            for receiver in links:
                self.drop(packet, receiver, "crash")

    # What media call.

    def use(self, scope: str, tag: Tag, place: int) -> int:
        """Note a use of a tag on a link or at a node, and return how many came before."""
        key = scope, tag, place
        nth = self._uses.get(key, 0)
        self._uses[key] = nth + 1
        return nth

    def count_frame(self, sender: int, payload_bytes: int) -> None:
        self._frames[sender] += 1
        self._payload_bytes[sender] += payload_bytes

    def count_frames(self, frames: Ints, payload_bytes: Ints) -> None:
        """For every node at once: so many frames, of so many bytes each."""
        self.load[:, 0] += frames
        self.load[:, 1] += frames * payload_bytes

    def drop(self, packet: Packet, receiver: int, cause: str) -> None:
        self.ledger.dropped[cause] += 1
        if self.journal is not None:
            self.journal.fates.append(Fate(packet, receiver, self.clock.now_ns, cause))

    def land(self, packet: Packet, receiver: int, link: int, nth: int) -> None:
        """A message has crossed the medium, and now has the link's latency ahead of it."""
        if link in self.cut:
            self.drop(packet, receiver, "cut")
            return
        links, tag = self.links, packet.tag
        self.fly(packet, receiver, link, links.delay_ns(link, tag, nth))
        if links.duplicating and links.duplicates(link, tag, nth):
            self.ledger.messages += 1
            self.fly(packet, receiver, link, links.delay_ns(link, tag, nth, "delay of the copy"))

    def land_all(self, packet: Packet, links: dict[int, int], nth: int) -> None:
        """`land` for each receiver of a frame, without an event apiece where nothing delays it."""
        if self.network.links.instant:
            for receiver, link in links.items():
                self._arrive(packet, receiver, link, 0)
        else:
            for receiver, link in links.items():
                self.land(packet, receiver, link, nth)

    def fly(self, packet: Packet, receiver: int, link: int, delay_ns: int) -> None:
        self._on_the_way += 1
        self.clock.call(delay_ns, DELIVERY, self._arrive, packet, receiver, link, 1)

    def _arrive(self, packet: Packet, receiver: int, link: int, flying: int) -> None:
        self._on_the_way -= flying
        host = self.hosts[receiver]
        now_ns = self.active_ns = self.clock.now_ns
        if link in self.cut or not host.alive:
            self.drop(packet, receiver, "cut" if link in self.cut else "crash")
            return
        self.ledger.delivered += 1
        host.note_arrival(packet.tag, packet.round, now_ns)
        if self.journal is not None:
            self.journal.fates.append(Fate(packet, receiver, now_ns, None))
        if host.listeners:
            host.notify(packet)
        mailbox = host.mailbox
        mailbox.put(packet, now_ns)
        if mailbox.waits:
            mailbox.wake(packet)

    # What the world calls.

    @property
    def busy(self) -> bool:
        """Whether a message is under way, or a task is going to wake up."""
        wakeups = (wakeup for host in self.hosts if host.alive for wakeup in host.tasks.values())
        under_way = self._on_the_way > 0 or self.medium.busy
        return under_way or any(wakeup is None or wakeup.fired for wakeup in wakeups)

    @property
    def progress(self) -> int:
        """Rounds ended and readout hops taken, of which an inference has only so many."""
        hops = sum(tag in self.wire.readout_tags for _, tag, _ in self._uses)
        return hops + sum(len(host.ended_ns) for host in self.hosts)

    def settle(self, limit_ns: int) -> None:
        """Complete the ledger and the load, once the inference is over."""
        ledger, header_bytes = self.ledger, self.network.settings.header_bytes
        ledger.in_flight = self._on_the_way + self.medium.held
        ledger.late += sum(host.count_late() for host in self.hosts)
        self.medium.stop(limit_ns)
        for board in self._boards.values():
            if board is not None:
                board.settle(limit_ns)
        self.load += np.column_stack([self._frames, self._payload_bytes])
        ledger.frames, ledger.payload_bytes = self.load.sum(axis=0).tolist()
        ledger.header_bytes = ledger.frames * header_bytes
        self.load[:, 1] += self.load[:, 0] * header_bytes
        ledger.check_balance()
