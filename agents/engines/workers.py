"""Independent pieces of work on several cores, with their results in order.

The workers are forked, so they have the user's classes and values exactly as this process does,
and import nothing. Of n workers, each takes every nth piece.
"""

import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from aggsim.agents.engines.processes import MOST_PROCESSES, Processes
from aggsim.simulator.base.errors import USER_ERRORS, InputError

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
