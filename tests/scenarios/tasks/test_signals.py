import networkx as nx
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aggsim.scenarios.graphs.describe import load_graph
from aggsim.scenarios.graphs.settings import PythonGraph
from aggsim.scenarios.tasks.signals.settings import SignalsTask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import validate

GRAPH = PythonGraph().adopt(nx.Graph([("Zoë", "b"), ("b", 7)]))
UNLABELED = PythonGraph().adopt(np.ones((3, 3)))
# Sample t reads t + 0.5 at Zoë, t + 100 at b and t + 200 at 7.
VALUES = np.arange(20)[:, None] + [0.5, 100, 200]
CLASSES = ["calm", "busy"] * 10


def table(header="Zoë,b,7,label", row="{0},{1},{2},{label}", order=range(20)):
    lines = [row.format(*VALUES[t], label=CLASSES[t], t=t, day=t + 1) for t in order]
    return "\n".join([header, *lines]) + "\n"


def arrays(task):
    """The signals of the training, validation and test samples."""
    return [part.signals(np.arange(len(part))) for part in (task.train, task.valid, task.test)]


def times(task):
    return [part[:, 0, 0].astype(int).tolist() for part in arrays(task)]


def assert_is_the_sample(task):
    assert task.classes == ("busy", "calm")
    assert np.array_equal(np.concatenate(arrays(task))[:, :, 0], VALUES)
    labels = np.concatenate([task.train.labels, task.valid.labels, task.test.labels])
    assert [task.classes[label] for label in labels] == CLASSES


@pytest.fixture
def build(tmp_path):
    def save_and_build(content, graph=GRAPH, seed=0, **keys):
        path = tmp_path / "signals"
        if isinstance(content, dict):
            with path.open("wb") as file:
                np.savez(file, **content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        keys = {"path": str(path), "split": "chronological"} | keys
        return validate(SignalsTask, keys, "task").build(graph, seed)

    return save_and_build


def adopt(signals, labels=CLASSES, graph=GRAPH, **keys):
    return SignalsTask(**{"split": "chronological"} | keys).adopt(graph, 0, signals, labels)


FORMS = {
    "plain": table(),
    "bom": table().encode("utf-8-sig"),
    "utf-16 and crlf": table().replace("\n", "\r\n").encode("utf-16"),
    "semicolons": table().replace(",", ";").replace(".", ","),
    "blank rows": table().replace("\n", "\r\r,,,\r"),
    "title": "Label study\nExported,today\n\n" + table(),
    "capitals": table("ZOË,B,7,Label"),
    "combining accent": table("Zoe\N{COMBINING DIAERESIS},b,7,label"),
    "quotes": table('"Zoë","b","7","label"', '"{0}",{1},{2},"{label}"'),
    "shuffled columns": table("7,label,Zoë,b", "{2},{label},{0},{1}"),
    "pandas": table(",Zoë,b,7,label", "{t},{0},{1},{2},{label}"),
    "savetxt": table("# Zoë b 7 label", "{0} {1} {2} {label}"),
    "newest first": table(
        "Time,Zoë,b,7,label", "2024-03-{day:02} 08:00,{0},{1},{2},{label}", range(19, -1, -1)
    ),
    "npz": {"signals": VALUES[:, ::-1], "nodes": ["7", "b", "Zoë"], "label": CLASSES},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(build, form):
    assert_is_the_sample(build(FORMS[form]))


NAMES = st.one_of(
    st.lists(st.integers(-50, 10**6).map(str), min_size=3, max_size=8, unique=True),
    st.lists(
        st.text("aBé0 1", min_size=1, max_size=3).map(lambda text: f"n{text}x"),
        min_size=3,
        max_size=8,
        unique=True,
    ),
    st.integers(3, 8).flatmap(lambda count: st.permutations(list(map(str, range(count))))),
)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(NAMES, st.sampled_from(["edges", "matrix", "positions"]), st.booleans(), st.randoms())
def test_no_shuffling_pairs_a_signal_with_the_wrong_node(
    build, tmp_path, names, form, trim, random
):
    """Node k lies at place k of a chain, but for the last, which is cut off. It always reads k."""

    def shuffled(items):
        return random.sample(list(items), len(items))

    nodes, last = range(len(names)), len(names) - 1
    chain = {(k, k + 1) for k in range(last - 1)} | {(k + 1, k) for k in range(last - 1)}
    across = shuffled(nodes)
    header, rows = {
        "edges": ("from,to", [f"{names[a]},{names[b]}" for a, b in [*chain, (last, last)]]),
        "matrix": (
            "," + ",".join(names[b] for b in across),
            [",".join([names[a], *(str(int((a, b) in chain)) for b in across)]) for a in nodes],
        ),
        "positions": ("id,x,y", [f"{names[k]},{k},{9 * (k == last)}" for k in nodes]),
    }[form]
    (tmp_path / "graph.csv").write_text("\n".join([header, *shuffled(rows)]), encoding="utf-8")
    keys = {"radius": 1} if form == "positions" else {}
    graph = load_graph(tmp_path / "graph.csv", largest_component=trim, **keys)[1]

    columns = shuffled([*nodes, None])
    lines = [",".join(str(t % 2 if k is None else 10 * t + k) for k in columns) for t in range(8)]
    header = ",".join("label" if k is None else names[k] for k in columns)
    task = build("\n".join([header, *shuffled(lines)]), graph, split="random")

    for part, signals in zip((task.train, task.valid, task.test), arrays(task), strict=True):
        for label, signal in zip(part.labels, signals[:, :, 0].astype(int), strict=True):
            place = signal % 10
            assert [names[k] for k in place] == [str(name) for name in graph.labels]
            assert {
                (place[a], place[b])
                for a, b in zip(*graph.adjacency.nonzero(), strict=True)
                if a != b
            } == chain
            assert set(signal // 10 % 2) == {label}


def test_a_graph_without_labels_is_matched_by_position_and_says_so(build):
    task = build(table("773,12,9,label"), UNLABELED)
    assert_is_the_sample(task)
    assert "by position" in task.notes[0]


@pytest.mark.parametrize("header", ["2,0,1,label", "3,1,2,label"])
def test_numbered_columns_keep_their_meaning_on_a_graph_without_labels(build, header):
    assert_is_the_sample(build(table(header, "{2},{0},{1},{label}"), UNLABELED))


def test_arrays_follow_the_networkx_order_even_after_nodes_are_dropped():
    source = nx.Graph()
    source.add_nodes_from([3, 0, 2, 1])
    source.add_edges_from([(3, 2), (2, 1)])
    graph = PythonGraph(largest_component=True).adopt(source)
    assert_is_the_sample(adopt(np.insert(VALUES, 1, np.nan, axis=1), graph=graph))


def test_a_mapping_is_matched_by_label_and_may_have_several_features():
    columns = {7: VALUES[:, 2], "Zoë": list(VALUES[:, 0]), "b": VALUES[:, 1]}
    assert_is_the_sample(adopt(columns))
    task = adopt({name: np.column_stack([column, column]) for name, column in columns.items()})
    assert (task.train.nodes, task.train.features) == (3, 2)
    backward = {name: column[::-1] for name, column in columns.items()} | {"t": np.arange(20)[::-1]}
    assert_is_the_sample(adopt(backward, CLASSES[::-1], time="t"))


def test_unnamed_signals_are_refused_where_a_file_named_the_nodes(build, tmp_path):
    (tmp_path / "graph.txt").write_text("c b\nb a\n")
    graph = load_graph(tmp_path / "graph.txt")[1]
    with pytest.raises(InputError, match="pass a mapping"):
        adopt(VALUES, graph=graph)
    with pytest.raises(InputError, match="add an array 'nodes'"):
        build({"x": VALUES, "y": CLASSES}, graph)


def test_a_chronological_split_leaves_its_gaps(build):
    task = build(table(), valid=3, test=4, gap=2)
    assert times(task) == [list(range(9)), [11, 12, 13], [16, 17, 18, 19]]


def test_a_random_split_is_a_partition_that_the_seed_fixes(build):
    first, again, other = (
        times(build(table(), seed=seed, split="random", valid=0.25, test=0.3)) for seed in (0, 0, 1)
    )
    assert first == again != other
    assert [len(part) for part in first] == [9, 5, 6]
    assert sorted(np.concatenate(first)) == list(range(20))


def test_a_column_can_give_the_split(build):
    folds = ["Test"] * 2 + ["train"] * 15 + ["val"] * 3
    content = table("Zoë,b,7,label,fold", "{0},{1},{2},{label},%s")
    assert times(build(content % tuple(folds), split="fold")) == [
        list(range(2, 17)),
        [17, 18, 19],
        [0, 1],
    ]
    train, valid, test = times(build(content % tuple(folds[:17] + ["test"] * 3), split="fold"))
    assert (sorted(train + valid), test) == (list(range(2, 17)), [0, 1, 17, 18, 19])
    with pytest.raises(InputError, match=r"line 21: 'fold' should be .* not 'x'"):
        build(content % (*folds[:19], "x"), split="fold")


def test_a_missing_reading_needs_a_rule_which_learns_from_training_rows_only(build):
    content = table().replace("119.0", "").replace("100.0", "-999")
    with pytest.raises(InputError, match=r"line 21, column 'b': the reading is missing"):
        build(content, missing_value=[])
    train, _, test = arrays(build(content, missing="mean", missing_value=-999))
    assert train[0, 1, 0] == test[-1, 1, 0] == np.mean(range(101, 114))
    assert arrays(build(content, missing="zero", missing_value=-999))[2][-1, 1, 0] == 0
    assert times(build(content, missing="drop", missing_value=[]))[2][-1] == 18


def test_the_callers_array_is_left_alone():
    values = np.where(VALUES == 100, np.nan, VALUES)
    adopt(values, missing="zero")
    assert np.isnan(values[0, 1])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([10, 2], (2, 10)),
        (np.array([1.0, 0.0]), (0, 1)),
        (["1.0", "0"], (0, 1)),
        (["None", "a"], ("None", "a")),
    ],
)
def test_classes_are_numbers_or_text(labels, classes):
    assert adopt(VALUES, list(labels) * 10).classes == classes


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (table("Zoë,bb,7,label"), {}, r"no node 'bb' \(did you mean 'b'"),
        (table("Zoë,b,label", "{0},{1},{label}"), {}, r"no signal for 1 node .*\(7\)"),
        (table("Zoë,b,b,label"), {}, "two columns for 'b'"),
        (table("Zoë,b,B,label"), {}, "both name the node 'b'"),
        (table("Zoë,b,7,state"), {}, "task.label: .* no column 'label'"),
        (table(), {"ignore": ["x"]}, "task.ignore"),
        (table(), {"split": "chronologic"}, "task.split"),
        (table(), {"split": "random", "gap": 1}, "gap needs"),
        (table(), {"test": 1.5}, "task.test"),
        (table(), {"test": 19}, "20 samples cannot be split"),
        (table()[:-12], {}, "line 21: .*cut short"),
        (table().replace("101.0", "1O1"), {}, "line 3, column 'b': '1O1' is not a number"),
        (table().replace("101.0", "inf"), {"missing": "zero"}, "line 3, column 'b': .* too large"),
        (table().replace("busy", "", 1), {}, "line 3: the class is missing"),
        (table().replace("busy", "Busy", 1), {}, "line 3: the classes .* look alike"),
        (table().replace("busy", "calm"), {}, "every sample has the class 'calm'"),
        (table("date,Zoë,b,7,label", "day {day},{0},{1},{2},{label}"), {}, "is not a date"),
        (table("a,b,label", "{0},{1},{label}"), {"graph": UNLABELED}, "signals for 2 nodes"),
        ({"values": VALUES, "label": CLASSES}, {}, "no array 'signals'"),
        ({"signals": VALUES.T, "label": CLASSES, "nodes": list("abc")}, {}, "3 names"),
        ({"signals": VALUES, "label": CLASSES[1:]}, {}, "19 entries for 20 samples"),
        ({"signals": VALUES, "label": CLASSES}, {"decimal": ","}, "only to signals in a text"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_refusals(build, content, keys, message):
    with pytest.raises(InputError, match=message):
        build(content, **keys)


@pytest.mark.parametrize(
    ("signals", "labels", "message"),
    [
        (VALUES.T, CLASSES, "signals for 20 nodes"),
        (VALUES[:, 0], CLASSES, "should be .samples, nodes."),
        (VALUES * 1j, CLASSES, "real numbers"),
        (np.ma.masked_equal(VALUES, 101), CLASSES, "sample 1, node 'b': the reading is missing"),
        (VALUES, np.eye(20), "should be .20. for the sink, or .20, 3. for every node"),
        (np.ones((50, 3)), np.linspace(0, 1, 50), "look like measurements"),
        ({"Zoë": [1, 2], "b": [1], 7: [1, 2]}, [0, 1], "'b' .1,."),
    ],
)
def test_refusals_from_python(signals, labels, message):
    with pytest.raises(InputError, match=message):
        adopt(signals, labels)
