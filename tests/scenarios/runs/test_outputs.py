"""Runs, sweeps and reports with outputs at every node, with numbers, and in streams."""

import csv
import json
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from rigs import TINY
from torch import nn

import aggsim
from aggsim import InputError, Protocol, ProtocolError
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario

EXAMPLES = Path(__file__).parents[3] / "examples"
FIELD = {
    "graph.nodes": 20,
    "task.train": 40,
    "task.valid": 10,
    "task.test": 12,
    "training.epochs": 2,
}
RING = nx.disjoint_union(nx.cycle_graph(6), nx.cycle_graph(4))
X = np.random.default_rng(0).normal(size=(200, 10))
NEIGHBORS = X @ nx.to_numpy_array(RING)
QUICK = {"training": {"epochs": 25, "learning_rate": 0.02, "batch_size": 32, "decay": "cosine"}}
ONE_STAGE = QUICK | {"model": {"stages": [{"q": 2, "pool": 1}]}}


def test_each_node_learns_its_class_from_its_neighbors_in_a_graph_of_pieces():
    labels = np.where(X > 1, None, np.where(NEIGHBORS > 0, "up", "down"))
    run = aggsim.run(ONE_STAGE, graph=RING, signals=X, labels=labels)
    summary, known = run.summary, run.targets >= 0
    assert summary.accuracy == np.mean((run.outputs.argmax(axis=2) == run.targets)[known]) > 0.95
    assert np.sum(summary.confusion) == known.sum() < known.size
    assert (summary.score.value, summary.score.ci95) == (summary.accuracy, summary.accuracy_ci95)
    assert (summary.rounds, summary.readout_hops, summary.messages) == (1, 0, 20)
    assert run.scenario["model"]["stages"][0].items() >= {"nodes": "all", "shared": True}.items()


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e5, 1e-3), (0, 1e-9)])
@pytest.mark.parametrize("streaming", [False, True])
def test_numbers_are_learned_in_any_unit(offset, unit, streaming):
    stream = {"model": {"kind": "streaming", "q": 2, "history": 0}, "task": {"period": 1}}
    targets = offset + unit * np.dstack([NEIGHBORS, -X])
    summary = aggsim.run(
        ONE_STAGE | stream if streaming else ONE_STAGE, graph=RING, signals=X, targets=targets
    ).summary
    assert summary.errors.rmse < 0.1 * unit
    assert (summary.accuracy, summary.score.name, summary.score.higher_is_better) == (
        None,
        "rmse",
        False,
    )


@pytest.mark.parametrize("role", ["aggregate", "collect"])
@pytest.mark.parametrize(
    "model", [{"stages": [{"q": 2, "pool": 1}]}, {"kind": "streaming", "q": 2, "history": 0}]
)
def test_a_number_at_the_sink(role, model):
    scenario = QUICK | {"model": model | {"selection": [7]}, "role": role, "task": {"period": 1}}
    run = aggsim.run(scenario, graph=RING, signals=X, targets=NEIGHBORS[:, 7])
    assert run.summary.errors.rmse < 0.15
    assert run.summary.max_logit_error < 1e-5
    assert run.inferences[0].logits == run.outputs[0].tolist()


def test_the_default_scenario_gives_way_to_labels_at_every_node():
    changes = {"training.epochs": 0, "model.stages.0.q": 2}
    assert aggsim.run(None, changes, graph=RING, signals=X, labels=X > 0).summary.rounds == 5
    with pytest.raises(InputError, match=r'stages.0.nodes is 3, but .* set it to "all"'):
        aggsim.run({"model": {"stages": [{"nodes": 3}]}}, graph=RING, signals=X, labels=X > 0)


def test_a_missed_number_is_scored_as_the_last_output_or_else_the_training_mean():
    crashes = [{"node": 0, "at": 0, "restart": 2}, {"node": 1, "at": 3}]
    scenario = {"training": {"epochs": 1}, "protocol": {"name": "deadline"}}
    scenario |= {
        "task": {"period": 1, "valid": 10, "test": 10},
        "network": {"faults": {"crashes": crashes}},
    }
    run = aggsim.run(scenario, graph=RING, signals=X, targets=NEIGHBORS + 5)
    scored = run.outputs[:, :, 0].copy()
    assert np.isnan(scored).sum() == 2 + 7
    scored[:2, 0], scored[3:, 1] = NEIGHBORS[:180].mean() + 5, scored[2, 1]
    misses = scored - NEIGHBORS[190:] - 5
    errors = run.summary.errors
    assert (errors.rmse, errors.mae) == pytest.approx(
        (np.sqrt(np.mean(misses**2)), np.abs(misses).mean())
    )
    assert run.summary.answered == 0.91
    assert [tick.score for tick in run.inferences] == pytest.approx(
        np.sqrt(np.mean(misses**2, axis=1))
    )


def test_a_missed_class_is_wrong_and_only_wanted_outputs_count():
    labels = np.where(np.arange(10) < 6, X > 0, None)
    crashes = [{"node": 0}, {"node": 9}]
    scenario = QUICK | {
        "model": {"stages": [{"q": 1}]},
        "network": {"faults": {"crashes": crashes}},
    }
    summary = aggsim.run(scenario, graph=RING, signals=X, labels=labels).summary
    assert summary.answered == 5 / 6
    assert 0.8 < summary.accuracy <= 5 / 6 < summary.central_accuracy
    assert np.array(summary.confusion)[:, -1].sum() == summary.inferences


@pytest.mark.parametrize("engine", ["agents", "auto"])
def test_a_period_changes_no_decision_on_a_perfect_network(engine):
    alone, ticks = (
        aggsim.run(None, TINY | more, engine=engine) for more in ({}, {"task.period": 1})
    )
    np.testing.assert_allclose(alone.outputs, ticks.outputs, atol=1e-12)
    assert (alone.summary.messages, alone.summary.latency_s) == (
        ticks.summary.messages,
        ticks.summary.latency_s,
    )


def test_the_warm_up_is_run_but_not_counted(tmp_path):
    run = aggsim.run(
        "field", FIELD | {"network.medium": "radio", "protocol.sleep": False}, out=tmp_path
    )
    details = json.loads((tmp_path / "details.json").read_text())
    assert len(run.inferences) == len(run.outputs) == 12
    assert sum(details["frames"]) == pytest.approx(run.summary.frames)
    assert run.summary.energy_j.total == pytest.approx(20 * 3.0 * 18.8e-3, rel=1e-3)


def local(features, q, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(features * q, 4), nn.Tanh(), nn.Linear(4, outputs))


@pytest.mark.parametrize("cnn", [None, local])
@pytest.mark.parametrize("kind", ["streaming", "aggregation"])
def test_a_saved_model_gives_the_same_outputs(tmp_path, kind, cnn):
    changes = FIELD | {"model.kind": kind, "protocol.codec": "int6", "network.loss": 0.2}
    changes |= {"training.through_network": True}
    first = aggsim.run("field", changes, cnn=cnn, out=tmp_path)
    for scenario, more in (tmp_path / "scenario.toml", {}), ("field", changes):
        if scenario != "field" or kind == "streaming":
            again = aggsim.run(scenario, more, cnn=cnn, model=tmp_path)
            assert again.summary == first.summary
    saved = np.load(tmp_path / "outputs.npz")
    np.testing.assert_array_equal(saved["outputs"], first.outputs)
    assert saved["nodes"].tolist() == first.summary.selected


def test_a_model_for_another_horizon_is_refused(tmp_path):
    scenario = {"task": {"kind": "forecast"}, "training": {"epochs": 0}}
    aggsim.run(scenario, graph=RING, signals=X, out=tmp_path)
    with pytest.raises(InputError, match="trained for other targets"):
        aggsim.run(scenario, {"task.horizon": 2}, graph=RING, signals=X, model=tmp_path)


def test_training_through_the_network_helps_a_stream():
    lossy = FIELD | {
        "network.loss": 0.5,
        "protocol.fill": "zero",
        "task.train": 300,
        "training.epochs": 15,
    }
    plain, rehearsed = (
        aggsim.run("field", lossy | {"training.through_network": on}, engine="batch").summary
        for on in (False, [0.5, 0.5])
    )
    assert rehearsed.errors.rmse < 0.8 * plain.errors.rmse


@pytest.mark.parametrize(
    ("scenario", "given", "message"),
    [
        ({"model": {"kind": "streaming"}}, {"targets": X}, "needs a stream; set task.period"),
        (
            {"model": {"kind": "streaming"}, "task": {"period": 1, "split": "random"}},
            {"targets": X},
            "in order",
        ),
        ({"task": {"period": "1e6s"}}, {"targets": X, "signals": None}, "go together"),
        ({}, {"targets": X, "labels": X > 0}, "not both"),
        ({}, {}, 'unless task.kind is "forecast"'),
        (
            {
                "model": {"kind": "streaming", "q": 4096, "history": 4096, "hidden": [4096]},
                "task": {"period": 1},
            },
            {"targets": X},
            "would take at least",
        ),
    ],
)
def test_refusals(scenario, given, message):
    with pytest.raises(InputError, match=message):
        aggsim.run(scenario, graph=RING, **{"signals": X} | given)


def test_a_trace_shows_the_ticks_up_to_an_error(tmp_path):
    class Tired(Protocol):
        async def exchange(self, round, value):
            assert round < 7
            self.node.broadcast(round, value)
            return await self.node.gather(round)

    with pytest.raises(ProtocolError, match="at 7 s"):
        aggsim.run("field", FIELD, protocol=Tired, trace=tmp_path / "t.json")
    names = {
        event["name"] for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    }
    assert {name for name in names if name.startswith(("round", "error"))} == {
        "round 5",
        "round 6",
        "error",
    }


def test_a_protocol_sees_what_the_codec_makes_of_its_value():
    class Listening(Protocol):
        async def exchange(self, round, value):
            steady = np.full_like(value, 0.123)
            sent.append(self.node.as_received(steady))
            self.node.broadcast(round, steady)
            heard.extend((await self.node.gather(round)).values())
            return {}

    sent, heard = [], []
    aggsim.run("field", FIELD | {"protocol.codec": "int3"}, protocol=Listening)
    assert len(np.unique([*sent, *heard])) == 1
    assert abs(heard[0][0] - 0.123) > 0.05


def test_the_report_of_a_forecast(tmp_path):
    scenario = {"task": {"kind": "forecast", "horizon": 2}, "model": {"kind": "streaming"}}
    run = aggsim.run(scenario, {"training.epochs": 1}, graph=RING, signals=X, out=tmp_path)
    page = aggsim.report(tmp_path).read_text()
    assert all(
        title in page for title in ("Error per node", "RMSE over time", "Forecast against truth")
    )
    details = json.loads((tmp_path / "details.json").read_text())
    by_node = np.sqrt(np.mean((run.outputs - run.targets) ** 2, axis=(0, 2)))
    assert details["node_scores"] == pytest.approx(by_node)
    worst = details["series"][-1]
    assert (worst["node"], worst["targets"]) == (
        by_node.argmax(),
        X[172:, by_node.argmax()].tolist(),
    )


def test_a_sweep_goes_by_the_lower_error(tmp_path):
    changes = FIELD | {"task.train": 200, "training.epochs": 10}
    result = aggsim.sweep("field", {"model.q": [1, 2]}, overrides=changes, out=tmp_path, workers=1)
    (alone, together), (silent, collect, *_) = result.points, result.baselines
    assert silent.figures["score"] == alone.figures["score"]
    assert collect.figures["readout_hops"].mean % 2 == 0
    between = (alone.validation["score"].mean + together.validation["score"].mean) / 2
    assert (result.cheapest(target=between), result.cheapest(target=9.0)) == (together, alone)
    assert result.cheapest(target=0.0) is None
    row = next(csv.DictReader((tmp_path / "results.csv").open()))
    assert float(row["rmse_ci95.low"]) < float(row["errors.rmse"]) == float(row["score"])
    assert "RMSE against bytes" in (tmp_path / "report.html").read_text()


def test_the_comparison_of_protocols_is_on_the_traffic_scenario():
    tables = (
        load(source).table | {"protocol": {}}
        for source in ("traffic", EXAMPLES / "traffic_protocols.toml")
    )
    assert Scenario.of(next(tables)) == Scenario.of(next(tables))
