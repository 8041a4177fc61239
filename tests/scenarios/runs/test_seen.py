"""A saved model is not tested on the samples that it learned from."""

import json

import networkx as nx
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

import aggsim
from aggsim.scenarios.runs.seen import Seen

RING = nx.cycle_graph(6)
RIDGE = {"seed": 3, "model": {"kind": "ridge"}}


def data(seed=0, rows=60):
    rng = np.random.default_rng(seed)
    return {"signals": rng.normal(size=(rows, 6)), "labels": rng.integers(2, size=rows)}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return aggsim.run(RIDGE, graph=RING, out=tmp_path_factory.mktemp("seen"), **data())


def rerun(model, changes=None, graph=RING, **given):
    return aggsim.run(RIDGE, changes, graph=graph, model=model, **(given or data()))


def test_a_larger_test_is_refused_with_the_count(saved):
    """The 9 samples that were held out are the last of the shuffle, and so among any last 30."""
    with pytest.raises(aggsim.InputError, match="on 21 of the test's 30 samples"):
        rerun(saved.folder, {"task.test": 0.5})
    allowed = rerun(saved.folder, {"task.test": 0.5, "allow_overlap": True})
    assert allowed.summary.overlap == (21 - 9) / 30  # 9 of the 21 were for validation
    assert "too good" in allowed.summary.notes[-1]


def test_another_kind_of_split_is_refused_also_for_a_model_that_was_passed_on(saved, tmp_path):
    again = aggsim.run(RIDGE, graph=RING, model=saved.model, out=tmp_path, **data())
    with pytest.raises(aggsim.InputError, match="trained or validated on"):
        rerun(again.folder, {"task.split": "chronological"})


def test_a_recording_that_has_grown_is_refused(saved):
    grown = {key: np.concatenate([old, data(1, 20)[key]]) for key, old in data().items()}
    with pytest.raises(aggsim.InputError, match="trained or validated on"):
        rerun(saved.folder, **grown)


def test_the_order_of_the_nodes_hides_nothing(saved):
    graph = nx.empty_graph([3, 1, 5, 0, 2, 4])
    graph.add_edges_from(RING.edges)
    given = data() | {"signals": dict(enumerate(data()["signals"].T))}
    assert rerun(saved.folder, None, graph, **given).summary.overlap == 0
    with pytest.raises(aggsim.InputError, match="on 21 of"):
        rerun(saved.folder, {"task.test": 0.5}, graph, **given)


def test_a_smaller_test_has_no_overlap(saved):
    assert rerun(saved.folder, {"task.test": 4}).summary.overlap == 0


def test_data_that_may_be_an_altered_copy_runs_with_its_overlap_unknown(saved):
    rounded = data() | {"signals": data()["signals"].round(3)}
    for given_data in data(1), rounded:
        summary = rerun(saved.folder, {"task.test": 0.7}, **given_data).summary
        assert summary.overlap is None and "overlap is unknown" in summary.notes[-1]


@pytest.mark.parametrize("marker", [np.nan, 0])
def test_an_outage_in_each_of_two_recordings_is_no_leak(marker):
    old, new = data(0), data(1)
    old["signals"][5] = new["signals"][-2] = marker
    changes = {"task.split": "chronological", "task.missing": "mean"}
    first = aggsim.run(RIDGE, changes, graph=RING, **old)
    assert rerun(first.model, changes, **new).summary.inferences == 9


def test_filled_in_readings_hide_nothing():
    given = data()
    given["signals"][np.arange(60), np.arange(60) % 6] = np.nan
    first = aggsim.run(RIDGE, {"task.missing": "mean"}, graph=RING, **given)
    with pytest.raises(aggsim.InputError, match="on 21 of"):
        rerun(first.model, {"task.missing": "mean", "task.test": 0.5}, **given)


def test_a_repeated_row_hides_nothing():
    given = data()
    given["signals"][[11, 30]] = given["signals"][10]
    first = aggsim.run(RIDGE, {"task.split": "chronological"}, graph=RING, **given)
    with pytest.raises(aggsim.InputError, match="on 9 of the test's 18"):
        rerun(first.model, {"task.split": "chronological", "task.test": 18}, **given)


def split(prints, test):
    return Seen(prints[: -2 * test], prints[-2 * test : -test], prints[-test:])


@pytest.mark.parametrize("patterns", [10**2, 10**3, 10**4, 10**5, 10**6])
def test_independent_data_is_hardly_ever_refused_and_a_new_shuffle_nearly_always(patterns):
    """Some patterns are much more common than others, and more so in the second recording."""
    rng, refused, caught = np.random.default_rng(0), 0, 0
    for _ in range(100):
        old, new = ((patterns * rng.random(400) ** power).astype(np.int64) for power in (2, 3))
        refused += bool(split(old, 60).leaked_into(split(new, 60)))
        caught += bool(split(old, 60).leaked_into(split(rng.permutation(old), 60)))
    assert refused <= 2
    assert caught >= 98 or patterns < 10**4  # where most patterns recur, all tests have them


def test_readings_that_repeat_by_themselves_are_no_leak():
    def switches(seed):
        given = data(seed, 300)
        return given | {"signals": (given["signals"] > 0).astype(float)}

    first = aggsim.run(RIDGE, graph=RING, **switches(0))
    assert rerun(first.model, **switches(1)).summary.inferences == 45


def test_a_forecast_is_refused_in_a_sweep_before_any_trial(tmp_path):
    scenario = {"task": {"kind": "forecast"}, "training": {"epochs": 0}}
    given = {"graph": RING, "signals": data(rows=100)["signals"]}
    model = aggsim.run(scenario, **given).model
    # Of 30 rows, all but the last are forecasts. 15 rows were for validation, and 14 forecasts.
    with pytest.raises(aggsim.InputError, match=r"task.test=0.3.* on 14 of the test's 29"):
        aggsim.sweep(scenario, {"task.test": [0.1, 0.3]}, model=model, out=tmp_path, **given)
    assert not any(tmp_path.glob("trials/*"))


def nodes_run(folder, graph, features, shift, **given):
    """Classify the nodes, of which every fourth is for the test, counted from `shift`."""
    parts = ["test", "train", "train", "valid"]
    lines = [f"{n},{n % 2},{features(n)},{parts[(n - shift) % 4]}" for n in graph]
    (folder / "nodes.csv").write_text("\n".join(["node,label,x,split", *lines]))
    task = {"kind": "nodes", "path": str(folder / "nodes.csv")}
    scenario = {"task": task, "training": {"epochs": 1}, "transfer": "model" in given}
    return aggsim.run(scenario, {"model.kind": "filter"}, graph=graph, **given)


def test_nodes_are_known_by_their_features_on_any_graph(tmp_path):
    model = nodes_run(tmp_path, nx.cycle_graph(12), np.sqrt, 0).model
    nodes_run(tmp_path, nx.path_graph(13), np.sqrt, 0, model=model)
    with pytest.raises(aggsim.InputError, match="on 3 of the test's 3 nodes"):
        nodes_run(tmp_path, nx.path_graph(13), np.sqrt, 1, model=model)


def test_nodes_without_features_are_known_only_on_their_own_graph(tmp_path):
    model = nodes_run(tmp_path, nx.cycle_graph(12), lambda n: 1, 0).model
    nodes_run(tmp_path, nx.path_graph(12), lambda n: 1, 1, model=model)
    with pytest.raises(aggsim.InputError, match="on 3 of the test's 3 nodes"):
        nodes_run(tmp_path, nx.cycle_graph(12), lambda n: 1, 1, model=model)


def rewritten(source, target, change):
    with safe_open(source, "np") as file:
        record = json.loads(file.metadata()["aggsim"])
    tensors = safetensors.numpy.load_file(source)
    change(record, tensors)
    safetensors.numpy.save_file(tensors, target, {"aggsim": json.dumps(record)})
    return target


def as_before(record, tensors):
    del record["provenance"]["seed"]
    for part in Seen._fields:
        del tensors[f"seen/{part}"]


def test_the_split_of_an_older_file_is_found_again(saved, tmp_path):
    lone = rewritten(saved.folder / "model.safetensors", tmp_path / "lone", as_before)
    scenario = RIDGE | {"seed": 50}
    again = aggsim.run(scenario, graph=RING, model=lone, **data())
    assert again.summary.overlap == 0
    assert np.array_equal(again.targets, saved.targets)
    with pytest.raises(aggsim.InputError, match="on 21 of"):
        aggsim.run(scenario, {"task.test": 0.5}, graph=RING, model=lone, **data())
    assert rerun(lone, **data(1)).summary.overlap is None


def test_an_older_run_folder_tells_any_seed_and_sizes(tmp_path):
    aggsim.run(RIDGE | {"seed": 77}, {"task.test": 12}, graph=RING, out=tmp_path, **data())
    rewritten(tmp_path / "model.safetensors", tmp_path / "model.safetensors", as_before)
    assert rerun(tmp_path, {"task.test": 12}).summary.overlap == 0
    with pytest.raises(aggsim.InputError, match="on 18 of the test's 30"):
        rerun(tmp_path / "model.safetensors", {"task.test": 30})


@pytest.mark.parametrize(
    "damage",
    [lambda _, own: own.pop("seen/test"), lambda _, own: own.update({"seen/test": np.ones(3)})],
)
def test_damaged_fingerprints_are_named(saved, tmp_path, damage):
    path = rewritten(saved.folder / "model.safetensors", tmp_path / "model", damage)
    with pytest.raises(aggsim.InputError, match="damaged"):
        rerun(path)


PRINTS = st.lists(st.integers(0, 20), min_size=1, max_size=30).map(np.array)


@given(PRINTS, PRINTS, PRINTS)
def test_a_models_own_test_is_never_refused(train, valid, test):
    seen = Seen(train, valid, test)
    assert seen.leaked_into(seen) == 0
