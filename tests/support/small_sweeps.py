"""Sweeps that take a second."""

import csv
import time

import networkx as nx
from rigs import TINY

import aggsim

# It takes its time if asked to, so that a test can stop a sweep halfway.
PROTOCOL = """
import os, time
from aggsim import Protocol

class Mine(Protocol):
    fail: bool = False

    async def exchange(self, round, value):
        if self.fail:
            raise KeyError("planted")
        time.sleep(float(os.environ.get("DAWDLE", 0)))
        self.node.broadcast(round, value)
        return await self.node.gather(round, WAIT)

WAIT = 0.01
"""
BASE = TINY | {"sweep.baselines": False, "protocol.name": "deadline"}
LOSS = {"network.loss": [0.0, 0.1, 0.2]}


def sweep(out, vary, changes=None, **options):
    options.setdefault("workers", None if "cluster" in options else 1)
    return aggsim.sweep("sbm-multinode", vary, out=out, overrides=BASE | (changes or {}), **options)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("trials/*.json")}


def own_files(folder):
    (folder / "mine.py").write_text(PROTOCOL)
    nx.write_edgelist(nx.wheel_graph(8), folder / "g.edges", data=False)
    files = {"protocol.name": f"{folder}/mine.py:Mine", "graph.path": str(folder / "g.edges")}
    return files | {"task.communities": 2, "graph.nodes": None}


def wait_for_trials(folder, count, still_running):
    while len(stamps(folder)) < count:
        assert still_running(), "the sweep ended too soon"
        time.sleep(0.01)
