"""The messages that have reached a node and that it has not yet read."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from aggsim.simulator.clock import Signal
from aggsim.simulator.wire import Packet, Tag


@dataclass(slots=True, eq=False)
class Wait:
    """A task waits for any message under `tags`, or for one from each of the `missing` senders."""

    signal: Signal
    tags: Collection[Tag] | None
    missing: set[int] | None
    over: bool = False


class Mailbox:
    __slots__ = ("_emptied", "_queues", "_received", "waits")

    def __init__(self) -> None:
        # A queue for each tag, so that a backlog under one tag does not slow down another.
        self._queues: dict[Tag, deque[tuple[int, int, Packet]]] = {}
        self._emptied: list[Tag] = []
        self._received = 0
        self.waits: list[Wait] = []

    def put(self, packet: Packet, arrival_ns: int) -> None:
        tag = packet.tag
        queue = self._queues.get(tag)
        if queue is None:
            queue = self._queues[tag] = deque()
        self._received += 1
        queue.append((arrival_ns, self._received, packet))
        for wait in self.waits:
            if not wait.over and (wait.tags is None or tag in wait.tags):
                if wait.missing:
                    wait.missing.discard(packet.sender)
                if not wait.missing:
                    wait.over = True
                    wait.signal.fire()

    def take_next(self, tags: Collection[Tag] | None) -> Packet | None:
        """The earliest message under one of `tags`, or under any tag."""
        queues = self._queues
        if tags is None:
            candidates = list(queues.values())
        elif len(tags) < len(queues):
            candidates = [queues[tag] for tag in tags if tag in queues]
        else:
            candidates = [queue for tag, queue in queues.items() if tag in tags]
        if not candidates:
            return None
        queue = candidates[0] if len(candidates) == 1 else min(candidates, key=lambda q: q[0])
        packet = queue.popleft()[2]
        if not queue:
            del queues[packet.tag]
            self._emptied.append(packet.tag)
        return packet

    @property
    def tags(self) -> frozenset[Tag]:
        """Those that `take_next` has handed out or still could."""
        return frozenset([*self._emptied, *self._queues])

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
