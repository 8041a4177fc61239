"""The C runtime: its wire format, its readout, what it drops, and its host."""

import ctypes
import json
import subprocess
import threading
import time
from importlib.resources import files
from pathlib import Path

import msgpack
import networkx as nx
import numpy as np
import pytest
from c_fuzzing import TARGET, busiest, first_input
from c_nodes import (
    READOUTS,
    SANITIZED,
    SIGNALS,
    Node,
    cc,
    classifier,
    infer,
    macro,
    needs_cc,
    self_test,
    wired,
)
from real_nodes import folders_of, peers_for, vectors_of
from scipy.special import erf, expit

import aggsim
from aggsim.scenarios.export.node_folder import NodeFolder
from aggsim.scenarios.export.readings import sensor
from aggsim.scenarios.export.serving import RealNode
from aggsim.simulator.wire.codecs import CODECS
from aggsim.simulator.wire.encoding import Wire

pytestmark = needs_cc

RUNTIME = files("aggsim.scenarios.export.c") / "runtime"


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """By name, a run and its export."""
    made = {}

    def export(name):
        if name not in made:
            run = classifier(READOUTS[name])
            made[name] = run, aggsim.export(run, tmp_path_factory.mktemp(name), c=True)
        return made[name]

    return export


@pytest.mark.parametrize("name", READOUTS)
def test_every_node_passes_its_self_test_and_all_together_equal_the_simulator(name, exports):
    run, export = exports(name)
    assert all(self_test(folder).startswith("passed") for folder in folders_of(export))
    nodes = wired(export)
    outputs = [infer(nodes, signal)[0] for signal in SIGNALS[-20:]]
    # With a narrow codec, now and then a value rounds to the next level.
    assert np.quantile(np.abs(outputs - run.outputs), 0.8) < 2e-5
    np.testing.assert_allclose(
        outputs, run.outputs, atol=2e-5 if name in ("plain", "stream") else 0.02
    )


@pytest.mark.parametrize("name", ["packed", "stream"])
def test_a_hop_of_the_readout_is_repeated_until_it_is_acknowledged(name, exports):
    run, export = exports(name)
    nodes, copies = wired(export), {}

    def comes(sender, receiver, payload):
        if type(tag := msgpack.unpackb(payload)[0]) is int or tag[0] == "!":
            return True
        copies[sender, tag] = copies.get((sender, tag), 0) + 1
        return copies[sender, tag] > 1

    np.testing.assert_allclose(infer(nodes, SIGNALS[-20], comes)[0], run.outputs[0], atol=2e-3)
    assert {*copies.values()} == {2}


def test_what_is_malformed_repeated_or_untimely_changes_nothing(exports):
    folder = exports("stream")[1] / "node-0"
    vectors, node = vectors_of(folder), Node(folder)
    sent = [[(m["from"], bytes.fromhex(m["payload"])) for m in v["received"]] for v in vectors[:3]]
    doubled = {p: p[:-2] + bytes([p[-2] ^ 16]) + p[-1:] for _, p in sent[1]}
    for tick, vector in enumerate(vectors[:3]):
        node.begin(vector["reading"])
        for sender, payload in sent[0] + sent[1] + sent[2] if tick == 1 else ():
            not_a_number = payload[:-8] + np.float64("nan").tobytes()
            for bad in payload[:-1], payload + b"\0", b"\x93" + payload[1:], not_a_number, b"":
                node.receive(sender, bad)
            for stranger in -1, 0, 5, 2**31 - 1:
                node.receive(stranger, doubled.get(payload, payload))
        for sender, payload in (sent[0] + sent[2] if tick == 1 else []) + sent[tick]:
            node.receive(sender, payload)
            node.receive(sender, doubled.get(payload, payload))
        while node.advance():
            pass
        np.testing.assert_allclose(node.output(), vector["output"], atol=2e-5)


@pytest.mark.parametrize("name", ["added", "packed", "stream"])
def test_mutated_messages_trip_no_sanitizer(name, exports):
    rng, folder = np.random.default_rng(0), busiest(exports(name)[1])[0]
    cc(
        folder,
        *SANITIZED,
        "-no-pie",
        "-DREPLAY",
        "-I.",
        "-o",
        "replay",
        TARGET,
        "runtime.c",
        "model.c",
    )
    first = np.frombuffer(first_input(folder), np.uint8)
    mutants = np.where(
        rng.random((3000, len(first))) < 0.02, rng.integers(0, 256, (3000, len(first))), first
    )
    inputs = b"".join(len(own).to_bytes(2) + own.astype(np.uint8).tobytes() for own in mutants)
    done = subprocess.run([folder / "replay"], input=inputs, capture_output=True)
    assert not done.returncode, done.stderr.decode()


def library(tmp_path, source):
    (tmp_path / "own.c").write_text(source)
    cc(tmp_path, "-shared", "-fPIC", f"-I{RUNTIME}", "-o", "own.so", "own.c")
    return ctypes.CDLL(str(tmp_path / "own.so"))


def pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


@pytest.mark.parametrize("name", ["float16", "float32", "float64", "int2", "int7", "int16"])
def test_a_payload_has_the_simulators_bytes(name, tmp_path):
    codec, span = CODECS[name], (-3.0, 5.0)
    step, zero = codec.grid(span) if name[0] == "i" else (0, 0)
    c = library(
        tmp_path,
        f"""#define CODEC_BITS {codec.bits}\n#define IS_QUANTIZED {int(name[0] == "i")}
        #include "wire.h"
        int both_ways(uint8_t *payload, uint64_t tag, float *values, uint32_t count) {{
            Grid grid = {{{step}, {zero}}};
            uint8_t *data = put_vector_head(put_integer(payload + 1, tag), count);
            for (uint32_t n = 0; n < count; n++) encode(data, n, values[n], grid);
            for (uint32_t n = 0; n < count; n++) values[n] = decode(data, n, &grid).value;
            payload[0] = ARRAY | 2;
            return (int)((size_t)(data - payload) + coded_bytes(count));
        }}\n""",
    )
    rng, wire = np.random.default_rng(0), Wire(codec, [span], cycle=1)
    tags = 0, 127, 128, 255, 256, 65_535, 65_536, 2**32 - 1, 2**32, 2**40
    for tag, count in zip(tags, (0, 1, 2, 3, 16, 125, 126, 300, 1000, 40_000), strict=True):
        values = (rng.normal(size=count) * 10.0 ** rng.uniform(-9, 5.5, count)).astype(np.float32)
        if name[0] == "i":  # away from the middle between two levels, where float32 would decide
            values = step * (
                rng.integers(-2 - zero, 2**codec.bits + 2, count) + rng.uniform(-0.4, 0.4, count)
            )
            values = values.astype(np.float32)
        with np.errstate(over="ignore"):
            expected = wire.encode(tag, values.astype(float), tag)
        payload = np.zeros(len(expected) + 64, np.uint8)
        length = c.both_ways(pointer(payload), ctypes.c_uint64(tag), pointer(values), count)
        assert payload[:length].tobytes() == expected
        np.testing.assert_allclose(values, wire.decode(expected), rtol=2e-7)


def test_the_elementary_functions_against_numpy(tmp_path):
    sizes = np.geomspace(1e-30, 1e30, 3001)
    both = np.concatenate([sizes, -sizes, np.linspace(-86, 87, 5001), [0, np.inf, -np.inf]])
    cases = {
        "exponential": (np.exp, both, 3e-7, 1e-37),
        "logarithm": (np.log, both, 3e-7, 1e-7),
        "square_root": (np.sqrt, both, 2e-7, 0),
        "sigmoid": (expit, both, 4e-7, 1e-37),
        "hyperbolic_tangent": (np.tanh, both, 2e-6, 0),
        "error_function": (erf, both, 0, 1e-6),
    }
    loop = "void all_{0}(float *x, int n) {{ while (n--) x[n] = {0}(x[n]); }}\n"
    c = library(tmp_path, '#include "elementary.h"\n' + "".join(map(loop.format, cases)))
    for name, (function, inputs, relative, absolute) in cases.items():
        values = inputs.astype(np.float32)
        with np.errstate(all="ignore"):
            expected = function(values.astype(float)).astype(np.float32)
        getattr(c, f"all_{name}")(pointer(values), len(values))
        np.testing.assert_allclose(values, expected, relative, absolute, err_msg=name)


def test_a_steps_deadline_is_a_python_nodes(tmp_path):
    """Five rounds of 10 ms, and four hops of three attempts. Node 3 is two hops from the sink."""
    protocol = {"timeout": "10ms", "retries": 2, "merge": True}
    export = aggsim.export(classifier({"protocol": protocol}), tmp_path / "nodes", c=True)
    assert macro(export / "node-3", "DEADLINES_US") == [10_000 * step for step in range(1, 18)]
    assert ".last_call = 11," in (export / "node-3" / "schedule.h").read_text()


def test_under_tsch_a_relay_gives_up_when_its_timetable_says(tmp_path):
    changes = {"network": {"medium": "radio", "mac": "tsch"}, "task.period": "30s"}
    export = aggsim.export(classifier(changes | {"protocol.merge": True}), tmp_path / "n", c=True)
    for folder in (export / f"node-{number}" for number in (0, 2, 3, 5)):
        plan = json.loads((folder / "briefing.json").read_text())["plan"]
        last_step = macro(folder, "DEADLINES_US")[-1 - plan["distance"]]
        assert last_step == round(1e6 * plan["relaying"]["due_s"])


@pytest.mark.parametrize("merge", [False, True])
def test_under_sync_a_lost_message_stalls_the_sink(merge, tmp_path):
    run = classifier({"protocol.name": "sync", "protocol.merge": merge})
    nodes = wired(aggsim.export(run, tmp_path / "nodes", c=True))
    for lost in 1, "@6":
        assert not len(
            infer(nodes, SIGNALS[-1], lambda s, _, p, t=lost: (s, msgpack.unpackb(p)[0]) != (6, t))
        )
    np.testing.assert_allclose(infer(nodes, SIGNALS[-1])[0], run.outputs[-1], atol=2e-5)


@pytest.mark.skipif(
    not Path("/usr/include/openssl/hmac.h").exists(), reason="OpenSSL has no headers here"
)
def test_c_and_python_nodes_run_together_over_udp(tmp_path):
    """The second stage's messages come in pieces, and the readout is acknowledged."""
    stages = [{"nodes": 3, "q": 3, "outputs": 400}, {"nodes": 3, "q": 2, "outputs": 2}]
    changes = {"model": {"stages": stages, "selection": [0, 3, 2]}, "task.test": 3}
    changes |= {"task.period": "1.5s", "protocol": {"timeout": "150ms", "retries": 1}}
    run = classifier(changes, graph=nx.path_graph(4), signals=SIGNALS[:, :4])
    folders = folders_of(export := aggsim.export(run, tmp_path / "nodes", c=True))
    for number, folder in enumerate(folders):
        np.savetxt(folder / "readings.csv", SIGNALS[-3:, number], delimiter=",")
        if number % 2 == 0:
            cc(folder, "-I.", "-o", "node", "../posix_host.c", "runtime.c", "model.c", "-lcrypto")
    in_python = {folder: NodeFolder.read(folder) for folder in folders[1::2]}
    peers = peers_for(range(4), lead_s=1)
    (export / "peers.txt").write_text(
        "".join(f"{n} 127.0.0.1 {p}\n" for n, p in peers.nodes.items())
    )
    nodes, threads = [], []
    for folder, own in in_python.items():
        nodes.append(RealNode(own, peers, print))
        source = sensor(str(folder / "readings.csv"), own.part, peers.readings, print)
        threads.append(threading.Thread(target=nodes[-1].run, args=(source, lambda first: None)))
    for thread in threads:
        thread.start()
    command = ["./node", "../peers.txt", f"{peers.start_ns // 1000 / 1e6:.6f}"]
    with (
        (folders[0] / "readings.csv").open() as first,
        (folders[2] / "readings.csv").open() as other,
    ):
        sink = subprocess.Popen(command, cwd=folders[0], stdin=first, stdout=subprocess.PIPE)
        relay = subprocess.run(command, cwd=folders[2], stdin=other, capture_output=True)
        lines = sink.communicate()[0].splitlines()
    for thread in threads:
        thread.join()
    assert (sink.returncode, relay.returncode, relay.stdout) == (0, 0, b"")
    np.testing.assert_allclose(
        [json.loads(line)["output"] for line in lines], run.outputs, atol=2e-5
    )
    assert not any(node.ledger["rejected"] or node.ledger["filled"] for node in nodes)
    late = subprocess.run(
        [*command[:2], str(time.time() - 60)], cwd=folders[0], input=b"1 2\n", capture_output=True
    )
    assert late.returncode == 2 and b"could have joined" in late.stderr
