import networkx as nx
import numpy as np
import pytest

import aggsim
from aggsim import InputError
from aggsim.scenarios.graphs.settings import PythonGraph
from aggsim.scenarios.tasks.forecast import ForecastTask, persistence

GRAPH = PythonGraph().adopt(nx.path_graph("ab"))
# Node a reads the number of the row, and b 100 more.
VALUES = np.arange(40.0)[:, None] + [0, 100]
PARTS = {"valid": 10, "test": 10}


def adopt(signals=VALUES, **keys):
    return ForecastTask(**PARTS | keys).adopt(GRAPH, 0, signals)


def from_text(tmp_path, lines, graph=GRAPH, **keys):
    (tmp_path / "x.csv").write_text("\n".join(lines))
    return ForecastTask(path=str(tmp_path / "x.csv"), **PARTS | keys).build(graph, 0)


def dated(minutes, name="time"):
    rows = [f"2024-03-01 {m // 60:02}:{m % 60:02},{m / 5},{m / 5 + 100}" for m in minutes]
    return [f"{name},a,b", *rows]


def test_no_window_and_no_target_reaches_into_another_part():
    task = adopt(horizon=3, window=4)
    for part, first, last in (task.train, 0, 19), (task.valid, 20, 29), (task.test, 30, 39):
        readings = part.signals(np.arange(len(part)))[:, 0, 0]
        assert (readings.tolist(), part.warm_up) == ([*range(first, last - 2)], 3)
        assert np.isnan(part.labels[:3]).all()
        np.testing.assert_array_equal(part.labels[3:, 0], readings[3:, None] + [1, 2, 3])


def test_outputs_go_by_step_and_then_by_feature():
    test = adopt(np.dstack([VALUES, -VALUES]), horizon=2).test
    assert test.labels[0, 0].tolist() == [31, -31, 32, -32]
    assert persistence(test)[0, 0].tolist() == [30, -30, 30, -30]


@pytest.mark.parametrize(("rule", "filled"), [("hold", 31), ("mean", 9.5), ("zero", 0)])
def test_a_missing_reading_is_filled_as_an_input_and_masked_as_a_target(rule, filled):
    values = VALUES.copy()
    values[32:34, 0] = -1
    test = adopt(values, missing=rule, missing_value=-1.0).test
    assert test.signals(np.arange(1, 5))[:, 0, 0].tolist() == [31, filled, filled, 34]
    np.testing.assert_array_equal(test.labels[:4, 0, 0], [31, np.nan, np.nan, 34])


@pytest.mark.parametrize("name", ["time", "Timestamp", ""])
def test_dates_order_the_rows_and_give_the_period(tmp_path, name):
    task = from_text(tmp_path, dated(range(195, -5, -5), name))
    np.testing.assert_array_equal(task.test.labels, adopt().test.labels)
    assert task.period_s == 300


@pytest.mark.parametrize("header", [[], ["773869,767541"], ["x,y"]])
def test_a_first_row_of_readings_is_no_header(tmp_path, header):
    unlabeled = PythonGraph().adopt(np.ones((2, 2)))
    task = from_text(tmp_path, [*header, *(f"{a},{b}" for a, b in VALUES)], unlabeled)
    np.testing.assert_array_equal(task.train.labels, adopt().train.labels)


@pytest.mark.parametrize(
    ("minutes", "keys", "message"),
    [
        (
            [*range(0, 100, 5), *range(105, 200, 5)],
            {},
            "line 21 .a gap in time follows it.*the reading is missing",
        ),
        ([*range(0, 100, 5), *range(96, 200, 5)], {}, "line 22: it differs from line 21"),
        (range(0, 200, 5), {"horizon": 10}, "task.horizon: .* need 11 rows, but task.valid has 10"),
        (range(0, 200, 5), {"horizon": 10**15}, "task.horizon"),
        (range(0, 200, 5), {"window": 8, "horizon": 3}, "need 11 rows"),
        (range(0, 200, 5), {"drop_last": 50}, "0 samples cannot be split"),
    ],
)
def test_refusals(tmp_path, minutes, keys, message):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, dated(minutes), **keys)


def test_traffic_has_the_windows_of_t_gcn(real_data, tmp_path, monkeypatch):
    (tmp_path / "deployments").symlink_to(real_data / "deployments")
    monkeypatch.setenv("AGGSIM_CACHE", str(tmp_path))
    run = aggsim.run("traffic", {"training.epochs": 1}, engine="auto")
    summary, errors = run.summary, run.summary.errors
    assert (errors.persistence_rmse, errors.persistence_mae) == pytest.approx(
        (5.543, 3.156), abs=5e-4
    )
    assert (summary.inferences, summary.messages, summary.answered) == (389, 2626, 1)
    speeds = np.loadtxt(real_data / "deployments" / "los_speed.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(run.targets[[0, -1]], [speeds[1624:1627].T, speeds[2012:2015].T])
    assert errors.rmse == pytest.approx(np.sqrt(np.mean((run.outputs - run.targets) ** 2)))
    assert errors.rmse < 5.126  # T-GCN's


@pytest.mark.parametrize("missing", ["hold", "mean", "zero"])
def test_persistence_repeats_the_last_reading_and_never_the_filler(missing):
    """The readings rise by 1 a tick. The test rows begin at 34, and 33 to 35 are missing."""
    signals = np.tile(100 + np.arange(40.0), (2, 1)).T
    signals[33:36] = np.nan
    task = {"kind": "forecast", "missing": missing, "valid": 6, "test": 6}
    scenario = {"task": task, "model": {"kind": "streaming"}, "training": {"epochs": 0}}
    errors = aggsim.run(scenario, graph=nx.path_graph(2), signals=signals).summary.errors
    assert errors.persistence_mae == pytest.approx((4 + 1 + 1 + 1) / 4)


def test_a_horizon_whose_targets_cannot_fit_is_refused():
    scenario = {"task": {"kind": "forecast", "horizon": 140_000}, "model": {"kind": "streaming"}}
    with pytest.raises(aggsim.InputError, match=r"task\.horizon: the targets would take"):
        aggsim.run(scenario, graph=nx.cycle_graph(10), signals=np.ones((10**6, 10)))
