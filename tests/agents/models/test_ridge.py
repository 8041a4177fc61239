"""The central estimator, against arithmetic and against the GNNs that it is to rival."""

import networkx as nx
import numpy as np
import pytest

import aggsim
from aggsim.agents.training.ridge import _PENALTIES, _ridge

RIDGE = {"model": {"kind": "ridge"}}
FIELD = {"graph.nodes": 40, "task.train": 200, "task.valid": 40, "task.test": 20}


@pytest.mark.parametrize("inputs", [3, 30])
def test_a_ridge_solves_the_normal_equations_in_either_form(inputs):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, inputs)) + 5, rng.normal(size=(12, 2))
    centered = x - x.mean(axis=0)
    for penalty, weights, bias in zip(_PENALTIES, *_ridge(x, y), strict=True):
        gram = centered.T @ centered + penalty * np.sum(centered**2) / inputs * np.eye(inputs)
        np.testing.assert_allclose(weights, np.linalg.solve(gram, centered.T @ y), atol=1e-7)
        np.testing.assert_allclose((x @ weights + bias).mean(axis=0), y.mean(axis=0))


def test_it_finds_each_nodes_own_linear_rule_from_three_hops_away():
    rng = np.random.default_rng(0)
    x, gains = rng.normal(size=(400, 12)), rng.normal(size=12)
    targets = (gains * np.roll(x, 3, axis=1) + np.arange(12))[..., None]
    summary = aggsim.run(RIDGE, graph=nx.cycle_graph(12), signals=x, targets=targets).summary
    assert summary.rounds == 0 and summary.score.value < 0.1 * np.std(gains)


def test_it_forecasts_a_wave_from_earlier_ticks():
    x = np.sin(np.arange(300)[:, None] * 0.7 + np.arange(6))
    scenario = RIDGE | {"task": {"kind": "forecast", "period": 30, "window": 4}}
    summary = aggsim.run(scenario, graph=nx.path_graph(6), signals=x).summary
    assert summary.score.value < 0.01 and summary.max_logit_error < 1e-5


def test_a_sink_tells_classes_from_its_farthest_node():
    x = np.random.default_rng(0).normal(size=(600, 15))
    scenario = {"model": {"kind": "ridge", "sink": 0}}
    run = aggsim.run(scenario, graph=nx.path_graph(15), signals=x, labels=(x[:, 14] > 0) * 1)
    assert run.summary.accuracy > 0.9 and run.summary.readout_hops == 14


def test_it_beats_one_exchange_on_a_field_and_is_saved_whole(tmp_path):
    local = aggsim.run("field", FIELD).summary.score.value
    central = aggsim.run("field", FIELD | RIDGE, out=tmp_path)
    assert central.summary.score.value < 0.95 * local
    assert aggsim.run(tmp_path / "scenario.toml", model=tmp_path).summary == central.summary
    assert aggsim.report(tmp_path).exists()


def test_test_samples_play_no_part_in_it():
    one, other = (aggsim.run("field", FIELD | RIDGE | {"task.test": n}).model for n in (2, 9))
    for name, tensor in one.module.state_dict().items():
        assert tensor.equal(other.module.state_dict()[name]), name


def test_its_weights_follow_nodes_that_come_in_another_order():
    rng = np.random.default_rng(0)
    x, graph, order = rng.normal(size=(200, 8)), nx.path_graph(8), rng.permutation(8)
    targets = (np.arange(8) * np.roll(x, 1, axis=1))[..., None]
    first = aggsim.run(RIDGE, graph=graph, signals=x, targets=targets)
    shuffled = nx.Graph()
    shuffled.add_nodes_from(order.tolist())
    shuffled.add_edges_from(graph.edges)
    given = {"graph": shuffled, "signals": x[:, order], "targets": targets[:, order]}
    again = aggsim.run(RIDGE, model=first.model, **given)
    np.testing.assert_allclose(again.outputs, first.outputs[:, order], atol=1e-5)


def test_it_is_a_default_baseline_at_the_same_sink(tmp_path):
    changes = FIELD | {"model.sink": 3, "training.epochs": 1, "task.test": 3}
    sweep = aggsim.sweep("field", overrides=changes, seeds=1, out=tmp_path, workers=1)
    by_name = {point.baseline: point.figures for point in sweep.baselines}
    ridge, merged = by_name["central ridge"], by_name["merged collect"]
    assert ridge["bytes"].mean == merged["bytes"].mean
    assert ridge["score"].mean < merged["score"].mean


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"role": "aggregate"}, "needs all readings"),
        ({"training.through_network": True}, "no effect"),
        ({"graph.nodes": 2000, "task.train": 20_000}, "takes up to"),
    ],
)
def test_what_it_cannot_do_is_refused(changes, message):
    with pytest.raises(aggsim.InputError, match=message):
        aggsim.run("field", RIDGE | changes)


def test_a_constant_feature_changes_nothing():
    x = np.random.default_rng(0).normal(size=(300, 7, 1))
    given = {"graph": nx.cycle_graph(7), "targets": np.roll(x, 1, axis=1)}
    signals = np.dstack([x, np.full(x.shape, 3.3)])
    assert aggsim.run(RIDGE, signals=signals, **given).summary.score.value < 0.01


def test_an_output_learns_from_rows_in_which_another_is_missing():
    x = np.random.default_rng(0).normal(size=(300, 7))
    targets = np.dstack([np.roll(x, 1, axis=1), 2 * x])
    targets[::2, :, 0] = targets[1::2, :, 1] = np.nan
    run = aggsim.run(RIDGE, graph=nx.cycle_graph(7), signals=x, targets=targets)
    assert run.summary.score.value < 0.01


def test_it_has_no_weight_for_a_reading_that_cannot_reach_the_sink():
    """Node 3 has a better copy of what node 1 reads, but it only listens."""
    rng = np.random.default_rng(0)
    truth, x = rng.normal(size=600), rng.normal(size=(600, 4))
    x[:, 1], x[:, 3] = truth + 0.3 * x[:, 1], truth
    graph = nx.DiGraph([(0, 1), (1, 0), (2, 1), (0, 3)])
    scenario = {"model": {"kind": "ridge", "sink": 0, "shift": "adjacency"}}
    summary = aggsim.run(scenario, graph=graph, signals=x, targets=truth).summary
    assert summary.score.value == pytest.approx(summary.central_score.value, rel=1e-5)
    assert summary.score.value == pytest.approx(0.3 / np.hypot(1, 0.3), rel=0.2)
