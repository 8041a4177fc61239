"""The machine under a node, for one life: it runs the node's coroutines as SimPy processes."""

import inspect
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, cast

import simpy

from aggsim.simulator.base.errors import USER_ERRORS, InputError, ProtocolError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.bus import Bus
from aggsim.simulator.clock import Clock, Wakeup
from aggsim.simulator.endpoint import Endpoint
from aggsim.simulator.journal import Activity
from aggsim.simulator.wire.encoding import Tag

Routine = Coroutine[Any, Any, Any]


class Owner(Protocol):
    """What a `Process` needs of the host that it runs on."""

    clock: Clock
    nap: Any

    def check_awaited(self) -> None: ...

    def finish(self, routine: Routine) -> None: ...

    def blame(self, error: BaseException) -> Exception: ...


class Process(simpy.Process):
    """A node's coroutine as a SimPy process. It waits only for a `Wakeup`, which is quick."""

    def __init__(self, owner: Owner, routine: Routine) -> None:
        self._owner, self._clock, self._routine = owner, owner.clock, routine
        # What it is waiting for; None until it has started.
        self.wakeup: Wakeup | None = None
        self._is_closed = False
        super().__init__(owner.clock, cast(Any, routine))

    def _resume(self, event: simpy.Event) -> None:
        """SimPy calls this to start the process."""
        if not self._is_closed:
            self.go_on()

    def go_on(self) -> None:
        routine = self._routine
        try:
            if self._clock.standstill:
                wakeup = routine.throw(ProtocolError(self._clock.standstill))
            else:
                wakeup = routine.send(None)
            while type(wakeup) is not Wakeup:
                wakeup = routine.throw(TypeError("a protocol can only await its node's methods"))
            self.wakeup = wakeup
            if self._owner.nap is not None:
                self._owner.check_awaited()
            wakeup.waiter = self
        except StopIteration:
            self._owner.finish(routine)
        except USER_ERRORS as error:
            blamed = self._owner.blame(error)
            blamed.__cause__ = error
            self.fail(blamed)

    def close(self) -> None:
        """Stop the coroutine by closing it, as it could swallow an exception thrown into it."""
        self._is_closed = True
        if self.wakeup is not None:
            self.wakeup.waiter = None
        with suppress(*USER_ERRORS):
            self._routine.close()


# The folders whose traceback frames are of no use to the author of a protocol.
_OURS = {Path(__file__).resolve().parents[1] / layer for layer in ("simulator", "agents")}


class Host(Endpoint):
    """The machine under a node. A restart makes a new one, so no state can survive a crash."""

    __slots__ = (
        "_since_ns",
        "awaited",
        "bus",
        "clock",
        "life",
        "main",
        "nap",
        "slowdown",
        "tasks",
    )

    def __init__(self, bus: Bus, index: int, life: int, round: int) -> None:
        super().__init__(index, round, bus.topology)
        self.bus = bus
        self.clock = bus.clock
        self.life = life
        self.slowdown = 1.0
        self._since_ns = 0
        # Its latest call of `sleep`, with the file and line of the call.
        self.nap: tuple[Routine, str, int] | None = None
        # The main task, and all unfinished ones.
        self.main: Routine | None = None
        self.tasks: dict[Routine, Process] = {}
        # The tag of a gather that is waiting on the fast path.
        self.awaited: Tag | None = None

    # What an agent calls.

    @property
    def now_ns(self) -> int:
        return self.clock.now_ns

    @property
    def rounds_are_alike(self) -> bool:
        """Whether `begin_round` would change nothing."""
        return self.bus.rounds_are_alike and self.wiring is self.bus.topology

    def begin_round(self, value: object) -> None:
        """Switch to this round's links, and note `value` so that a quantizer can tell its round."""
        bus = self.bus
        self.wiring = bus.wirings[self.round % len(bus.wirings)]
        if bus.journal is not None:
            self._since_ns = self.clock.now_ns
        if bus.quantizes:
            self.offered[id(value)] = self.round, value

    def end_round(self, filled: int = 0) -> None:
        """Go on to the next round. `filled` is how many values were missing and filled in."""
        self.ended_ns.append(self.clock.now_ns)
        if filled:
            self.count_filled(filled)
        if self.bus.journal is not None:
            self.note(f"round {self.round}", self._since_ns)
        self.round += 1

    def key(self, purpose: str, tag: int, nth: int) -> int:
        """The key of this inference's draws for a purpose, a tag and its `nth` use."""
        return self.bus.draws.key(purpose, tag, nth)

    def count_filled(self, values: int) -> None:
        self.bus.ledger.filled += values

    def begin_readout(self, in_stream: bool) -> None:
        self.wiring, self.reading_out = self.bus.topology, in_stream

    async def compute(self, time_s: float) -> None:
        start_ns, wakeup = self.clock.now_ns, Wakeup()
        wakeup.set(self.clock, start_ns + to_ns(time_s * self.slowdown))
        await wakeup
        self.note("compute", start_ns)

    def note(self, name: str, start_ns: int) -> None:
        """Put an activity that ends now in the journal."""
        if (journal := self.bus.journal) is not None:
            journal.note(Activity(self.index, name, start_ns, self.clock.now_ns))

    # What the node handle and the world call.

    def start(self, task: Routine) -> None:
        self.tasks[task] = Process(self, task)

    def finish(self, routine: Routine) -> None:
        del self.tasks[routine]
        if routine is self.main:
            self.main = None
            self.bus.note_activity()

    @property
    def in_main(self) -> bool:
        """Whether the main task is the one that is running."""
        return bool(self.main and inspect.getcoroutinestate(self.main) == inspect.CORO_RUNNING)

    @property
    def will_wake(self) -> bool:
        wakeups = (process.wakeup for process in self.tasks.values())
        return self.alive and any(wakeup is None or wakeup.is_set for wakeup in wakeups)

    def check_awaited(self) -> None:
        if self.nap is not None:
            (nap, file, line), self.nap = self.nap, None
            if inspect.getcoroutinestate(nap) == inspect.CORO_CREATED and nap not in self.tasks:
                nap.close()
                raise ProtocolError(f'sleep was called without await\n  File "{file}", line {line}')

    def cut_off(self, next_round: int) -> None:
        """End the main task and all remaining rounds, as the tick's time is up. Others go on."""
        if self.main is not None:
            process = self.tasks.pop(self.main)
            self.mailbox.end(process.wakeup)
            process.close()
            self.main = self.awaited = None
        self.ended_ns += [self.clock.now_ns] * (next_round - self.round)
        self.round = next_round

    def count_late(self) -> None:
        if (journal := self.bus.journal) is not None:
            for tag, sent_in, time_ns, _ in self.arrivals:
                if self.due_ns(tag, sent_in) < time_ns:
                    journal.late.add((self.index, tag, sent_in, time_ns))
        super().count_late()

    def stop(self) -> None:
        self.alive = False
        for process in self.tasks.values():
            process.close()
        # These refer back to the host, and would keep it alive until the cycle collector runs.
        self.main, self.tasks, self.listeners = None, {}, []

    def blame(self, error: BaseException) -> Exception:
        """An error that names this node, the time, and the lines of the user's own code."""
        if isinstance(error, InputError):
            return InputError(str(error))
        self.note("error", self.clock.now_ns)
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if _OURS.isdisjoint(Path(f.filename).resolve().parents)]
        label, now_s = self.wiring.labels[self.index], self.clock.now_ns / 1e9
        kind = "" if isinstance(error, ProtocolError) else f"{type(error).__name__}: "
        lines = "".join(traceback.format_list(theirs))
        return ProtocolError(f"node {label!r} at {now_s:.9g} s: {kind}{error}\n{lines}".rstrip())
