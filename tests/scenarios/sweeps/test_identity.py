import collections
import importlib
import json
import types
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from rigs import TINY
from small_sweeps import BASE, PROTOCOL, own_files, sweep

import aggsim
from aggsim import InputError
from aggsim.scenarios.sweeps import sweeping
from aggsim.scenarios.sweeps.axes import read_axes
from aggsim.scenarios.sweeps.identity import content_digest
from aggsim.scenarios.sweeps.records import Store


def test_a_folder_refuses_whatever_does_not_belong(tmp_path):
    changes, out, vary = own_files(tmp_path), tmp_path / "out", {"network.loss": [0.1]}
    sweep(out, vary, changes)
    before = (out / "results.csv").read_text()
    with pytest.raises(InputError, match=r"network\.bandwidth was None and is now 1000\.0"):
        sweep(out, vary, changes | {"network.bandwidth": 1000})
    with pytest.raises(InputError, match=r"it varies network\.loss"):
        sweep(out, {"network.jitter": [0.1]}, changes)
    with Store(out).locked(), pytest.raises(InputError, match="another sweep is running"):
        sweep(out, vary, changes)
    with pytest.raises(InputError, match="something other than a sweep"):
        sweep(tmp_path, vary, changes)
    for name, key, line in (
        ("mine.py", "protocol.name", "# edited"),
        ("g.edges", "graph.path", "2 5"),
    ):
        original = (tmp_path / name).read_text()
        (tmp_path / name).write_text(f"{original}{line}\n")
        with pytest.raises(InputError, match=f"what {key} names has been edited"):
            sweep(out, vary, changes)
        (tmp_path / name).write_text(original)
    assert (out / "results.csv").read_text() == before


def test_objects_from_a_notebook_are_told_apart_by_what_they_are(tmp_path):
    def notebook_sweep(source, graph):
        cell = {"__name__": "__main__"}
        exec(source, cell)
        changes = {"protocol.name": cell["Mine"], "task.communities": 2, "graph.nodes": None}
        return sweep(tmp_path, {"network.loss": [0.1]}, changes, graph=graph)

    first = notebook_sweep(PROTOCOL, nx.wheel_graph(8))
    assert notebook_sweep(PROTOCOL, nx.wheel_graph(8)).points == first.points
    with pytest.raises(InputError, match=r"protocol\.name names has been edited"):
        notebook_sweep(PROTOCOL.replace("0.01", "0.02"), nx.wheel_graph(8))
    with pytest.raises(InputError, match=r"graph\.object names has been edited"):
        notebook_sweep(PROTOCOL, nx.wheel_graph(9))


def test_factories_and_classes_that_look_alike_are_told_apart(tmp_path):
    from torch import nn

    def factory(bias):
        return lambda features, q, out: nn.Sequential(
            nn.Flatten(), nn.Linear(features * q, out, bias)
        )

    sweep(tmp_path, {}, cnn=factory(True))
    assert sweep(tmp_path, {}, cnn=factory(True)).points[0].n == 1
    with pytest.raises(InputError, match=r"model\.cnn names has been edited"):
        sweep(tmp_path, {}, cnn=factory(False))
    with pytest.raises(InputError, match="both called Mine"):
        read_axes({"protocol.name": [type("Mine", (), {}), type("Mine", (), {})]}, Path(), {})


READERS = {
    "a dict": ("V = {'wait': 0.01}", "V['wait']"),
    "a list": ("V = [[0.01]]", "V[0][0]"),
    "a set": ("V = {0.01}", "min(V)"),
    "a namespace": ("import argparse; V = argparse.Namespace(wait=0.01)", "V.wait"),
    "an object": ("class C: pass\nV = C(); V.wait = 0.01", "V.wait"),
    "a tensor": ("import torch; V = torch.tensor([0.01])", "float(V[0])"),
    "a static method": ("class V:\n    wait = staticmethod(lambda: 0.01)", "V.wait()"),
    "a cached function": ("import functools; V = functools.cache(lambda: 0.01)", "V()"),
    "a cached property": (
        "import functools as f; V = [0.01]\nclass C:\n    wait = f.cached_property(lambda c: V[0])",
        "C().wait",
    ),
    "slots": ("class C:\n    __slots__ = ['wait']\nV = C(); V.wait = 0.01", "V.wait"),
    "a default": ("import collections; V = collections.defaultdict(lambda: 0.01)", "V[0]"),
    "a distribution": ("from scipy import stats; V = stats.uniform(0.01, 1)", "V.args[0]"),
    "a graph": ("import networkx; V = networkx.Graph([(0, 1, {'w': 0.01})])", "V[0][1]['w']"),
    "a class attribute": ("Mine._waits = [0.01]", "self._waits[0]"),
}


def script(source, **names):
    cell = {"__name__": "__main__"} | names
    exec(source, cell)
    return cell


@pytest.mark.parametrize(("definition", "use"), READERS.values(), ids=READERS)
def test_an_edit_of_whatever_a_scripts_protocol_reads_is_noticed(tmp_path, definition, use):
    source = PROTOCOL.replace("WAIT = 0.01", definition).replace("WAIT", use)
    for _ in range(2):
        assert sweep(tmp_path, {}, {"protocol.name": script(source)["Mine"]}).points[0].n == 1
    with pytest.raises(InputError, match=r"protocol\.name names has been edited"):
        sweep(tmp_path, {}, {"protocol.name": script(source.replace("0.01", "0.02"))["Mine"]})


def test_an_edit_of_a_module_that_it_imports_is_noticed(tmp_path):
    config = types.ModuleType("config")
    config.__file__, config.wait, config.unused = str(tmp_path / "config.py"), 0.01, 1
    mine = script(PROTOCOL.replace("WAIT)", "config.wait)"), config=config)["Mine"]
    for config.unused in (1, 2):
        sweep(tmp_path, {}, {"protocol.name": mine})
    config.wait = 0.02
    with pytest.raises(InputError, match="a value that it reads"):
        sweep(tmp_path, {}, {"protocol.name": mine})


def test_an_edit_of_a_dict_that_a_cnn_reads_is_noticed(tmp_path):
    cell = script(
        "from torch import nn\nOPTIONS = {'bias': True}\n"
        "cnn = lambda f, q, out: nn.Sequential(nn.Flatten(), nn.Linear(f * q, out, **OPTIONS))"
    )
    sweep(tmp_path, {}, cnn=cell["cnn"])
    cell["OPTIONS"]["bias"] = False
    with pytest.raises(InputError, match=r"model\.cnn names has been edited"):
        sweep(tmp_path, {}, cnn=cell["cnn"])


def test_what_a_protocol_logs_is_no_edit(tmp_path):
    source = PROTOCOL.replace("time.sleep", "LOG.append") + "LOG = []"
    cell = script(source)
    for seeds, mine in enumerate([cell["Mine"]] * 3 + [script(source)["Mine"]], 1):
        assert sweep(tmp_path, {}, {"protocol.name": mine}, seeds=seeds).points[0].n == seeds
    assert cell["LOG"]
    aggsim.run(overrides=TINY, protocol=cell["Mine"])
    assert sweep(tmp_path, {}, {"protocol.name": cell["Mine"]}, seeds=5).points[0].n == 5


def test_nor_is_a_list_that_only_shares_its_name_with_an_attribute(tmp_path):
    for seeds in (1, 2):
        mine = script(PROTOCOL, node=[seeds])["Mine"]
        assert sweep(tmp_path, {}, {"protocol.name": mine}, seeds=seeds).points[0].n == seeds


def test_nor_is_what_its_trials_count_in_a_dict(tmp_path):
    source = PROTOCOL.replace("time.sleep(", "SEEN[round] += 1 + (")
    mine = script(source, SEEN=collections.Counter())["Mine"]
    for seeds in (1, 2, 3):
        assert sweep(tmp_path, {}, {"protocol.name": mine}, seeds=seeds).points[0].n == seeds


@pytest.mark.parametrize("changed", [False, True])
def test_workers_find_what_a_script_set_in_a_module(tmp_path, monkeypatch, changed):
    name, here = f"mine_{changed}", []
    source = PROTOCOL.replace("WAIT = 0.01", "V = [0.01]").replace("WAIT", "V[0]")
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sweeping, "_explain_running_here", lambda: here.append(1))
    module = importlib.import_module(name)
    module.V[0] = 0.0005 if changed else 0.01
    # A script's class travels whole, so its workers need no help.
    vary = {"protocol.name": [module.Mine, script(source.replace("Mine", "Theirs"))["Theirs"]]}
    changes = {key: value for key, value in BASE.items() if key != "protocol.name"}
    result = aggsim.sweep({}, vary, out=tmp_path / "out", overrides=changes, workers=2)
    assert [point.figures["filled"].mean > 0 for point in result.points] == [changed, False]
    assert len(here) == changed


@pytest.fixture
def authorship(tmp_path):
    """Sweeps a folder of two authors' texts, beside which lies a file that it does not read."""
    rng = np.random.default_rng(0)
    for author in "ab":
        (tmp_path / "data" / author).mkdir(parents=True)
        words = rng.choice(["the", "of", "and", "upon", "cat"], 3000)
        (tmp_path / "data" / author / "book.txt").write_text(" ".join(words))
    (tmp_path / "data" / "notes.md").write_text("unread")
    task = {"kind": "authorship", "path": str(tmp_path / "data"), "author": "a", "words": 50}
    scenario = {"graph": {"kind": "word-adjacency"}, "task": task}
    changes = {key: value for key, value in BASE.items() if key != "graph.nodes"}
    return lambda **options: aggsim.sweep(
        scenario, out=tmp_path / "out", overrides=changes, workers=1, **options
    )


def test_only_the_files_that_are_read_count(tmp_path, authorship):
    authorship()
    for name in (".DS_Store", "a/.DS_Store", "notes.md"):
        (tmp_path / "data" / name).write_text("new")
    assert authorship(seeds=2).points[0].n == 2
    (tmp_path / "data" / "b" / "more.txt").write_text("the " * 100)
    with pytest.raises(InputError, match=r"task\.path names has been edited"):
        authorship()


def test_a_folder_that_holds_the_digest_of_the_whole_data_folder_goes_on(tmp_path, authorship):
    authorship()
    data, manifest = tmp_path / "data", tmp_path / "out" / "sweep.json"
    ours = json.loads(manifest.read_text())["points"][0]["identity"]["task.path"]
    whole = content_digest(data, sorted(data.rglob("*.*")))
    manifest.write_text(manifest.read_text().replace(ours, whole))
    (data / ".DS_Store").touch()
    assert authorship(seeds=2).points[0].n == 2
    (data / "notes.md").unlink()
    assert authorship(seeds=3).points[0].n == 3
