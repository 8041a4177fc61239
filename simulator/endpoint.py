"""A node as the bus sees it: its mailbox, the round that it is in, and what came too late."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import filterfalse

from aggsim.simulator.base.errors import USER_ERRORS
from aggsim.simulator.clock import NEVER, Wakeup
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import Packet, Tag, TagFamily

# When a packet arrived, its rank among those of that instant, and the packet.
Mail = tuple[int, float, Packet]

# The `alarm` while nothing waits: longer than any queue.
_UNWATCHED = 1 << 29
# With at most this many queues, looking at each is the quickest way to find the earliest message.
_FEW = 16


@dataclass(slots=True, eq=False)
class Wait:
    """A task's wait for any message under `tags`, or for one from each of some `senders`."""

    wakeup: Wakeup
    tags: Collection[Tag] | None
    senders: Collection[int] = ()
    over: bool = False


class Mailbox:
    """The messages that have reached a node, and that it has not yet read.

    Whoever adds to one of the `queues` must call `notice` if that queue is then at least `alarm`
    long. So a node that waits for ten neighbors does no work for the first nine.
    """

    __slots__ = ("_backlog", "_read", "alarm", "queues", "waits")

    def __init__(self) -> None:
        # A queue for each tag, so that a backlog under one tag does not slow down another.
        self.queues: defaultdict[Tag, deque[Mail]] = defaultdict(deque)
        self._read: set[Tag] = set()
        self.waits: list[Wait] = []
        self.alarm = _UNWATCHED
        # A large set of tags that was asked for, and its messages in order. Some may be taken.
        self._backlog: tuple[Collection[Tag], deque[Mail]] | None = None

    def put_back(self, mail: Mail) -> None:
        """Add a message that arrived earlier, without waking any task."""
        self.queues[mail[2].tag].append(mail)
        self._backlog = None

    def begin(self, wait: Wait) -> None:
        self.waits.append(wait)
        if len(wait.senders) < self.alarm:
            self.alarm = len(wait.senders)

    def end(self, wakeup: object) -> bool:
        """Remove the wait that has this wakeup, if any. Returns whether its messages had come."""
        waits, has_come = self.waits, False
        for wait in waits:
            if wait.wakeup is wakeup:
                waits.remove(wait)
                has_come = wait.over
                break
        if not (waits or self._backlog):
            self.alarm = _UNWATCHED
        return has_come

    def notice(self, mail: Mail) -> None:
        """Resume the tasks that were waiting for what has just been put in."""
        tag = mail[2].tag
        if self._backlog and tag in self._backlog[0]:
            self._backlog[1].append(mail)
        for wait in tuple(self.waits):
            is_wanted = wait.tags is None or tag in wait.tags
            if is_wanted and (not wait.senders or self.has_all(tag, wait.senders)):
                wait.over = True
                wait.wakeup.ring()

    def take_next(self, tags: Collection[Tag] | None, reserved: Collection[Tag]) -> Packet | None:
        """The earliest message under one of `tags`, or under any tag that is not `reserved`."""
        queues, earliest = self.queues, None
        if tags is None:
            among: Collection[Tag] = [tag for tag in queues if tag not in reserved]
        elif len(tags) <= _FEW and not isinstance(tags, TagFamily):
            among = tags
        elif len(queues) <= _FEW and not self._backlog:
            among = [tag for tag in queues if tag in tags]
        else:
            among = self._next_in_backlog(tags)
        for tag in among:
            if tag in queues and (earliest is None or queues[tag][0] < earliest[0]):
                earliest = queues[tag]
        if earliest is None:
            return None
        if self.waits:
            self._credit(earliest[0][2].tag)
        packet = earliest.popleft()[2]
        self._read.add(packet.tag)
        if not earliest:
            del queues[packet.tag]
        return packet

    def _credit(self, tag: Tag) -> None:
        """Before mail under a tag is taken, strike its senders off the other tasks' waits."""
        for wait in self.waits:
            if wait.senders and wait.tags and tag in wait.tags:
                wait.senders = self.lacking(tag, wait.senders)
                self.alarm = min(self.alarm, len(wait.senders))

    def _next_in_backlog(self, tags: Collection[Tag]) -> list[Tag]:
        """The tag of the earliest message under many `tags`, as a list of one or none.

        A sink asks for the same thousands of tags again and again, so their messages are kept in
        order of arrival.
        """
        queues = self.queues
        if self._backlog is None or self._backlog[0] is not tags:
            found = sorted(mail for tag in queues if tag in tags for mail in queues[tag])
            self._backlog, self.alarm = (tags, deque(found)), 0
        backlog = self._backlog[1]
        while backlog:
            tag = (mail := backlog.popleft())[2].tag
            if tag in queues and queues[tag][0] is mail and tag in tags:
                return [tag]
        return []

    def forget(self, before_ns: int) -> None:
        """Discard what came before a time and is still unread."""
        self._read.clear()
        self._backlog = None
        for tag, queue in list(self.queues.items()):
            while queue and queue[0][0] < before_ns:
                queue.popleft()
            if not queue:
                del self.queues[tag]

    @property
    def tags(self) -> frozenset[Tag]:
        """The tags of the messages that `take_next` has returned or still could."""
        return frozenset([*self._read, *self.queues])

    def has_ignored(self, tags: Collection[Tag]) -> bool:
        """Whether one of these tags has unread messages, and `take_next` never returned any."""
        return any(tag in tags and tag not in self._read for tag in self.queues)

    def senders(self, tag: Tag) -> set[int]:
        """The senders of the unread messages under a tag."""
        return {mail[2].sender for mail in self.queues.get(tag, ())}

    def lacking(self, tag: Tag, senders: Collection[int]) -> list[int]:
        return [*filterfalse(self.senders(tag).__contains__, senders)]

    def has_all(self, tag: Tag, senders: Collection[int]) -> bool:
        enough = len(self.queues.get(tag, ())) >= len(senders)
        return enough and self.senders(tag).issuperset(senders)

    def take_first_of_each(self, tag: Tag, senders: Collection[int]) -> list[Packet | None]:
        """Take each sender's first packet under a tag, or None where nothing has come."""
        if self.waits:
            self._credit(tag)
        queue = self.queues.pop(tag, ())
        firsts = {mail[2].sender: mail[2] for mail in reversed(queue)}
        taken = [*map(firsts.get, senders)]
        if len(taken) - taken.count(None) < len(queue):
            rest, wanted = self.queues[tag], set(senders)
            for mail in queue:
                if mail[2].sender in wanted:
                    wanted.remove(mail[2].sender)
                else:
                    rest.append(mail)
        return taken


class Endpoint(ABC):
    """A node as the bus sees it: its mailbox, and the round that it is in."""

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
        # Whether it is in a stream's readout, where `round` already names the next tick's first.
        self.reading_out = False
        self.mailbox = Mailbox()
        self.listeners: list[tuple[Collection[Tag] | None, Callable[[Packet], object]]] = []
        # When each round before the present one ended, and (by `id`, for a codec with spans) what
        # it offered in each.
        self.ended_ns: list[int] = []
        self.offered: dict[int, tuple[int, object]] = {}
        # The rounds before this one ended in an earlier tick.
        self._past = 0
        # The latest round in which it gathered each tag, and the tags gathered in several rounds.
        self.gathered: dict[Tag, int] = {}
        self._regathered: set[Tag] = set()
        # The tag, sender's round, time and ledger of each delivery that may prove to be late.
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
        """The time after which a message is late: the end of the round whose value it carries.

        That is the round in which this node gathers the tag, or else the one in which it was sent.
        A message that belongs to no round is never late.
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
        """Discard old mail and rounds between ticks, so that memory does not grow with a stream."""
        self._past, self.reading_out = self.round, False
        self.ended_ns.clear()
        self.offered.clear()
        self.mailbox.forget(before_ns)
        self.gathered = {tag: at for tag, at in self.gathered.items() if at >= before_round}
        if self._regathered:
            self._regathered &= self.gathered.keys()
