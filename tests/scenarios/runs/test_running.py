import csv
import json
import os
import sys
from collections import Counter
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rigs import TINY
from scipy.stats import binomtest

import aggsim
from aggsim import InputError
from aggsim.scenarios.intervals import wilson_interval
from aggsim.scenarios.runs.run import details_of

EXAMPLES = Path(__file__).parents[3] / "examples"
LOSSY = {"network.loss": 0.01, "network.jitter": "1ms", "task.test": 30, "protocol.name": "sync"}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return aggsim.run(overrides=TINY | LOSSY, out=tmp_path_factory.mktemp("runs") / "run")


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@given(st.integers(1, 500), st.floats(0, 1))
def test_the_wilson_interval_against_scipy(total, share):
    right = round(total * share)
    assert wilson_interval(right, total) == pytest.approx(
        binomtest(right, total).proportion_ci(method="wilson")
    )


def test_the_summary_follows_from_the_rows_and_no_answer_is_wrong(saved):
    summary, rows = (
        json.loads((saved.folder / "summary.json").read_text()),
        rows_of(saved.folder / "inferences.csv"),
    )
    answered = [row for row in rows if row["prediction"]]
    assert 0 < len(answered) < len(rows) == summary["inferences"]
    assert summary["answered"] == len(answered) / 30
    assert summary["accuracy"] == sum(row["label"] == row["prediction"] for row in rows) / 30
    latencies = [float(row["latency_s"]) for row in answered]
    assert summary["latency_s"]["mean"] == pytest.approx(np.mean(latencies))
    assert summary["latency_s"]["p50"] == pytest.approx(np.median(latencies))
    for name in ("messages", "frames", "payload_bytes", "delivered"):
        assert summary[name] == pytest.approx(np.mean([int(row[name]) for row in rows]))
    assert summary["messages"] == pytest.approx(summary["delivered"] + summary["dropped"]["loss"])
    assert all(("waited" in row["stall"]) == (not row["prediction"]) for row in rows)
    sizes = Counter(row["label"] for row in rows)
    recalls = [
        sum(row["label"] == row["prediction"] == c for row in rows) / n for c, n in sizes.items()
    ]
    assert summary["balanced_accuracy"] == pytest.approx(np.mean(recalls))
    assert summary["majority_rate"] == max(sizes.values()) / 30
    assert sum(row[-1] for row in summary["confusion"]) == 30 - len(answered)


def test_a_run_with_no_answer_ends_and_has_no_latency():
    summary = aggsim.run(overrides=TINY | {"network.loss": 1.0, "protocol.name": "sync"}).summary
    assert (summary.accuracy, summary.latency_s, summary.max_logit_error) == (0, None, None)
    assert any("deadline" in note for note in summary.notes)


def test_the_saved_scenario_repeats_the_run_with_or_without_the_saved_model(saved):
    assert aggsim.run(saved.folder / "scenario.toml").inferences == saved.inferences
    again = aggsim.run(saved.folder / "scenario.toml", model=saved.folder / "model.safetensors")
    assert (again.summary, again.inferences) == (saved.summary, saved.inferences)


def test_a_model_runs_on_another_network_and_brings_its_own_architecture(saved):
    task = {key: value for key, value in TINY.items() if key.startswith(("graph", "task"))}
    other = aggsim.run(
        overrides=task | {"protocol.codec": "int4", "network.latency": 1}, model=saved.folder
    )
    assert other.scenario["model"] == saved.scenario["model"]
    assert other.summary.latency_s.max == other.summary.rounds + other.summary.readout_hops


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "made for another graph"),
        ({"graph.nodes": 16}, "made for another graph"),
        ({"model.stages.0.q": 5}, r"model\.stages differs from the stored model's"),
        ({"training.epochs": 9}, r"training\.epochs differs"),
        ({"task.kind": "random"}, "other classes"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(saved, changes, message):
    with pytest.raises(InputError, match=message):
        aggsim.run(saved.folder / "scenario.toml", changes, model=saved.folder)


def test_the_overlap_is_unknown_for_a_model_trained_on_other_samples(saved):
    run = aggsim.run(
        saved.folder / "scenario.toml", {"seed": 1, "graph.seed": 0}, model=saved.folder
    )
    assert run.summary.overlap is None


def test_a_damaged_model_is_refused(saved, tmp_path):
    (tmp_path / "cut").write_bytes((saved.folder / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        aggsim.run(model=tmp_path / "cut")


def test_results_are_never_overwritten(saved):
    with pytest.raises(InputError, match="not empty"):
        aggsim.run(overrides=TINY, out=saved.folder)
    with pytest.raises(InputError, match="exists"):
        aggsim.run(overrides=TINY, trace=saved.folder / "summary.json")


def test_a_folder_taken_during_the_run_costs_neither_result(tmp_path):
    class Squatter(aggsim.Protocol):
        async def exchange(self, round, value):
            (tmp_path / "out").mkdir(exist_ok=True)
            (tmp_path / "out" / "summary.json").write_text("theirs")
            return {}

    run = aggsim.run(overrides=TINY, protocol=Squatter, out=tmp_path / "out")
    assert run.folder == tmp_path / "out-2"
    assert (tmp_path / "out" / "summary.json").read_text() == "theirs"


def test_a_networkx_graph_and_arrays_keep_their_labels_as_text(tmp_path):
    graph = nx.path_graph(["<script>", "=1+1", "c"])
    signals = np.random.default_rng(0).normal(size=(400, 3))
    labels = np.where(signals[:, 0] > 0, "=yes", "no")
    model = {"selection": ["=1+1"], "stages": [{"q": 3}]}
    run = aggsim.run(
        {"model": model}, graph=graph, signals=signals, labels=labels, out=tmp_path / "r"
    )
    assert (run.summary.selected, run.summary.classes) == (["=1+1"], ["=yes", "no"])
    assert run.summary.messages == 2 * 4
    assert {row["label"] for row in rows_of(run.folder / "inferences.csv")} == {"'=yes", "no"}


def test_links_take_latency_and_loss_from_the_graph():
    graph = nx.DiGraph([("c", "a", {"latency": "7ms"}), ("b", "a"), ("a", "b", {"loss": 1.0})])
    scenario = {"task": {"kind": "random"}, "model": {"selection": ["a"], "stages": [{"q": 2}]}}
    summary = aggsim.run(scenario, {"training.epochs": 0}, graph=graph).summary
    assert (summary.latency_s.max, summary.dropped) == (0.007, {"loss": 1})
    ignored = aggsim.run(scenario, {"training.epochs": 0, "network.from_graph": False}, graph=graph)
    assert (ignored.summary.latency_s.max, ignored.summary.dropped) == (0.001, {})


def test_a_narrower_codec_sends_fewer_bytes_and_errs_more():
    runs = [
        aggsim.run(overrides=TINY | {"protocol.codec": c}).summary
        for c in ("float32", "float16", "int8", "int4")
    ]
    assert (np.diff([summary.payload_bytes for summary in runs]) < 0).all()
    assert (np.diff([summary.max_logit_error for summary in runs]) > 0).all()


def test_a_codec_and_a_fill_rule_of_ones_own():
    ring = {
        "graph.kind": "ring",
        "task.kind": "random",
        "model.stages": [{"q": 2}],
        "training.epochs": 0,
    }
    signs = aggsim.run(
        overrides=ring | {"task.features": 8, "protocol.codec": f"{EXAMPLES}/plug_ins.py:Signs"}
    )
    assert signs.summary.payload_bytes == 200 * (2 + 3 + 4 + 1)
    lossy = ring | {"protocol.name": "deadline", "network.loss": 0.5}
    # With two neighbors, renormalizing never needs more than a factor of two.
    capped, whole, zero = (
        aggsim.run(overrides=lossy | {"protocol.fill": fill}).inferences
        for fill in (f"{EXAMPLES}/plug_ins.py:Capped", "renormalize", "zero")
    )
    assert capped == whole != zero


def test_the_trace_has_a_track_for_each_node_and_every_messages_fate(tmp_path):
    changes = {"protocol.name": "deadline", "network.loss": 0.2, "network.compute": "1ms"}
    run = aggsim.run(overrides=TINY | changes, out=tmp_path, trace=tmp_path / "trace.json")
    assert run.folder == tmp_path
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    phases, names = (Counter(event[key] for event in events) for key in ("ph", "name"))
    first = run.inferences[0]
    assert (names["thread_name"], names["round 2"], names["compute"]) == (15, 15, 5)
    assert (phases["s"], phases["f"], names["drop: loss"]) == (
        first.delivered,
        first.delivered,
        first.dropped,
    )
    starts = {event["id"]: event["ts"] for event in events if event["ph"] == "s"}
    assert {event["ts"] - starts[event["id"]] for event in events if event["ph"] == "f"} == {1000}


def test_a_small_model_learns_the_papers_task_on_the_agents():
    changes = {"task.train": 2000, "task.valid": 200, "task.test": 40, "training.epochs": 8}
    summary = aggsim.run(
        "sbm-multinode", changes | {"model.stages": [{"nodes": 5, "q": 4}]}
    ).summary
    assert summary.accuracy == summary.central_accuracy > 0.8


def test_a_model_runs_on_the_grenoble_trace(real_data):
    changes = {
        "graph.path": real_data / "deployments" / "grenoble.k7.gz",
        "protocol.name": "deadline",
    }
    summary = aggsim.run(
        EXAMPLES / "grenoble.toml", changes | {"task.test": 5, "training.epochs": 1}
    ).summary
    assert (summary.answered, summary.graph.links) == (1, 477 - 9)
    assert summary.dropped["loss"] > 0
    assert summary.energy_j.total == pytest.approx(50 * summary.energy_j.worst_node, rel=0.01)


def test_the_trace_shows_the_inference_in_which_the_protocol_raised(tmp_path):
    class Fussy(aggsim.Protocol):
        async def exchange(self, round, value):
            self.node.broadcast(round, value)
            heard = await self.node.gather(round, 0.01)
            assert len(heard) == len(self.node.in_neighbors)
            return heard

    changes = TINY | {"network.loss": 0.001, "task.test": 50}
    with pytest.raises(aggsim.ProtocolError) as caught:
        aggsim.run(overrides=changes, protocol=Fussy, trace=tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert caught.value.inference > 0
    assert {"drop: loss", "error"} <= {event["name"] for event in events}


@pytest.mark.parametrize(
    ("changes", "what"),
    [
        ({"model.stages": [{"nodes": 9, "q": 4096, "features": [4096]}]}, "the weights of"),
        (
            {
                "model.stages.0.q": 4096,
                "task": {"kind": "random", "features": 512},
                "task.train": 10**5,
            },
            "the training samp",
        ),
    ],
)
def test_a_model_too_large_for_memory_is_refused(changes, what):
    with pytest.raises(InputError, match=f"model: {what}.* GB, and this machine has"):
        aggsim.run(overrides=TINY | changes)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_file_whose_name_is_not_utf8_runs_and_runs_again_from_the_saved_scenario(tmp_path):
    path = tmp_path / os.fsdecode(b"r\xe9seau 100%.edges")
    path.write_text("# a comment\n0 1\n1 2\n2 3\n3 0\n0 1\n")
    changes = TINY | {"graph.nodes": None, "graph.path": path, "task.kind": "random"}
    run = aggsim.run(overrides=changes, out=path.with_suffix(".run"))
    assert aggsim.run(run.folder / "scenario.toml").inferences == run.inferences
    assert aggsim.report(run.folder).exists()
    del changes["graph.path"]
    for seeds in (1, 2):
        options = {"overrides": changes, "seeds": seeds, "workers": 1, "out": tmp_path / "sweep"}
        assert aggsim.sweep({}, {"graph.path": [path]}, **options).points[0].n == seeds


@pytest.mark.parametrize("name", ["a\rb", "a\r\nb", 'a"b,\nc'])
def test_any_class_name_comes_back_from_the_table(tmp_path, name):
    signals = np.random.default_rng(0).normal(size=(40, 3))
    given = {"graph": nx.path_graph(3), "signals": signals, "labels": [name, "other"] * 20}
    scenario = {"model": {"stages": [{"q": 2}]}, "training": {"epochs": 0}}
    run = aggsim.run(scenario, out=tmp_path, **given)
    with (tmp_path / "inferences.csv").open(newline="") as file:
        assert [row["label"] for row in csv.DictReader(file)] == [i.label for i in run.inferences]
    assert name in {inference.label for inference in run.inferences}


def test_the_worst_nodes_energy_is_one_nodes():
    """On a lossy radio, another node uses most in each tick."""
    changes = {"graph.nodes": 12, "task.train": 4, "task.test": 20, "training.epochs": 0}
    run = aggsim.run("field", changes | {"network": {"medium": "radio", "loss": 0.1}})
    assert run.summary.energy_j.worst_node == pytest.approx(max(details_of(run).energy_j))
