"""SimPy's clock, held back to real time.

Events keep their own times, so a grid of deadlines stays exact however late a busy process gets
to them. What has come by then goes first: a node does not give up on a message that it has.
"""

import time
from collections.abc import Callable

from aggsim.simulator.clock import NEVER, Clock
from aggsim.simulator.sockets.post import Post


class PacedClock(Clock):
    """`take_in(time_ns)` schedules what has come. `before_waiting` is told of each pause."""

    def __init__(
        self, post: Post, take_in: Callable[[int], None], before_waiting: Callable[[], None]
    ) -> None:
        super().__init__()
        self._post, self._take_in, self._before_waiting = post, take_in, before_waiting
        self._origin_ns, self._is_over = 0, False

    def begin(self, start_ns: int) -> None:
        """Its present instant is to be this real one."""
        self._origin_ns, self._is_over = start_ns - self.now_ns, False

    def skip_the_rest(self) -> None:
        """Nothing more will happen anywhere, so there is no need to wait for the time limit."""
        self._is_over = True
        self._post.wake()

    @property
    def real_ns(self) -> int:
        return time.time_ns() - self._origin_ns

    def run_until_quiet(self, limit_ns: int, most_per_instant: int) -> bool:
        while True:
            until_ns = limit_ns if self._is_over else min(self.real_ns, limit_ns)
            self._take_in(min(until_ns, self._next_ns))
            if not super().run_until_quiet(until_ns, most_per_instant):
                return False
            if until_ns == limit_ns:
                return True
            self._before_waiting()
            if not self._is_over:
                self._post.wait(self._origin_ns + min(self._next_ns, limit_ns))

    @property
    def _next_ns(self) -> int:
        return int(min(self.peek(), NEVER))
