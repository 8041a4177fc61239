"""The board of links on which a message's fate follows from its link and tag alone.

No medium need carry such a message, so the board also counts what was sent and lost.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from aggsim.simulator.boards.board import Board, Pinned
from aggsim.simulator.clock import NEVER, Clock, Wakeup
from aggsim.simulator.endpoint import Endpoint
from aggsim.simulator.ledger import Ledger, Load
from aggsim.simulator.links.model import Links
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import FLOAT64, Wire


class ForeseenBoard(Board):
    def __init__(
        self, clock: Clock, links: Links, wire: Wire, tag: int, wiring: Wiring, moves: bool
    ) -> None:
        super().__init__(clock, links, wire, tag, wiring, moves)
        self._deadlines_ns = [NEVER] * wiring.nodes
        # By the sender that holds it up: a waiting receiver, and its senders after that one.
        self._watchers: defaultdict[int, list[tuple[int, Iterator[int]]]] = defaultdict(list)
        # Once one payload tells the size of all of this shape, the others need not be made, and
        # their values only pass through an array of the codec's type.
        self._plain_shape: tuple[int, ...] | None = None
        self._narrow = self._values[0]
        # Per receiver, whether it cannot have all before its deadline.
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
        has_left[node], self._left_ns[node], self._short_ns = True, self._clock.now_ns, -1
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
        """All its messages have been sent. It wakes at the last, if that is in time."""
        # The latest of `_arrivals_ns`, inlined for speed.
        (senders, _, span), left_ns, delays = self._inward[receiver], self._left_ns, self._delays
        last_ns, link = 0, span.start
        for sender in senders:
            if left_ns[sender] + delays[link] > last_ns:
                last_ns = left_ns[sender] + delays[link]
            link += 1
        if last_ns <= self._deadlines_ns[receiver] and receiver in self._wakeups:
            self._complete_ns[receiver], clock = last_ns, self._clock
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
        ledger.drop("loss", int(np.count_nonzero(sent & (self._delays_ns >= NEVER))))

    def close(self, ledger: Ledger, load: Load) -> Iterator[Pinned]:
        """Lost messages come too, as each has used its link."""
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
        """They have been woken, and will look there by themselves."""
