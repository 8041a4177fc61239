import csv
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from rigs import TINY, as_flags
from scipy import stats

import aggsim
from aggsim import InputError
from aggsim.scenarios.sweeps import sweeping
from aggsim.scenarios.sweeps.axes import read_axes, split_values
from aggsim.scenarios.sweeps.statistics import Estimate
from aggsim.scenarios.sweeps.store import Store

# It takes its time if asked to, so that a test can stop a sweep halfway.
PROTOCOL = """
import os, time
from aggsim import Protocol

class Mine(Protocol):
    fail: bool = False

    async def exchange(self, round, value):
        if self.fail:
            raise KeyError("planted")
        time.sleep(float(os.environ.get("DAWDLE", 0)))
        self.node.broadcast(round, value)
        return await self.node.gather(round, WAIT)

WAIT = 0.01
"""
BASE = TINY | {"sweep.baselines": False, "protocol.name": "deadline"}
LOSS = {"network.loss": [0.0, 0.1, 0.2]}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing takes longer than these sweeps do, and has tests of its own."""
    monkeypatch.setattr(sweeping, "report", lambda folder: None)


def sweep(out, vary, changes=None, **options):
    options.setdefault("workers", None if "cluster" in options else 1)
    return aggsim.sweep("sbm-multinode", vary, out=out, overrides=BASE | (changes or {}), **options)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("trials/*.json")}


def own_files(folder):
    (folder / "mine.py").write_text(PROTOCOL)
    nx.write_edgelist(nx.wheel_graph(8), folder / "g.edges", data=False)
    files = {"protocol.name": f"{folder}/mine.py:Mine", "graph.path": str(folder / "g.edges")}
    return files | {"task.communities": 2, "graph.nodes": None}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A sweep with the user's own protocol and graph files, run in this process."""
    folder = tmp_path_factory.mktemp("reference")
    changes = own_files(folder)
    sweep(folder / "out", LOSS, changes, seeds=2)
    return changes, (folder / "out" / "results.csv").read_text()


def wait_for_trials(folder, count, still_running):
    while len(stamps(folder)) < count:
        assert still_running(), "the sweep ended too soon"
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1..3,8", [1, 2, 3, 8]),
        ("0..0.3:0.1", [0.0, 0.1, 0.2, 0.3]),
        ("1ms, 2ms", ["1ms", "2ms"]),
        ("false,[0, 0.2]", [False, [0, 0.2]]),
        ('{name="a,b"},x', [{"name": "a,b"}, "x"]),
    ],
)
def test_values_and_ranges(text, values):
    assert list(read_axes({"k": split_values(text)}, Path(), {})["k"].values()) == values


def test_unquoted_dotted_keys_are_not_taken_for_named_tables():
    vary = {"model": {"stages": {"0": {"q": [1, 2]}}}, "protocol": {"a": {"name": "sync"}}}
    assert read_axes(vary, Path(), {}) == {
        "model.stages.0.q": {1: 1, 2: 2},
        "protocol": vary["protocol"],
    }


def test_a_trial_is_a_run_and_points_share_a_model_unless_training_differs(tmp_path):
    vary = LOSS | {"model.standardize": [True, False]}
    sweep(tmp_path, vary, seeds=2)
    rows = rows_of(tmp_path / "results.csv")
    assert (len(rows), len(list(tmp_path.glob("models/*")))) == (12, 4)
    last = rows[-1]
    assert (last["seed"], last["network.loss"], last["model.standardize"]) == ("1", "0.2", "false")
    run = aggsim.run(
        overrides=TINY
        | {"protocol.name": "deadline", "seed": 1, "network.loss": 0.2, "model.standardize": False}
    )
    assert last["engine"] == "batch"
    for name in ("accuracy", "messages", "filled", "max_logit_error"):
        assert float(last[name]) == pytest.approx(getattr(run.summary, name))
    assert float(last["latency_s.p95"]) == run.summary.latency_s.p95
    assert rows[0]["dropped.loss"] == "0.0"


@pytest.mark.parametrize(("through", "models"), [(True, 3), ([0.0, 0.2], 1)])
def test_training_through_the_network_sees_its_loss_unless_given_a_range(tmp_path, through, models):
    sweep(tmp_path, LOSS, {"training.through_network": through})
    assert len(list(tmp_path.glob("models/*"))) == models


def test_intervals_are_students_t_over_seeds_and_one_seed_has_none(tmp_path):
    sweep(tmp_path, {"network.loss": [0.2]})
    (point,) = rows_of(tmp_path / "points.csv")
    assert (point["n"], point["filled.low"], point["interval"][:4]) == ("1", "", "none")
    sweep(tmp_path, {"network.loss": [0.2]}, seeds=3)
    (point,) = rows_of(tmp_path / "points.csv")
    values = [float(row["filled"]) for row in rows_of(tmp_path / "results.csv")]
    expected = stats.t.interval(0.95, 2, np.mean(values), stats.sem(values))
    assert (float(point["filled.low"]), float(point["filled.high"])) == pytest.approx(expected)


def test_more_values_and_seeds_extend_a_folder_to_what_a_fresh_one_would_hold(tmp_path, reference):
    changes, expected = reference
    sweep(tmp_path, {"network.loss": [0.2, 0.0]}, changes)
    before = stamps(tmp_path)
    sweep(tmp_path, {"network.loss": [0.1]}, changes, seeds=2)
    assert before.items() < stamps(tmp_path).items()
    assert (tmp_path / "results.csv").read_text() == expected


def test_two_workers_give_the_same_results(tmp_path, reference):
    changes, expected = reference
    sweep(tmp_path, LOSS, changes, seeds=2, workers=2)
    assert (tmp_path / "results.csv").read_text() == expected


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_goes_on_and_repeats_no_finished_trial(tmp_path, reference, how):
    changes, expected = reference
    flags = as_flags({key: value for key, value in (BASE | changes).items() if value is not None})
    command = [sys.executable, "-m", "aggsim", "sweep", "sbm-multinode", *flags, "--seeds=2"]
    command += ["--vary=network.loss=0..0.2:0.1", f"--out={tmp_path}", "--workers=1"]
    with subprocess.Popen(
        command,
        env=os.environ | {"DAWDLE": "0.002"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for_trials(tmp_path, 1, lambda: process.poll() is None)
        process.send_signal(how)
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    before = stamps(tmp_path)
    sweep(tmp_path, LOSS, changes, seeds=2)
    assert before.items() < stamps(tmp_path).items()
    assert (tmp_path / "results.csv").read_text() == expected


def test_dask_gives_the_same_results_without_our_files_and_with_a_worker_killed(
    tmp_path, reference
):
    from distributed import LocalCluster

    changes, out = own_files(tmp_path), tmp_path / "out"
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": None, "processes": True}
    with LocalCluster(**options) as cluster, ThreadPoolExecutor() as threads:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        env = os.environ | {"DAWDLE": "0.002"}
        workers = [subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            running = threads.submit(
                sweep, out, LOSS, changes, seeds=2, cluster=cluster.scheduler_address
            )
            wait_for_trials(out, 1, lambda: not running.done())
            workers[0].kill()
            (tmp_path / "mine.py").unlink()
            (tmp_path / "g.edges").unlink()
            assert len(stamps(out)) < 6
            assert not running.result(timeout=240).failures
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert (out / "results.csv").read_text() == reference[1]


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


def test_every_point_is_validated_before_any_runs(tmp_path):
    with pytest.raises(InputError, match=r"at model\.stages\.0\.nodes=99: .*99 of 15 nodes"):
        sweep(tmp_path / "out", {"model.stages.0.nodes": [3, 99]})
    assert not (tmp_path / "out").exists()


def test_a_failing_trial_is_recorded_and_the_others_go_on(tmp_path):
    result = sweep(tmp_path / "out", {"protocol.fail": [True, False]}, own_files(tmp_path))
    failed, fine = rows_of(tmp_path / "out" / "results.csv")
    assert "KeyError: 'planted'" in failed["error"] and "mine.py" in failed["error"]
    assert (failed["accuracy"], fine["error"], fine["answered"]) == ("", "", "1.0")
    assert [point.title for point, _ in result.failures] == ["protocol.fail=true"]


def test_the_baselines_exchange_nothing_and_collect_everything(tmp_path):
    result = sweep(tmp_path, {"protocol.prune": [True]}, {"sweep.baselines": True})
    none, collect = result.baselines
    assert (none.baseline, none.figures["rounds"].mean) == ("no exchange", 0)
    assert collect.figures["messages"].mean >= 14
    assert collect.figures["accuracy"] == result.points[0].figures["accuracy"]
    assert len(rows_of(tmp_path / "results.csv")) == 1


def test_the_baselines_follow_the_network(tmp_path):
    result = sweep(tmp_path, {"network.latency": ["10ms", "20ms"]}, {"sweep.baselines": True})
    collect = [point.figures for point in result.baselines if point.baseline == "collect"]
    per_hop_s = [
        figures["latency_s.mean"].mean / figures["readout_hops"].mean for figures in collect
    ]
    assert per_hop_s == pytest.approx([0.01, 0.02])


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


def test_the_decision_is_made_on_validation_samples(tmp_path):
    result = sweep(tmp_path, {"model.stages.0.q": [1, 2, 3]})

    def scoring(point, valid, test):
        figures = {"figures": point.figures | {"accuracy": Estimate.of([test])}}
        return replace(
            point, validation=point.validation | {"accuracy": Estimate.of([valid])}, **figures
        )

    scores = zip(result.points, (0.8, 0.95, 0.99), (1.0, 0.5, 1.0), strict=True)
    result = replace(result, points=[scoring(*score) for score in scores])
    for cost in ("rounds", "messages", "bytes", "latency"):
        assert result.cheapest(0.95, cost).values == {"model.stages.0.q": 2}
    assert result.cheapest(0.995) is None
    with pytest.raises(InputError, match="only a radio"):
        result.cheapest(0.5, "energy")


def test_a_reproduction_has_the_papers_seven_rows(tmp_path):
    small = {
        "task.train": 20,
        "task.valid": 10,
        "task.test": 2,
        "training.epochs": 1,
        "graph.nodes": 12,
    }
    rows = aggsim.reproduce("sbm", out=tmp_path, seeds=1, overrides=small, workers=1).rows
    assert [round(100 * row.published, 1) for row in rows] == [
        94.2,
        96.5,
        95.2,
        96.1,
        96.0,
        97.3,
        87.4,
    ]
    assert [row.figures["rounds"].mean for row in rows[:6]] == [99] * 3 + [10] * 3
    assert all(row.authors_settings.n == 1 for row in rows[:6])
    assert (rows[6].architecture, list(rows[6].figures)) == ("coarsening", ["accuracy"])
