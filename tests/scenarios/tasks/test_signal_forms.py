"""Signals in long form, and as pandas writes them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from aggsim import InputError
from aggsim.scenarios.graphs.describe import load_graph
from aggsim.scenarios.tasks.forecast import ForecastTask
from aggsim.scenarios.tasks.signals.settings import SignalsTask

CASES = Path(__file__).parents[2] / "data" / "cases"
GRAPH = load_graph(CASES / "abc.csv")[1]
# [times, nodes, features]
CUBE = np.arange(20)[:, None, None] + np.array([[0, 0.5], [100, 100.5], [200, 200.5]])
DAYS = pd.date_range("2024-03-01", periods=20)
LONG = pd.DataFrame(
    {
        "time": DAYS.repeat(3),
        "mote": list("abc") * 20,
        "temp": CUBE[:, :, 0].ravel(),
        "room": "lab",
        "light": CUBE[:, :, 1].ravel(),
        "label": np.repeat(["on", "off"] * 10, 3),
    }
)


def case(name, **keys):
    return SignalsTask(path=str(CASES / name), **keys).build(GRAPH, 0)


def signals(*parts):
    return np.concatenate([part.signals(np.arange(len(part))) for part in parts])


def everything(task):
    return signals(task.train, task.valid, task.test)


@pytest.fixture
def build(tmp_path):
    def save_and_build(frame, graph=GRAPH, kind=SignalsTask, **keys):
        frame.to_csv(path := tmp_path / "signals.csv")
        keys = {"node": "mote", "split": "chronological"} | keys
        return kind(path=str(path), **keys).build(graph, 0)

    return save_and_build


@pytest.mark.parametrize("name", ["index-newest-first.csv", "date-slashes.csv"])
def test_the_newest_rows_are_tested_on(name):
    assert signals(case(name, split="chronological").test)[:, 0, 0].tolist() == [17, 18, 19]


def test_an_index_of_day_numbers_that_falls_is_a_question(build):
    frame = pd.DataFrame(CUBE[:, :, 0], 45_000 + np.arange(20), list("abc"))
    frame = frame.assign(label=["on", "off"] * 10)[::-1]
    with pytest.raises(InputError, match=r"task\.time = 1"):
        build(frame, node=None)
    assert signals(build(frame, node=None, time=1).test)[:, 0, 0].tolist() == [17, 18, 19]
    # Row numbers fall too once a frame is reversed, and then the rows' order holds.
    reversed_rows = frame.reset_index(drop=True)[::-1]
    assert signals(build(reversed_rows, node=None).test)[:, 0, 0].tolist() == [17, 18, 19]


def test_a_frames_dates_order_it_too():
    frame = pd.DataFrame(CUBE[:, :, 0], DAYS, list("abc"))[::-1]
    task = SignalsTask(split="chronological").adopt(GRAPH, 0, frame, [0, 1] * 10)
    assert signals(task.test)[:, 0, 0].tolist() == [17, 18, 19]


def test_a_word_for_a_missing_reading():
    with pytest.raises(InputError, match=r"'mq' is not a number.*task\.missing_value"):
        case("missing-word.csv", missing="mean")
    task = case("missing-word.csv", missing="mean", missing_value="mq")
    assert set(everything(task)[:, 1, 0]) == {1.5}
    assert any(note.startswith("Filled 1 missing reading") for note in task.notes)


def test_the_long_form_is_asked_about_and_then_read():
    with pytest.raises(InputError, match=r'task\.node = "node"'):
        case("long-form.csv")
    values = everything(case("long-form.csv", node="node", split="chronological"))
    assert values.shape == (10, 3, 1) and values[:, 1, 0].tolist() == [t + 0.5 for t in range(10)]


@pytest.mark.parametrize(
    "frame",
    [
        LONG,
        LONG.sample(frac=1, random_state=0),
        LONG.set_index(["time", "mote"]),
        LONG.set_index("time").rename_axis(None),
        LONG.rename(columns={"time": "Datum"})
        .reset_index(names="Unnamed: 0")
        .set_index("Unnamed: 0"),
    ],
    ids=range(5),
)
def test_each_column_of_numbers_is_a_feature(build, frame):
    task = build(frame)
    assert np.array_equal(everything(task), CUBE)
    assert [task.classes[label] for label in task.test.labels] == ["off", "on", "off"]


def test_a_saved_model_can_tell_the_order_of_features(build):
    assert build(LONG).meaning != build(LONG[LONG.columns[::-1]]).meaning


def test_a_row_that_is_not_there_is_a_missing_reading(build):
    with pytest.raises(InputError, match=r"node 'b' at the time of line 6: the reading is missing"):
        build(LONG.drop(4))
    assert everything(build(LONG.drop(4), missing="zero"))[1].tolist() == [
        [1, 1.5],
        [0, 0],
        [201, 201.5],
    ]


def test_answers_at_each_node(build):
    own = LONG.assign(label=["on", "off", "off"] * 20)
    with pytest.raises(InputError, match=r"task\.per_node = true"):
        build(own)
    assert build(own, per_node=True).test.labels.tolist() == [[1, 0, 0]] * 3
    targets = build(LONG, target="light", per_node=True).test.labels
    assert np.array_equal(targets, CUBE[17:, :, 1:])


def test_named_samples_and_a_column_of_parts(build):
    frame = LONG.assign(
        time=np.repeat([f"run-{k}x" for k in range(20)], 3),
        part=np.repeat(["train"] * 14 + ["valid"] * 3 + ["test"] * 3, 3),
    )
    assert np.array_equal(signals(build(frame, split="part").test), CUBE[17:])


def test_a_forecast_of_several_features(build):
    task = build(LONG, kind=ForecastTask)
    assert np.array_equal(task.test.labels, CUBE[18:]) and task.period_s == 86400


@pytest.mark.parametrize(
    ("frame", "keys", "message"),
    [
        (pd.concat([LONG, LONG[:1].assign(temp=7)]), {}, "has another row at this time"),
        (LONG.assign(time=range(60)), {}, "share hardly any times"),
        (LONG.drop(columns="time"), {}, r"Set task\.time"),
        (LONG.assign(temp=["err", *range(59)]), {}, "'err' is not a number"),
        (LONG.replace("c", "d"), {}, "has no node 'd'"),
        (LONG, {"graph": load_graph(np.ones((3, 3)))[1]}, "numbered from 0 or from 1"),
    ],
    ids=range(6),
)
def test_refusals(build, frame, keys, message):
    with pytest.raises(InputError, match=message):
        build(frame, **keys)


def test_sparse_tensors_and_gradients():
    graph, values = load_graph(np.ones((3, 3)))[1], torch.tensor(CUBE).to_sparse()
    labels = torch.tensor([0.0, 1.0] * 10, requires_grad=True)
    task = SignalsTask(split="chronological").adopt(graph, 0, values, labels)
    assert np.array_equal(everything(task), CUBE) and task.classes == (0, 1)
