"""Motion as other tools record it, and nodes that come and go."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import aggsim
from aggsim import InputError
from aggsim.scenarios.graphs.moving import RecordedMotion

CASES = Path(__file__).parents[2] / "data" / "cases" / "logs"
# Node n is in the recording from the first of its times to the second.
STAYS = [(0, 59), (0, 59), (0, 44), (20, 59), (47, 59), (50, 54), (3, 9)]
FIELD = {"task": {"kind": "field", "train": 30, "valid": 10, "test": 20, "warm_up": 0}}
FIELD |= {"training": {"epochs": 1}, "protocol": {"codec": "float64"}}


def read(tmp_path, text, radius=1.0, **keys):
    (tmp_path / "motion.txt").write_text(text)
    return RecordedMotion(path=str(tmp_path / "motion.txt"), radius=radius, **keys).build(0)


@pytest.mark.parametrize(
    ("name", "keys", "nodes", "links"),
    [
        ("node-first.dat", {"radius": 25, "labels": 1, "time": 2}, 3, 4),
        ("node-first.dat", {"radius": 25, "labels": 1}, 3, 4),
        ("gps-degrees.csv", {"radius": 400}, 4, 6),
        ("gps-degrees.csv", {"radius": 400, "lat": 3, "lon": 4}, 4, 6),
        ("waypoints.ns_movements", {"radius": 50}, 3, 4),
        ("empty-timestep.csv", {"radius": 40, "time": 1, "labels": 2, "x": 4, "y": 5}, 3, 4),
        ("empty-timestep.csv", {"radius": 40}, 3, 4),
    ],
)
def test_files_of_other_tools(name, keys, nodes, links):
    found = aggsim.describe_graph(CASES / name, kind="motion", **keys)
    assert (found.nodes, found.links) == (nodes, links)


GPS = (CASES / "gps-degrees.csv").read_text()
WHOLE_SECONDS = "\n".join(f"{n} {t} {20 * n + t} 0" for t in range(9) for n in range(3))


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ((CASES / "node-first.dat").read_text(), {}, "graph.labels = 1 and graph.time = 2"),
        (WHOLE_SECONDS, {}, "graph.labels = 1 and graph.time = 2"),
        (GPS, {"x": "longitude", "y": "latitude"}, "graph.lat = 3 and graph.lon = 4"),
        (GPS.replace("latitude,longitude", "y,x"), {}, "graph.lat = 3 and graph.lon = 4"),
        ("frame,id,x,y\n0,a,0,0\n1,b,900,0", {}, "how long is a frame.*graph.time_unit"),
        ("time,id,x,y\n1735689600000,a,0,0", {}, 'graph.time_unit = "ms"'),
        ("time,id,x,y\n36000,a,0,0\n36000.008333,a,1,0", {}, '"s" or "spreadsheet"'),
        ("$node_(0) set X_ 1\n$node_(0) fly", {}, "line 2.*ns-2"),
        ("$node_(0) set X_ 1", {}, "no X_ and Y_"),
        ("$node_(0) set X_ 1", {"time": 1}, "graph.time does not apply"),
    ],
)
def test_a_likely_misreading_is_a_question(tmp_path, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, 400, **keys)


def test_degrees_give_the_distances_of_the_haversine_formula(tmp_path):
    """Across the date line, far north."""
    degrees = np.random.default_rng(0).uniform([179.8, 70], [180.2, 70.1], (30, 2))
    rows = [f"0,{n},{(lon + 180) % 360 - 180},{lat}" for n, (lon, lat) in enumerate(degrees)]
    graph = read(tmp_path, "\n".join(["t,id,lon (deg),lat (deg)", *rows]), 5000)
    lon, lat = np.radians(degrees).T
    halves = np.sin((lat - lat[:, None]) / 2) ** 2
    halves += np.cos(lat) * np.cos(lat[:, None]) * np.sin((lon - lon[:, None]) / 2) ** 2
    meters = 2 * 6_371_008.8 * np.arcsin(np.sqrt(halves))
    np.testing.assert_array_equal(graph.adjacency.toarray(), (meters <= 5000) - np.eye(30))
    assert (np.sign(graph.positions[1:]) == np.sign(degrees[1:] - degrees[0])).mean() > 0.95


@pytest.mark.parametrize(
    ("header", "keys", "seconds", "meters"),
    [
        ("timestamp_ms,id,x_cm,y_cm", {}, 0.001, 0.01),
        ("Time [min],Node,X (ft),Y (ft)", {}, 60, 0.3048),
        ("time in h,node,x/km,y", {}, 3600, 1000),
        ("frame,id,x,y", {"time_unit": "0.4s", "length_unit": 0.05}, 0.4, 0.05),
        ("time_ms,id,x_cm,y_cm", {"time_unit": "us", "length_unit": "mm"}, 1e-6, 0.001),
    ],
)
def test_units_come_from_a_key_or_else_from_the_header(tmp_path, header, keys, seconds, meters):
    motion = read(tmp_path, f"{header}\n0,a,0,0\n10,a,20,40", **keys).motion
    assert motion.span_s == pytest.approx((0, 10 * seconds))
    np.testing.assert_allclose(motion.at(np.array([5 * seconds])), [[[10 * meters, 20 * meters]]])


def test_an_ns2_node_follows_its_latest_order(tmp_path):
    text = """# A node turns halfway, stops, and is then set elsewhere.
    $node_(7) set X_ 0.0
    $node_(7) set Y_ 0.0
    $god_ set-dist 0 1 2
    $ns_ at 8.0 "$node_(7) setdest 0 0 0"
    $ns_ at 1.0 "$node_(7) setdest 20.0 0.0 2.0"
    $ns_ at 6.0 "$node_(7) setdest 10.0 30.0 3.0"
    $ns_ at 10 "$node_(7) set X_ 1"
    $ns_ at 10 "$node_(7) set Y_ 2"
    $ns_ at 11 "$node_(7) setdest 4 6 5"
    """
    graph = read(tmp_path, text)
    expected = [[0, 0], [4, 0], [10, 0], [10, 3], [10, 6], [1, 2], [2.5, 4], [4, 6]]
    times_s = np.array([0.5, 3, 6, 7, 9.9, 10, 11.5, 12])
    np.testing.assert_allclose(graph.motion.on_network(times_s)[:, 0], expected)
    assert (graph.labels, graph.motion.span_s) == ((7,), (0, 12))


@pytest.mark.parametrize(
    ("changes", "links"),
    [
        ({}, 0),
        ({"graph.absent": "stay"}, 22),
        ({"format": 1}, 22),
        (
            {"graph.path": CASES / "time-ms.csv", "graph.time": "timestamp_ms", "graph.radius": 12},
            2,
        ),
    ],
)
def test_links_over_the_test_ticks(changes, links):
    assert aggsim.run(CASES / "moving.toml", changes).summary.graph.links == links


@pytest.fixture
def crowd(tmp_path):
    """All in range of each other, while they are there."""
    rows = [f"{t},{n},{n / 10},{t / 100}" for n, times in enumerate(STAYS) for t in times]
    (tmp_path / "crowd.csv").write_text("\n".join(["time,node,x,y", *rows]))
    return {"kind": "motion", "path": str(tmp_path / "crowd.csv"), "radius": 1.0}


PRESENT = np.array([[first <= tick <= last for first, last in STAYS] for tick in range(60)])


@pytest.mark.parametrize("model", [{"q": 3}, {"stages": [{"q": 3}], "shift": "neighbor-mean"}])
def test_a_node_that_is_away_has_no_links_no_score_and_no_memory(crowd, model, tmp_path):
    run = aggsim.run(FIELD | {"graph": crowd, "model": model}, out=tmp_path / "run")
    present, summary = PRESENT[40:], run.summary
    for values in run.outputs, run.targets:
        np.testing.assert_array_equal(~np.isnan(values[..., 0]), present)
    pairs = present.sum(axis=1) * (present.sum(axis=1) - 1)
    assert [one.messages for one in run.inferences] == (summary.rounds * pairs).tolist()
    assert (summary.answered, summary.stalls, summary.dropped) == (1, {}, {})
    assert summary.max_logit_error < 1e-9
    assert summary.errors.rmse == pytest.approx(np.nanmean((run.outputs - run.targets) ** 2) ** 0.5)
    assert aggsim.report(run.folder).exists()


@pytest.mark.parametrize("extra", [{}, {"mac": "tdma"}, {"path_loss": {}}])
def test_a_battery_drains_only_while_its_node_is_there(crowd, extra):
    """A radio that never sleeps draws its 18.8 mA all the time."""
    scenario = FIELD | {"graph": crowd, "network": {"medium": "radio", "upkeep": "none"} | extra}
    summary = aggsim.run(scenario, {"protocol.sleep": False}).summary
    assert summary.current_ua.mean.data == pytest.approx(18_800, rel=0.002)
    assert summary.energy_j.total == pytest.approx(PRESENT[40:].sum() / 20 * 3 * 0.0188, rel=0.002)


def test_a_node_that_is_away_needs_no_reading(crowd):
    signals = np.where(PRESENT, np.random.default_rng(0).normal(size=PRESENT.shape), np.nan)
    scenario = {"graph": crowd, "task": {"kind": "forecast"}, "training": {"epochs": 1}}
    run = aggsim.run(scenario, signals=pd.DataFrame(signals))
    np.testing.assert_array_equal(run.targets[..., 0], signals[52:])
    signals[55, 0] = np.nan
    with pytest.raises(InputError, match=r"sample 55, node 0: the reading is missing \(1 in all"):
        aggsim.run(scenario, signals=pd.DataFrame(signals))


def test_a_sink_that_has_left_gives_no_answer(crowd):
    task = {"kind": "random", "period": 1, "train": 30, "valid": 10, "test": 20}
    model = {"stages": [{"nodes": 1, "q": 2}], "shift": "adjacency", "selection": [2]}
    run = aggsim.run({"graph": crowd, "task": task, "model": model, "training": {"epochs": 0}})
    assert run.summary.stalls == {"the sink, node 2, was not in the recording": 15}
    assert set(nx.isolates(run.graph)) == {3, 4, 5, 6}


def test_a_first_row_of_whole_numbers_is_a_record(tmp_path):
    graph = read(tmp_path, "1 2 3 4\n1 5 3 4.5\n2 2 3 4\n2 5 30 4.5")
    assert graph.labels == (2, 5) and graph.adjacency.nnz == 2


def test_an_accent_may_be_encoded_in_either_way(tmp_path):
    graph = read(tmp_path, "time,node,x,y\n0,Zo\u00eb,0,0\n1,Zoe\u0308,900,0")
    assert graph.labels == ("Zo\u00eb",)


def test_the_unit_of_a_height_is_its_own(tmp_path):
    graph = read(tmp_path, "t,id,x,y,z_cm\n0,a,0,0,0\n0,b,30,0,0\n0,c,30,0,400", radius=5)
    assert graph.adjacency.nnz == 2


def test_unix_times_meet_as_dates_do(tmp_path):
    """Node b has left the range before the first sample."""
    rows = [(0, "a", 0), (0, "b", 1), (100, "b", 1), (101, "b", 99), (900, "b", 99)]
    lines = [f"{1710316800 + time},{node},{x},0" for time, node, x in rows]
    (tmp_path / "motion.csv").write_text("\n".join(["time,node,x,y", *lines]))
    signals = {"time": 1710316920 + np.arange(40), "a": np.arange(40.0), "b": np.arange(40.0)}
    graph = {"kind": "motion", "path": str(tmp_path / "motion.csv"), "radius": 5}
    scenario = {"graph": graph, "task": {"kind": "forecast"}, "training": {"epochs": 0}}
    assert aggsim.run(scenario, signals=signals).summary.graph.links == 0
