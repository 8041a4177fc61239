"""Exported C nodes: built for this machine, and wired together in lockstep."""

import ctypes
import re
import shutil
import subprocess

import networkx as nx
import numpy as np
import pytest
from real_nodes import folders_of

import aggsim

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler named cc")


def cc(folder, *arguments, compiler="cc"):
    done = subprocess.run(
        [compiler, *STRICT, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr


def self_test(folder, *flags):
    """What it prints."""
    cc(folder, *flags, *sorted(path.name for path in folder.glob("*.c")))
    done = subprocess.run([folder / "a.out"], capture_output=True, text=True)
    assert (done.returncode == 0) == done.stdout.startswith("passed"), done.stderr
    return done.stdout


def macro(folder, name):
    text = (folder / "node.h").read_text().replace("\\\n", "")
    return [
        int(n) for n in re.findall(r"-?\d+", re.search(rf"#define AGGSIM_{name} (.*)", text)[1])
    ]


class Node:
    """One node as a shared library."""

    def __init__(self, folder):
        cc(folder, "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", "node.so", "runtime.c", "model.c")
        self.c = ctypes.CDLL(str(folder / "node.so"))
        self.c.aggsim_outgoing.restype = ctypes.c_size_t
        self.c.aggsim_output.restype = ctypes.POINTER(ctypes.c_float)
        (self.outputs,), (room,) = macro(folder, "OUTPUTS"), macro(folder, "PAYLOAD_BYTES")
        neighbors = zip(
            macro(folder, "NEIGHBOR_NUMBERS"), macro(folder, "NEIGHBOR_LISTENS"), strict=True
        )
        self.listeners = [number for number, listens in neighbors if listens]
        self._buffer = ctypes.create_string_buffer(room + 8)
        self.c.aggsim_reset()

    def begin(self, reading):
        self.c.aggsim_begin((ctypes.c_float * len(reading))(*reading))

    def outgoing(self):
        """Each receiver's number, with the payload."""
        to, found = ctypes.c_int32(), []
        while length := self.c.aggsim_outgoing(self._buffer, ctypes.byref(to)):
            assert length <= len(self._buffer) - 8
            receivers = self.listeners if to.value < 0 else [to.value]
            found += [(receiver, self._buffer.raw[:length]) for receiver in receivers]
        return found

    def receive(self, sender, payload):
        self.c.aggsim_receive(sender, payload, ctypes.c_size_t(len(payload)))

    def advance(self):
        return self.c.aggsim_advance()

    def output(self):
        pointer = self.c.aggsim_output()
        return pointer[: self.outputs] if pointer else None


def wired(export):
    return [Node(folder) for folder in folders_of(export)]


def infer(nodes, signal, comes=lambda sender, receiver, payload: True):
    """The outputs of those that have any."""
    for node, reading in zip(nodes, signal, strict=True):
        node.begin(reading)
    going_on = True
    while going_on:
        while sent := [(n, *own) for n, node in enumerate(nodes) for own in node.outgoing()]:
            for sender, receiver, payload in sent:
                if comes(sender, receiver, payload):
                    nodes[receiver].receive(sender, payload)
        (going_on,) = {node.advance() for node in nodes}
    return np.array([output for node in nodes if (output := node.output()) is not None])


# Between them these have every codec's kind, fill rule and readout, alone and in a stream.
READOUTS = {
    "plain": {},
    "pruned": {"protocol.prune": True, "protocol.fill": "hold", "protocol.codec": "int5"},
    "added": {"protocol.merge": True, "protocol.codec": "float16", "protocol.fill": "own"},
    "packed": {
        "model": {"kind": "filter", "nodes": 5, "width": 3, "selection": [0, 3, 4, 5, 6]},
        "protocol": {"merge": True, "codec": "int11", "fill": "zero", "retries": 2},
    },
    "stream": {
        "task.period": "2s",
        "task.lags": 2,
        "protocol": {"codec": "float64", "fill": "hold", "retries": 1},
    },
}
# A triangle at the sink, and a tail that forks.
GRAPH = nx.Graph([(0, 1), (0, 2), (1, 2), (2, 3), (3, 4), (3, 5), (5, 6)])
SIGNALS = np.random.default_rng(0).normal(size=(40, 7, 2))


def classifier(changes, **more):
    stages = [{"nodes": 5, "q": 4, "features": [3]}, {"nodes": 4, "q": 3, "features": [2]}]
    scenario = {
        "model": {"stages": stages, "selection": [0, 4, 6, 3, 1]},
        "training": {"epochs": 1},
    }
    scenario["task"] = {"split": "chronological", "test": 20}
    given = {"graph": GRAPH, "signals": SIGNALS, "labels": np.arange(40) % 3} | more
    return aggsim.run(scenario, {"protocol.name": "deadline"} | changes, **given)
