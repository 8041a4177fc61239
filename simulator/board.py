"""The fast path: a round's vector, under its number, broadcast and gathered once by each node.

Where a message's fate follows from its link and tag alone, no event per message is needed. A
broadcast is decoded once and pinned to the board with its time. A gather wakes once, when its
last message has arrived, and sees only what has arrived by then. The ledger is written at the end.

Any other use of the tag `close`s the board, and the bus hands what was pinned to it over to the
mailboxes. Protocols cannot tell the two paths apart, and neither can the ledger.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.clock import NEVER, TIMEOUT, Clock, Wakeup
from aggsim.simulator.endpoint import Endpoint
from aggsim.simulator.gathered import Gathered
from aggsim.simulator.ledger import Ledger, Load
from aggsim.simulator.links.model import Links
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import Packet, Wire

# A gather that is waiting for a sender: receiver, senders not yet looked at, wakeup, deadline.
_Watcher = tuple[int, Iterator[int], Wakeup, int]
# A message on a board: packet, receiver, link, when it arrives (if ever), whether it was read.
_Pinned = tuple[Packet, int, int, int, bool]


class Board:
    def __init__(self, clock: Clock, links: Links, tag: int, wiring: Wiring) -> None:
        self.open = True
        self.wiring = wiring
        self.tag = tag
        self._clock = clock
        self._inward = wiring.inward
        self._labels = wiring.in_labels
        # Per link. A lost message never arrives.
        self._delays_ns = links.first_delays_ns(wiring.links, tag)
        if links.lossy:
            self._delays_ns[links.first_losses(wiring.links, tag)] = NEVER
        # Per sender.
        self._payloads: list[bytes] = [b""] * wiring.nodes
        self._sent_ns = np.full(wiring.nodes, NEVER)
        self._width: int | None = None
        self._values: Floats = np.zeros((wiring.nodes, 0))
        self._watchers: defaultdict[int, list[_Watcher]] = defaultdict(list)
        # Per receiver: its gather if under way, when its last message arrives, when it took them.
        self._wakeups: dict[int, Wakeup] = {}
        self._complete_ns = [NEVER] * wiring.nodes
        self._taken_ns = [-1] * wiring.nodes

    def pin(self, sender: int, payload: bytes, vector: Floats | None) -> bool:
        """Take a broadcast, as sent and as decoded. False if it does not fit this path."""
        if vector is None or self._payloads[sender]:
            return False
        if len(vector) != self._width:
            if self._width is not None:
                return False
            self._width, self._values = len(vector), np.zeros((self.wiring.nodes, len(vector)))
        self._values[sender] = vector
        self._payloads[sender] = payload
        self._sent_ns[sender] = self._clock.now_ns
        self._watch(self._watchers.pop(sender, ()))
        return True

    def wait(self, receiver: int, deadline_ns: int, for_all: bool = True) -> Wakeup | None:
        """Begin a gather, and return what it should await. None if it does not fit this path.

        Only one that waits `for_all` its senders can end before its deadline.
        """
        if self._taken_ns[receiver] >= 0 or receiver in self._wakeups:
            return None
        wakeup = self._wakeups[receiver] = Wakeup(self._clock)
        if for_all:
            self._watch([(receiver, iter(self._inward[receiver][0]), wakeup, deadline_ns)])
        if deadline_ns < NEVER and not wakeup.fired:
            wakeup.fire(deadline_ns - self._clock.now_ns, TIMEOUT)
        return wakeup

    def _watch(self, watchers: Iterable[_Watcher]) -> None:
        """Each waits for its next sender that has not sent. If all have, it gets its wake-up."""
        payloads = self._payloads
        for watcher in watchers:
            for sender in watcher[1]:
                if not payloads[sender]:
                    self._watchers[sender].append(watcher)
                    break
            else:
                receiver, _, wakeup, deadline_ns = watcher
                arrivals = self._arrivals_ns(receiver)
                last_ns = arrivals.item(arrivals.argmax())  # max() is slower
                if last_ns <= deadline_ns and last_ns < NEVER:
                    self._complete_ns[receiver] = last_ns
                    wakeup.fire(max(0, last_ns - self._clock.now_ns))

    def _arrivals_ns(self, receiver: int) -> Ints:
        _, senders, span = self._inward[receiver]
        return self._sent_ns.take(senders) + self._delays_ns[span]

    def take(self, receiver: int) -> Gathered:
        """End a gather."""
        now_ns = self._taken_ns[receiver] = self._clock.now_ns
        del self._wakeups[receiver]
        rows, arrived = self._values.take(self._inward[receiver][1], 0), None
        if self._complete_ns[receiver] > now_ns:
            arrived = self._arrivals_ns(receiver) <= now_ns
            rows[~arrived] = 0
        return Gathered(self._labels[receiver], rows, arrived)

    def take_heard(self, receiver: int) -> Gathered:
        """`take`, which tells nothing of the senders that were not heard."""
        now_ns = self._taken_ns[receiver] = self._clock.now_ns
        del self._wakeups[receiver]
        senders, labels = self._inward[receiver][1], self._labels[receiver]
        if not all(arrived := (self._arrivals_ns(receiver) <= now_ns).tolist()):
            senders, labels = senders[arrived], tuple(compress(labels, arrived))
        return Gathered(labels, self._values.take(senders, 0), None)

    def missing(self, receiver: int, until_ns: int) -> list[int]:
        senders = self._inward[receiver][1]
        return senders[self._arrivals_ns(receiver) > until_ns].tolist()

    def count(self, ledger: Ledger, load: Load, until_ns: int) -> Ints:
        """Count what was sent, lost and delivered by then. Returns each link's time of arrival."""
        sizes = np.fromiter(map(len, self._payloads), np.int64, self.wiring.nodes)
        load.count_frames(self.wiring.out_degrees * (sizes > 0), sizes)
        sent_ns = self._sent_ns[self.wiring.senders]
        sent, arrivals_ns = sent_ns < NEVER, sent_ns + self._delays_ns
        ledger.messages += int(np.count_nonzero(sent))
        ledger.drop("loss", int(np.count_nonzero(sent & (self._delays_ns >= NEVER))))
        ledger.delivered += int(np.count_nonzero(arrivals_ns <= until_ns))
        return arrivals_ns

    def settle(self, ledger: Ledger, load: Load, limit_ns: int, nodes: Sequence[Endpoint]) -> None:
        """Count everything, once the inference is over."""
        arrivals_ns, due_ns = self.count(ledger, load, limit_ns), np.full(len(nodes), NEVER)
        # Nothing is late at a node that had all of its messages when it took them.
        for node in np.flatnonzero(np.greater(self._complete_ns, self._taken_ns)).tolist():
            due_ns[node] = nodes[node].due_ns(self.tag, self.tag)
        late = (due_ns[self.wiring.receivers] < arrivals_ns) & (arrivals_ns <= limit_ns)
        ledger.late += int(np.count_nonzero(late))
        ledger.in_flight += int(np.count_nonzero((limit_ns < arrivals_ns) & (arrivals_ns < NEVER)))

    @property
    def is_spent(self) -> bool:
        """Whether nobody waits at it, and each message was either read or lost."""
        arrivals_ns = self._sent_ns[self.wiring.senders] + self._delays_ns
        unread = arrivals_ns > np.take(self._taken_ns, self.wiring.receivers)
        return not (self._wakeups or (unread & (arrivals_ns < NEVER)).any())

    def close(self, ledger: Ledger, load: Load, wire: Wire) -> Iterator[_Pinned]:
        """Count what has happened so far, wake the gathers, and give up every message in order."""
        self.open = False
        for wakeup in self._wakeups.values():
            wakeup.fire()
        wiring, tag = self.wiring, self.tag
        arrivals_ns = self.count(ledger, load, self._clock.now_ns)
        packets = {
            sender: Packet(wire, sender, tag, payload, tag, self._sent_ns.item(sender), ledger)
            for sender, payload in enumerate(self._payloads)
            if payload
        }
        sent = np.flatnonzero(self._sent_ns[wiring.senders] < NEVER)
        order = sent[np.argsort(arrivals_ns[sent], kind="stable")]
        columns = np.column_stack([wiring.senders, wiring.receivers, wiring.links, arrivals_ns])
        for sender, receiver, link, arrival_ns in columns[order].tolist():
            read = arrival_ns <= self._taken_ns[receiver]
            yield packets[sender], receiver, link, arrival_ns, read
