"""What a researcher gets from a run and a sweep."""

import csv

import networkx as nx
import numpy as np
import pytest
from scipy.stats import ttest_rel

import aggsim

SMALL = {"graph.nodes": 15, "task.train": 200, "task.valid": 40, "task.test": 30}
SMALL |= {"training.epochs": 3, "model.stages": [{"nodes": 3, "q": 3}], "protocol.codec": "float64"}


@pytest.fixture(scope="module")
def run():
    return aggsim.run("sbm-multinode", SMALL)


def test_registers_are_the_powers_of_s_on_the_runs_own_graph_and_samples(run):
    adjacency, (signals, labels) = nx.to_numpy_array(run.graph), run.samples()
    s, (registers,) = adjacency / np.linalg.eigvalsh(adjacency)[-1], run.registers(7)
    assert {*registers} == {*run.summary.selected}
    for node, register in registers.items():
        expected = [(np.linalg.matrix_power(s, k) @ signals[7])[node, 0] for k in range(3)]
        np.testing.assert_allclose(register[0], expected, atol=1e-9)
    assert run.to_frame()["label"].tolist() == labels.tolist()
    assert run.to_frame()["correct"].mean() == pytest.approx(run.summary.accuracy)


def test_the_history_ends_with_the_model_that_is_kept(run, tmp_path):
    assert [epoch.epoch for epoch in run.history] == [1, 2, 3]
    assert run.history[0].loss > run.history[-1].loss
    run.model.save(tmp_path / "model.safetensors")
    with pytest.raises(aggsim.InputError, match="never overwritten"):
        run.model.save(tmp_path / "model.safetensors")
    for model in (run.model, tmp_path / "model.safetensors"):
        again = aggsim.run("sbm-multinode", SMALL, model=model)
        assert (again.summary, again.history) == (run.summary, run.history)


def test_weight_decay_shrinks_the_weights(run):
    decayed = aggsim.run("sbm-multinode", SMALL | {"training.weight_decay": 10.0})
    sizes = [sum(p.square().sum() for p in r.model.module.parameters()) for r in (decayed, run)]
    assert sizes[0] < sizes[1]


def test_a_sweep_uses_a_runs_model_for_every_seed(run, tmp_path):
    changes = SMALL | {"protocol.name": "deadline"}
    vary = {"network.loss": [0.0, 0.4]}
    result = aggsim.sweep(
        "sbm-multinode", vary, overrides=changes, model=run.model, out=tmp_path, seeds=2, workers=1
    )
    assert not result.failures and not [*tmp_path.glob("models/*")]
    assert result.points[0].trials[0].test.score == run.summary.score
    assert "no exchange baseline is left out" in result.notes[0]
    with pytest.raises(aggsim.InputError, match="differs from the stored model's"):
        aggsim.sweep("sbm-multinode", {"training.epochs": [1]}, model=run.model, out=tmp_path / "b")


def test_whole_models_are_compared_seed_by_seed(tmp_path):
    models = {
        "plain": {"stages": [{"q": 2}]},
        "filter": {"kind": "filter"},
        "memory": {"kind": "recurrent"},
    }
    changes = {"graph.nodes": 12, "task.train": 20, "task.valid": 5, "task.test": 5}
    changes |= {"training.epochs": 1, "sweep.baselines": False}
    result = aggsim.sweep(
        "field", {"model": models}, overrides=changes, out=tmp_path, seeds=3, workers=1
    )
    scores = result.to_frame().pivot(index="seed", columns="model", values="score")
    one, other, _ = result.points
    paired, expected = result.difference(one, other), ttest_rel(scores["plain"], scores["filter"])
    assert (paired.low, paired.high) == pytest.approx(expected.confidence_interval())
    best = min(result.points, key=lambda point: point.validation["score"].mean)
    rows = [*csv.DictReader((tmp_path / "differences.csv").read_text().splitlines())]
    assert [row["less"] for row in rows] == [best.title] * 2
    assert (tmp_path / "figures" / "differences.svg").exists()
    assert 'id="seeds"' in (tmp_path / "figures" / "rmse-by-model.svg").read_text()
