"""A process for each node gives what the simulator gives."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from small_runs import EXAMPLES, OTHERS, SINK, STREAM

import aggsim
from aggsim import InputError, ProtocolError

COUNTS = ["messages", "frames", "payload_bytes", "delivered", "dropped", "filled", "counters"]
TWICE = f"{EXAMPLES / 'twice.py'}:Twice"
# Timers only have to outlast a busy machine. One that never runs out costs no time.
PROTOCOLS = {
    "sync": {"protocol": {"name": "sync"}},
    "deadline": {"network.jitter": "2ms", "network.duplicate": 0.2},
    "reliable": {"protocol": {"name": "reliable", "timeout": 0.6}, "task.test": 2},
    "twice": {"protocol": {"name": TWICE, "timeout": 10.0}},
    "lossy": {"network.loss": 0.1, "protocol.timeout": 0.4, "task.test": 2},
}


def both(scenario, changes):
    simulated = aggsim.run(scenario, changes)
    real = aggsim.run(scenario, changes, model=simulated.model, engine="sockets")
    np.testing.assert_allclose(real.outputs, simulated.outputs, rtol=1e-12, atol=1e-12)
    for name in COUNTS:
        assert getattr(real.summary, name) == getattr(simulated.summary, name), name
    return simulated.summary, real.summary


def living_children():
    return [
        child
        for child in psutil.Process().children()
        if child.cmdline() == psutil.Process().cmdline()
    ]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("scenario", [SINK, STREAM], ids=["multinode", "stream"])
def test_logits_and_counts_are_the_simulators(scenario, protocol):
    simulated, real = both(scenario, PROTOCOLS[protocol])
    assert (real.engine, real.answered) == ("sockets", 1)
    assert bool(real.filled) == (protocol == "lossy")
    assert real.worst_node_bytes == simulated.worst_node_bytes
    assert not living_children()


@pytest.mark.parametrize("name", ["collect and return", "edge-varying"])
def test_other_models(name):
    both(*OTHERS[name])


def test_a_message_of_several_datagrams():
    stages = [{"nodes": 2, "q": 2, "outputs": 700}, {"nodes": 1, "q": 2}]
    assert both(SINK, {"model": {"stages": stages}, "task.test": 1})[1].payload_bytes > 20 * 2800


def test_a_node_draws_what_it_would_in_the_simulator():
    class Shaky(aggsim.Protocol):
        async def exchange(self, round, value):
            self.node.broadcast(round, value + self.node.rng.random())
            return await self.node.gather(round)

    both(SINK, {"protocol": {"name": Shaky, "spread": "1ms"}})


def test_a_stall_is_named_as_in_the_simulator_and_not_waited_out():
    simulated, real = both(SINK, {"protocol": {"name": "sync"}, "network.loss": 0.3})
    assert real.stalls == simulated.stalls and real.answered == 0


def test_no_message_is_faster_than_its_link():
    simulated, real = both(SINK, {"network.latency": "30ms", "task.test": 1})
    assert real.latency_s.mean > simulated.latency_s.mean >= 0.09


def test_what_misses_its_round_is_late():
    simulated, real = both(STREAM, {"network.latency": "300ms", "protocol.timeout": "1ms"})
    assert real.late == simulated.late == real.messages


def test_a_killed_node_is_a_crash():
    class Dying(aggsim.Protocol):
        timeout: float = 0.3

        async def exchange(self, round, value):
            if (self.node.id, round) == (2, 2):
                os.kill(os.getpid(), signal.SIGKILL)
            self.node.broadcast(round, value)
            return await self.node.gather(round, self.timeout)

    changes = {"protocol": {"name": Dying}}
    real = aggsim.run(STREAM, changes, engine="sockets")
    crash = {"network.faults.crashes": [{"node": 2, "at": "10min"}], "protocol.timeout": 0.3}
    simulated = aggsim.run(STREAM, crash)
    np.testing.assert_allclose(real.outputs, simulated.outputs, rtol=1e-12)
    assert real.summary.dropped == simulated.summary.dropped != {}
    assert real.summary.stalls == {"node 2 crashed": 2}
    assert any("node 2 ended in inference 2" in note for note in real.summary.notes)


def test_an_error_names_its_node_and_leaves_no_process():
    class Wrong(aggsim.Protocol):
        async def exchange(self, round, value):
            return await self.node.gather(round) if self.node.id != 5 else 1 / 0

    with pytest.raises(ProtocolError, match=r"(?s)node 5 at .*ZeroDivisionError.*1 / 0"):
        aggsim.run(SINK, {"protocol": {"name": Wrong}}, engine="sockets")
    assert not living_children()


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_launcher(blow, tmp_path):
    (tmp_path / "spin.py").write_text(
        "import aggsim\n"
        "class Spin(aggsim.Protocol):\n"
        "    async def exchange(self, round, value):\n"
        "        print('spinning', flush=True)\n"
        "        while self.node.id == 0: pass\n"
        "        return await self.node.gather(round)\n"
    )
    scenario = SINK | {"protocol": {"name": f"{tmp_path}/spin.py:Spin"}}
    script = (
        "import aggsim, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"aggsim.run({scenario!r}, engine='sockets')"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as launcher:
        assert launcher.stdout.readline().startswith(b"spinning")
        nodes = psutil.Process(launcher.pid).children()
        launcher.send_signal(blow)
        launcher.stdout.read()  # which ends only once every process has closed it
    assert len(nodes) == 8 and launcher.returncode == -blow


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network.medium": "radio"}, "a radio"),
        ({"network.faults.crash_probability": 0.1}, "kill its process"),
        ({"graph": {"kind": "ring", "nodes": 257}}, "more than 256 nodes"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        aggsim.run(SINK, changes, engine="sockets")


def test_what_is_too_large_is_refused_before_training():
    signals, labels = np.zeros((20, 8, 20_000)), np.arange(20) % 2
    scenario = {"graph": SINK["graph"], "model": SINK["model"], "training": {"epochs": 10**6}}
    with pytest.raises(InputError, match=r"80,0\d\d bytes is too large"):
        aggsim.run(scenario, signals=signals, labels=labels, engine="sockets")


def test_nodes_that_move_and_sweeps_are_refused(tmp_path):
    with pytest.raises(InputError, match="nodes that move"):
        aggsim.run("flocking", engine="sockets")
    with pytest.raises(InputError, match="for one run"):
        aggsim.sweep(SINK, {"network.loss": [0.0]}, out=tmp_path, engine="sockets")
