"""Simulated time, in whole nanoseconds so that sums of durations do not drift.

The clock is a SimPy environment, but SimPy only starts processes. The queue and its loop are ours.

Events at one instant happen in a fixed order: faults, then deliveries, then sleepers waking up,
then timeouts, and last the start of a TSCH slot. So a message that arrives exactly at a
deadline counts, and one that is sent as a slot begins can take it.
"""

from collections import deque
from collections.abc import Callable, Generator
from heapq import heappop, heappush
from itertools import repeat
from typing import Any, Protocol, cast

import simpy
from simpy.events import URGENT, EventPriority

FAULT = EventPriority(-1)
# SimPy starts new processes at 0, so a node has booted before anything can reach it.
DELIVERY = EventPriority(1)
WAKE = EventPriority(2)
TIMEOUT = EventPriority(3)
SLOT = EventPriority(4)

# Later than any time limit, and small enough that a few of them add up within 64 bits.
NEVER = 1 << 60
_AFTER_ALL = 0, SLOT, NEVER

_Action = Callable[..., object]


class Clock(simpy.Environment):
    """Simulated time. Its queue holds plain calls, so that no event object is made for each."""

    now_ns: int
    # Time, priority, rank, action and arguments.
    _queue: list[Any]

    def __init__(self) -> None:
        super().__init__()
        # Of simultaneous events with one priority, the one with the lower rank comes first.
        self.new_rank = self._eid.__next__
        self._present: Any = _AFTER_ALL
        # Set once time stops advancing: the error message for the next task or listener that acts.
        self.standstill = ""
        self._timeouts: dict[int, deque[_Action]] = {}

    # SimPy's name for the time. Ours is the plain attribute, as it is read far more often.
    @property
    def _now(self) -> int:
        return self.now_ns

    @_now.setter
    def _now(self, time_ns: int) -> None:
        self.now_ns = time_ns

    def call(self, delay_ns: int, priority: int, action: _Action, *args: object) -> None:
        """Call `action(*args)` after a delay."""
        heappush(self._queue, (self.now_ns + delay_ns, priority, self.new_rank(), action, args))

    def call_at(
        self, time_ns: int, priority: int, rank: float, action: _Action, *args: object
    ) -> None:
        """Call `action(*args)` at a time. `rank`, from an earlier `new_rank`, breaks ties."""
        heappush(self._queue, (time_ns, priority, rank, action, args))

    def time_out(self, time_ns: int, action: _Action) -> None:
        """Call `action()` as a timeout at a time. All timeouts of one instant share an event."""
        if time_ns == self.now_ns:
            self.call(0, TIMEOUT, action)
        elif time_ns in self._timeouts:
            self._timeouts[time_ns].append(action)
        else:
            self._timeouts[time_ns] = deque([action])
            self.call_at(time_ns, TIMEOUT, self.new_rank(), self._run_timeouts)

    def _run_timeouts(self) -> None:
        now_ns, queue = self.now_ns, self._queue
        actions = self._timeouts[now_ns]
        while actions:
            actions.popleft()()
            if queue and queue[0][0] == now_ns and queue[0][1] < TIMEOUT:  # it must run first
                heappush(queue, self._present)
                return
        del self._timeouts[now_ns]

    def schedule(self, event: simpy.Event, priority: int = DELIVERY, delay: Any = 0) -> None:
        """Queue one of SimPy's own events: the start or the failure of a process."""
        self.call(delay, priority, self._occur, event, self._present)

    def _occur(self, event: simpy.Event, cause: Any) -> None:
        self._present = cause  # this event jumps the queue, so `is_past` must go by its cause
        if not event.ok:
            raise cast(Exception, event.value)
        while event.callbacks:  # emptied, to break a reference cycle with the process
            event.callbacks.pop(0)(event)

    @property
    def present_rank(self) -> float:
        return self._present[2]

    def is_past(self, time_ns: int, priority: int, rank: float) -> bool:
        """Whether an event with this time, priority and rank comes before the present one."""
        return (time_ns, priority, rank) < (self.now_ns, *self._present[1:3])

    def advance_to(self, time_ns: int) -> None:
        """Jump to a time, without running any event."""
        self.now_ns, self._present = time_ns, _AFTER_ALL

    def start_processes(self) -> None:
        """Start the processes that were just created, as would happen between two events."""
        while self._queue and self._queue[0][1] == URGENT:
            self._occur(*heappop(self._queue)[4])

    def run_until_quiet(self, limit_ns: int, most_per_instant: int) -> bool:
        """Run every event up to `limit_ns`. False means that time stopped advancing."""
        queue = self._queue
        while True:
            before = self.now_ns
            for _ in repeat(None, most_per_instant):
                if not queue or queue[0][0] > limit_ns:
                    return True
                self.now_ns, _, _, action, args = self._present = heappop(queue)
                action(*args)
            if self.now_ns == before:
                return False


class Waiter(Protocol):
    """What a `Wakeup` resumes."""

    wakeup: "Wakeup | None"

    def go_on(self) -> None: ...


class Wakeup:
    """What a coroutine awaits. Of the times that are set for it, the first resumes the waiter."""

    __slots__ = ("is_set", "waiter")

    def __init__(self) -> None:
        self.waiter: Waiter | None = None
        self.is_set = False

    def __await__(self) -> Any:
        return iter((self,))  # as `yield self` would, with no frame to resume

    def set(self, clock: Clock, time_ns: int) -> None:
        self.is_set = True
        heappush(clock._queue, (time_ns, WAKE, clock.new_rank(), self.ring, ()))

    def move(self, clock: Clock, time_ns: int) -> None:
        """Wake the waiter at this time, and at none of those set before.

        Events cannot be unscheduled, so the waiter gets a new `Wakeup` and the old ones do nothing.
        """
        if (waiter := self.waiter) is not None:
            waiter.wakeup = stand_in = Wakeup()
            stand_in.waiter, self.waiter = waiter, None
            stand_in.set(clock, time_ns)

    def set_timeout(self, clock: Clock, time_ns: int) -> None:
        self.is_set = True
        clock.time_out(time_ns, self.ring)

    def ring(self) -> None:
        """Resume the waiter, if there still is one, within the present event."""
        if (waiter := self.waiter) is not None:
            self.waiter = None
            waiter.go_on()


class _AtOnce:
    """An awaitable that does not suspend."""

    def __await__(self) -> Generator[Wakeup, Any, None]:
        yield from ()


AT_ONCE = _AtOnce()
