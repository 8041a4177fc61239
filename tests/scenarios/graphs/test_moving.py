"""Recorded motion: its table, and streams on it."""

import numpy as np
import pytest
import torch
from swarms import experiment_of

import aggsim
from aggsim.scenarios.graphs.moving import RecordedMotion

CLEAN = "time,node,x,y\n0,a,0,0\n10,a,0,0\n0,b,1,0\n10,b,11,0\n0,c,0,1\n"
NODES, TICKS = 8, 60
FIELD = {
    "task.train": 30,
    "task.valid": 10,
    "task.test": 10,
    "task.warm_up": 2,
    "training.epochs": 1,
}


def read(tmp_path, text, **keys):
    (tmp_path / "motion.csv").write_text(text)
    return RecordedMotion(path=str(tmp_path / "motion.csv"), radius=1.0, **keys).build(0)


def graph_of(tmp_path, places, times=None):
    rows = [
        f"{time},{node},{x},{y}"
        for time, row in zip(times or range(len(places)), places, strict=True)
        for node, (x, y) in enumerate(row)
    ]
    (tmp_path / "motion.csv").write_text("\n".join(["time,node,x,y", *rows]))
    return {"kind": "motion", "path": str(tmp_path / "motion.csv"), "radius": 1.0}


@pytest.fixture
def places():
    return np.random.default_rng(0).uniform(0, 2.5, (TICKS, NODES, 2))


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (CLEAN, {}),
        ("\n".join(CLEAN.splitlines()[:0:-1]), {}),
        (CLEAN + "0,c,0,1\n", {}),
        ("Y;X;Robot;Time (s)\n0;0;a;0\n0;0;a;10\n0,0;1,0;b;0\n0;11;b;10\n1;0;c;0", {}),
        (CLEAN.replace("time,node", "when,who"), {"time": "when", "labels": 2}),
        (
            CLEAN.replace("\n0,", "\n2024-03-01 08:00:00,").replace(
                "\n10,", "\n2024-03-01 08:00:10,"
            ),
            {},
        ),
    ],
)
def test_a_node_goes_straight_from_record_to_record(tmp_path, text, keys):
    graph = read(tmp_path, text, **keys)
    assert (graph.labels, graph.links) == (("a", "b", "c"), 4)
    places = graph.motion.at(graph.motion.span_s[0] + np.array([0, 2.5]))
    assert places.tolist() == [[[0, 0], [1, 0], [0, 1]], [[0, 0], [3.5, 0], [0, 1]]]
    assert "1 node stood still" in graph.notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "0,c,5,5\n", "line 7.*'c' is in two places"),
        (CLEAN + "5,C,0,1\n", "spelled in two ways"),
        ("time,node,x,y\n0,1,0,0\n1,1.0,0,0\n", "spelled in two ways"),
        ("date,node,x,y\n240131,a,0,0\n240201,a,1,0\n", "write a date as"),
        (CLEAN + "1,c,,5\n", "line 7.*coordinate"),
        (CLEAN.replace("time", "when"), "Set graph.time"),
        (CLEAN.replace("x,y", "east,north"), "Set graph.x and graph.y, or graph.lat"),
        ("a,0,0\nb,1,1\n", "needs the columns time, node, x and y"),
    ],
)
def test_a_table_that_is_no_motion_is_refused(tmp_path, text, message):
    with pytest.raises(aggsim.InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("shift", ["neighbor-mean", "adjacency"])
def test_a_register_is_filled_over_the_links_of_its_tick(tmp_path, places, shift):
    signals = np.random.default_rng(1).normal(size=(TICKS, NODES))

    class Last(torch.nn.Module):
        def forward(self, registers):
            return registers[:, :, -1]

    model = {"kind": "streaming", "q": 3, "history": 0, "standardize": False, "shift": shift}
    scenario = {
        "graph": graph_of(tmp_path, places),
        "model": model,
        "task": {"period": 1.0, "gap": 3, "test": 9},
    }
    scenario["protocol"] = {"name": "deadline", "codec": "float64"}
    run = aggsim.run(scenario, signals=signals, targets=signals, cnn=lambda *sizes: Last())
    near = (np.linalg.norm(places[:, :, None] - places[:, None], axis=3) <= 1) - np.eye(NODES)
    s = near / np.maximum(near.sum(axis=2, keepdims=True), 1) if shift == "neighbor-mean" else near
    expected = [s[tick] @ s[tick - 1] @ signals[tick - 1] for tick in range(TICKS - 8, TICKS)]
    np.testing.assert_allclose(run.outputs[1:, :, 0], expected, atol=1e-6)
    assert run.summary.max_logit_error < 1e-9
    assert run.summary.messages == pytest.approx(near[-9:].sum() / 9)


@pytest.mark.parametrize("through", [False, [0, 0.3]])
@pytest.mark.parametrize(
    "stages", [[{"q": 3}, {"q": 2}], [{"nodes": 3, "q": 3}, {"nodes": 1, "q": 3}]]
)
def test_the_aggregation_gnn_moves_too(tmp_path, places, stages, through):
    signals = np.random.default_rng(1).normal(size=(TICKS, NODES))
    labels = (signals if "nodes" not in stages[0] else signals[:, 0]) > 0
    scenario = {
        "graph": graph_of(tmp_path, places),
        "task": {"period": 1.0},
        "model": {"stages": stages, "shift": "neighbor-mean"},
        "training": {"epochs": 2, "through_network": through},
        "protocol": {"name": "deadline", "codec": "float64"},
    }
    summary = aggsim.run(scenario, signals=signals, labels=labels.astype(int)).summary
    assert (summary.answered, summary.rounds) == (1, sum(stage["q"] - 1 for stage in stages))
    assert summary.max_logit_error < 1e-9


def test_nodes_that_stand_still_give_what_a_fixed_graph_gives(tmp_path, places):
    moving = graph_of(tmp_path, places[[0, 0]], [0, 100])
    (tmp_path / "fixed.csv").write_text("x,y\n" + "\n".join(f"{x},{y}" for x, y in places[0]))
    fixed = {"kind": "file", "path": str(tmp_path / "fixed.csv"), "radius": 1.0}
    one, other = (
        aggsim.run("field", FIELD | {"graph": g}, out=tmp_path / g["kind"]) for g in (moving, fixed)
    )
    np.testing.assert_allclose(one.outputs, other.outputs, atol=1e-4)
    assert one.summary.payload_bytes == other.summary.payload_bytes
    assert "Error per node" in aggsim.report(one.folder).read_text()


def test_a_field_is_read_where_the_node_is(tmp_path, places):
    """Two nodes swap places in every tick, in a field that stands still."""
    swapping = [places[0, [0, 1] if tick % 2 else [1, 0]] for tick in range(TICKS)]
    changes = FIELD | {"graph": graph_of(tmp_path, swapping), "task.speed": 0.0}
    truth = experiment_of(changes, "field").problem.task.test.labels[2:, :, 0]
    assert truth[0, 0] == truth[1, 1] != truth[1, 0]


def test_a_fields_unit_does_not_hang_on_the_first_moment(tmp_path, places):
    def truth():
        return experiment_of(
            FIELD | {"graph": graph_of(tmp_path, places)}, "field"
        ).problem.task.test.labels[2:]

    spread = truth()
    places[0] *= 0.02
    assert np.corrcoef(spread.ravel(), truth().ravel())[0, 1] > 0.95


def test_dated_samples_meet_the_motion_by_date(tmp_path, places):
    dates = [f"2024-03-01 08:{minute:02}" for minute in range(TICKS)]
    rows = [",".join([date, *map(str, range(NODES))]) for date in dates[20:]]
    (tmp_path / "readings.csv").write_text(
        "\n".join(["time," + ",".join(map(str, range(NODES))), *rows])
    )
    task = {"kind": "forecast", "path": str(tmp_path / "readings.csv")}
    problem = experiment_of(
        {"graph": graph_of(tmp_path, places, dates), "task": task}, "field"
    ).problem
    np.testing.assert_allclose(problem.task.train.positions[0], places[20])
    np.testing.assert_allclose(problem.task.test.positions[-1], places[-2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task.test": 50}, "the motion lasts 59 s, but the task's ticks lie from 0 to 95 s"),
        ({"task": {"kind": "random"}}, "needs a stream"),
        ({"task": {"kind": "signals", "period": 1, "split": "random"}}, "meet a motion in order"),
        (
            {"task": {"kind": "random", "period": "1ms"}, "model": {"stages": [{"nodes": 2}]}},
            "fixed routes",
        ),
    ],
)
def test_what_a_recording_cannot_do_is_refused(tmp_path, places, changes, message):
    own = {key: value for key, value in FIELD.items() if key.partition(".")[0] not in changes}
    with pytest.raises(aggsim.InputError, match=message):
        aggsim.run("field", own | {"graph": graph_of(tmp_path, places)} | changes)
