"""Simulated time: SimPy, counting whole nanoseconds so that sums of durations do not drift.

Events at one instant happen in a fixed order: faults, then deliveries, then sleepers waking up,
then timeouts, and last the start of a TSCH slot. So a message that arrives exactly at a
deadline counts, and one that is sent as a slot begins can take it.
"""

from collections.abc import Callable, Generator
from heapq import heappush
from operator import attrgetter
from typing import Any

import simpy
from simpy.events import EventPriority

FAULT = EventPriority(-1)
# SimPy starts new processes at 0, so a node has booted before anything can reach it.
DELIVERY = EventPriority(1)
WAKE = EventPriority(2)
TIMEOUT = EventPriority(3)
SLOT = EventPriority(4)

# Later than any time limit, and small enough that a few of them add up within 64 bits.
NEVER = 1 << 60


class Clock(simpy.Environment):
    _now: int
    now_ns: int = property(attrgetter("_now"))  # type: ignore[assignment]

    def call(
        self, delay_ns: int, priority: EventPriority, action: Callable[..., object], *args: object
    ) -> None:
        """Call `action(*args)` after a delay."""
        # Environment.schedule, inlined for speed.
        event = _Call()
        event.action, event.args = action, args
        heappush(self._queue, (self._now + delay_ns, priority, next(self._eid), event))  # type: ignore[misc]

    def advance_to(self, time_ns: int) -> None:
        """Over a time in which nothing happens."""
        self._now = time_ns

    def run_until_quiet(self, limit_ns: int, most_per_instant: int) -> bool:
        """Run every event up to `limit_ns`. False means that time stopped advancing."""
        queue, step = self._queue, self.step
        while True:
            before = self._now
            for _ in range(most_per_instant):
                if not queue or queue[0][0] > limit_ns:
                    return True
                step()
            if self._now == before:
                return False


class _Call:
    """The least that SimPy needs of an event."""

    _ok = True
    action: Callable[..., object]
    args: tuple[object, ...]

    def _perform(self) -> None:
        self.action(*self.args)

    callbacks = (_perform,)


class Wakeup(simpy.Event):
    """An event that a coroutine can await. Firing it again moves it to the new time."""

    _ok = True
    _value = None
    fired = False
    _stand_in: "Wakeup | None" = None

    def __init__(self, clock: Clock) -> None:
        # Event.__init__, inlined for speed.
        self.env = clock
        self.callbacks = []

    def __await__(self) -> Generator["Wakeup", Any, None]:
        yield self

    def fire(self, delay_ns: int = 0, priority: EventPriority = WAKE) -> None:
        event = self
        if self.fired:
            # SimPy cannot unschedule, so the waiter moves to a new event and the old one idles.
            old = self._stand_in or self
            if old.callbacks is None:
                return
            event = self._stand_in = Wakeup(self.env)  # type: ignore[arg-type]
            event.callbacks, old.callbacks = old.callbacks, []
        self.fired = True
        clock: Any = self.env  # Environment.schedule, inlined for speed
        heappush(clock._queue, (clock._now + delay_ns, priority, next(clock._eid), event))

    def fire_at_once(self) -> None:
        """Resume the waiter within the current event, which saves one event for each message."""
        event = self._stand_in or self
        callbacks, event.callbacks = event.callbacks, []
        for callback in callbacks:
            callback(event)
