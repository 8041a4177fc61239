"""A node as the bus sees it: its mailbox, the round that it is in, and what came too late."""

from collections.abc import Callable, Collection

from aggsim.simulator.clock import NEVER
from aggsim.simulator.mailbox import Mailbox
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import Packet, Tag


class Endpoint:
    __slots__ = (
        "_gathered",
        "alive",
        "arrivals",
        "ended_ns",
        "index",
        "listeners",
        "mailbox",
        "offered",
        "round",
        "wiring",
    )

    def __init__(self, index: int, round: int, wiring: Wiring) -> None:
        self.index = index
        self.alive = True
        self.round = round
        self.wiring = wiring
        self.mailbox = Mailbox()
        self.listeners: list[tuple[Collection[Tag] | None, Callable[[Packet], None]]] = []
        # When each round ended, and (by `id`, for a codec with spans) what it offered in each.
        self.ended_ns: dict[int, int] = {}
        self.offered: dict[int, tuple[int, object]] = {}
        # The round in which it gathered each tag; None if it did so in several.
        self._gathered: dict[Tag, int | None] = {}
        # The tag, the sender's round and the time of each delivery that may prove to be late.
        self.arrivals: list[tuple[Tag, int, int]] = []

    def receive(self, packet: Packet, now_ns: int) -> None:
        # Whether it is late can only be told at the end, as a later round may yet gather it.
        if packet.round in self.ended_ns or self._gathered.get(packet.tag) in self.ended_ns:
            self.arrivals.append((packet.tag, packet.round, now_ns))
        if self.listeners:
            for tags, listener in self.listeners:
                if tags is None or packet.tag in tags:
                    listener(packet)
        mailbox = self.mailbox
        mailbox.put(packet, now_ns)
        if mailbox.waits:
            mailbox.wake(packet)

    def note_gather(self, tag: Tag) -> None:
        round = self.round
        self._gathered[tag] = round if self._gathered.get(tag, round) == round else None

    def due_ns(self, tag: Tag, sent_in: int) -> int:
        """When a message becomes late: the end of the round whose value it carries, if it is one.

        That is the round in which this node gathers the tag, or else the one in which it was sent.
        """
        if tag not in self._gathered and tag != sent_in:
            return NEVER
        round = self._gathered.get(tag)
        return self.ended_ns.get(sent_in if round is None else round, NEVER)

    def count_late(self) -> int:
        return sum(self.due_ns(tag, sent_in) < time_ns for tag, sent_in, time_ns in self.arrivals)
