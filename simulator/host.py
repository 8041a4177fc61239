"""The machine under a node: its SimPy processes and its mailbox, for one life."""

import inspect
import traceback
from collections.abc import Callable, Collection, Coroutine, Generator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aggsim.simulator.base.errors import USER_ERRORS, InputError, ProtocolError
from aggsim.simulator.clock import NEVER, Wakeup
from aggsim.simulator.journal import Activity
from aggsim.simulator.mailbox import Mailbox
from aggsim.simulator.topology import Wiring
from aggsim.simulator.wire.encoding import Packet, Tag

if TYPE_CHECKING:
    from aggsim.simulator.bus import Bus

Task = Coroutine[Any, Any, Any]

# Where the frames of a traceback are of no use to the author of a protocol.
_OURS = {Path(__file__).resolve().parents[1] / layer for layer in ("simulator", "agents")}


class Host:
    """A crash ends a host for good. A restart makes a new one, so no state can survive it."""

    __slots__ = (
        "_arrivals",
        "alive",
        "awaited",
        "bus",
        "ended_ns",
        "gathered",
        "index",
        "life",
        "listeners",
        "mailbox",
        "nap",
        "offered",
        "program",
        "round",
        "slowdown",
        "tasks",
        "wiring",
    )

    def __init__(self, bus: "Bus", index: int, life: int, round: int, slowdown: float) -> None:
        self.bus = bus
        self.index = index
        self.life = life
        self.slowdown = slowdown
        self.alive = True
        # The program sets these two as it goes. A restarted node begins at a later round.
        self.round = round
        self.wiring: Wiring = bus.network.topology
        # When each round ended, and (by `id`, for a codec with spans) what it offered in each.
        self.ended_ns: dict[int, int] = {}
        self.offered: dict[int, tuple[int, object]] = {}
        # The round in which it gathered each tag; None if it did so in several.
        self.gathered: dict[Tag, int | None] = {}
        # The tag, the sender's round and the time of each delivery that may prove to be late.
        self._arrivals: list[tuple[Tag, int, int]] = []
        # Its latest call of `sleep`, with the file and line of the call.
        self.nap: tuple[Task, str, int] | None = None
        self.mailbox = Mailbox()
        self.listeners: list[tuple[Collection[Tag] | None, Callable[[Packet], object]]] = []
        # The main task, and all unfinished ones, each with the wakeup that it waits for.
        self.program: Task | None = None
        self.tasks: dict[Task, Wakeup | None] = {}
        # The tag of a gather that is waiting on the fast path.
        self.awaited: Tag | None = None

    def start(self, task: Task) -> None:
        self.tasks[task] = None
        self.bus.clock.process(self._drive(task))

    def _drive(self, task: Task) -> Generator[Wakeup, None, None]:
        tasks, bus = self.tasks, self.bus
        try:
            while self.alive:
                if bus.standstill:
                    wakeup = task.throw(ProtocolError(bus.standstill))
                else:
                    wakeup = task.send(None)
                while type(wakeup) is not Wakeup:
                    wakeup = task.throw(TypeError("a protocol can only await its node's methods"))
                tasks[task] = wakeup
                if self.nap is not None:
                    self.check_awaited()
                yield wakeup
        except StopIteration:
            del tasks[task]
            if task is self.program:
                self.program = None
                bus.active_ns = bus.clock.now_ns
        except USER_ERRORS as error:
            raise self.blame(error) from error

    @property
    def in_program(self) -> bool:
        """Whether the main task is the one that is running."""
        return bool(self.program and inspect.getcoroutinestate(self.program) == "CORO_RUNNING")

    def check_awaited(self) -> None:
        if self.nap is not None:
            (nap, file, line), self.nap = self.nap, None
            if inspect.getcoroutinestate(nap) == inspect.CORO_CREATED and nap not in self.tasks:
                nap.close()
                raise ProtocolError(f'sleep was called without await\n  File "{file}", line {line}')

    def due_ns(self, tag: Tag, sent_in: int) -> int:
        """When a message becomes late: the end of the round whose value it carries, if it is one.

        That is the round in which this node gathers the tag, or else the one in which it was sent.
        """
        if tag not in self.gathered and tag != sent_in:
            return NEVER
        round = self.gathered.get(tag)
        return self.ended_ns.get(sent_in if round is None else round, NEVER)

    def note_arrival(self, tag: Tag, sent_in: int, arrival_ns: int) -> None:
        """Whether it is late can only be told at the end, as a later round may yet gather it."""
        ended_ns = self.ended_ns
        if sent_in in ended_ns or self.gathered.get(tag) in ended_ns:
            self._arrivals.append((tag, sent_in, arrival_ns))

    def count_late(self) -> int:
        return sum(self.due_ns(tag, sent_in) < time_ns for tag, sent_in, time_ns in self._arrivals)

    def notify(self, packet: Packet) -> None:
        for tags, listener in self.listeners:
            if tags is None or packet.tag in tags:
                try:
                    listener(packet)
                except USER_ERRORS as error:
                    raise self.blame(error) from error

    def stop(self) -> None:
        """Close the tasks. An exception thrown into them could be swallowed; closing cannot."""
        self.alive = False
        for task in self.tasks:
            with suppress(*USER_ERRORS):
                task.close()

    def note(self, name: str, start_ns: int) -> None:
        """Put an activity that ends now in the journal."""
        if self.bus.journal is not None:
            activity = Activity(self.index, name, start_ns, self.bus.clock.now_ns)
            self.bus.journal.activities.append(activity)

    def blame(self, error: BaseException) -> Exception:
        """An error that names this node, the time, and the lines of the user's own code."""
        if isinstance(error, InputError):
            return InputError(str(error))
        self.note("error", self.bus.clock.now_ns)
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [
            frame for frame in frames if _OURS.isdisjoint(Path(frame.filename).resolve().parents)
        ]
        label, now_s = self.bus.network.topology.labels[self.index], self.bus.clock.now_ns / 1e9
        kind = "" if isinstance(error, ProtocolError) else f"{type(error).__name__}: "
        lines = "".join(traceback.format_list(theirs))
        return ProtocolError(f"node {label!r} at {now_s:.9g} s: {kind}{error}\n{lines}".rstrip())
