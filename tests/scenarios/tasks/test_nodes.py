"""Labels that are split by node."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from swarms import experiment_of

import aggsim
from aggsim.scenarios.graphs.settings import PythonGraph
from aggsim.scenarios.tasks.nodes import NodesTask

TABLE = (
    "node,size,label,split,words\nd,4,,test,\nc,3,cat,test,0 2\nb,2,dog,val,1\na,-1,cat,Train,2\n"
)


def build(tmp_path, text=TABLE, **keys):
    (tmp_path / "nodes.csv").write_text(text)
    graph = PythonGraph().adopt(nx.path_graph("abcd"))
    return NodesTask(path=str(tmp_path / "nodes.csv"), ones="words", **keys).build(graph, 0)


def test_each_part_sees_all_features_and_its_own_labels(tmp_path):
    task = build(tmp_path, normalize=True, repeats=2)
    assert task.classes == ("cat", "dog")
    expected = [[0, 0, 0.5, -0.5], [0, 1 / 3, 0, 2 / 3], [0.2, 0, 0.2, 0.6], [0, 0, 0, 1]]
    for part in (task.train, task.valid, task.test):
        np.testing.assert_allclose(part.signals(np.array([0]))[0], expected)
    assert (task.train.labels.tolist(), task.valid.labels[0].tolist()) == (
        [[0, -1, -1, -1]],
        [-1, 1, -1, -1],
    )
    assert task.test.labels.tolist() == [[-1, -1, 0, -1]] * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("d,4", "c,4", "'c' is there twice"),
        ("d,4", "e,4", "'e'"),
        ("d,4", "d,", "a feature must be a finite number"),
        ("dog", "Cat", "one class"),
        ("val", "holdout", "should be train, valid, test or empty"),
        ("val", "test", "left for valid"),
        ("0 2", "0 x", "list whole numbers"),
        ("0 2", "0 99999999999", "at most"),
    ],
)
def test_refusals(tmp_path, old, new, message):
    with pytest.raises(aggsim.InputError, match=message):
        build(tmp_path, TABLE.replace(old, new))


def test_a_missing_split_is_the_same_for_every_seed(tmp_path):
    rows = (f"{node},{node % 3},{'ab?'[node % 3]}" for node in range(30))
    (tmp_path / "nodes.csv").write_text("\n".join(["node,size,label", *rows]))
    graph, settings = (
        PythonGraph().adopt(nx.path_graph(30)),
        NodesTask(path=str(tmp_path / "nodes.csv")),
    )
    one, other = settings.build(graph, 0), settings.build(graph, 1)
    assert np.array_equal(one.test.labels, other.test.labels)
    assert [(part.labels >= 0).sum() for part in (one.train, one.valid, one.test)] == [12, 4, 4]


def test_a_model_is_refused_on_other_columns(tmp_path):
    def run(header, **more):
        rows = (f"{node},{node % 2},0.5,{node % 2}" for node in range(10))
        (tmp_path / "nodes.csv").write_text("\n".join([header, *rows]))
        task = {"kind": "nodes", "path": str(tmp_path / "nodes.csv")}
        return aggsim.run({"task": task}, {"model.kind": "filter"}, graph=nx.path_graph(10), **more)

    model = run("node,a,b,label").model
    assert run("node,a,b,label", model=model).summary.answered == 1
    with pytest.raises(aggsim.InputError, match="other columns of features"):
        run("node,b,a,label", model=model)


def test_cora_is_read_as_it_was_published(real_data):
    files = {"graph.path": "edges.csv.gz", "task.path": "nodes.csv.gz"}
    changes = {key: str(real_data / "cora" / name) for key, name in files.items()}
    experiment = experiment_of(changes, Path(__file__).parents[3] / "examples" / "cora.toml")
    task, schedule = experiment.problem.task, experiment.deployment.schedule
    assert [(part.labels >= 0).sum() for part in (task.train, task.valid, task.test)] == [
        140,
        500,
        1000,
    ]
    assert (task.sizes.features, len(task.classes), experiment.problem.graph.links) == (
        1433,
        7,
        10556,
    )
    assert [phase.width for phase in schedule.phases if phase.rounds] == [16, 7]


@pytest.mark.parametrize("marker", ["null", "NULL", "#N/A", "<NA>", "nan", "?"])
def test_a_missing_label_is_no_class(tmp_path, marker):
    text = TABLE.replace("d,4,,", f"d,4,{marker},").replace(",val,", ",dev,")
    assert build(tmp_path, text).classes == ("cat", "dog")
