import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Client
from small_sweeps import LOSS, own_files, stamps, sweep, wait_for_trials

from aggsim import InputError


@pytest.fixture
def dask(tmp_path):
    """Starts a scheduler that cannot import aggsim, and workers for it, all on loopback."""
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "aggsim.py").write_text("raise ImportError('not installed')")
    hidden = {"PYTHONPATH": str(tmp_path / "hidden")}
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def start(role, *flags, **env):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *flags, "--no-dashboard"]
        options = {"env": os.environ | env, "cwd": tmp_path, "stderr": subprocess.DEVNULL}
        process = stack.enter_context(subprocess.Popen([*command, "--host=127.0.0.1"], **options))
        stack.callback(process.kill)
        return process

    class Dask:
        address = f"tcp://127.0.0.1:{port}"
        without_aggsim = hidden

        def worker(self, **env):
            return start("worker", self.address, "--nthreads=1", "--no-nanny", **env)

    with ThreadPoolExecutor() as threads, ExitStack() as stack:
        cluster = Dask()
        cluster.scheduler = start(
            "scheduler", f"--port={port}", "--dashboard-address=127.0.0.1:0", **hidden
        )
        Client(cluster.address, timeout=120, set_as_default=False).close()
        cluster.sweep = lambda *given, **more: threads.submit(
            sweep, *given, cluster=cluster.address, **more
        )
        yield cluster


def test_the_same_results_without_our_files_and_with_a_worker_killed(tmp_path, reference, dask):
    changes, out = own_files(tmp_path), tmp_path / "out"
    workers = [dask.worker(DAWDLE="0.002") for _ in range(2)]
    with Client(dask.address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
    running = dask.sweep(out, LOSS, changes, seeds=2)
    wait_for_trials(out, 1, lambda: not running.done())
    workers[0].kill()
    (tmp_path / "mine.py").unlink()
    (tmp_path / "g.edges").unlink()
    assert len(stamps(out)) < 6
    assert not running.result(timeout=240).failures
    assert (out / "results.csv").read_text() == reference[1]


@pytest.mark.parametrize("theirs", ["no aggsim", r"aggsim 9\.0"])
def test_a_worker_with_another_aggsim_is_refused(tmp_path, dask, theirs):
    # The metadata of another version, found before ours.
    (tmp_path / "other" / "aggsim-9.0.dist-info").mkdir(parents=True)
    (tmp_path / "other" / "aggsim-9.0.dist-info" / "METADATA").write_text("Version: 9.0")
    other = {"PYTHONPATH": str(tmp_path / "other")}
    dask.worker(**dask.without_aggsim if theirs == "no aggsim" else other)
    with pytest.raises(InputError, match=f"a worker has {theirs}"):
        dask.sweep(tmp_path / "out", {}).result(timeout=240)
    assert not stamps(tmp_path / "out")


def test_no_workers_and_a_dead_scheduler_are_both_told(tmp_path, dask, caplog):
    running = dask.sweep(tmp_path / "out", {})
    while "has no workers" not in caplog.text:
        assert not running.done()
        time.sleep(0.05)
    dask.scheduler.kill()
    with pytest.raises(InputError, match="has stopped answering"):
        running.result(timeout=240)
    assert not stamps(tmp_path / "out")
