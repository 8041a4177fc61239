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
        # By node, when it last ran from and until.
        self._last_ns: dict[int, tuple[int, int]] = {}

    def set(self, node: int, running: bool, now_ns: int) -> None:
        if running:
            self._since_ns.setdefault(node, now_ns)
        elif (since_ns := self._since_ns.pop(node, None)) is not None:
            self._totals[node] += self._between(node, since_ns, now_ns)
            self._last_ns[node] = since_ns, now_ns

    def lap(self, end_ns: int) -> Ints:
        """The totals since the last lap. A lone inference can end before a node was stopped."""
        for node, (since_ns, until_ns) in self._last_ns.items():
            if until_ns > end_ns:
                self._totals[node] -= self._between(node, max(since_ns, end_ns), until_ns)
        for node, since_ns in self._since_ns.items():
            self._totals[node] += self._between(node, since_ns, end_ns)
            self._since_ns[node] = end_ns
        totals, self._totals = self._totals, np.zeros_like(self._totals)
        self._last_ns.clear()
        return totals

    def _between(self, node: int, start_ns: int, end_ns: int) -> int:
        return max(0, self._reading(node, end_ns) - self._reading(node, start_ns))
