"""`task.lags`: each node keeps its own last readings for its model."""

import json

import networkx as nx
import numpy as np
import pytest

import aggsim
from aggsim.scenarios.export.node_folder import NodeFolder

GRAPH, SIGNALS = nx.path_graph(3), np.arange(40.0 * 3).reshape(40, 3)
STREAM = {"task.period": "1s", "task.test": 8, "task.lags": 3, "protocol.codec": "float64"}


class Showing(aggsim.Model):
    def build(self, features, outputs):
        assert features == outputs == 3

    async def run(self, fabric, x):
        return x


def shown(changes=None, **more):
    scenario = {"model": {"kind": Showing, "standardize": False}}
    given = {"graph": GRAPH, "signals": SIGNALS, "targets": np.zeros((40, 3, 3))}
    return aggsim.run(scenario, STREAM | (changes or {}), **given, **more)


@pytest.mark.parametrize(
    ("engine", "role"),
    [
        ("agents", "aggregate"),
        ("batch", "aggregate"),
        ("sockets", "aggregate"),
        ("agents", "collect"),
    ],
)
def test_a_node_has_its_last_readings_the_oldest_first_and_repeats_its_first(engine, role):
    run = shown({"role": role}, engine=engine)
    ticks = np.maximum(np.arange(8)[:, None] - [2, 1, 0], 0)
    np.testing.assert_array_equal(run.outputs, SIGNALS[-8:][ticks].swapaxes(1, 2))
    assert run.summary.max_logit_error == 0


def test_a_sink_keeps_the_history_so_that_collecting_sends_one_reading_a_tick():
    scenario = {"model": {"kind": "filter"}, "role": "collect", "training": {"epochs": 0}}
    given = {"graph": GRAPH, "signals": SIGNALS, "targets": SIGNALS}
    one, three = (aggsim.run(scenario, STREAM | {"task.lags": n}, **given) for n in (1, 3))
    assert one.summary.payload_bytes == three.summary.payload_bytes


def test_a_node_that_restarts_has_lost_them():
    run = shown({"network.faults.crashes": [{"node": 1, "at": "2.5s", "restart": "3.5s"}]})
    assert run.outputs[5, 1].tolist() == SIGNALS[-8:][[4, 4, 5], 1].tolist()


def test_a_node_that_enters_has_none_from_before(tmp_path):
    rows = ["time,node,x,y", "0,a,0,0", "60,a,0,0", "0,b,1,0", "60,b,1,0", "27,c,9,0", "60,c,2,0"]
    (tmp_path / "motion.csv").write_text("\n".join(rows))
    scenario = {
        "graph": {"kind": "motion", "path": str(tmp_path / "motion.csv"), "radius": 9},
        "task": {"kind": "field", "train": 20, "valid": 4, "test": 9, "warm_up": 0, "lags": 3},
        "model": {"kind": "filter"},
    }
    assert aggsim.run(scenario, {"training.epochs": 1}).summary.max_logit_error < 1e-6


def test_an_exported_node_keeps_them_and_reads_one_value(tmp_path):
    folder = aggsim.export(shown(), tmp_path / "nodes") / "node-1"
    vector = json.loads((folder / "vectors.json").read_text())["inferences"][1]
    assert vector["reading"] == [SIGNALS[-7, 1]]
    assert vector["output"] == SIGNALS[[-8, -8, -7], 1].tolist()
    assert NodeFolder.read(folder).briefing.program.lags == 3


@pytest.mark.parametrize("kind", ["aggregation", "streaming", "filter", "ridge"])
def test_history_lets_every_kind_forecast_a_wave(kind):
    """Which way a sine is going cannot be told from one reading."""
    waves = np.sin(np.arange(300)[:, None] * 0.9 + [0, 0, 0])
    model = {"stages": [{"q": 1}]} if kind == "aggregation" else {"kind": kind, "q": 1}
    model |= {"history": 0} if kind in ("streaming", "ridge") else {}
    scenario = {
        "task": {"kind": "forecast", "window": 2},
        "model": model,
        "training": {"epochs": 8},
    }
    one, two = (
        aggsim.run(scenario, {"task.lags": n}, graph=GRAPH, signals=waves).summary.score.value
        for n in (1, 2)
    )
    assert one > 0.5 and two < 0.15


def test_it_needs_a_stream_and_a_stored_model_needs_its_own(tmp_path):
    with pytest.raises(aggsim.InputError, match=r"task\.lags: it needs a stream"):
        shown({"task.period": None})
    with pytest.raises(aggsim.InputError, match=r"trained with task\.lags = 3"):
        shown({"task.lags": 2}, model=shown().model)
