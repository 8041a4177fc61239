"""Adding up, node by node, the times during which something holds."""

from collections.abc import Callable, Iterable

import numpy as np

from aggsim.simulator.base.arrays import Ints


class Stopwatch:
    """`reading(node, time_ns)` is what it adds up the increase of: by default, the time itself."""

    def __init__(
        self,
        nodes: int,
        running: Iterable[int] = (),
        reading: Callable[[int, int], int] = lambda node, time_ns: time_ns,
    ) -> None:
        self._reading, self._totals = reading, np.zeros(nodes, np.int64)
        self._since_ns = dict.fromkeys(running, 0)
        self.running = self._since_ns.keys()

    def set(self, node: int, running: bool, now_ns: int) -> None:
        if running:
            self._since_ns.setdefault(node, now_ns)
        elif (since_ns := self._since_ns.pop(node, None)) is not None:
            self._totals[node] += max(
                0, self._reading(node, now_ns) - self._reading(node, since_ns)
            )

    def lap(self, now_ns: int) -> Ints:
        """The totals since the last lap."""
        for node in [*self._since_ns]:
            self.set(node, False, now_ns)
            self.set(node, True, now_ns)
        totals, self._totals = self._totals, np.zeros_like(self._totals)
        return totals
