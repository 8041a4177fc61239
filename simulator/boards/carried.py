"""The board of any other medium, which carries each frame and tells who got it.

On a shared channel or in a queue, the order of simultaneous events decides who goes first. So each
gather wakes at just the place in that order that its last message would have had as an event.
"""

from collections.abc import Awaitable, Iterator, Sequence

import numpy as np

from aggsim.simulator.boards.board import Board, Pinned
from aggsim.simulator.clock import AT_ONCE, DELIVERY, NEVER, Clock, Wakeup
from aggsim.simulator.endpoint import Endpoint
from aggsim.simulator.ledger import Ledger, Load
from aggsim.simulator.links.model import Links
from aggsim.simulator.mailbox import Wait
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import Packet, Wire


class CarriedBoard(Board):
    def __init__(
        self, clock: Clock, links: Links, wire: Wire, tag: int, wiring: Wiring, moves: bool
    ) -> None:
        super().__init__(clock, links, wire, tag, wiring, moves)
        self._instant, self._outward = links.instant, wiring.outward
        # Per sender, the rank that the events of its messages would have begun at.
        self._ranks = [0] * wiring.nodes
        # Per receiver, how many of its messages have yet to land. One that moves never has all.
        self._lacking: list[int] = (np.diff(wiring.starts) + moves).tolist()
        # Of a message that takes no time at all, the clock cannot tell whether it has come yet.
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
        self._has_left[sender], self._left_ns[sender], self._short_ns = True, self._clock.now_ns, -1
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
        """All its messages have left the medium. Returns whether they have also arrived."""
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
        # Just after that message, should the board close and give it an event after all.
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
