"""A saved model on the same labeled nodes, in another order."""

import networkx as nx
import numpy as np
import pytest
from stored_cnn import perceptron

import aggsim

EDGES = ["ca", "ab", "bd", "dc", "de", "ef"]
PAPERS = {"sources": "top-degree", "amplitude": [1, 1]}
UNSHARED = {"stages": [{"q": 3, "shared": False}, {"q": 2, "shared": False}]}


def graph_in(order):
    graph = nx.empty_graph(order)
    graph.add_edges_from(EDGES)
    return graph


@pytest.mark.parametrize(
    ("model", "everywhere", "cnn"),
    [
        ({"kind": "edge-varying"}, True, None),
        ({"kind": "edge-varying", "nodes": "all"}, False, None),
        ({"kind": "streaming"}, False, None),
        (UNSHARED, True, None),
        (UNSHARED, True, perceptron),
        ({"stages": [{"nodes": 3, "q": 3}, {"nodes": 2, "q": 2}]}, False, None),
        ({"stages": [{"nodes": "all", "q": 3}]}, False, None),
    ],
)
def test_each_node_keeps_its_weights_and_its_output(model, everywhere, cnn, tmp_path):
    rng = np.random.default_rng(0)
    signals = dict(zip("abcdef", rng.normal(size=(6, 40)) + rng.normal(size=(6, 1)), strict=True))
    answers = {"targets": signals} if everywhere else {"labels": np.arange(40) % 2}
    given = {"signals": signals, "cnn": cnn} | answers
    scenario = {
        "task": {"kind": "signals", "period": 1},
        "model": model,
        "training": {"epochs": 2, "learning_rate": 0.1},
        "protocol": {"codec": "float64"},
    }
    runs = [aggsim.run(scenario, graph=graph_in("cabfde"), out=tmp_path / "0", **given)]
    for number, order in enumerate(["fbdace", "abcdef", "dbefac"]):  # each from the one before
        folders = {"model": tmp_path / str(number), "out": tmp_path / str(number + 1)}
        runs.append(aggsim.run(scenario, graph=graph_in(order), **folders, **given))
    outputs = [run.outputs[:, np.argsort(run.nodes)] if everywhere else run.outputs for run in runs]
    for run, found in zip(runs, outputs, strict=True):
        np.testing.assert_allclose(found, outputs[0], atol=1e-9)
        assert run.summary.overlap == 0 and "another graph" not in " ".join(run.summary.notes)


def test_detected_communities_stay_with_their_nodes():
    scenario = {
        "task": {"communities": 2, "train": 200, "valid": 20, "test": 20, "steps": [0, 1]} | PAPERS,
        "model": {"stages": [{"nodes": "all", "q": 2}]},
        "training": {"epochs": 20, "learning_rate": 0.02},
    }
    first = aggsim.run(scenario, graph=graph_in("abcdef"))
    again = aggsim.run(scenario, graph=graph_in("fedcba"), model=first.model)
    assert first.summary.accuracy == again.summary.accuracy == 1


def test_other_labels_are_other_nodes():
    signals = np.random.default_rng(0).normal(size=(30, 6))
    scenario = {"task": {"kind": "forecast"}, "model": {"kind": "edge-varying"}}
    first = aggsim.run(scenario, {"training.epochs": 0}, graph=graph_in("abcdef"), signals=signals)
    other = nx.relabel_nodes(graph_in("fedcba"), {"a": "z"})
    with pytest.raises(aggsim.InputError, match="a graph with other nodes"):
        aggsim.run(scenario, {"transfer": True}, graph=other, signals=signals, model=first.model)
