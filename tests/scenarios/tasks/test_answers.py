"""Classes and numbers at every node, from Python and from files."""

import networkx as nx
import numpy as np
import pytest

from aggsim import InputError
from aggsim.scenarios.graphs.settings import PythonGraph
from aggsim.scenarios.tasks.signals.settings import SignalsTask

GRAPH = PythonGraph().adopt(nx.path_graph("abc"))
VALUES = np.arange(60.0).reshape(20, 3)
TARGETS = np.where(VALUES % 7 == 0, np.nan, -VALUES)
LABELS = np.where(VALUES % 7 == 0, np.nan, VALUES % 2)


def settings(**keys):
    return SignalsTask(**{"split": "chronological"} | keys)


def adopt(signals=VALUES, labels=None, targets=None, **keys):
    return settings(**keys).adopt(GRAPH, 0, signals, labels, targets)


def joined(task):
    return np.concatenate([part.labels for part in (task.train, task.valid, task.test)])


def table(path, values, order="abc", extra=None):
    columns = {name: values[:, "abc".index(name)] for name in order} | (extra or {})
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("\n".join(",".join(map(str, row)).replace("nan", "") for row in rows))
    return str(path)


def by_name(values, order):
    return {name: values[:, "abc".index(name)] for name in order}


@pytest.mark.parametrize("numbers", [True, False])
def test_every_source_gives_the_same_task(tmp_path, numbers):
    name, given = ("targets", TARGETS) if numbers else ("labels", LABELS)
    np.savez(
        tmp_path / "all.npz", signals=VALUES[:, ::-1], nodes=[*"cba"], **{name: given[:, ::-1]}
    )
    files = {"path": table(tmp_path / "x.csv", VALUES, "bca", {"time": range(20)})}
    files[f"{name}_path"] = table(tmp_path / "y.csv", given, "cab", {"time": range(20)})
    tasks = [
        adopt(**{name: given}),
        adopt(**{name: given.tolist()}),
        adopt(**{name: np.ma.masked_equal(np.nan_to_num(given, nan=99), 99)}),
        adopt(**{name: np.nan_to_num(given, nan=99)}, missing_label=99),
        adopt(**{name: by_name(given, "cab")}),
        adopt(by_name(VALUES, "bca"), **{name: by_name(given, "cba")}),
        adopt(by_name(VALUES, "cba"), **{name: given[:, ::-1]}),
        settings(path=str(tmp_path / "all.npz")).build(GRAPH, 0),
        settings(**files).build(GRAPH, 0),
    ]
    expected = TARGETS[:, :, None] if numbers else np.nan_to_num(LABELS, nan=-1)
    for task in tasks:
        np.testing.assert_array_equal(joined(task), expected)
        np.testing.assert_array_equal(task.test.signals(np.arange(3))[:, :, 0], VALUES[17:])
        assert (task.classes, task.sizes.everywhere) == (() if numbers else (0, 1), True)
        assert any("Left 9 missing" in note for note in task.notes)


def test_numbers_at_the_sink(tmp_path):
    path = table(tmp_path / "x.csv", VALUES, extra={"u": TARGETS[:, 0], "v": TARGETS[:, 1]})
    one = (
        adopt(targets=TARGETS[:, 0]),
        settings(path=path, target="u", ignore=["v"]).build(GRAPH, 0),
    )
    two = (
        adopt(targets=TARGETS[:, None, :2]),
        settings(path=path, target=["u", "v"]).build(GRAPH, 0),
    )
    for count, tasks in enumerate((one, two), 1):
        for task in tasks:
            np.testing.assert_array_equal(joined(task), TARGETS[:, :count])
            assert not task.sizes.everywhere


def test_classes_at_nodes_may_be_words_and_minus_one_is_pointed_out():
    words = np.where(VALUES % 2, "jam", "free").astype(object)
    words[0, 0] = None
    assert joined(task := adopt(labels=words))[0].tolist() == [-1, 1, 0]
    assert task.classes == ("free", "jam")
    assert any("missing_label" in note for note in adopt(labels=VALUES % 3 - 1).notes)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"targets": TARGETS.T}, r"the shape is \[3, 20\], but should be \[20\] for the sink"),
        ({"targets": TARGETS[:, :2]}, r"\[20, 3\] or \[20, 3, outputs\] for every node"),
        ({"targets": TARGETS[1:]}, r"the shape is \[19, 3\]"),
        ({"targets": np.zeros((20, 3, 2, 2))}, "the shape is"),
        ({"targets": np.zeros((20, 3, 0))}, "the shape is"),
        ({"targets": 3.0}, r"the shape is \[\]"),
        ({"labels": np.zeros((20, 3, 2))}, "the shape is"),
        ({"labels": VALUES / 7}, "give them as targets"),
        ({"targets": [["a"] * 3] * 20}, "real numbers"),
        ({"targets": TARGETS * np.inf}, "too large"),
        (
            {"targets": np.where(VALUES > 50, np.nan, 1)},
            "every target of the test samples is missing",
        ),
        (
            {"targets": np.dstack([VALUES, VALUES * np.nan])},
            "no training sample has a target for output 1",
        ),
        ({"targets": by_name(TARGETS, "ab")}, "no signal for 1 node"),
        ({"targets": VALUES, "missing_value": 5.0, "missing": "mean"}, "set task.missing_label"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(InputError, match=message):
        adopt(**given)


@pytest.mark.parametrize(
    ("rows", "order", "times", "message"),
    [
        (19, "abc", range(19), "19 rows for the 20 samples"),
        (20, "ab", range(20), "there is no column 'c'"),
        (20, "abc", range(1, 21), "line 2, column 'time': the time is not that of"),
    ],
)
def test_a_second_table_must_fit_the_first(tmp_path, rows, order, times, message):
    path = table(tmp_path / "x.csv", VALUES, extra={"time": range(20)})
    second = table(tmp_path / "y.csv", TARGETS[:rows], order, {"time": times})
    with pytest.raises(InputError, match=message):
        settings(path=path, targets_path=second).build(GRAPH, 0)


def test_a_stream_keeps_its_samples_in_order_and_allows_no_gap():
    task = SignalsTask(period=1.0).adopt(GRAPH, 0, VALUES, None, VALUES)
    np.testing.assert_array_equal(joined(task)[:, :, 0], VALUES)
    with pytest.raises(InputError, match="sample 4: there is a gap in time"):
        adopt(np.where(VALUES == 9, np.nan, VALUES), targets=VALUES, period=1.0, missing="drop")
