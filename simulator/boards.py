"""Boards: the fast path for a round in which each node broadcasts and gathers one vector.

A broadcast is decoded once and pinned to the board with the time at which it left the medium. Each
link's delay is known, so a gather wakes once, when its last message has arrived, and sees only what
has arrived by then. Deliveries are counted at the end.

Any other use of the tag closes the board, which hands what was pinned to it over to the mailboxes.
The two paths give the same results and ledgers, but for the ties in docs/architecture.md.
"""

from abc import ABC, abstractmethod
from array import array
from collections import defaultdict
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Iterator,
    MutableMapping,
    Sequence,
)
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.clock import AT_ONCE, DELIVERY, NEVER, Clock, Wakeup
from aggsim.simulator.endpoint import Endpoint, Wait
from aggsim.simulator.gathered import Gathered
from aggsim.simulator.ledger import Ledger, Load
from aggsim.simulator.links import Links
from aggsim.simulator.topology import Label, Wiring
from aggsim.simulator.wire.encoding import FLOAT64, Packet, Tag, Wire


class Pinned(NamedTuple):
    """One message of a board that has closed."""

    packet: Packet
    receiver: int
    link: int
    arrival_ns: int
    is_read: bool
    has_arrived: bool
    # Its place among the events of its instant.
    rank: float


class Board(ABC):
    """One round's vectors, each stored once for all of its receivers.

    If the nodes move (`moves`), none knows whom to expect, so every gather waits for its deadline.
    """

    def __init__(
        self, clock: Clock, links: Links, wire: Wire, tag: int, wiring: Wiring, moves: bool
    ) -> None:
        self.open = True
        self.wiring = wiring
        self.tag = tag
        self._clock, self._wire, self._moves = clock, wire, moves
        self._inward = wiring.inward
        self._labels = wiring.in_labels
        # Each link's delay, as plain integers and as a NumPy view. NEVER if its message is lost.
        self._delays = array("q", links.first_delays_ns(wiring.links, tag).tobytes())
        self._delays_ns: Ints = np.frombuffer(self._delays, np.int64)
        # Per sender: whether its broadcast has left the medium, and when.
        self._has_left, self._left_ns = [False] * wiring.nodes, [NEVER] * wiring.nodes
        self._width: int | None = None
        # Each sender's vector, and a last row of zeros for missing messages.
        self._values: Floats = np.zeros((wiring.nodes + 1, 0))
        # By sender. If the codec only casts, most are left out, as they follow from the values.
        self._payloads: dict[int, bytes] = {}
        self._plain_type = wire.plain_type
        # Per receiver: its gather if under way, when its last message arrives, when it took them.
        self._wakeups: dict[int, Wakeup] = {}
        self._complete_ns = [NEVER] * wiring.nodes
        self._taken_ns = [-1] * wiring.nodes
        # Since the last broadcast: when gathers last timed out, how many did, and what they saw.
        self._timeout_ns, self._timeouts = -1, 0
        self._snapshot: tuple[bytes, Ints] | None = None

    def foresee(self, sender: Endpoint, body: Any) -> bool:
        """Take a broadcast directly, bypassing the medium. False if this board cannot."""
        return False

    def land(self, packet: Packet, links: dict[int, int]) -> bool:
        """Take a frame that the medium has carried to `links`. False if this board cannot."""
        return False

    @abstractmethod
    def wait(self, receiver: int, deadline_ns: int) -> Awaitable[None] | None:
        """Begin a gather, and return what it should await. None if it does not fit this path."""

    @abstractmethod
    def close(self, ledger: Ledger, load: Load) -> Iterator[Pinned]:
        """Count what has happened so far, and yield every message in order of arrival."""

    @abstractmethod
    def hand_over_gathers(self, nodes: Sequence[Endpoint]) -> None:
        """Move the waiting gathers to their nodes' mailboxes, which have the messages by now."""

    def _fits(self, vector: Floats) -> bool:
        if self._width is None:
            self._width, self._values = len(vector), np.zeros((len(self._values), len(vector)))
        return len(vector) == self._width

    def _arrivals_ns(self, receiver: int) -> list[int]:
        (senders, _, span), left_ns, delays = self._inward[receiver], self._left_ns, self._delays
        return [left_ns[sender] + delays[link] for link, sender in enumerate(senders, span.start)]

    def take(self, receiver: int) -> MutableMapping[Label, Any]:
        """End a gather, and return the vectors that have arrived, by sender."""
        now_ns = self._taken_ns[receiver] = self._clock.now_ns
        del self._wakeups[receiver]
        _, senders, span = self._inward[receiver]
        labels = self._labels[receiver]
        if self._complete_ns[receiver] <= now_ns:
            return Gathered(labels, self._values.take(senders, 0), None)
        if self._timeout_ns == now_ns and self._snapshot:
            arrived, rows = self._snapshot[0][span], self._snapshot[1][span]
        else:
            arrived, rows = self._arrived_now(receiver)
        if self._moves and 0 in arrived:
            labels, rows = tuple(compress(labels, arrived)), rows.compress([*arrived])
        return Gathered(labels, self._values.take(rows, 0), None if self._moves else arrived)

    def _arrived_now(self, receiver: int) -> tuple[bytes, Ints]:
        """For each link into a receiver: whether its message has come, and its row in `_values`.

        At a deadline many nodes ask at once, and then it pays to compute this for all links.
        """
        now_ns, wiring = self._clock.now_ns, self.wiring
        if self._timeout_ns != now_ns:
            self._timeout_ns, self._timeouts, self._snapshot = now_ns, 0, None
        self._timeouts += 1
        if self._timeouts > 4 + len(wiring.links) // 500:
            came = self._all_arrivals_ns() <= now_ns
            self._snapshot = came.tobytes(), np.where(came, wiring.senders, -1)
        arrived = bytes([at_ns <= now_ns for at_ns in self._arrivals_ns(receiver)])
        return arrived, np.where(np.frombuffer(arrived, bool), self._inward[receiver][1], -1)

    def missing(self, receiver: int, until_ns: int) -> list[int]:
        senders = self._inward[receiver][0]
        return [*compress(senders, map(until_ns.__lt__, self._arrivals_ns(receiver)))]

    def settle(self, ledger: Ledger, load: Load, limit_ns: int, nodes: Sequence[Endpoint]) -> int:
        """Count everything, once the inference is over. Returns when the last delivery was."""
        arrivals_ns, due_ns = self._all_arrivals_ns(), np.full(len(nodes), NEVER)
        delivered, receivers = arrivals_ns <= limit_ns, self.wiring.receivers
        # What was read came in time.
        unread = delivered & self._unread(arrivals_ns)
        for node in {*receivers[unread].tolist()}:
            due_ns[node] = nodes[node].due_ns(self.tag, self.tag)
        late = unread & (due_ns[receivers] < arrivals_ns)
        ledger.late += int(np.count_nonzero(late))
        ledger.delivered += int(np.count_nonzero(delivered))
        ledger.in_flight += int(np.count_nonzero(~delivered & (arrivals_ns < NEVER)))
        return int(arrivals_ns.max(initial=0, where=delivered))

    @property
    def is_spent(self) -> bool:
        """Whether no gather is waiting, and each message was either read or lost."""
        arrivals_ns = self._all_arrivals_ns()
        return not (self._wakeups or (self._unread(arrivals_ns) & (arrivals_ns < NEVER)).any())

    def _unread(self, arrivals_ns: Ints) -> Mask:
        return arrivals_ns > _column(self._taken_ns)[self.wiring.receivers]

    def _all_arrivals_ns(self) -> Ints:
        """By link, when its message arrives: NEVER or later if it is lost or not yet sent."""
        return _column(self._left_ns)[self.wiring.senders] + self._delays_ns

    def _packets(self, ledger: Ledger) -> dict[int, Packet]:
        """By sender, the packet of each broadcast on the board."""
        wire, tag, packets = self._wire, self.tag, {}
        for node in compress(range(self.wiring.nodes), self._has_left):
            vector = self._values[node]
            payload = self._payloads.get(node) or wire.vector(tag, vector, tag)[0]
            packets[node] = Packet(
                wire, node, tag, payload, tag, self._left_ns[node], ledger, vector
            )
        return packets

    def _messages(self, positions: Ints) -> list[list[int]]:
        """The sender, receiver, link number and arrival time of the links at these positions."""
        wiring = self.wiring
        columns = wiring.senders, wiring.receivers, wiring.links, self._all_arrivals_ns()
        return np.column_stack(columns)[positions].tolist()


def _column(numbers: list[int]) -> Ints:
    return np.fromiter(numbers, np.int64, len(numbers))


class CarriedBoard(Board):
    """A board for any medium. The medium carries each frame, and reports who received it.

    On a shared channel or in a queue, the order of simultaneous events decides who goes first. So
    each gather wakes at just the place in that order that its last message would have had as an
    event.
    """

    def __init__(
        self, clock: Clock, links: Links, wire: Wire, tag: int, wiring: Wiring, moves: bool
    ) -> None:
        super().__init__(clock, links, wire, tag, wiring, moves)
        self._instant, self._outward = links.instant, wiring.outward
        # Per sender, the rank that the events of its messages would have begun at.
        self._ranks = [0] * wiring.nodes
        # Per receiver, how many of its messages have yet to land. One that moves never has all.
        self._lacking: list[int] = (np.diff(wiring.starts) + moves).tolist()
        # Messages must take some time, or the clock cannot tell whether one has arrived yet.
        self._is_fit = self._delays_ns.all() or np.isfinite(links.bandwidth[wiring.links]).all()

    def land(self, packet: Packet, links: dict[int, int]) -> bool:
        sender, vector = packet.sender, packet.array
        if self._has_left[sender] or vector is None or not self._is_fit:
            return False
        if len(vector) != self._width and not self._fits(vector):
            return False
        self._values[sender] = vector
        if self._plain_type is None:
            self._payloads[sender] = packet.payload
        if not self._instant:
            self._ranks[sender] = self._clock.new_rank()
        self._has_left[sender] = True
        self._left_ns[sender] = self._clock.now_ns
        self._timeout_ns = -1
        if len(links) < len(self._outward[sender]):
            for receiver in self._outward[sender]:
                if receiver not in links:
                    senders, _, span = self._inward[receiver]
                    self._delays[span.start + senders.index(sender)] = NEVER
        lacking = self._lacking
        for receiver in links:
            lacking[receiver] = left = lacking[receiver] - 1
            if not left and receiver in self._wakeups and self._complete(receiver):
                self._wakeups[receiver].ring()
        return True

    def wait(self, receiver: int, deadline_ns: int) -> Awaitable[None] | None:
        if self._taken_ns[receiver] >= 0 or receiver in self._wakeups:
            return None
        wakeup = self._wakeups[receiver] = Wakeup()
        if not self._lacking[receiver] and self._complete(receiver):
            return AT_ONCE
        if deadline_ns < NEVER:
            wakeup.set_timeout(self._clock, deadline_ns)
        return wakeup

    def _complete(self, receiver: int) -> bool:
        """Whether a receiver's messages have all arrived. If not, schedule its wake-up.

        Called once all of them have left the medium.
        """
        clock = self._clock
        if self._instant:
            self._complete_ns[receiver] = clock.now_ns
            return True
        # The latest of `_arrivals_ns` and its rank, inlined for speed.
        (senders, _, span), left_ns, delays = self._inward[receiver], self._left_ns, self._delays
        last_ns, rank, link, ranks = -1, 0, span.start, self._ranks
        for sender in senders:
            at_ns = left_ns[sender] + delays[link]
            if at_ns >= last_ns and (at_ns > last_ns or ranks[sender] > rank):
                last_ns, rank = at_ns, ranks[sender]
            link += 1
        self._complete_ns[receiver] = last_ns
        # Ranked just after that message, in case the board closes and gives it its own event.
        place = rank + (receiver + 0.5) / len(ranks)
        if last_ns <= clock.now_ns and clock.is_past(last_ns, DELIVERY, place):
            return True
        clock.call_at(last_ns, DELIVERY, place, self._wake, self._wakeups[receiver])
        return False

    def _wake(self, wakeup: Wakeup) -> None:
        if self.open:
            wakeup.ring()

    def close(self, ledger: Ledger, load: Load) -> Iterator[Pinned]:
        self.open = False
        pinned, packets = [], self._packets(ledger)
        landed = np.flatnonzero(self._all_arrivals_ns() < NEVER)
        for sender, receiver, link, at_ns in self._messages(landed):
            rank = self._ranks[sender] + receiver / len(self._ranks)
            is_read = at_ns <= self._taken_ns[receiver]
            has_arrived = is_read or self._instant or self._clock.is_past(at_ns, DELIVERY, rank)
            pinned.append(
                Pinned(packets[sender], receiver, link, at_ns, is_read, has_arrived, rank)
            )
        return iter(sorted(pinned, key=lambda message: (message.arrival_ns, message.rank)))

    def hand_over_gathers(self, nodes: Sequence[Endpoint]) -> None:
        for receiver, wakeup in self._wakeups.items():
            if wakeup.waiter and not self._moves:
                wait = Wait(wakeup, (self.tag,), self._inward[receiver][0])
                nodes[receiver].mailbox.begin(wait)


class ForeseenBoard(Board):
    """A board on links where a message's fate follows from its link and tag.

    No medium need carry such a message, so the board also counts what was sent and lost.
    """

    def __init__(
        self, clock: Clock, links: Links, wire: Wire, tag: int, wiring: Wiring, moves: bool
    ) -> None:
        super().__init__(clock, links, wire, tag, wiring, moves)
        self._deadlines_ns = [NEVER] * wiring.nodes
        # By sender: each receiver that is waiting for it, with that receiver's remaining senders.
        self._watchers: defaultdict[int, list[tuple[int, Iterator[int]]]] = defaultdict(list)
        # Once one payload tells the size of all of this shape, the others need not be made, and
        # their values only pass through an array of the codec's type.
        self._plain_shape: tuple[int, ...] | None = None
        self._narrow = self._values[0]
        # Per receiver, whether it must wait for its deadline: it has lost a message, or it moves.
        self._is_lacking = [moves] * wiring.nodes
        if links.lossy:
            lost = links.first_losses(wiring.links, tag)
            self._delays_ns[lost] = NEVER
            losses = np.bincount(wiring.receivers[lost], minlength=wiring.nodes)
            self._is_lacking = (losses + moves > 0).tolist()

    def foresee(self, sender: Endpoint, body: Any) -> bool:
        node, has_left = sender.index, self._has_left
        if has_left[node]:
            return False
        if type(body) is ndarray and body.shape == self._plain_shape and body.dtype is FLOAT64:
            self._narrow[...] = body
            self._values[node] = self._narrow
        else:
            payload, vector = self._wire.vector(self.tag, body, self.tag, sender.offered)
            if vector is None or not self._fits(vector):
                return False
            self._values[node], self._payloads[node] = vector, payload
            if self._plain_type is not None:
                self._plain_shape, self._narrow = vector.shape, vector.astype(self._plain_type)
        has_left[node] = True
        self._left_ns[node] = self._clock.now_ns
        self._timeout_ns = -1
        for watcher in self._watchers.pop(node, ()):
            for other in watcher[1]:
                if not has_left[other]:
                    self._watchers[other].append(watcher)
                    break
            else:
                self._complete(watcher[0])
        return True

    def wait(self, receiver: int, deadline_ns: int) -> Wakeup | None:
        if self._taken_ns[receiver] >= 0 or receiver in self._wakeups:
            return None
        wakeup = self._wakeups[receiver] = Wakeup()
        if not self._is_lacking[receiver]:
            self._deadlines_ns[receiver] = deadline_ns
            has_left, senders = self._has_left, iter(self._inward[receiver][0])
            for sender in senders:
                if not has_left[sender]:
                    self._watchers[sender].append((receiver, senders))
                    break
            else:
                self._complete(receiver)
        if deadline_ns < NEVER and not wakeup.is_set:
            wakeup.set_timeout(self._clock, deadline_ns)
        return wakeup

    def _complete(self, receiver: int) -> None:
        """Once a receiver's messages are all sent, wake it at the last arrival, if in time."""
        # The latest of `_arrivals_ns`, inlined for speed.
        (senders, _, span), left_ns, delays = self._inward[receiver], self._left_ns, self._delays
        last_ns, link = 0, span.start
        for sender in senders:
            if left_ns[sender] + delays[link] > last_ns:
                last_ns = left_ns[sender] + delays[link]
            link += 1
        if last_ns <= self._deadlines_ns[receiver] and receiver in self._wakeups:
            self._complete_ns[receiver] = last_ns
            clock = self._clock
            self._wakeups[receiver].set(clock, last_ns if last_ns > clock.now_ns else clock.now_ns)

    def settle(self, ledger: Ledger, load: Load, limit_ns: int, nodes: Sequence[Endpoint]) -> int:
        self._count_sent(ledger, load)
        return super().settle(ledger, load, limit_ns, nodes)

    def _count_sent(self, ledger: Ledger, load: Load) -> None:
        sizes = np.array(self._has_left) * len(next(iter(self._payloads.values()), b""))
        sizes[[*self._payloads]] = [*map(len, self._payloads.values())]
        load.count_frames(self.wiring.out_degrees * (sizes > 0), sizes)
        sent = (sizes > 0)[self.wiring.senders]
        ledger.messages += int(np.count_nonzero(sent))
        lost = sent & (self._delays_ns >= NEVER)
        ledger.drop("loss", int(np.count_nonzero(lost)))
        load.on_links.count_round(self.wiring.links, sent, lost)

    def close(self, ledger: Ledger, load: Load) -> Iterator[Pinned]:
        """As `Board.close`. It also yields lost messages, as each counts as a use of its link."""
        self.open = False
        self._count_sent(ledger, load)
        packets, now_ns = self._packets(ledger), self._clock.now_ns
        for wakeup in self._wakeups.values():
            wakeup.move(self._clock, now_ns)
        sent = np.flatnonzero(np.take(self._has_left, self.wiring.senders))
        order = sent[np.argsort(self._all_arrivals_ns()[sent], kind="stable")]
        for sender, receiver, link, at_ns in self._messages(order):
            is_read, rank = at_ns <= self._taken_ns[receiver], self._clock.new_rank()
            yield Pinned(packets[sender], receiver, link, at_ns, is_read, at_ns <= now_ns, rank)

    def hand_over_gathers(self, nodes: Sequence[Endpoint]) -> None:
        """Nothing to do: `close` has woken the gathers, which then look in their mailboxes."""


class Boards:
    """The open boards, by tag. `make` opens one, and `hand_over` empties one that is to close."""

    def __init__(
        self, make: Callable[[int, Wiring], Board] | None, hand_over: Callable[[Board], None]
    ) -> None:
        self._make, self._hand_over = make, hand_over
        # None marks a tag that goes through the mailboxes.
        self.by_tag: dict[Tag, Board | None] = {}
        self._first_round = 0

    def find(self, tag: Tag, wiring: Wiring) -> Board | None:
        """The board for a tag on these links, opened if need be. None if the tag cannot use one."""
        if tag not in self.by_tag:
            if self._make is None or type(tag) is not int or tag < self._first_round:
                return None
            self.by_tag[tag] = self._make(tag, wiring)
        if (board := self.by_tag[tag]) is not None and board.wiring is not wiring:
            self.close((tag,))
        return self.by_tag[tag]

    def close(self, tags: Collection[Tag] | None) -> None:
        """From now on, messages under these tags, or under all, go through the mailboxes."""
        if tags is None:
            tags, self._make = [*self.by_tag], None
        for tag in tags:
            if type(tag) is int:
                board, self.by_tag[tag] = self.by_tag.get(tag), None
                if board is not None:
                    self._hand_over(board)

    @property
    def open(self) -> list[Board]:
        return [*filter(None, self.by_tag.values())]

    def begin_tick(self, first_round: int) -> None:
        self._first_round = first_round
        for tag, board in [*self.by_tag.items()]:
            if board or not (isinstance(tag, int) and tag >= first_round):
                del self.by_tag[tag]
