import os
import random
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from rigs import TINY, as_flags
from small_runs import EXAMPLES, STREAM
from swarms import SMALL

import aggsim
from aggsim.agents.engines.batch import engine as batch

QUICK = TINY | {"task.test": 7, "training.epochs": 0}
LOSSY = QUICK | {"protocol.name": "deadline", "network.loss": 0.2, "network.jitter": "1ms"}
RADIO = {"network.medium": "radio", "network.mac": "csma", "protocol.spread": "5ms"}
SWARM = SMALL | {"task.test": 3, "task.ticks": 5, "task.period": "50ms", "protocol.timeout": "40ms"}


class Plain(aggsim.Protocol):
    async def exchange(self, round, value):
        await self.prepare()
        self.node.broadcast(round, value)
        return await self.node.gather(round)

    async def prepare(self):
        await self.node.sleep(self.node.rng.random() / 100)


def files_of(folder, scenario, changes, **keywords):
    aggsim.run(scenario, changes, out=folder, **keywords)
    files = {file.name: file.read_bytes() for file in folder.iterdir() if file.suffix != ".npz"}
    for file in folder.glob("*.npz"):  # a zip archive has the time in it
        files |= {name: array.tobytes() for name, array in np.load(file).items()}
    return files


@pytest.mark.parametrize(
    ("scenario", "changes", "engine"),
    [
        (None, LOSSY | RADIO, "agents"),
        (None, LOSSY | {"protocol.name": f"{EXAMPLES / 'twice.py'}:Twice"}, "agents"),
        (None, LOSSY | {"task.test": 61}, "auto"),
        (None, LOSSY | {"model.kind": "filter", "model.stages": None}, "batch"),
        ("flocking", SWARM | RADIO, "agents"),
        (EXAMPLES / "meeting.toml", SWARM | {"network.loss": 0.2}, "agents"),
    ],
)
def test_three_workers_store_what_one_does(
    tmp_path, monkeypatch, caplog, scenario, changes, engine
):
    monkeypatch.setattr(batch, "_CHUNK_BYTES", 2000)  # or one chunk would hold every sample
    forks, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forks.append(1) or fork())
    one = files_of(tmp_path / "one", scenario, changes, engine=engine)
    assert not forks
    assert files_of(tmp_path / "three", scenario, changes, engine=engine, workers=3) == one
    assert (len(forks), caplog.text) == (3, "")


def test_the_work_is_done_elsewhere_by_no_more_workers_than_inferences(tmp_path):
    class Signed(Plain):
        async def prepare(self):
            (tmp_path / str(os.getpid())).touch()

    aggsim.run(None, QUICK | {"task.test": 3}, protocol=Signed, workers=50)
    pids = {int(file.name) for file in tmp_path.iterdir()}
    assert (len(pids), os.getpid() in pids) == (3, False)


def test_the_first_inference_to_fail_is_reported_as_by_one_worker(tmp_path):
    class Brittle(Plain):
        async def prepare(self):
            if self.node.rng.random() < 0.003:
                raise KeyError("brittle")

    def failure(workers):
        with pytest.raises(aggsim.ProtocolError) as caught:
            trace = tmp_path / f"{workers}.json"
            changes = QUICK | {"task.test": 30, "seed": 1}
            aggsim.run(None, changes, protocol=Brittle, workers=workers, trace=trace)
        error = caught.value
        return error.inference, str(error), type(error.__cause__), trace.read_text()

    alone = failure(1)
    assert alone[0] > 0
    assert failure(3) == alone


@pytest.mark.parametrize(
    "source", ["class", "own generator", "random", "numpy", "idle random", "idle numpy"]
)
def test_code_that_carries_state_over_gets_one_process_and_a_warning(caplog, source):
    def summary(workers):
        random.seed(0)
        np.random.seed(0)
        own = np.random.default_rng(0)

        class Stateful(Plain):
            calls = 0

            async def prepare(self):
                Stateful.calls += 1
                draw = {
                    "class": lambda: self.calls / 1000,
                    "own generator": own.random,
                    "random": random.random,
                    "numpy": np.random.random,
                    # The global generators are watched even while their draws have no effect.
                    "idle random": lambda: random.random() < 1e-9,
                    "idle numpy": lambda: np.random.random() < 1e-9,
                }[source]
                await self.node.sleep(draw() / 100)

        return aggsim.run(None, QUICK, protocol=Stateful, workers=workers).summary

    assert summary(2) == summary(1)
    assert caplog.text.count("starts again in one process") == 1


def test_a_failure_that_only_a_worker_has_is_an_error():
    launcher = os.getpid()

    class Homebound(Plain):
        async def prepare(self):
            assert os.getpid() == launcher

    with pytest.raises(aggsim.InputError, match="failed in a worker, but not"):
        aggsim.run(None, QUICK, protocol=Homebound, workers=2)


def test_a_killed_worker_is_an_error():
    launcher = os.getpid()

    class Doomed(Plain):
        async def prepare(self):
            assert os.getpid() != launcher
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(aggsim.InputError, match="a worker was killed"):
        aggsim.run(None, QUICK, protocol=Doomed, workers=2)


@pytest.mark.parametrize(
    ("scenario", "changes", "steps"), [(None, QUICK, 7), ("flocking", SWARM, 15)]
)
def test_progress_counts_each_inference_or_tick_once(capsys, scenario, changes, steps):
    aggsim.run(scenario, changes, protocol=None if scenario else Plain, workers=2, progress=True)
    assert f" {steps}/{steps} " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("scenario", "keywords", "complaint"),
    [
        *((None, {"workers": n}, "a whole number above 0") for n in (0, -1, 2.0, True, None, "2")),
        (STREAM, {"workers": 2}, "it is one stream"),
        (STREAM, {"workers": 2, "engine": "sockets"}, "on sockets"),
    ],
)
def test_what_cannot_be_divided_is_refused_before_training(
    monkeypatch, scenario, keywords, complaint
):
    monkeypatch.delattr("aggsim.scenarios.runs.trained.Trained.fresh")
    with pytest.raises(aggsim.InputError, match=f"^workers: .*{complaint}"):
        aggsim.run(scenario, **keywords)


def test_ctrl_c_ends_the_command_and_its_workers(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import os, time, aggsim\n"
        "class Stuck(aggsim.Protocol):\n"
        "    async def exchange(self, round, value):\n"
        "        os.write(1, b'%d\\n' % os.getpid())\n"
        "        time.sleep(600)\n"
    )
    flags = [*as_flags(QUICK), "--set=protocol.name=stuck.py:Stuck", "--workers=2"]
    with subprocess.Popen(
        [sys.executable, "-m", "aggsim", "run", *flags],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        workers = [int(command.stdout.readline()) for _ in range(2)]
        os.killpg(command.pid, signal.SIGINT)
        _, said = command.communicate(timeout=60)
    assert (command.returncode, b"Traceback" in said) == (130, False)
    assert not any(map(psutil.pid_exists, workers))
