"""Exported nodes in real time, on loopback."""

import json
import random
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from real_nodes import as_sent, folders_of, free_ports, peers_for, vectors_of
from small_runs import SINK, STREAM, readings_of

import aggsim
from aggsim import InputError
from aggsim.agents.engines.station import Station
from aggsim.scenarios.export.node_folder import NodeFolder
from aggsim.scenarios.export.serving import Peers, RealNode
from aggsim.simulator.media.point_to_point import PointToPointSettings
from aggsim.simulator.network import Network
from aggsim.simulator.sockets.post import Letter, Post, Seals, bound_socket

STORED = Path(__file__).parents[2] / "data" / "stored" / "export"
FORMAT_2 = STORED.parent / "format-2" / "export"
NO_MESSAGES = [b"\xc1", b"\x92\xc0\x01", b"\x92\x00\xd6\x01\x00", b"\xa2ab", b"\x93\x00\x00\x00"]
PAIR = {"graph": {"kind": "line", "nodes": 2}, "task.period": "600ms", "protocol.timeout": "500ms"}


def alone(node, vectors, tamper=lambda datagrams: datagrams):
    """Its outputs and what it rejected, where an inference's datagrams come before it begins."""
    part, own = node.part, bound_socket(socket.AF_INET, ("127.0.0.1", 0))
    with socket.socket(type=socket.SOCK_DGRAM) as outside:
        outside.bind(("127.0.0.1", 0))
        seals = Seals(node.keys, [neighbor.number for neighbor in part.heard], 0)
        post = Post(own, seals, dict.fromkeys(node.keys, outside.getsockname()))
        network = Network(part.topology(), PointToPointSettings(latency=0.0))
        station = Station(part, node.briefing, network, post, lambda *_: station.skip_the_rest())
        with closing(post), closing(station):
            outputs = []
            for number, vector in enumerate(vectors):
                for datagram in tamper(as_sent(node, 0, number, vector)):
                    outside.sendto(datagram, own.getsockname())
                report = station.infer(number, np.array(vector["reading"]), time.time_ns())
                outputs.append(report.decision.logits.tolist())
    return outputs, post.rejected


@pytest.fixture(scope="module", params=["sink", "stream"])
def stored(request):
    """As format 1 wrote them. Never regenerate these."""
    return NodeFolder.read(STORED / request.param), vectors_of(STORED / request.param)


def test_a_stored_export_gives_its_stored_vectors(stored):
    outputs, rejected = alone(*stored)
    np.testing.assert_allclose(outputs, [vector["output"] for vector in stored[1]], rtol=1e-9)
    assert not rejected


@pytest.mark.parametrize("export", [STORED, FORMAT_2], ids=["format 1", "format 2"])
def test_a_stored_peers_file_gives_its_addresses(export):
    assert Peers.read(export / "peers.toml").address(1) == (socket.AF_INET, ("127.0.0.1", 20001))


@pytest.mark.parametrize(
    "folder",
    [*sorted(STORED.parent.glob("later/exports/*")), FORMAT_2 / "node-0"],
    ids=lambda f: f.name,
)
def test_a_stored_export_of_another_model_or_role_gives_its_stored_vectors(folder):
    outputs, rejected = alone(NodeFolder.read(folder), vectors := vectors_of(folder))
    np.testing.assert_allclose(outputs, [vector["output"] for vector in vectors], rtol=1e-9)
    assert not rejected


@given(seed=st.integers(0, 2**32))
def test_random_and_altered_datagrams_change_no_output(stored, seed):
    (node, vectors), rng, past, thrown = stored, random.Random(seed), [], []

    def altered(datagram):
        place, other = rng.randrange(len(datagram)), rng.choice(past)
        flipped = bytes([datagram[place] ^ 1 << rng.randrange(8)])
        sender, key = rng.choice([*node.keys.items()])
        signed = Seals({node.part.number: key}, [], 0)
        signed._sent[inference][node.part.number] = 1000 + len(thrown)
        return rng.choice(
            [
                rng.randbytes(rng.choice([0, 1, 45, 53, 1232, 1233, 9000])),
                datagram[:place] + flipped + datagram[place + 1 :],
                datagram[:place],
                datagram + rng.randbytes(rng.choice([1, 2000])),
                datagram[:29] + other[29:-16] + b"\0" + datagram[-16:],
                # From a neighbor with a fault of its own.
                signed.seal(
                    Letter(sender, inference, 0, rng.choice(NO_MESSAGES)), node.part.number
                )[0],
            ]
        )

    def tamper(genuine):
        nonlocal inference
        inference, replays, mixed = inference + 1, rng.sample(past, min(3, len(past))), []
        past.extend(genuine)
        for datagram in genuine:
            thrown.append(altered(datagram))
            mixed += [thrown[-1], datagram]
        thrown.extend(replays := [*replays, rng.choice(genuine)])
        return mixed + replays

    inference = -1
    outputs, rejected = alone(node, vectors, tamper)
    np.testing.assert_allclose(outputs, [vector["output"] for vector in vectors], rtol=1e-9)
    assert rejected.total() == len(thrown)


def serve(export, labels, sensors, **keys):
    """Each node in a thread. Returns their lines and their ledgers."""
    folders, lines = [NodeFolder.read(folder) for folder in folders_of(export)], []
    peers = peers_for(labels, 0.5, **keys)
    nodes = [RealNode(folder, peers, lines.append) for folder in folders]
    with ThreadPoolExecutor(len(nodes)) as threads:
        [*threads.map(RealNode.run, nodes, sensors)]
    return sorted(lines, key=lambda line: (line["inference"], line["node"])), [
        n.ledger for n in nodes
    ]


def row_by_row(rows):
    return lambda number: rows[number] if number < len(rows) else None


def test_real_nodes_give_the_runs_logits_and_counts(tmp_path):
    run = aggsim.run(SINK, {"task.test": 2, "protocol.timeout": 0.2})
    sensors = map(row_by_row, readings_of(run))
    lines, ledgers = serve(aggsim.export(run, tmp_path), range(8), sensors, interval=1.4)
    np.testing.assert_allclose([line["output"] for line in lines], run.outputs, rtol=1e-12)
    assert [line["class"] for line in lines] == [one.prediction for one in run.inferences]
    for ours, theirs in ("messages",) * 2, ("received", "delivered"), ("payload_bytes",) * 2:
        assert sum(ledger[ours] for ledger in ledgers) == 2 * getattr(run.summary, theirs)
    assert all(one["bytes"] == one["payload_bytes"] + 45 * one["messages"] for one in ledgers)


def test_a_node_whose_sensor_hangs_rejoins_as_after_a_crash(tmp_path):
    down = {"network.faults.crashes": [{"node": 1, "at": "0.59s", "restart": "1.7s"}]}
    run = aggsim.run(STREAM, PAIR | down)
    readings = readings_of(run)

    def hanging(number):
        time.sleep(0.8 * (number == 1))
        return row_by_row(readings[1])(number)

    lines, ledgers = serve(
        aggsim.export(run, tmp_path), range(2), [row_by_row(readings[0]), hanging]
    )
    outputs = np.array([line["output"] or [np.nan] for line in lines]).reshape(4, 2, 1)
    np.testing.assert_allclose(outputs[1:], run.outputs, rtol=1e-12)
    assert (ledgers[0]["filled"], ledgers[1]["left_out"]) == (2, 2)


def test_the_commands(tmp_path):
    run = aggsim.run(STREAM, PAIR, out=tmp_path / "run")
    command = [sys.executable, "-m", "aggsim"]
    subprocess.run([*command, "export", "run", "--out", "nodes"], cwd=tmp_path, check=True)
    # With a start that is past, each joins whenever it is up.
    ports = dict(zip("01", free_ports(2), strict=True))
    (tmp_path / "peers.toml").write_text(tomli_w.dumps({"start": time.time(), "nodes": ports}))
    (tmp_path / "sensor.py").write_text("def read(number):\n    return 0.25\n")
    pipes = {"cwd": tmp_path, "text": True, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    node = [*command, "node", "--peers", "peers.toml"]
    first = [*node, "nodes/node-0", "--readings", "sensor.py:read", "--ledger", "ledger.json"]
    with subprocess.Popen(first, **pipes) as lasting:
        try:
            with subprocess.Popen(
                [*node, "nodes/node-1"], stderr=subprocess.PIPE, **pipes
            ) as brief:
                assert json.loads(lasting.stdout.readline())["node"] == 0
                out, err = brief.communicate("1.5\n\n-2e-1\r\n3\n")
        finally:
            lasting.send_signal(signal.SIGTERM)
    assert (lasting.returncode, brief.returncode) == (0, 0)
    ours, theirs = (
        json.loads(err.splitlines()[-1]),
        json.loads((tmp_path / "ledger.json").read_text()),
    )
    assert (
        sum(json.loads(line)["output"] is not None for line in out.splitlines()) == ours["outputs"]
    )
    assert 2 <= ours["outputs"] == ours["received"] == theirs["received_from"]["1"]
    assert run.summary.messages == 2
    # Never regenerate this one. Its counts depend on when the nodes came up, but its keys do not.
    pinned = json.loads((STORED.parent / "later" / "ledger.json").read_text())
    assert {key: type(theirs[key]) for key in pinned} == {key: type(n) for key, n in pinned.items()}
    assert (theirs["node"], theirs["sent_to"].keys()) == (pinned["node"], pinned["sent_to"].keys())


@pytest.mark.parametrize(
    ("given", "address"),
    [
        (7000, ("127.0.0.1", 7000)),
        (":7000", ("127.0.0.1", 7000)),
        ("127.0.0.9:1", ("127.0.0.9", 1)),
    ],
)
def test_an_address_is_on_loopback_unless_it_says_otherwise(given, address):
    assert Peers(start=0, nodes={"a": given}).address("a")[1] == address


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start = 2026-01-01T08:00:00\n[nodes]", "timezone"),
        ("start = true\n[nodes]", "start"),
        ("format = 3\nstart = 0\n[nodes]", "upgrade"),
        ("start = 0\n[nodes]", "years from now"),
        ("start = NOW\n[nodes]", "needs an interval"),
        ("start = NOW\ninterval = 1\n[nodes]\n7 = 1", "no address for node 0"),
        ("start = NOW\ninterval = 1\n[nodes]\n7 = '127.0.0.1'", "no port"),
        ("start = NOW\ninterval = 1\n[nodes]\n7 = 70000", "cannot be used"),
    ],
    ids=range(8),
)
def test_a_wrong_peers_file_is_refused(tmp_path, text, message):
    (tmp_path / "peers.toml").write_text(text.replace("NOW", str(time.time())))
    with pytest.raises(InputError, match=message):
        RealNode(NodeFolder.read(STORED / "sink"), Peers.read(tmp_path / "peers.toml"), print)


def test_the_interval_follows_from_the_deadlines_and_a_shorter_one_is_refused(tmp_path):
    """Three rounds and four hops take 70 s."""
    folder = aggsim.export(aggsim.run(SINK), tmp_path)
    peers, sink = Peers.read(folder / "peers.toml"), NodeFolder.read(folder / "node-0")
    assert peers.interval == 88
    with pytest.raises(aggsim.InputError, match=r"interval: 69 s is too short.*after 70 s"):
        RealNode(sink, peers.changed(interval=69.0), print)


@pytest.mark.parametrize("from_folder", [False, True])
def test_a_derived_timeout_is_lengthened_for_real_nodes(from_folder, tmp_path):
    run = aggsim.run(SINK, {"protocol": {"name": "deadline"}}, out=tmp_path / "run")
    folder = aggsim.export(run.folder if from_folder else run, tmp_path / "nodes")
    timeout_s = NodeFolder.read(folder / "node-0").briefing.stack.parameters["timeout"]
    assert (run.derived["protocol.timeout"], timeout_s) == (0.001, 0.05)


@pytest.mark.parametrize("from_folder", [False, True])
@pytest.mark.parametrize(("protocol", "name"), [({}, "Deadline"), ({"name": "sync"}, "Sync")])
def test_real_nodes_wait_for_ever_only_if_asked_to(protocol, name, from_folder, tmp_path):
    run = aggsim.run(SINK, {"protocol": protocol}, out=tmp_path / "run")
    folder = aggsim.export(run.folder if from_folder else run, tmp_path / "nodes")
    assert run.scenario["protocol"]["name"] == "sync"
    assert NodeFolder.read(folder / "node-0").briefing.stack.protocol.__name__ == name
