"""Logs as loggers write them: their times, their gaps, their headers and their outages."""

from datetime import datetime, timedelta
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aggsim
from aggsim import InputError
from aggsim.scenarios.files.grid import gathered
from aggsim.scenarios.graphs.describe import load_graph
from aggsim.scenarios.tasks.forecast import ForecastTask
from aggsim.scenarios.tasks.signals.settings import SignalsTask

CASES = Path(__file__).parents[2] / "data" / "cases" / "logs"
GRAPH = load_graph(CASES / "abc.csv")[1]
TIMES = pd.date_range("2025-04-13 18:00", periods=48, freq="h", name="time")
WIDE = pd.DataFrame(np.random.default_rng(0).normal(20, 1, (48, 3)).round(2), TIMES, list("abc"))


def long_form(wide):
    return wide.melt(var_name="node", ignore_index=False).reset_index()


def ticks(task):
    """All readings as [ticks, nodes, features], with NaN for those that are missing."""
    parts = task.train, task.valid, task.test
    return np.concatenate([[p.signals(np.array([0]))[0], *p.labels] for p in parts])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "log.csv"

    def save_and_read(table, graph=GRAPH, kind=ForecastTask, **keys):
        is_text = isinstance(table, str)
        path.write_text(table if is_text else table.to_csv(index=table.index.name is not None))
        return kind(path=str(path), **keys).build(graph, 0)

    return save_and_read


def run(name, graph="abc.csv", **keys):
    changes = {f"task.{key}": value for key, value in keys.items()}
    paths = {"task.path": CASES / name, "graph.path": CASES / graph}
    return aggsim.run(CASES / "forecast.toml", paths | changes)


@pytest.mark.parametrize(
    ("name", "keys", "shape", "period_s", "filled"),
    [
        ("empty-rows.csv", {}, (30, 3, 1), 1, 12),
        ("counts-no-header.csv", {"graph": "bare-matrix.csv", "header": False}, (30, 5, 1), 1, 0),
        ("motes-no-header.txt", {"graph": "motes.csv", "node": 4, "time": 3}, (30, 3, 2), 1, 0),
        (
            "motes-no-header.txt",
            {"graph": "motes.csv", "node": 4, "ignore": [3]},
            (30, 3, 2),
            30,
            0,
        ),
        ("clock-forward.csv", {}, (61, 3, 1), 3600, 3),
        ("clock-forward.csv", {"timezone": "Europe/Berlin"}, (60, 3, 1), 3600, 0),
        ("clock-back.csv", {"timezone": "Europe/Berlin"}, (60, 3, 1), 3600, 0),
        ("clock-back.csv", {"repeats": "mean"}, (59, 3, 1), 3600, 0),
        ("row-twice.csv", {"node": "node"}, (30, 3, 1), 60, 0),
        ("date-and-time.csv", {}, (40, 3, 1), 3600, 0),
        ("compact-stamps.csv", {}, (40, 3, 1), 3600, 0),
        ("hour-24.csv", {}, (40, 3, 1), 3600, 0),
        ("data-key.npz", {"graph": "bare-matrix.csv"}, (30, 5, 3), 1, 0),
    ],
)
def test_a_file_gives_each_tick_once(name, keys, shape, period_s, filled):
    result = run(name, **keys)
    parts = [result.samples(part)[0] for part in ("train", "valid", "test")]
    # A part's last row is only a target.
    assert (sum(map(len, parts)) + 3, *parts[0].shape[1:]) == shape
    assert result.summary.period_s == pytest.approx(period_s, rel=0.01)
    notes = [note.split()[1] for note in result.summary.notes if note.startswith("Filled")]
    assert notes == [str(filled)] * bool(filled)


@pytest.mark.parametrize(
    ("name", "keys", "advice", "answer", "rmse"),
    [
        ("zeros-for-missing.csv", {}, r"task.missing_value = \[0\]", {"missing_value": [0]}, 0.485),
        (
            "row-id.dyna",
            {"node": "entity_id"},
            '"dyna_id" to task.ignore',
            {"ignore": ["dyna_id"]},
            0.584,
        ),
    ],
)
def test_a_likely_misreading_is_a_question_whose_advice_settles_it(
    name, keys, advice, answer, rmse
):
    with pytest.raises(InputError, match=advice):
        run(name, **keys)
    assert round(run(name, **keys | answer).summary.errors.persistence_rmse, 3) == rmse
    assert "in doubt" in " ".join(run(name, **keys, ask=False).summary.notes)


def test_a_scenario_of_format_1_gets_a_note_in_place_of_a_question():
    changes = {"format": 1, "task.path": CASES / "zeros-for-missing.csv"}
    summary = aggsim.run(CASES / "forecast.toml", changes).summary
    assert round(summary.errors.persistence_rmse, 2) == 28.66
    assert "task.missing_value" in " ".join(summary.notes)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("counts-no-header.csv", {"graph": "bare-matrix.csv"}, "line 1.*task.header = false"),
        ("clock-back.csv", {}, "line 29: it differs from line 28.*clocks went back.*task.timezone"),
        ("clock-forward.csv", {"missing": "refuse"}, "line 27.*gap.*task.timezone.*task.missing"),
        ("clock-forward.csv", {"timezone": "Europe/London"}, "line 27.*does not exist"),
        ("hour-24.csv", {"timezone": "Mars/Olympus"}, "no zone 'Mars/Olympus'"),
        ("hour-24.csv", {"time_unit": "ms"}, "task.time_unit: it needs numbers"),
        ("empty-rows.csv", {"timezone": "UTC"}, "task.timezone: it has no effect"),
        ("empty-rows.csv", {"step": "1s"}, "task.step: it has no effect"),
        ("motes-no-header.txt", {"graph": "motes.csv"}, "set task.node = 4"),
    ],
)
def test_refusals_name_the_key(name, keys, message):
    with pytest.raises(InputError, match=message):
        run(name, **keys)


DAY_NUMBERS = (TIMES - datetime(1899, 12, 30)) / timedelta(days=1)
HOUR_BEFORE = TIMES - timedelta(hours=1)


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ({"time": DAY_NUMBERS.round(5)}, {}),
        ({"Date": DAY_NUMBERS}, {}),
        ({"when": DAY_NUMBERS}, {"time": "when", "time_unit": "spreadsheet"}),
        ({"time": TIMES.strftime("%Y%m%d%H")}, {}),
        ({"timestamp": TIMES.strftime("%Y%m%d%H%M")}, {}),
        ({"Uhrzeit": TIMES.strftime("%H.%M.%S"), "Datum": TIMES.strftime("%d.%m.%Y")}, {}),
        ({"date": TIMES.strftime("%Y%m%d"), "time": TIMES.strftime("%I:%M %p")}, {}),
        ({"date": HOUR_BEFORE.date, "hour": HOUR_BEFORE.hour + 1}, {}),
        ({"year": TIMES.year, "month": TIMES.month, "day": TIMES.day, "hour": TIMES.hour}, {}),
        ({"Y": TIMES.year, "M": TIMES.month, "D": TIMES.day, "H": TIMES.hour}, {"time": [*"YMDH"]}),
        ({"time": (TIMES + timedelta(minutes=30)).strftime("%Y-%m-%d_%H-%M-%S")}, {}),
        ({"time (min)": np.arange(48) * 60}, {}),
        ({"timestampMs": np.arange(48) * 3_600_000}, {}),
        ({"frame": np.arange(48) * 2}, {"time": "frame", "time_unit": "30min"}),
    ],
)
def test_any_way_to_write_the_time_gives_the_same_ticks(read, columns, keys, is_long):
    table = pd.concat([pd.DataFrame(columns), WIDE.reset_index(drop=True)], axis=1).drop([9, 10])
    if is_long:
        table, keys = table.melt([*columns], var_name="node"), keys | {"node": "node"}
    task = read(table.sample(frac=1, random_state=0), missing="zero", **keys)
    expected = WIDE.drop(TIMES[[9, 10]]).reindex(TIMES)
    np.testing.assert_array_equal(ticks(task)[..., 0], expected)
    assert task.period_s == 3600


def test_seconds_of_the_day_are_no_day_numbers(read):
    task = read(WIDE.set_axis(pd.Index(45_000 + np.arange(48) / 25, name="time")))
    assert task.period_s == 1 and task.dates_s is None


@given(st.data(), st.sampled_from(["1s", "5min", "1h", "1D", "MS"]), st.booleans())
def test_gaps_repeats_and_order_give_what_pandas_gives(read, data, step, is_long):
    wide = WIDE.set_axis(pd.date_range("2025-01-01", periods=48, freq=step, name="time"))
    table = long_form(wide) if is_long else wide.reset_index()
    inner = table.index[table.time.between(wide.index[1], wide.index[-16])]
    table = table.drop(data.draw(st.lists(st.sampled_from([*inner]), max_size=10, unique=True)))
    clean = table.pivot(index="time", columns="node") if is_long else table.set_index("time")
    rows = [*table.index, *data.draw(st.lists(st.sampled_from([*table.index]), max_size=5))]
    keys = {"node": "node"} if is_long else {}
    task = read(table.loc[data.draw(st.permutations(rows))], missing="hold", **keys)
    held = clean.reindex(wide.index).ffill().to_numpy()
    inputs = task.train.signals(np.arange(len(task.train)))[..., 0]
    np.testing.assert_array_equal(inputs, held[: len(inputs)])
    np.testing.assert_array_equal(task.train.labels[..., 0], clean.reindex(wide.index)[1:34])


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize("step", ["15min", "1h"])
@pytest.mark.parametrize("start", ["2025-03-09 05:00", "2025-11-02 03:00"])
def test_a_zone_settles_both_clock_changes(read, start, step, is_long, newest_first):
    true = pd.date_range(start, periods=48, freq=step, tz="UTC", name="time")
    wide = WIDE.set_axis(true.tz_convert("America/New_York").tz_localize(None))
    table, keys = (long_form(wide), {"node": "node"}) if is_long else (wide, {})
    task = read(table[::-1] if newest_first else table, timezone="America/New_York", **keys)
    np.testing.assert_array_equal(ticks(task)[..., 0], WIDE)
    assert task.dates_s.tolist() == [moment.timestamp() for moment in true]


def test_nodes_with_clocks_of_their_own_need_a_step(read):
    table = long_form(WIDE)
    table["time"] += pd.to_timedelta(table.node.map({"a": 0, "b": 20, "c": -20}), "min")
    with pytest.raises(InputError, match=r"set task\.step = 3600"):
        read(table, node="node")
    task = read(table[table.time >= TIMES[0]], node="node", step="1h", missing="mean")
    np.testing.assert_array_equal(ticks(task)[1:, :, 0], WIDE[1:])


@pytest.mark.parametrize("rule", ["mean", "first", "last"])
def test_a_longer_step_resamples_as_pandas_does(read, rule):
    wide = WIDE.mask(np.random.default_rng(1).random(WIDE.shape) < 0.1)
    expected = wide.groupby((np.arange(48) + 1) // 3).agg(rule)
    np.testing.assert_allclose(
        ticks(read(wide, step="3h", repeats=rule, missing="zero"))[1:, :, 0], expected[1:]
    )


def test_rows_that_do_not_contradict_each_other_are_merged():
    values, slots = np.array([[1, np.nan], [5, 6], [np.nan, 2], [1, 2]]), np.array([2, 0, 2, 2])
    merged, rows = gathered(values, slots, 3, "refuse", str)
    np.testing.assert_array_equal(merged, [[5, 6], [np.nan, np.nan], [1, 2]])
    assert rows.tolist() == [1, -1, 0]


@pytest.mark.parametrize("year", [1970, 2024, 2052, 9025])
@pytest.mark.parametrize("is_long", [False, True])
def test_one_wrong_date_is_named(read, year, is_long):
    lines = (long_form(WIDE).to_csv(index=False) if is_long else WIDE.to_csv()).splitlines()
    lines[20] = lines[20].replace("2025", str(year))
    with pytest.raises(InputError, match=r"line 21, column 'time': a gap of [\d,]+ days"):
        read("\n".join(lines), missing="hold", **{"node": "node"} if is_long else {})


def test_a_grid_too_large_is_refused_even_without_questions(read):
    text = WIDE.set_axis(pd.Index([*range(47), 10**9], name="time")).to_csv()
    with pytest.raises(InputError, match=r"line 49.*over the limit"):
        read(text, missing="hold", ask=False)


@pytest.mark.parametrize("first", ["2025-04-13 18:00,NA,1,2", "2025-04-13 18:00,off,1,2"])
def test_a_first_row_with_a_missing_reading_is_no_header(read, first):
    graph = load_graph(np.ones((3, 3)))[1]
    text = "\n".join([first, *WIDE[1:].to_csv(header=False).splitlines()])
    task = read(text, graph, missing="zero", missing_value=["off", -1])
    np.testing.assert_array_equal(ticks(task)[..., 0], [[0, 1, 2], *WIDE[1:].to_numpy()])


def test_empty_rows_at_the_end_are_padding(read):
    text = WIDE.to_csv(index=False).replace("\n", "\n,,\n", 1) + ",,\n\n,,\n"
    np.testing.assert_array_equal(
        ticks(read(text, missing="zero"))[..., 0], [[0] * 3, *WIDE.values]
    )


@pytest.mark.parametrize("marker", [-200, -999, 9999.9, 65535, 0])
def test_a_value_that_stands_for_an_outage_is_a_question(read, marker):
    wide = WIDE.copy()
    wide.iloc[[5, 6, 30], 1] = marker
    with pytest.raises(
        InputError, match=rf"line 7, column 'b'.*missing_value = \[-1.0, {marker}\]"
    ):
        read(wide, missing="hold", missing_value=-1)
    assert np.isnan(ticks(read(wide, missing="hold", missing_value=[-1, marker]))).sum() == 3
    assert not np.isnan(ticks(read(wide, missing_value=[]))).any()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["solar", "counts", "rain", "switch", "frost", "saturated"])
def test_real_zeros_and_extremes_raise_no_question(kind, seed):
    rng, hours = np.random.default_rng(seed), np.arange(500)[:, None]
    day, noise = np.sin(hours * np.pi / 12), rng.normal(size=(500, 3))
    values = {
        "solar": np.maximum(day * (800 + 50 * noise), 0),
        "counts": rng.poisson(60 * np.maximum(day + 0.8, 0), (500, 3)),
        "rain": rng.exponential(3, (500, 3)).round(1) * (rng.random((500, 1)) < 0.1),
        "switch": np.cumsum(rng.random((500, 3)) < 0.05, axis=0) % 3,
        "frost": (3 * day + noise / 3).round(),
        "saturated": np.minimum(900 + 200 * day + 5 * noise, 1023).round(),
    }[kind]
    task = ForecastTask().adopt(GRAPH, 0, dict(zip("abc", values.T, strict=True)))
    np.testing.assert_array_equal(ticks(task)[..., 0], values)


def test_outages_in_real_speeds_are_noticed(real_data):
    graph = load_graph(real_data / "deployments" / "los_adj.csv")[1]
    speeds = np.loadtxt(real_data / "deployments" / "los_speed.csv", delimiter=",", skiprows=1)
    speeds[[*range(300, 320), *range(1900, 1905)]] = 0
    with pytest.raises(InputError, match=r"task\.missing_value = \[0\]"):
        ForecastTask().adopt(graph, 0, speeds)


@pytest.mark.parametrize("form", ["node first", "channel first", "long", "indexed"])
def test_a_data_frame_of_several_channels(form):
    wide = pd.concat({"speed": WIDE, "flow": -WIDE}, axis=1, names=["channel", "node"])
    frame, keys = {
        "node first": (wide.swaplevel(axis=1).iloc[:, [2, 4, 0, 5, 1, 3]], {}),
        "channel first": (wide, {}),
        "long": (wide.stack("node").reset_index(), {"node": "node"}),
        "indexed": (wide.stack("node"), {"node": "node"}),
    }[form]
    task = ForecastTask(**keys).adopt(GRAPH, 0, frame)
    np.testing.assert_array_equal(ticks(task), np.dstack([WIDE, -WIDE]))
    assert (task.period_s, task.sensing(0).features) == (3600, ["speed", "flow"])


def test_a_long_data_frame_takes_an_answer_for_each_row():
    frame = long_form(WIDE)
    with pytest.raises(InputError, match=r'task\.node = "node"'):
        ForecastTask().adopt(GRAPH, 0, frame)
    task = SignalsTask(node="node", per_node=True).adopt(GRAPH, 0, frame, None, 2 * frame.value)
    np.testing.assert_array_equal(task.test.labels[..., 0], 2 * WIDE[-7:])


@pytest.mark.parametrize("is_long", [False, True])
def test_a_stream_of_classes_leaves_an_absent_tick_unscored(tmp_path, is_long):
    wide = WIDE.assign(label=np.where(WIDE.a > 20, "warm", "cold")).drop(TIMES[[5, 44]])
    table = wide.melt("label", var_name="node", ignore_index=False) if is_long else wide
    table[::-1].to_csv(tmp_path / "log.csv")
    task = {"path": str(tmp_path / "log.csv"), "period": "1h", "missing": "hold"}
    scenario = {"task": task | ({"node": "node"} if is_long else {}), "training": {"epochs": 1}}
    scenario["model"] = {"stages": [{"nodes": 1, "q": 2}]}
    result = aggsim.run(scenario, graph=nx.path_graph("abc"), out=tmp_path / "run")
    np.testing.assert_array_equal(
        result.samples()[0][..., 0], WIDE.iloc[[41, 42, 43, 43, 45, 46, 47]]
    )
    assert [one.label for one in result.inferences] == [*wide.label[-6:-3], None, *wide.label[-3:]]
    right = [one.correct for one in result.inferences]
    assert right[3] is None and result.summary.accuracy == right.count(True) / 6
    assert aggsim.report(result.folder).exists()


def test_an_empty_row_of_labels_keeps_its_place(read, tmp_path):
    labels = (WIDE > 20).astype("Int64")
    labels.iloc[45] = None
    labels.to_csv(tmp_path / "labels.csv", index=False)
    task = read(WIDE, kind=SignalsTask, labels_path=str(tmp_path / "labels.csv"))
    np.testing.assert_array_equal(task.test.labels, labels[-7:].fillna(-1))


def test_a_column_of_remarks_is_no_node(read):
    task = read(WIDE.assign(Remarks=["door open", *[""] * 47]))
    np.testing.assert_array_equal(ticks(task)[..., 0], WIDE)
    assert "Ignored 'Remarks', in which there is no number." in task.notes


@pytest.mark.parametrize("form", ["%d.%m.%Y %H.%M", "%Y-%m-%d %H.%M", "%Y-%m-%d_%H-%M-%S"])
def test_minutes_after_a_dot_or_a_dash_are_minutes(read, form):
    times = pd.date_range("2025-03-13 08:00", periods=48, freq="5min")
    task = read(WIDE.set_axis(pd.Index(times.strftime(form), name="time")))
    assert task.dates_s.tolist() == [time.tz_localize("UTC").timestamp() for time in times]


@pytest.mark.parametrize("step_s", [2.05, 2.3, 2.5, 2.8, 10.4])
def test_stamps_in_whole_seconds_open_no_gaps(read, step_s):
    task = read(WIDE.set_axis(pd.Index((np.arange(48) * step_s).astype(int), name="time_s")))
    np.testing.assert_array_equal(ticks(task)[..., 0], WIDE)
    assert task.period_s == pytest.approx(step_s, rel=0.1)


def test_a_marker_that_is_real_in_another_feature_is_advised_for_its_own(read):
    table = long_form(WIDE).assign(rain=np.resize([0, 0, 0, 2.5], 144))
    table.loc[table.time.isin(TIMES[5:8]), "value"] = 0
    with pytest.raises(InputError, match=r'missing_value = \{"value" = \[0\]\}'):
        read(table, node="node")
    task = read(table, node="node", missing="hold", missing_value={"value": [0]})
    assert np.isnan(ticks(task)).sum(axis=(0, 1)).tolist() == [9, 0]
    with pytest.raises(InputError, match="no feature 'snow'"):
        read(table, node="node", missing_value={"snow": 0})


def test_the_mean_of_two_rows_is_not_taken_for_the_row_between_them(read):
    log = WIDE.set_axis(TIMES[[0, 1, 0, *range(2, 47)]])
    rows = np.concatenate(read(log, repeats="mean", step="1h").rows)
    assert rows[:4].tolist() == [-1, 1, 3, 4]
