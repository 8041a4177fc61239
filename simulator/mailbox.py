"""The messages that have reached a node and that it has not yet read."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from aggsim.simulator.clock import Wakeup
from aggsim.simulator.wire.encoding import Packet
from aggsim.simulator.wire.tags import Tag, TagFamily


@dataclass(slots=True, eq=False)
class Wait:
    """A task waits for any message under `tags`, or for one from each of the `missing` senders."""

    wakeup: Wakeup
    tags: Collection[Tag] | None
    missing: set[int] | None
    over: bool = False


class Mailbox:
    __slots__ = ("_queues", "_read", "_received", "waits")

    def __init__(self) -> None:
        # A queue for each tag, so that a backlog under one tag does not slow down another.
        self._queues: dict[Tag, deque[tuple[int, int, Packet]]] = {}
        self._read: set[Tag] = set()
        self._received = 0
        self.waits: list[Wait] = []

    def put(self, packet: Packet, arrival_ns: int) -> None:
        tag = packet.tag
        queue = self._queues.get(tag)
        if queue is None:
            queue = self._queues[tag] = deque()
        self._received += 1
        queue.append((arrival_ns, self._received, packet))

    def wake(self, packet: Packet) -> None:
        """Resume the tasks that were waiting for a packet that has just been put in."""
        for wait in tuple(self.waits):
            if wait.tags is None or packet.tag in wait.tags:
                if wait.missing:
                    wait.missing.discard(packet.sender)
                if not wait.missing:
                    wait.over = True
                    wait.wakeup.fire_at_once()

    def take_next(self, tags: Collection[Tag] | None, reserved: Collection[Tag]) -> Packet | None:
        """The earliest message under one of `tags`, or under any tag that is not `reserved`."""
        queues, earliest = self._queues, None
        for tag in (
            tags
            if tags is not None and len(tags) < len(queues) and not isinstance(tags, TagFamily)
            else queues
        ):
            if tag in queues and (tag not in reserved if tags is None else tag in tags):
                queue = queues[tag]
                if earliest is None or queue[0] < earliest[0]:
                    earliest = queue
        if earliest is None:
            return None
        packet = earliest.popleft()[2]
        self._read.add(packet.tag)
        if not earliest:
            del queues[packet.tag]
        return packet

    def forget(self, before_ns: int) -> None:
        """Discard what came before a time and is still unread."""
        self._read.clear()
        for tag, queue in list(self._queues.items()):
            while queue and queue[0][0] < before_ns:
                queue.popleft()
            if not queue:
                del self._queues[tag]

    @property
    def tags(self) -> frozenset[Tag]:
        """Those that `take_next` has handed out or still could."""
        return frozenset([*self._read, *self._queues])

    def has_ignored(self, tags: Collection[Tag]) -> bool:
        """Whether anything has come under one of these, and none of it was handed out."""
        return any(tag in tags and tag not in self._read for tag in self._queues)

    def senders(self, tag: Tag) -> set[int]:
        """Of the unread messages under a tag."""
        return {entry[2].sender for entry in self._queues.get(tag, ())}

    def missing(self, tag: Tag, senders: Collection[int]) -> set[int]:
        return set(senders).difference(entry[2].sender for entry in self._queues.get(tag, ()))

    def take_first_of_each(self, tag: Tag, senders: Collection[int]) -> dict[int, Packet]:
        wanted = set(senders)
        taken: dict[int, Packet] = {}
        rest: deque[tuple[int, int, Packet]] = deque()
        for entry in self._queues.pop(tag, ()):
            packet = entry[2]
            if packet.sender in wanted and packet.sender not in taken:
                taken[packet.sender] = packet
            else:
                rest.append(entry)
        if rest:
            self._queues[tag] = rest
        return taken
