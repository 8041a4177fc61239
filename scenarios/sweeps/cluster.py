"""Running trials on a Dask cluster. Its workers need this very aggsim, and its scheduler none."""

import logging
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from aggsim.scenarios.runs.versions import build
from aggsim.scenarios.sweeps.execution import Workers
from aggsim.scenarios.sweeps.jobs import Done, Job, perform
from aggsim.simulator.base.errors import InputError

_CONNECT_TIMEOUT_S = 10


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('a cluster needs Dask: in the checkout, pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cluster: there is no Dask scheduler at {address} ({error})") from None
    with client:
        cluster = _Cluster(client, address)
        yield Workers(cluster.submit, cluster.capacity, cluster.result, share_our_disk=False)


class _Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address
        self._executor = client.get_executor(pure=False)
        self._had_workers = True

    def submit(self, job: Job) -> Future[Any]:
        import cloudpickle

        with self._connected():
            return self._executor.submit(_courier(), build(), cloudpickle.dumps((perform, job)))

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


def _courier() -> Callable[[str, bytes], tuple[str, bytes]]:
    """An inner function travels as code. With the job as bytes, the scheduler imports nothing."""

    def trial(ours: str, parcel: bytes) -> tuple[str, bytes]:
        try:
            from aggsim.scenarios.runs.versions import build
        except ImportError as error:
            return f"no aggsim, or an older one ({error})", b""
        if build() != ours:
            return f"aggsim {build()}", b""
        perform, job = pickle.loads(parcel)
        return ours, pickle.dumps(perform(job))

    return trial
