"""Running trials in this process, or in local ones."""

import os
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
    future.set_result(perform(job))
    return future


def _follow_parent(parent: int) -> None:
    """A sweep that is killed outright would leave its workers running."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()
