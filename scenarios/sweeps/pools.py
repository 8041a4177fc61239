"""Where a sweep's trials run: in this process, in local ones, or on a Dask cluster."""

import logging
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import joblib
from joblib.externals.loky import ProcessPoolExecutor

from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.runs.results import build
from aggsim.scenarios.sweeps.jobs import Done, Job, perform
from aggsim.simulator.base.errors import InputError

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_CONNECT_TIMEOUT_S = 10


@dataclass(frozen=True)
class Execution:
    """How trials are run. None of it changes a result."""

    engine: Engine = "auto"
    workers: int | None = None
    cluster: str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.engine == "sockets":
            raise InputError("engine: sockets is for one run, as trials would delay each other")
        if self.workers is not None and (self.cluster is not None or self.workers < 1):
            raise InputError("workers is at least 1, and cannot be set together with a cluster")

    def pool(self, jobs: int) -> "Pool":
        if self.cluster is not None:
            return _Cluster(self.cluster)
        processes = min(self.workers or joblib.cpu_count(), jobs)
        return _Processes(processes) if processes > 1 else Pool()


class Pool:
    """Takes jobs and gives their results. This base class runs each at once, in this process."""

    shares_our_disk = True

    def submit(self, job: Job) -> Future[Any]:
        future: Future[Done] = Future()
        future.set_result(perform_here(job))
        return future

    def capacity(self) -> int:
        """How many jobs to keep under way."""
        return 1

    def result(self, future: Future[Any]) -> Done:
        """The result of a job that has ended. An `InputError` ends the whole sweep."""
        return future.result()

    def close(self) -> None:
        pass


class _Processes(Pool):
    """Local processes."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._executor = ProcessPoolExecutor(
            count, env=_ONE_THREAD, initializer=_follow_parent, initargs=(os.getpid(),)
        )

    def submit(self, job: Job) -> Future[Any]:
        return self._executor.submit(perform, job)

    def capacity(self) -> int:
        return self._count

    def result(self, future: Future[Any]) -> Done:
        try:
            return future.result()
        except BrokenExecutor:
            raise InputError(
                "a worker was killed, perhaps for lack of memory. Finished trials are saved; run "
                "the same command again, with fewer workers"
            ) from None

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


class _Cluster(Pool):
    """A Dask cluster. Its workers need the same aggsim source, and its scheduler needs none."""

    shares_our_disk = False

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                'a cluster needs Dask: in the checkout, pip install ".[dask]"'
            ) from None
        try:
            self._client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cluster: there is no Dask scheduler at {address} ({error})"
            ) from None
        self._address = address
        self._had_workers = True
        self._executor = self._client.get_executor(pure=False)

    def close(self) -> None:
        self._client.close()

    def submit(self, job: Job) -> Future[Any]:
        import cloudpickle

        with self._connected():
            return self._executor.submit(
                _remote_runner(), build(), cloudpickle.dumps((perform, job))
            )

    def capacity(self) -> int:
        with self._connected():
            threads = sum(self._client.nthreads().values())
        if self._had_workers and not threads:
            logging.getLogger("aggsim").warning(
                "The cluster has no workers, so the sweep waits for one: dask worker %s",
                self._address,
            )
        self._had_workers = threads > 0
        return max(1, threads)

    def result(self, future: Future[Any]) -> Done:
        with self._connected():
            theirs, done = future.result()
        if theirs != build():
            raise InputError(
                f"cluster: a worker has {theirs}, and this is aggsim {build()}; install the same "
                "on every worker, and restart them"
            )
        return pickle.loads(done)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError):
                raise
            raise InputError(
                f"cluster: the scheduler at {self._address} has stopped answering. Finished "
                "trials are saved, and the same command goes on once it is back"
            ) from None


def _remote_runner() -> Callable[[str, bytes], tuple[str, bytes]]:
    """The function that runs a pickled job on a Dask worker, if its aggsim is the same.

    An inner function is pickled as code. With the job as bytes, the scheduler imports nothing.
    """

    def trial(ours: str, parcel: bytes) -> tuple[str, bytes]:
        try:
            from aggsim.scenarios.runs.results import build
        except ImportError as error:
            return f"no aggsim, or an older one ({error})", b""
        if build() != ours:
            return f"aggsim {build()}", b""
        perform, job = pickle.loads(parcel)
        return ours, pickle.dumps(perform(job))

    return trial


def perform_here(job: Job) -> Done:
    """Run a job in this process, and raise `KeyboardInterrupt` if Ctrl-C came meanwhile.

    C code in torch and NumPy can swallow an interrupt, and the trial would then be saved.
    """
    usual = signal.default_int_handler
    heard = []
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
    """Make this worker exit when its parent is gone, as after a sweep is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()
