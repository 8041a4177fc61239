"""A node as the bus sees it: its mailbox, the round that it is in, and what came too late."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection

from aggsim.simulator.base.errors import USER_ERRORS
from aggsim.simulator.clock import NEVER
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.mailbox import Mail, Mailbox
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import Packet
from aggsim.simulator.wire.tags import Tag


class Endpoint(ABC):
    __slots__ = (
        "_past",
        "_regathered",
        "alive",
        "arrivals",
        "ended_ns",
        "gathered",
        "index",
        "listeners",
        "mailbox",
        "offered",
        "reading_out",
        "round",
        "wiring",
    )

    def __init__(self, index: int, round: int, wiring: Wiring) -> None:
        self.index = index
        self.alive = True
        self.round = round
        self.wiring = wiring
        # In a stream, where the round after a tick's last would otherwise name the next tick's.
        self.reading_out = False
        self.mailbox = Mailbox()
        self.listeners: list[tuple[Collection[Tag] | None, Callable[[Packet], object]]] = []
        # When each round before the present one ended, and (by `id`, for a codec with spans) what
        # it offered in each.
        self.ended_ns: list[int] = []
        self.offered: dict[int, tuple[int, object]] = {}
        # The rounds before this one ended in an earlier tick.
        self._past = 0
        # The latest round in which it gathered each tag, and the tags that it did in several.
        self.gathered: dict[Tag, int] = {}
        self._regathered: set[Tag] = set()
        # The tag, the sender's round and the time of each delivery that may prove to be late.
        self.arrivals: list[tuple[Tag, int, int, Ledger]] = []

    def receive(self, mail: Mail) -> None:
        now_ns, _, packet = mail
        tag = packet.tag
        # Whether it is late can only be told at the end, as a later round may yet gather it.
        if packet.round < self.round or self.gathered.get(tag, NEVER) < self.round:
            self.arrivals.append((tag, packet.round, now_ns, packet.ledger))
        for tags, listener in self.listeners:
            if tags is None or tag in tags:
                try:
                    listener(packet)
                except USER_ERRORS as error:
                    raise self.blame(error) from error
        mailbox = self.mailbox
        queue = mailbox.queues[tag]
        queue.append(mail)
        if len(queue) >= mailbox.alarm:
            mailbox.notice(mail)

    @abstractmethod
    def blame(self, error: BaseException) -> Exception:
        """What to raise for an error in this node's own code."""

    def note_regather(self, tag: Tag) -> None:
        self._regathered.add(tag)
        self.gathered[tag] = self.round

    def due_ns(self, tag: Tag, sent_in: int) -> int:
        """When a message becomes late: the end of the round whose value it carries, if it is one.

        That is the round in which this node gathers the tag, or else the one in which it was sent.
        """
        if tag not in self.gathered and tag != sent_in:
            return NEVER
        round = sent_in if tag in self._regathered else self.gathered.get(tag, sent_in)
        if round < self._past:
            return -1
        ago = self.round - round
        return self.ended_ns[-ago] if 0 < ago <= len(self.ended_ns) else NEVER

    def count_late(self) -> None:
        for tag, sent_in, time_ns, ledger in self.arrivals:
            ledger.late += self.due_ns(tag, sent_in) < time_ns
        self.arrivals.clear()

    def forget(self, before_round: int, before_ns: int) -> None:
        """Between ticks: keep what is recent, so that memory does not grow with the stream."""
        self._past, self.reading_out = self.round, False
        self.ended_ns.clear()
        self.offered.clear()
        self.mailbox.forget(before_ns)
        self.gathered = {tag: at for tag, at in self.gathered.items() if at >= before_round}
        if self._regathered:
            self._regathered &= self.gathered.keys()
