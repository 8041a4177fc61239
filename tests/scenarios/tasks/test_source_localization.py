import networkx as nx
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import aggsim
from aggsim import InputError
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.graphs.communities import detect_communities, groupings
from aggsim.scenarios.graphs.generators import BlockModel, Geometric, Line
from aggsim.scenarios.graphs.settings import FileGraph, PythonGraph
from aggsim.scenarios.runs.problem import Problem
from aggsim.scenarios.tasks.source_localization import SourceLocalization

SBM = BlockModel().build(0)
PAPERS = {"sources": "top-degree", "steps": [0, 24], "amplitude": [1, 1]}


def everything(samples):
    return samples.signals(np.arange(len(samples)))[:, :, 0]


def test_the_papers_task_has_125_signals_each_a_power_of_the_scaled_adjacency():
    task = Scenario.of(load("sbm-multinode").table).task.build(SBM, 0)
    dense = SBM.adjacency.toarray()
    scaled = dense / np.linalg.eigvalsh(dense).max()
    sources = [20 * c + dense[20 * c : 20 * c + 20].sum(axis=1).argmax() for c in range(5)]
    table = np.array([np.linalg.matrix_power(scaled, t)[:, sources].T for t in range(25)])
    for signal, label in zip(everything(task.test), task.test.labels, strict=True):
        assert np.abs(table[:, label] - signal).max(axis=1).min() < 1e-12
    assert len(np.unique(everything(task.train), axis=0)) == 125
    assert Problem(SBM, task).overlap == 1


def test_a_signal_diffuses_along_the_direction_of_the_edges():
    graph = PythonGraph().adopt(nx.cycle_graph(4, nx.DiGraph))
    start, after = (
        everything(
            SourceLocalization(communities=2, **PAPERS | {"steps": [t, t]}).build(graph, 0).test
        )
        for t in (0, 1)
    )
    np.testing.assert_array_equal(after, np.roll(start, 1, axis=1))


def test_leaving_out_the_nodes_that_are_never_reached_changes_no_bit(monkeypatch):
    changes = {"graph": {"kind": "geometric", "nodes": 900}, "training.epochs": 1}
    changes |= {"task": {"train": 60, "valid": 9, "test": 3, "steps": [0, 2], "amplitude": [-1, 2]}}
    changes |= {"task.sources": "top-degree"}
    changes |= {"model.stages": [{"nodes": 4, "q": 4}, {"nodes": 2, "q": 3}]}
    monkeypatch.setattr("aggsim.agents.samples.CHUNK_VALUES", 7 * 900)
    near = aggsim.run(overrides=changes, engine="batch")
    assert len(near._samples("train").support.nodes) < 300
    for module in ("scenarios.tasks.source_localization", "agents.training.calibration"):
        monkeypatch.setattr(f"aggsim.{module}.few_within", lambda *_: None)
    whole = aggsim.run(overrides=changes, engine="batch")
    assert near.model.dump() == whole.model.dump()
    assert near.samples()[0].tobytes() == whole.samples()[0].tobytes()
    assert near.summary == whole.summary


def test_held_out_sources_occur_in_one_split_only():
    task = SourceLocalization(sources="held-out", steps=[0, 0], test=1000).build(SBM, 0)
    sources = [everything(part).argmax(axis=1) for part in (task.train, task.valid, task.test)]
    assert [len(set(part)) for part in sources] == [60, 20, 20]
    assert len(set(np.concatenate(sources))) == 100
    np.testing.assert_array_equal(sources[2] // 20, task.test.labels)
    assert Problem(SBM, task).overlap == 0


def test_the_overlap_counts_test_samples_seen_in_training():
    task = SourceLocalization(sources="any", steps=[0, 0], amplitude=[1, 1], train=50).build(SBM, 0)
    seen = np.isin(everything(task.test).argmax(axis=1), everything(task.train).argmax(axis=1))
    assert 0 < Problem(SBM, task).overlap == seen.mean() < 1


def test_amplitude_and_noise_have_their_sizes_and_a_sample_is_always_the_same():
    loud = everything(
        SourceLocalization(steps=[0, 0], amplitude=[2.0, 4.0]).build(SBM, 0).valid
    ).sum(axis=1)
    assert np.quantile(loud, [0, 0.5, 1]) == pytest.approx([2, 3, 4], abs=0.06)
    clean, noisy = (SourceLocalization(noise=noise).build(SBM, 0).test for noise in (0.0, 0.1))
    assert (everything(noisy) - everything(clean)).std() == pytest.approx(0.1, rel=0.02)
    np.testing.assert_array_equal(
        noisy.signals(np.array([7, 3]))[:, :, 0], everything(noisy)[[7, 3]]
    )


def test_asking_for_other_communities_than_were_planted_is_refused():
    with pytest.raises(InputError, match="has 5 planted"):
        SourceLocalization(communities=3).build(SBM, 0)


@pytest.mark.parametrize("nodes", [90, 1500])
def test_detection_finds_planted_communities(nodes):
    graph = BlockModel(nodes=nodes, communities=3, p_in=20 / nodes, p_out=1 / nodes).build(0)
    assert np.mean(detect_communities(graph.adjacency, 3) == graph.communities) > 0.9


def test_detected_communities_of_a_large_geometric_graph_are_contiguous():
    adjacency = Geometric(nodes=3000).build(0).adjacency
    found = detect_communities(adjacency, 4)
    for members in (np.flatnonzero(found == community) for community in range(4)):
        pieces = connected_components(adjacency[members][:, members])[1]
        assert np.bincount(pieces).max() > 0.98 * len(members) > 200


def test_detection_on_the_facebook_graph_cuts_no_worse_than_its_two_ego_networks(real_data):
    graph = FileGraph(path=str(real_data / "facebook" / "facebook-234.edges")).build(0)
    network = nx.from_scipy_sparse_array(graph.adjacency)
    found = np.flatnonzero(detect_communities(graph.adjacency, 2)).tolist()
    assert nx.normalized_cut_size(network, found) <= nx.normalized_cut_size(network, range(206))


def test_a_node_halfway_between_two_communities_may_belong_to_either():
    found = {tuple(grouping) for grouping in groupings(Line(nodes=5).build(0).adjacency, 2)}
    assert found == {(0, 0, 0, 1, 1), (0, 0, 1, 1, 1)}


def test_a_saved_model_keeps_its_communities_where_others_are_detected(tmp_path, monkeypatch):
    small = {"graph.kind": "ring", "graph.nodes": 8, "task.communities": 2, "training.epochs": 1}
    small |= {"task.train": 20, "task.valid": 5, "task.test": 9, "model.stages.0.q": 3}
    first = aggsim.run("sbm-single", small, out=tmp_path)
    # As another processor might: the same two halves of the ring, turned by one node.
    monkeypatch.setattr(
        "aggsim.scenarios.tasks.source_localization.detect_communities",
        lambda *given: np.roll(detect_communities(*given), 1),
    )
    again = aggsim.run(tmp_path / "scenario.toml", model=tmp_path)
    assert again.inferences == first.inferences


def test_the_default_task_does_not_leak():
    assert Problem(SBM, SourceLocalization().build(SBM, 0)).overlap == 0
