"""Forked processes, for the workers of a test and the nodes of the sockets engine."""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NoReturn

from aggsim.simulator.base.errors import InputError, ProtocolError

# Each process takes two of the launcher's open files, usually limited to 1,024, and some memory.
MOST_PROCESSES = 256


def check_fork(what: str) -> None:
    if not hasattr(os, "fork"):
        raise InputError(f"{what} needs fork, as on Linux and macOS")


class Processes:
    """Forked processes that share the launcher's memory, and never outlive it.

    `pipes` has a connection to each living one, on which it also sends any error that ends it.
    """

    def __init__(self) -> None:
        self.pipes: dict[int, Connection] = {}
        self._pids: dict[int, int] = {}
        # Only the launcher holds this pipe's write end, so children see it close when that exits.
        self._lifeline = os.pipe()

    def start(self, number: int, main: Callable[[Connection], None]) -> None:
        ours, theirs = Pipe()
        self.pipes[number] = ours
        sys.stdout.flush()
        sys.stderr.flush()
        with theirs:
            if not (pid := os.fork()):
                self._run_child(main, theirs)
            self._pids[number] = pid

    def kill(self, number: int) -> None:
        self.pipes.pop(number).close()
        if pid := self._pids.pop(number, None):
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    def close(self) -> None:
        for end in self._lifeline:
            os.close(end)
        for number in [*self.pipes]:
            self.kill(number)

    def _run_child(self, main: Callable[[Connection], None], pipe: Connection) -> NoReturn:
        try:
            # The collector would write to every object, and so copy every page.
            gc.freeze()
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if sys.platform == "linux":
                # Otherwise each datagram would hand its sender's core to its receiver at once.
                with suppress(OSError):
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            os.close(self._lifeline[1])
            for other in self.pipes.values():
                other.close()
            # A thread, as a user's protocol may be stuck in a loop.
            threading.Thread(target=self._exit_with_launcher, daemon=True).start()
            main(pipe)
        except (InputError, ProtocolError) as error:
            pipe.send(error)
        except BaseException:
            pipe.send(RuntimeError(f"a forked process failed:\n{traceback.format_exc()}"))
        finally:
            os._exit(0)

    def _exit_with_launcher(self) -> None:
        """Exit as soon as the launcher has."""
        os.read(self._lifeline[0], 1)
        os._exit(0)
