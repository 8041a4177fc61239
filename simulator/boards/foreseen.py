"""The board of links on which a message's fate follows from its link and tag alone.

No medium need carry such a message, so the board also counts what was sent and lost.
"""

from collections.abc import Iterator, Sequence
from operator import add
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
        # Once one payload tells the size of all of this shape, the others need not be made.
        self._plain_shape: tuple[int, ...] | None = None
        if links.lossy:
            lost = links.first_losses(wiring.links, tag)
            self._delays_ns[lost] = NEVER
            losses = np.bincount(wiring.receivers[lost], minlength=wiring.nodes)
            self._is_lacking = (losses + moves > 0).tolist()

    def foresee(self, sender: Endpoint, body: Any) -> bool:
        node = sender.index
        if self._has_left[node]:
            return False
        if type(body) is ndarray and body.shape == self._plain_shape and body.dtype is FLOAT64:
            self._values[node] = body.astype(self._plain_type)
        else:
            payload, vector = self._wire.vector(self.tag, body, self.tag, sender.offered)
            if vector is None or not self._fits(vector):
                return False
            self._values[node], self._payloads[node] = vector, payload
            self._plain_shape = None if self._plain_type is None else vector.shape
        for receiver in self._leave(node):
            self._complete(receiver)
        return True

    def wait(self, receiver: int, deadline_ns: int) -> Wakeup | None:
        if self._taken_ns[receiver] >= 0 or receiver in self._wakeups:
            return None
        wakeup = self._wakeups[receiver] = Wakeup()
        if not self._is_lacking[receiver]:
            self._deadlines_ns[receiver] = deadline_ns
            if self._have_all_left(receiver):
                self._complete(receiver)
        if deadline_ns < NEVER and not wakeup.is_set:
            wakeup.set_timeout(self._clock, deadline_ns)
        return wakeup

    def _complete(self, receiver: int) -> None:
        # `_arrivals_ns`, inlined for speed.
        delays_ns = self._delays[self._inward[receiver][2]]
        last_ns = max(map(add, self._pickers[receiver](self._left_ns), delays_ns))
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
