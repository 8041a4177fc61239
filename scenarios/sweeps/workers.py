"""Running trials in this process, or in local ones."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager

import joblib
from joblib.externals.loky import ProcessPoolExecutor

from aggsim.scenarios.sweeps.execution import Workers
from aggsim.scenarios.sweeps.jobs import Done, Job, perform
from aggsim.simulator.base.errors import InputError

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}


@contextmanager
def local_workers(count: int | None, jobs: int) -> Iterator[Workers]:
    processes = min(count or joblib.cpu_count(), jobs)
    if processes <= 1:
        yield Workers(_right_here, lambda: 1, _result)
        return
    pool = ProcessPoolExecutor(
        processes, env=_ONE_THREAD, initializer=_follow_parent, initargs=(os.getpid(),)
    )
    try:
        yield Workers(lambda job: pool.submit(perform, job), lambda: processes, _result)
    finally:
        pool.shutdown(kill_workers=True)


def _result(future: Future[Done]) -> Done:
    try:
        return future.result()
    except BrokenExecutor:
        raise InputError(
            "a worker was killed, perhaps for lack of memory. Finished trials are saved; run "
            "the same command again, with fewer workers"
        ) from None


def _right_here(job: Job) -> Future[Done]:
    future: Future[Done] = Future()
    future.set_result(perform_here(job))
    return future


def perform_here(job: Job) -> Done:
    """C code in torch and NumPy can swallow an interrupt, and the trial would then be saved."""
    usual, heard = signal.default_int_handler, []
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and signal.getsignal(signal.SIGINT) is usual):
        return perform(job)

    def interrupt(number: int, frame: object) -> None:
        heard.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        done = perform(job)
    finally:
        signal.signal(signal.SIGINT, usual)
    if heard:
        raise KeyboardInterrupt
    return done


def _follow_parent(parent: int) -> None:
    """A sweep that is killed outright would leave its workers running."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()
