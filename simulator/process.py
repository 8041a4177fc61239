"""A coroutine of a node, as a SimPy process."""

from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Protocol, cast

import simpy

from aggsim.simulator.base.errors import USER_ERRORS, ProtocolError
from aggsim.simulator.clock import Clock, Wakeup

Routine = Coroutine[Any, Any, Any]


class Owner(Protocol):
    """The host that it runs on."""

    clock: Clock
    nap: Any

    def check_awaited(self) -> None: ...

    def finish(self, routine: Routine) -> None: ...

    def blame(self, error: BaseException) -> Exception: ...


class Process(simpy.Process):
    """It waits for nothing but a `Wakeup`, which is far quicker than for any event."""

    def __init__(self, owner: Owner, routine: Routine) -> None:
        self._owner, self._clock, self._routine = owner, owner.clock, routine
        # What it waits for; None until it has begun.
        self.wakeup: Wakeup | None = None
        self._is_closed = False
        super().__init__(owner.clock, cast(Any, routine))

    def _resume(self, event: simpy.Event) -> None:
        """SimPy starts it by this."""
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
        """An exception thrown into it could be swallowed; closing cannot."""
        self._is_closed = True
        if self.wakeup is not None:
            self.wakeup.waiter = None
        with suppress(*USER_ERRORS):
            self._routine.close()
