"""Independent pieces of work on several cores, with their results in order.

The workers are forked, so they have the user's classes and values exactly as this process does,
and import nothing. Of n workers, each takes every nth piece.
"""

import gc
import os
import pickle
import random
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import islice
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np
import torch

from aggsim.simulator.base.errors import USER_ERRORS, InputError, ProtocolError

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


T = TypeVar("T")
# Counts one step of progress.
Advance = Callable[[], object]

# How many results of one worker may wait for their turn. It bounds the memory.
_MOST_AHEAD = 16


class UnrepeatableError(Exception):
    """A piece depends on what ran before it, so only one process can give the right results."""


@dataclass(frozen=True)
class Work(Generic[T]):
    """Independent pieces of work. `pieces` lists them anew in each worker."""

    pieces: Callable[[], Iterator[Callable[[Advance], T]]]
    count: int
    # If given, the pieces are not trusted to be independent, and one is run twice and compared.
    same: Callable[[T, T], bool] | None


class _Status(Enum):
    """What a worker can report other than a result."""

    STEP = auto()
    FAILED = auto()
    UNREPEATABLE = auto()
    KILLED = auto()
    FINISHED = auto()


@contextmanager
def divided(work: Work[T], workers: int) -> Iterator[Callable[[Advance], Iterator[T]]]:
    """Starts the workers, and yields the function that collects their results."""
    workers = min(workers, work.count, MOST_PROCESSES)
    if workers == 1:
        yield lambda advance: (piece(advance) for piece in work.pieces())
        return
    with ExitStack() as stack:
        try:
            processes = Processes()
            stack.callback(processes.close)
            for worker in range(workers):
                processes.start(worker, partial(_serve, work, worker, workers))
        except OSError as error:
            raise InputError(
                f"workers: {workers} processes cannot be started here ({error.strerror}); use fewer"
            ) from None
        yield partial(_collect, work, [*processes.pipes.values()])


def _serve(work: Work[T], worker: int, workers: int, pipe: Connection) -> None:
    def tell(message: object) -> None:
        # Flush what the user's code has printed, as this process will be killed without warning.
        sys.stdout.flush()
        sys.stderr.flush()
        pipe.send(message)

    generators, first = _global_generators(), None
    try:
        for piece in islice(work.pieces(), worker, None, workers):
            result = piece(lambda: pipe.send(_Status.STEP))
            if work.same and _global_generators() != generators:
                raise UnrepeatableError
            tell(result)
            first = first or (piece, result)
        # The worker whose turn would be next runs its first piece again, and compares.
        is_auditor = worker == work.count % workers
        if is_auditor and work.same and first and not work.same(first[0](lambda: None), first[1]):
            raise UnrepeatableError
    except UnrepeatableError:
        tell(_Status.UNREPEATABLE)
    except USER_ERRORS:
        tell(_Status.FAILED)
    else:
        tell(_Status.FINISHED)


def _global_generators() -> bytes:
    """The state of the global random generators.

    Each worker has a copy of them, so a piece that uses one would repeat the other workers' draws.
    """
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def _collect(work: Work[T], pipes: list[Connection], advance: Advance) -> Iterator[T]:
    heard: dict[Any, deque[Any]] = {pipe: deque() for pipe in pipes}
    for number in range(work.count + 1):
        due = heard[pipes[number % len(pipes)]]
        while not due:
            for pipe in wait([pipe for pipe, said in heard.items() if _has_more(said)]):
                if (message := _receive(pipe)) is _Status.STEP:
                    advance()
                else:
                    heard[pipe].append(message)
        match due.popleft():
            case _Status.KILLED:
                raise InputError("a worker was killed, perhaps for lack of memory; use fewer")
            case _Status.FAILED:
                # Run the piece again here, so that it raises its own error with its traceback.
                for piece in islice(work.pieces(), number, number + 1):
                    piece(lambda: None)
                raise InputError(
                    "workers: the run failed in a worker, but not when that part was run again "
                    "here. Does your code keep state, or need the main process? Use one worker."
                )
            case _Status.UNREPEATABLE:
                raise UnrepeatableError
            case result if result is not _Status.FINISHED:
                yield result


def _has_more(said: deque[Any]) -> bool:
    return len(said) < _MOST_AHEAD and not (said and isinstance(said[-1], _Status))


def _receive(pipe: Any) -> Any:
    try:
        message = pipe.recv()
    except (EOFError, OSError):
        return _Status.KILLED
    return _Status.FAILED if isinstance(message, BaseException) else message
