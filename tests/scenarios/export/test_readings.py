"""A real node reads its sensor as training read its table."""

import io
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from real_nodes import folders_of, peers_for

import aggsim
from aggsim import InputError
from aggsim.scenarios.export.node_folder import NodeFolder
from aggsim.scenarios.export.readings import ReadingKeys, sensor
from aggsim.scenarios.export.serving import RealNode
from aggsim.scenarios.tasks.task import Sensing

CASES = Path(__file__).parents[2] / "data" / "cases" / "logs"
TIMES = pd.date_range("2025-05-06", periods=40, freq="10min")
SCENARIO = {
    "task": {"kind": "forecast", "test": 7, "period": "400ms"},
    "model": {"q": 3, "history": 1},
    "training": {"epochs": 2},
    "protocol": {"timeout": "350ms", "codec": "float64"},
}


def logger():
    """In the test part: a tick with no row, a node with none, an outage and an empty cell."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"time": TIMES.repeat(3), "room": list("abc") * 40})
    log["temperature"], log["humidity"] = rng.normal([20, 44], 0.5, (120, 2)).round(1).T
    log.loc[103, "temperature"], log.loc[113, "humidity"] = -999, np.nan
    return log.drop([105, 106, 107, 111])


def exported(folder, signals, **task):
    changes = {f"task.{key}": value for key, value in task.items()}
    run = aggsim.run(SCENARIO, changes, graph=nx.path_graph("abc"), signals=signals)
    return run, [NodeFolder.read(own) for own in folders_of(aggsim.export(run, folder))]


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """Node b of a model that was trained on two named features."""
    keys = {"node": "room", "missing": "hold", "missing_value": [-999, "off"]}
    return exported(tmp_path_factory.mktemp("named") / "nodes", logger(), **keys)[1][1].part


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Node b of a model that was trained on a column for each node, with nothing missing."""
    wide = pd.DataFrame(np.random.default_rng(0).normal(20, 1, (40, 3)), columns=list("abc"))
    return exported(tmp_path_factory.mktemp("plain") / "nodes", wide)[1][1].part


@pytest.fixture
def read(tmp_path, monkeypatch):
    def all_readings(part, text, source="file", warnings=None, **keys):
        (tmp_path / "file").write_bytes(text.encode())
        monkeypatch.setattr("sys.stdin", io.StringIO(text))
        monkeypatch.chdir(tmp_path)
        own = sensor(
            source, part, ReadingKeys(**keys), ([] if warnings is None else warnings).append
        )
        readings = []
        while (reading := own(len(readings))) is not None:
            readings.append(reading.tolist())
        return readings

    return all_readings


@pytest.mark.parametrize("missing", ["hold", "mean"])
def test_real_nodes_put_out_what_the_simulator_does_for_a_loggers_file(missing, tmp_path):
    log = logger()
    run, folders = exported(
        tmp_path / "nodes", log, node="room", missing=missing, missing_value=-999
    )
    tested = log[log.time.between(TIMES[33], TIMES[38])]
    tested.loc[tested.room == "a", ["humidity", "time", "temperature"]].to_csv(tmp_path / "a")
    tested[::-1].iloc[:, ::-1].to_csv(tmp_path / "b", index=False, sep=";", decimal=",")
    tested.assign(battery=3.0).to_csv(tmp_path / "c", index=False)
    sensors = [sensor(str(tmp_path / f.part.label), f.part, ReadingKeys(), print) for f in folders]
    peers, lines = peers_for("abc", 0.5), []
    with ThreadPoolExecutor(3) as threads:
        [*threads.map(RealNode.run, [RealNode(f, peers, lines.append) for f in folders], sensors)]
    lines.sort(key=lambda line: (line["inference"], line["node"]))
    outputs = np.reshape([line["output"] for line in lines], (6, 3, 2))
    np.testing.assert_allclose(outputs, run.outputs, rtol=1e-12)
    assert [line["heard"] for line in lines] == [1, 2, 1] * 6
    assert lines[0]["names"] == ["temperature+1", "humidity+1"]
    since_s = [
        (datetime.fromisoformat(line["time"]) - peers.start).total_seconds() for line in lines
    ]
    np.testing.assert_allclose(since_s[::3], 0.4 * np.arange(6), atol=0.001)


@pytest.mark.parametrize("source", ["file", "-"])
@pytest.mark.parametrize(
    "text",
    [
        "20.5,44\n,\n-999,45\n21,off\n",
        "\ufeffHumidity;Temperature\r\n44;20.5\r\n;\r\n\r\n45;-999\r\nNA;21\r\n",
        "# lab\ntime,humidity,note,temperature\n2025-06-01 08:00,44,,20.5\n"
        "2025-06-01 08:20:02,45,door,\n2025-06-01 08:20:02,45,door,\n2025-06-01 08:29:58,,,21\n",
        "2025-06-01 23:50,20.5,44\n2025-06-02 00:10,off,45\n2025-06-02 00:20,21,\n",
        "room,temperature,humidity\nb,20.5,44\na,1,2\nb,,\nb,,45\nb,21,45\n",
    ],
    ids=range(5),
)
def test_columns_are_matched_and_gaps_filled(read, named, text, source):
    assert read(named, text, source) == [[20.5, 44], [20.5, 44], [20.5, 45], [21, 45]]


@pytest.mark.parametrize("source", ["file", "-"])
def test_a_first_time_lines_up_the_files_of_several_nodes(read, named, source):
    text = "time,temperature,humidity\n2025-06-01 08:10,20,44\n2025-06-01 08:30,21,45"
    mean = logger().query("room == 'b'")[:27].mean(numeric_only=True).tolist()
    early = read(named, text, source, first=datetime(2025, 6, 1, 8))
    np.testing.assert_allclose(early, [mean, [20, 44], [20, 44], [21, 45]])
    assert read(named, text, source, first="2025-06-01 08:20") == [[20, 44], [21, 45]]


def test_a_function_may_name_its_features_and_miss_some(read, named, tmp_path):
    rows = "[{'humidity': 44, 'temperature': 20.5}, (-999, float('nan')), [21, None], None]"
    (tmp_path / "probe.py").write_text(f"def read(number):\n    return {rows}[number]\n")
    assert read(named, "", "probe.py:read") == [[20.5, 44], [20.5, 44], [21, 44]]


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        (
            (CASES / "readings-blank.csv").read_text(),
            {"missing": "hold"},
            [20.5, 20.6, 20.6, 20.8, 20.9],
        ),
        ((CASES / "readings-pandas.csv").read_text(), {"header": True}, [20.5, 20.6, 20.7]),
        ((CASES / "readings-stamped.csv").read_text(), {}, [20.5, 20.6]),
        ("c,b,a\n1,20.5,3\n1,20.6,3", {}, [20.5, 20.6]),
        ("20.5\n\n20.7\n\n", {"missing": "drop"}, [20.5, np.nan, 20.7]),
        ("volts,celsius\n3,20.5", {"columns": ["celsius"]}, [20.5]),
    ],
)
def test_a_model_of_one_number(read, plain, text, keys, expected):
    np.testing.assert_array_equal(np.ravel(read(plain, text, **keys)), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            (CASES / "readings-blank.csv").read_text(),
            "line 4: the reading is missing.*readings.missing",
        ),
        ((CASES / "readings-pandas.csv").read_text(), "line 1.*readings.header"),
        ("1,5\n2,5\n", "takes 1 number"),
        ("1\nnan\n", "line 2"),
        ("1\nwarm\n", "line 2"),
        ("1\ninf\n", "line 2.*too large"),
        ("time,a\n2025-01-01,20.5", "'a' is another node's"),
    ],
)
def test_a_wrong_reading_is_refused(read, plain, text, message):
    with pytest.raises(InputError, match=message):
        read(plain, text)


def test_other_names_than_those_of_training_need_a_key(read, named):
    with pytest.raises(InputError, match=r"no column 'temperature'.*readings\.columns"):
        read(named, "humidity,t\n44,20.5")
    assert read(named, "humidity,t\n44,20.5", columns=["t", "humidity"]) == [[20.5, 44]]


def test_readings_far_out_of_range_are_warned_of_as_they_begin(read, named):
    warnings = []
    read(named, "20,44\n43.8,20.3\n43.9,20.3\n22,44\n20,-200", warnings=warnings)
    assert [text.split(", far")[0] for text in warnings] == [
        "Warning: in inference 1, 'temperature' is 43.8",
        "Warning: in inference 4, 'humidity' is -200",
    ]


def test_an_export_that_knows_nothing_of_its_training_goes_by_position(read, named):
    old = named.model_copy(update={"sensing": Sensing()})
    assert read(old, "x,y\n1.5,2\n-3,4e1") == [[1.5, 2], [-3, 40]]


def test_a_node_says_how_much_of_its_file_it_filled(read, named):
    read(named, "temperature,humidity\n20.5,\n20.6,", warnings=(warnings := []))
    assert warnings == ["Filled 2 missing readings with the node's last one."]


def wide_log(times):
    values = np.random.default_rng(0).normal(20, 1, (len(times), 3)).round(3)
    return pd.DataFrame({"time": times, **dict(zip("abc", values.T, strict=True))})


def stamps(step_s, start="2025-05-06"):
    return pd.Timestamp(start) + pd.to_timedelta((np.arange(120) * step_s).round(), "s")


AUTUMN = stamps(600, "2025-10-25 20:00").tz_localize("UTC").tz_convert("Europe/Berlin")
LONG = wide_log(stamps(60)).melt("time", var_name="node").sort_values("time", kind="stable")
LOGS = {
    "day numbers": (wide_log((45364 + np.arange(120) / 144).round(5)), {}, {}),
    "unix times": (wide_log(1710316800 + 30 * np.arange(120)).drop([9, 10]), {}, {}),
    "a slow clock": (wide_log(stamps(60.4)), {}, {}),
    "resampled": (wide_log(stamps(60)), {}, {"step": "3min", "repeats": "mean"}),
    "autumn": (wide_log(AUTUMN.tz_localize(None)), {}, {"timezone": "Europe/Berlin"}),
    "b starts late": (LONG.drop(120), {}, {"node": "node"}),
    "no header": (LONG, {"header": False}, {"node": 2}),
    "commas": (wide_log(stamps(60)), {"sep": ";", "decimal": ","}, {"decimal": ","}),
    "no dates": (wide_log(stamps(60).strftime("%H:%M")), {}, {"ignore": ["time"]}),
}


@pytest.mark.parametrize("name", LOGS)
def test_the_log_of_training_gives_a_node_the_readings_of_training(read, name, tmp_path):
    log, saving, keys = LOGS[name]
    (path := tmp_path / "log.csv").write_text(text := log.to_csv(index=False, **saving))
    run, folders = exported(tmp_path / "nodes", None, path=str(path), missing="hold", **keys)
    expected = run.samples("train")[0][:, 1]
    for source in "file", "-":
        np.testing.assert_allclose(read(folders[1].part, text, source)[: len(expected)], expected)


def test_a_node_finds_its_column_among_numbered_ones(read, plain):
    part = plain.model_copy(update={"label": 2, "sensing": Sensing(name="2")})
    assert read(part, "1,2,3,4,5\n7.5,20.5,1.5,1.5,1.5") == [[20.5]]


def test_a_line_with_another_kind_of_time_needs_a_unit(read, named):
    text = "time,temperature,humidity\n1710316800000,20,44\n1710318000000,21,45"
    with pytest.raises(InputError, match=r"line 2.*readings\.time_unit"):
        read(named, text, "-")
    assert read(named, text, "-", time_unit="ms") == [[20, 44], [20, 44], [21, 45]]


@pytest.mark.parametrize("source", ["file", "-"])
@pytest.mark.parametrize("skipped", [0, 2, 3])
def test_a_first_time_is_a_tick_of_a_longer_step(read, named, source, skipped):
    rows = [f"2025-06-01 08:{minute:02},{20 + minute},44" for minute in range(skipped, 13)]
    keys = {"step": "5min", "repeats": "mean", "first": "2025-06-01 08:05"}
    text = "\n".join(["time,temperature,humidity", *rows])
    assert read(named, text, source, **keys) == [[25, 44], [30, 44]]


@pytest.mark.parametrize("source", ["file", "-"])
@pytest.mark.parametrize(
    "cell", ["#DIV/0!", "#NUM!", "#NAME?", "#WERT!", "#¡VALOR!", "#NV", "#N/B", "#DEĞER!"]
)
def test_a_spreadsheets_error_is_not_skipped_as_a_comment(read, plain, source, cell):
    assert read(plain, "1.5\n# NB!\n3.5\n", source) == [[1.5], [3.5]]
    with pytest.raises(aggsim.InputError, match="line 2"):
        read(plain, f"1.5\n{cell}\n3.5\n", source)
