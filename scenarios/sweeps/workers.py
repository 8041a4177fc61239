"""Where trials run: in this process, in local ones, or on a Dask cluster."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass

import joblib
from joblib.externals.loky import ProcessPoolExecutor

from aggsim.scenarios.sweeps.jobs import Done, Job, perform
from aggsim.simulator.errors import InputError

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_CONNECT_TIMEOUT_S = 10


@dataclass(frozen=True)
class Workers:
    submit: Callable[[Job], Future[Done]]
    # How many jobs to keep under way. A cluster can grow and shrink.
    capacity: Callable[[], int]
    share_our_disk: bool = True


@contextmanager
def start_workers(count: int | None, cluster: str | None, jobs: int) -> Iterator[Workers]:
    if cluster is not None:
        with _on_cluster(cluster) as workers:
            yield workers
        return
    processes = min(count or joblib.cpu_count(), jobs)
    if processes <= 1:
        yield Workers(_right_here, lambda: 1)
        return
    pool = ProcessPoolExecutor(
        processes, env=_ONE_THREAD, initializer=_follow_parent, initargs=(os.getpid(),)
    )
    try:
        yield Workers(lambda job: pool.submit(perform, job), lambda: processes)
    finally:
        pool.shutdown(kill_workers=True)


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


@contextmanager
def _on_cluster(address: str) -> Iterator[Workers]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('a cluster needs Dask: in the checkout, pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cluster: there is no Dask scheduler at {address} ({error})") from None
    with client:
        executor = client.get_executor(pure=False)
        yield Workers(
            lambda job: executor.submit(perform, job),
            lambda: max(1, sum(client.nthreads().values())),
            share_our_disk=False,
        )
