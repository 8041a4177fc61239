import errno
import json
import runpy
import shutil
import stat
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import safetensors.numpy
import torch
from real_nodes import folders_of
from small_runs import EXAMPLES, OTHERS, PORTABLE, SINK

import aggsim
from aggsim import InputError
from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.scenarios.export.node_folder import NodeFolder
from aggsim.scenarios.runs.run import evaluation_of

PORT = runpy.run_path(str(EXAMPLES / "port.py"))
LOSSY = {"network.loss": 0.15, "protocol.timeout": 0.05}


def outputs_from_folders(run, export, cnn=None):
    """The run again, but each agent has only what it reads from its folder."""
    experiment = evaluation_of(run).deployed
    engine = AgentEngine(experiment.deployment, experiment.in_role(evaluation_of(run).model), 0)
    engine._briefings = [NodeFolder.read(folder, cnn).briefing for folder in folders_of(export)]
    samples = experiment.problem.task.test
    return np.array([outcome.logits for outcome in engine.run(samples)][samples.warm_up :])


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    run = aggsim.run(SINK, out=folder / "run")
    return run, aggsim.export(run.folder, folder / "nodes")


@pytest.mark.parametrize("name", PORTABLE | OTHERS)
def test_the_folders_give_the_runs_outputs_and_a_port_passes_their_vectors(name, tmp_path):
    scenario, changes = (PORTABLE | OTHERS)[name]
    run = aggsim.run(scenario, changes | (LOSSY if "collect" not in name else {}))
    aggsim.export(run, tmp_path)
    np.testing.assert_allclose(outputs_from_folders(run, tmp_path), run.outputs, rtol=1e-12)
    if name in PORTABLE:
        assert all(PORT["check"](folder) > 0 for folder in folders_of(tmp_path))


def test_the_vectors_catch_a_wrong_port(export, tmp_path):
    run, nodes = export
    folder = shutil.copytree(folders_of(nodes)[run.nodes[0]], tmp_path / "node")
    briefing = json.loads((folder / "briefing.json").read_text())
    briefing["neighbors"][0]["weight"] *= 1.0001
    (folder / "briefing.json").write_text(json.dumps(briefing))
    with pytest.raises(AssertionError):
        PORT["check"](folder)


def test_a_node_has_its_part_and_nothing_else(export):
    run, nodes = export
    sink, second, third, last = run.summary.selected
    for node, folder in enumerate(folders_of(nodes)):
        names = safetensors.numpy.load_file(folder / "weights.safetensors")
        held = {name[:8] for name in names if "." in name}
        stages = {sink: 3, second: 2, third: 2, last: 1}.get(node, 0)
        assert held == {*["stages.0", "stages.1", "readout."][:stages]}
        keys = json.loads((folder / "keys.json").read_text())["keys"]
        assert {*map(int, keys)} == {*run.graph[node]}
        assert stat.S_IMODE((folder / "keys.json").stat().st_mode) == 0o600
    own = safetensors.numpy.load_file(folders_of(nodes)[third] / "weights.safetensors")
    every = run.model.module.state_dict()["stages.0.linear.weight"]
    np.testing.assert_array_equal(own["stages.0.linear.weight"], every[2])


def test_labels_plug_ins_and_a_cnn_from_python(tmp_path):
    def cnn(features, q, outputs):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(features * q, outputs))

    graph = nx.DiGraph([("../up", "Küche"), ("Küche", "küche"), ("küche", "../up"), ("küche", 5)])
    graph.add_edge(5, "Küche")
    signals = np.random.default_rng(0).random((20, 4))
    protocol = {"name": f"{EXAMPLES / 'twice.py'}:Twice"}
    scenario = {
        "model": {"stages": [{"nodes": 2}]},
        "training": {"epochs": 1},
        "protocol": protocol,
    }
    run = aggsim.run(scenario, graph=graph, signals=signals, labels=[0, 1] * 10, cnn=cnn)
    folders = folders_of(aggsim.export(run, tmp_path / "out"))
    assert [f.name for f in folders] == ["node-0-_up", "node-1-K_che", "node-2-k_che", "node-3-5"]
    assert (folders[0] / "twice.py").read_text() == (EXAMPLES / "twice.py").read_text()
    assert str(EXAMPLES) not in (folders[0] / "briefing.json").read_text()
    np.testing.assert_allclose(outputs_from_folders(run, tmp_path / "out", cnn), run.outputs)
    with pytest.raises(InputError, match="--cnn"):
        NodeFolder.read(folders[0])


def test_nothing_is_overwritten_or_left_half_written(export, tmp_path, monkeypatch):
    run, nodes = export
    with pytest.raises(InputError, match="never overwritten"):
        aggsim.export(run, nodes)
    with pytest.raises(InputError, match="not the folder of a finished run"):
        aggsim.export(nodes, tmp_path / "out")
    monkeypatch.setattr("aggsim.scenarios.export.exporting._peers", lambda evaluation: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        aggsim.export(run, tmp_path / "out")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("briefing.json", lambda own, other: own[:-40], "damaged"),
        (
            "briefing.json",
            lambda own, other: own.replace(b'"format": 2', b'"format": 3'),
            "upgrade",
        ),
        ("briefing.json", lambda own, other: own.replace(b'"own_weight"', b'"w"'), "own_weight"),
        ("weights.safetensors", lambda own, other: own[:-8], "damaged"),
        ("weights.safetensors", lambda own, other: other, "do not go together"),
        ("keys.json", lambda own, other: other, "not the keys of node"),
    ],
    ids=range(6),
)
def test_a_damaged_folder_is_refused(export, tmp_path, name, change, message):
    run, nodes = export
    own, other = (folders_of(nodes)[node] for node in run.summary.selected[:2])
    folder = shutil.copytree(own, tmp_path / "node")
    (folder / name).write_bytes(change((own / name).read_bytes(), (other / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        NodeFolder.read(folder)


def test_a_full_disk_is_named_and_leaves_nothing_behind(tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = aggsim.run(SINK)
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(aggsim.InputError, match=r"out: cannot be written \(No space left"):
        aggsim.export(run, tmp_path / "out")
    assert not [*tmp_path.iterdir()]
