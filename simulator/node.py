"""The node handle: all that a protocol can reach."""

import inspect
import math
import sys
from collections.abc import Callable, Collection, Iterable, MutableMapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import ProtocolError
from aggsim.simulator.clock import NEVER, Wakeup
from aggsim.simulator.endpoint import Wait
from aggsim.simulator.gathered import Gathered
from aggsim.simulator.host import Host, Routine
from aggsim.simulator.topology import Label, Wiring
from aggsim.simulator.wire.encoding import (
    ACK,
    EveryTick,
    Packet,
    Tag,
    TagFamily,
    ack_tag,
    names_a_readout,
)

P = TypeVar("P")
Tags = Tag | Iterable[Tag] | None

_MOST_IDLE_GATHERS = 1000
_TAG_TYPES = frozenset([int, str])
_FOREVER_S = NEVER / 2e9


class Message(NamedTuple):
    """What a protocol receives."""

    sender: Label
    tag: Tag
    body: Any


class Node(Generic[P]):
    """One node's view of the network. Times are in seconds.

    `plan` is what it was told beforehand. Messages under `reserved` tags must be asked for by tag.
    """

    def __init__(self, host: Host, plan: P, reserved: Collection[Tag] = ()) -> None:
        self._host = host
        self._bus = host.bus
        self._clock, self._boards = host.clock, host.bus.boards.by_tag
        self._labels = host.wiring.labels
        self._reserved = reserved
        self._moves = host.bus.topology.moves
        self.id = self._labels[host.index]
        self.plan = plan
        # The first timeout given to `gather` in this tick; infinite once a gather has had none.
        self.patience: float | None = None
        # The time and round of its latest gathers that had nobody to wait for, and their tags.
        self._idle: tuple[tuple[int, int], list[Tag]] | None = None
        # When it last waited for less than a nanosecond, and how often in a row.
        self._remainders = 0, 0
        # The tags of the latest `recv`, so that a plan's many tags leave the fast path only once.
        self._asked: Collection[Tag] | None = ()
        self._links: dict[Label, dict[int, int]] = {}

    def _begin_tick(self) -> None:
        self.patience = None

    @property
    def now(self) -> float:
        return self._clock.now_ns / 1e9

    @cached_property
    def rng(self) -> np.random.Generator:
        """A random generator, seeded by the scenario's seed, the inference and this node."""
        return self._bus.draws.generator(self._host.index, self._host.life)

    @property
    def in_neighbors(self) -> tuple[Label, ...]:
        """The nodes that this node can hear in this round."""
        return self._host.wiring.in_labels[self._host.index]

    @property
    def out_neighbors(self) -> tuple[Label, ...]:
        """The nodes that can hear this node in this round."""
        return tuple([self._labels[node] for node in self._host.wiring.outward[self._host.index]])

    def send(self, to: Label, tag: Tag, body: Any) -> None:
        """Send over any link of this node, whether or not this round uses it."""
        links = self._links.get(to) or self._links.setdefault(to, self._link_to(to))
        if self._host.alive:
            tag = tag if type(tag) in _TAG_TYPES else _tag(tag)
            self._bus.send(self._host, tag, body, links, True)

    def _link_to(self, to: Label) -> dict[int, int]:
        topology = self._bus.topology
        receiver, links = topology.index.get(to, -1), topology.outward[self._host.index]
        if receiver not in links:
            known = [self._labels[node] for node in links]
            raise ProtocolError(f"it has no link to {to!r}; its links lead to {known!r:.200}")
        return {receiver: links[receiver]}

    def broadcast(self, tag: Tag, body: Any) -> None:
        """Send to all of `out_neighbors`."""
        host = self._host
        if type(tag) is not int:
            tag = _tag(tag)
        if not host.alive:
            return
        board = self._boards.get(tag)
        if board is None or board.wiring is not host.wiring or tag != host.round:
            board = self._bus.boards.find(tag, host.wiring) if tag == host.round else None
        if board is None or not board.foresee(host, body):
            self._bus.send(host, tag, body, host.wiring.outward[host.index], False, board)

    def as_received(self, value: ArrayLike) -> Floats:
        """What a neighbor would get for an array of floats sent now, after the codec."""
        host = self._host
        round = None if host.reading_out else host.round
        if id(value) in host.offered:
            round = host.offered[id(value)][0]
        return self._bus.wire.as_received(np.asarray(value, np.float64), round)

    async def gather(self, tag: Tag, timeout: float | None = None) -> MutableMapping[Label, Any]:
        """The first body under `tag` from each in-neighbor, once all have come or time is up."""
        host = self._host
        if type(tag) is not int:
            tag = _tag(tag)
        if timeout is None:
            deadline_ns, self.patience = NEVER, math.inf
        else:
            deadline_ns = self._deadline_ns(timeout)
            if self.patience is None:
                self.patience = timeout
        wiring, round = host.wiring, host.round
        if host.gathered.setdefault(tag, round) != round:
            host.note_regather(tag)
        if not (wiring.in_labels[host.index] or self._moves):
            return await self._gather_nothing(tag, deadline_ns)
        board, must_wait = self._boards.get(tag), True
        if board is None or board.wiring is not wiring:
            board = self._bus.boards.find(tag, wiring)
        if board is not None:
            if (wakeup := board.wait(host.index, deadline_ns)) is not None:
                host.awaited = tag
                await wakeup
                host.awaited = None
                # A task on the side may have outlasted its round, and its messages come late.
                if board.open and host.round == round:
                    return board.take(host.index)
                # Wait on, unless time is up. A foreseen board wakes every gather as it closes.
                must_wait = host.mailbox.end(wakeup) or self._bus.foresees
            self._bus.boards.close((tag,))
        return await self._gather_mail(tag, wiring, deadline_ns, must_wait)

    async def _gather_mail(
        self, tag: Tag, wiring: Wiring, deadline_ns: int, must_wait: bool
    ) -> MutableMapping[Label, Any]:
        mailbox, index = self._host.mailbox, self._host.index
        if self._moves:
            if must_wait:
                await self._wait((), deadline_ns)
            senders = sorted(mailbox.senders(tag))
            return self._take(tag, senders, tuple([self._labels[node] for node in senders]))
        senders = wiring.inward[index][0]
        # A loop, as another task may have taken some of the messages.
        while must_wait and not mailbox.has_all(tag, senders):
            must_wait = await self._wait((tag,), deadline_ns, senders)
        return self._take(tag, senders, wiring.in_labels[index])

    async def _gather_nothing(self, tag: Tag, deadline_ns: int) -> dict[Label, Any]:
        """Gather with no in-neighbors: return at once, but wait if called in a loop that spins."""
        host = self._host
        instant = self._clock.now_ns, host.round
        tags = self._idle[1] if self._idle and self._idle[0] == instant else []
        if len(tags) >= _MOST_IDLE_GATHERS or (tag in tags and not host.in_main):
            await self._wait((), deadline_ns)
        else:
            tags.append(tag)
        self._idle = (self._clock.now_ns, host.round), tags
        return {}

    def _take(
        self, tag: Tag, senders: list[int], labels: tuple[Label, ...]
    ) -> MutableMapping[Label, Any]:
        packets = self._host.mailbox.take_first_of_each(tag, senders)
        arrays = [packet.array for packet in packets if packet]
        if not (arrays and _are_alike(arrays)):
            return {label: p.body() for label, p in zip(labels, packets, strict=True) if p}
        if len(arrays) == len(packets):
            return Gathered(labels, np.array(arrays, np.float64), None)
        blank = np.zeros_like(arrays[0])
        rows = np.array([packet.array if packet else blank for packet in packets], np.float64)
        return Gathered(labels, rows, bytes(map(bool, packets)))

    async def recv(self, tags: Tags = None, timeout: float | None = None) -> Message | None:
        """The next message under one of `tags`, or under any tag. None when the time is up.

        The readout's messages must be asked for by tag, so that no round can swallow one.
        """
        wanted = (tags,) if type(tags) is int else _tags(tags)
        if wanted is not self._asked and (type(tags) is not int or self._boards.get(tags, True)):
            self._bus.leave_fast_path(wanted)
            self._asked = wanted
        deadline_ns = NEVER if timeout is None else self._deadline_ns(timeout)
        while (packet := self._host.mailbox.take_next(wanted, self._reserved)) is None:
            if not await self._wait(wanted, deadline_ns):
                return None
        return self._open(packet)

    def listen(self, listener: Callable[[Message], object], tags: Tags = None) -> None:
        """Show `listener` a copy of each message as it arrives. The message stays unread."""
        if inspect.iscoroutinefunction(listener):
            raise ProtocolError("a listener cannot be async; let it spawn a task instead")
        wanted = _tags(tags)
        self._bus.leave_fast_path(wanted)
        families = [wanted]
        if isinstance(wanted, dict) and (lasting := [*filter(names_a_readout, wanted)]):
            # These tags were copied from one tick's plan, but must match in later ticks too.
            families = [EveryTick(lasting), wanted.keys() - lasting]
        for family in families:
            self._host.listeners.append((family, lambda packet: listener(self._open(packet))))

    def sleep(self, seconds: float) -> Routine:
        # A sleep that nobody awaits would quietly take no time, so the host checks that one does.
        self._host.check_awaited()
        nap, caller = self._sleep(seconds), sys._getframe(1)
        self._host.nap = nap, caller.f_code.co_filename, caller.f_lineno
        return nap

    async def _sleep(self, seconds: float) -> None:
        wakeup = Wakeup()
        wakeup.set(self._clock, self._deadline_ns(seconds))
        await wakeup

    def radio_off(self) -> None:
        """Stop listening, so that arriving messages are dropped. The node can still send."""
        if self._host.alive:
            self._bus.switch(self._host.index, on=False)

    def radio_on(self) -> None:
        if self._host.alive:
            self._bus.switch(self._host.index, on=True)

    def spawn(self, coroutine: Routine) -> None:
        """Run a task on the side, until it returns, the simulation ends or the node crashes."""
        if not inspect.iscoroutine(coroutine):
            raise ProtocolError(f"spawn takes a call such as spawn(self.task()), not {coroutine!r}")
        if self._host.alive:
            self._host.start(coroutine)
        else:
            coroutine.close()

    def count(self, name: str, amount: float = 1) -> None:
        """Add to a counter of the protocol's own. Results give its mean total per inference."""
        if not isinstance(name, str) or not math.isfinite(amount):
            raise ProtocolError(f"count takes a name and a finite number, not {name!r}, {amount!r}")
        if self._host.alive:
            self._bus.count(name, amount)

    async def _wait(
        self, tags: Collection[Tag] | None, deadline_ns: int, senders: Collection[int] = ()
    ) -> bool:
        """Wait for a message under `tags`, or one from each of `senders`. False on a timeout."""
        wait = Wait(Wakeup(), tags, senders)
        if deadline_ns < NEVER:
            wait.wakeup.set_timeout(self._clock, deadline_ns)
        self._host.mailbox.begin(wait)
        await wait.wakeup
        return self._host.mailbox.end(wait.wakeup)

    def _deadline_ns(self, seconds: float) -> int:
        now_ns = self._clock.now_ns
        if 0.5e-9 < seconds < _FOREVER_S:
            deadline_ns = now_ns + round(seconds * 1e9)
        elif seconds <= 0:
            deadline_ns = now_ns
        elif math.isnan(seconds):
            raise ProtocolError("a duration cannot be NaN")
        else:
            return NEVER if seconds > 1 else self._after_remainder()
        # Some days into a stream, seconds as floats are off by nanoseconds. That must not decide
        # whether a message that comes exactly at a deadline counts.
        if (blur_ns := now_ns >> 50) and abs(round(deadline_ns, -3) - deadline_ns) <= blur_ns:
            return max(now_ns + (seconds > 0), round(deadline_ns, -3))
        return deadline_ns

    def _after_remainder(self) -> int:
        """The deadline of a wait that rounds to 0 ns, as the remainder of a longer wait may.

        That is normally now. But a loop of such waits must end, so after 8 more of them than the
        node has neighbors, one takes a nanosecond.
        """
        now_ns, (instant_ns, waits) = self._clock.now_ns, self._remainders
        waits = waits + 1 if now_ns - instant_ns <= 1 else 1
        self._remainders = now_ns, waits
        return now_ns + (waits == len(self._bus.topology.inward[self._host.index][0]) + 8)

    def _open(self, packet: Packet) -> Message:
        return Message(self._note_sender(packet), packet.tag, packet.body())

    def _note_sender(self, packet: Packet) -> Label:
        """The label of a packet's sender. A node that moves also notes it as a neighbor."""
        return self._labels[packet.sender]


def _are_alike(arrays: list[Any]) -> bool:
    """Whether the arrays are all vectors of one length."""
    shapes = {() if array is None else array.shape for array in arrays}
    return len(shapes) == 1 and len(*shapes) == 1


def _tag(tag: object) -> Tag:
    if isinstance(tag, str):
        return str(tag)
    if isinstance(tag, int | np.integer) and not isinstance(tag, bool):
        return int(tag)
    raise ProtocolError(f"a tag is an int or a string, not {tag!r}")


def _tags(tags: Tags) -> Collection[Tag] | None:
    if tags is None:
        return None
    if isinstance(tags, str) or not isinstance(tags, Iterable):
        return (_tag(tags),)
    if isinstance(tags, MappingProxyType | TagFamily):  # from a plan, where it may be large
        return tags
    # A dict and not a set: the order of a set of strings differs from one process to the next.
    return dict.fromkeys([tag if type(tag) is int else _tag(tag) for tag in tags])


# For aggsim's own use. These are functions, so that a protocol does not see them on its node.


def begin_tick(node: Node[Any]) -> None:
    node._begin_tick()


def timely_senders(node: Node[Any], round: int) -> Collection[Label] | None:
    """The senders that were heard in time in a round. None unless the node uses late messages."""
    return node._timely.get(round) if isinstance(node, UsingLate) else None


async def pause(node: Node[Any], seconds: float) -> None:
    """Sleep like `Node.sleep`, without its check that the call is awaited."""
    await node._sleep(seconds)


class Roaming(Node[P]):
    """A node that moves. Its neighbors are those that it has heard in this tick or the last.

    It cannot know when it has heard them all, so a gather runs to its timeout.
    """

    def __init__(self, host: Host, plan: P, reserved: Collection[Tag] = ()) -> None:
        super().__init__(host, plan, reserved)
        self._met: set[Label] = set()
        self._met_before: set[Label] = set()

    def _begin_tick(self) -> None:
        super()._begin_tick()
        self._met, self._met_before = set(), self._met
        self._links.clear()  # or it would come to hold every node that it ever met

    @property
    def in_neighbors(self) -> tuple[Label, ...]:
        index = self._bus.network.topology.index
        return tuple(sorted(self._met | self._met_before, key=index.__getitem__))

    @property
    def out_neighbors(self) -> tuple[Label, ...]:
        return self.in_neighbors

    async def gather(self, tag: Tag, timeout: float | None = None) -> MutableMapping[Label, Any]:
        if timeout is None:
            raise ProtocolError(
                "gather needs a timeout, as a node that moves cannot know when it has heard all"
            )
        heard = await super().gather(tag, timeout)
        self._met.update(_senders(heard))
        return heard

    def _take(
        self, tag: Tag, senders: list[int], labels: tuple[Label, ...]
    ) -> MutableMapping[Label, Any]:
        self._met.update(labels)
        return super()._take(tag, senders, labels)

    def _note_sender(self, packet: Packet) -> Label:
        self._met.add(sender := super()._note_sender(packet))
        return sender

    def _link_to(self, to: Label) -> dict[int, int]:
        """The link to any other node. Whether that is in range is checked as the message leaves."""
        topology: Any = self._bus.network.topology
        if to not in topology.index or to == self.id:
            raise ProtocolError(f"there is no other node {to!r} to send to")
        return {topology.index[to]: topology.link_numbers(self._host.index, topology.index[to])}


class UsingLate(Node[P]):
    """A node that replaces a missing message by the one that came too late in the tick before."""

    def __init__(self, host: Host, plan: P, reserved: Collection[Tag] = ()) -> None:
        super().__init__(host, plan, reserved)
        # By round, who was heard in time: in this tick, and in the one before.
        self._timely: dict[Tag, set[Label]] = {}
        self._timely_before: dict[Tag, set[Label]] = {}

    def _begin_tick(self) -> None:
        super()._begin_tick()
        self._timely, self._timely_before = {}, self._timely

    async def gather(self, tag: Tag, timeout: float | None = None) -> MutableMapping[Label, Any]:
        host, round = self._host, self._host.round
        heard = await super().gather(tag, timeout)
        if tag != round:
            return heard
        earlier = round - len(self._bus.wirings)
        timely = self._timely.setdefault(round, set())
        timely.update(_senders(heard))
        # A second copy of a message that came in time is nothing new.
        known = timely.union(self._timely_before.get(earlier, ()))
        late = [n for n in sorted(host.mailbox.senders(earlier)) if self._labels[n] not in known]
        if not late:
            return heard
        self.count("used_late", len(late))
        return {**heard, **self._take(earlier, late, tuple([self._labels[n] for n in late]))}


class _RoamingUsingLate(UsingLate[P], Roaming[P]):
    """A node that moves and uses late messages."""


def node_kind(moves: bool, uses_late: bool) -> type[Node[Any]]:
    if uses_late:
        return _RoamingUsingLate if moves else UsingLate
    return Roaming if moves else Node


def _senders(heard: MutableMapping[Label, Any]) -> Iterable[Label]:
    """The senders in a gather's result, without building its dict if that can be avoided."""
    return heard.senders if type(heard) is Gathered and heard.arrived is None else heard


class Acknowledger:
    """Acknowledges every copy that arrives under some tags, or under all.

    It answers from a listener, so it goes on answering while the node computes and after the node
    has finished. Otherwise a neighbor whose acknowledgment was lost would repeat itself in vain.

    `private` means that no other code reads the acknowledgments. Those of a round can then be
    `Receipts`, which need no packets.
    """

    def __init__(self, node: Node[Any], tags: TagFamily | None, private: bool) -> None:
        self._node, self._bus, self._index = node, node._bus, node._host.index
        self._expected, self._private = self._bus.receipts.expected, private
        # By the acknowledgments' tag, how many tasks are waiting for them.
        self._tasks: dict[Tag, int] = {}
        self._bus.boards.close(tags)
        node._host.listeners.append((tags, self._hear))

    def expect(self, tag: Tag) -> None:
        """Start recording who acknowledges a tag. Each call needs a matching `forget`."""
        tag = ack_tag(tag)
        self._tasks[tag] = self._tasks.get(tag, 0) + 1
        self._expected.setdefault((self._index, tag), {})

    def forget(self, tag: Tag) -> None:
        tag = ack_tag(tag)
        self._tasks[tag] -= 1
        if not self._tasks[tag]:
            del self._tasks[tag], self._expected[self._index, tag]

    def silent(self, tag: Tag, among: Iterable[Label]) -> list[Label]:
        """The nodes in `among` whose acknowledgment of a tag has not arrived."""
        known, now_ns = self._expected[self._index, ack_tag(tag)], self._bus.clock.now_ns
        index = self._bus.network.topology.index
        return [label for label in among if known.get(index[label], NEVER) > now_ns]

    def _hear(self, packet: Packet) -> None:
        bus, tag, sender = self._bus, packet.tag, packet.sender
        if type(tag) is int and self._private and bus.foresees_receipts:
            link = bus.topology.outward[self._index][sender]
            bus.receipts.send(self._index, sender, link, ack_tag(tag))
            bus.count("acks")
            return
        label = self._node._note_sender(packet)
        if type(tag) is not str or not tag.startswith(ACK):
            self._node.send(label, ack_tag(tag), None)
            bus.count("acks")
        elif (known := self._expected.get((self._index, tag))) is not None:
            known[sender] = 0
