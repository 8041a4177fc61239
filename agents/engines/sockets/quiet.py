"""Whether a network of processes has fallen quiet. Only the launcher reads this."""

import mmap
import time
from collections.abc import Collection

import numpy as np

from aggsim.simulator.sockets.books import Book

# After so long with every node idle, a datagram that has not come is taken to be lost.
_PATIENCE_S = 2.0


class Quiet:
    """In shared memory, by node: the inference in which it is idle, and its counts by neighbor."""

    def __init__(self, nodes: int) -> None:
        shape = nodes, 2 * nodes + 1
        self._table = np.frombuffer(mmap.mmap(-1, 4 * shape[0] * shape[1]), np.int32).reshape(shape)
        self._idle_in, self._handed, self._heard = np.split(self._table, [1, nodes + 1], axis=1)
        self._idle_in[:] = -1
        self._before, self._since_s = self._table.copy(), 0.0

    def tell(self, node: int, inference: int, book: Book | None) -> None:
        """`book` is None while the node has more to do."""
        self._idle_in[node] = -1
        if book is not None:
            for row, counts in (self._handed[node], book.handed), (self._heard[node], book.heard):
                row[:] = 0
                row[[*counts]] = [*counts.values()]
            self._idle_in[node] = inference

    def holds(self, inference: int, nodes: Collection[int]) -> bool:
        """It takes two looks that agree, as nodes may write while the launcher reads."""
        among = np.ix_([*nodes], [*nodes])
        is_idle = (self._idle_in[[*nodes]] == inference).all()
        has_all = np.array_equal(self._handed[among], self._heard[among].T)
        if not np.array_equal(self._table, self._before):
            self._before, self._since_s = self._table.copy(), time.monotonic()
            return False
        return bool(is_idle and (has_all or time.monotonic() > self._since_s + _PATIENCE_S))
