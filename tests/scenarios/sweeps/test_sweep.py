import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from rigs import TINY, as_flags
from scipy import stats
from small_sweeps import BASE, LOSS, own_files, rows_of, stamps, sweep, wait_for_trials
from swarms import SMALL

import aggsim
from aggsim import InputError
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.report.arrangement import Arrangement
from aggsim.scenarios.report.sweep_page import sweep_page
from aggsim.scenarios.sweeps.axes import read_axes, split_values
from aggsim.scenarios.sweeps.jobs import perform
from aggsim.scenarios.sweeps.records import Store
from aggsim.scenarios.sweeps.sweep_result import Estimate
from aggsim.scenarios.sweeps.sweeping import Dispatcher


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
        "sbm-multinode",
        TINY
        | {"protocol.name": "deadline", "seed": 1, "network.loss": 0.2, "model.standardize": False},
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


def test_an_interrupt_that_a_library_swallows_still_stops_the_sweep(tmp_path, monkeypatch):
    def swallowing(job):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return perform(job)

    monkeypatch.setattr("aggsim.scenarios.sweeps.pools.perform", swallowing)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sweep(tmp_path, LOSS)
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert not stamps(tmp_path)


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
    none, collect, merged, ridge = result.baselines
    assert ridge.figures["rounds"].mean == 0 < ridge.figures["messages"].mean
    assert (none.baseline, none.figures["rounds"].mean) == ("no exchange", 0)
    assert collect.figures["messages"].mean >= 14
    assert merged.figures["messages"].mean <= merged.figures["nodes"].mean - 1
    for central in (collect, merged):
        assert central.figures["accuracy"] == result.points[0].figures["accuracy"]
    assert len(rows_of(tmp_path / "results.csv")) == 1


@pytest.mark.parametrize(
    ("vary", "repeated"),
    [
        ({"model.q": [2]}, None),
        ({"model.q": [1, 2]}, "model.q=1"),
        (
            {"model.q": [1], "network.loss": [0.1, 0.2]},
            "model.q=1, network.loss=0.1 (and 1 other point)",
        ),
    ],
)
def test_a_baseline_that_repeats_a_point_says_so(tmp_path, vary, repeated):
    changes = {"model.kind": "filter", "model.stages": None, "sweep.baselines": ["no exchange"]}
    result = sweep(tmp_path, vary, changes)
    note = f"The no exchange baseline repeats {repeated}: their settings are the same."
    assert result.notes == [note] * bool(repeated)
    assert (note in sweep_page(tmp_path).notices) == bool(repeated)
    if repeated:
        assert result.baselines[0].figures["score"] == result.points[0].figures["score"]


def test_the_baselines_follow_the_network(tmp_path):
    result = sweep(tmp_path, {"network.latency": ["10ms", "20ms"]}, {"sweep.baselines": True})
    collect = [point.figures for point in result.baselines if point.baseline == "collect"]
    per_hop_s = [
        figures["latency_s.mean"].mean / figures["readout_hops"].mean for figures in collect
    ]
    assert per_hop_s == pytest.approx([0.01, 0.02])


def test_the_decision_is_made_on_validation_samples(tmp_path):
    result = sweep(tmp_path, {"model.stages.0.q": [1, 2, 3]})

    def scoring(point, valid, test):
        figures = {"figures": point.figures | {"score": Estimate.of([test])}}
        return replace(
            point, validation=point.validation | {"score": Estimate.of([valid])}, **figures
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
    assert (rows[6].architecture, list(rows[6].figures)) == ("coarsening", ["accuracy", "score"])


@pytest.mark.parametrize(
    ("changes", "vary"),
    [
        ({"protocol.retries": 0, "network.loss": 0.2}, {"protocol.name": ["deadline", "reliable"]}),
        ({"network.header_bytes": 0}, {"network.medium": ["point-to-point", "radio"]}),
        ({"network.latency": 0.001}, {"network.medium": ["point-to-point", "radio"]}),
    ],
)
def test_a_set_value_that_was_the_old_kinds_default_reaches_every_trial(tmp_path, changes, vary):
    base = {"protocol": {"name": "deadline"}, "sweep": {"baselines": False}}
    result = aggsim.sweep(base, vary, out=tmp_path, overrides=TINY | changes, workers=1)
    for point in result.points:
        run, trial = aggsim.run(base, TINY | changes | point.values).summary, point.trials[0].test
        for name in ("messages", "header_bytes", "latency_s", "notes"):
            assert getattr(trial, name) == getattr(run, name)


def test_so_does_one_within_a_whole_table():
    draft = load({}).changed({"protocol": {"name": "deadline", "retries": 0}})
    assert draft.changed({"protocol.name": "reliable"}).table["protocol"]["retries"] == 0


def test_a_set_value_is_still_left_out_where_a_kind_has_no_such_key(tmp_path):
    base = {"protocol": {"name": "deadline"}, "sweep": {"baselines": False}}
    vary, changes = {"protocol.name": ["sync"]}, TINY | {"protocol.retries": 0}
    assert aggsim.sweep(base, vary, out=tmp_path, overrides=changes, workers=1).points[0].n == 1


@pytest.mark.parametrize("damage", [b"", b"\0" * 99, b"{\xff", b"[]"])
def test_damaged_models_and_trials_are_made_again(tmp_path, reference, damage):
    changes, expected = reference
    sweep(tmp_path, {"network.loss": [0.0]}, changes, seeds=2)
    cut, spoiled = sorted(tmp_path.glob("models/*"))
    whole = cut.read_bytes()
    cut.write_bytes(whole[:-9])
    spoiled.write_bytes(damage)
    next(tmp_path.glob("trials/*")).write_bytes(damage)
    sweep(tmp_path, LOSS, changes)
    assert ((tmp_path / "results.csv").read_text(), cut.read_bytes()) == (expected, whole)


def test_a_call_of_sys_exit_fails_the_trial_and_not_the_sweep(tmp_path):
    class Quitter(torch.nn.Linear):
        def forward(self, x):
            return sys.exit() if self.training else super().forward(x.flatten(1))

    result = sweep(tmp_path, {}, cnn=lambda features, q, outputs: Quitter(features * q, outputs))
    assert "SystemExit" in result.failures[0][1].error
    with pytest.raises(InputError, match="cnn: SystemExit"):
        sweep(tmp_path / "other", {}, cnn=lambda *sizes: sys.exit())


def test_a_model_too_large_for_memory_is_refused_before_any_trial(tmp_path):
    vary = {"model.stages.0.q": [2, 4096]}
    with pytest.raises(InputError, match=r"q=4096: model: the weights of model\.stages\.0"):
        sweep(tmp_path / "out", vary, {"model.stages.0.features": [4096]})
    assert not (tmp_path / "out").exists()


def test_a_baseline_competes_only_if_asked_to(tmp_path):
    result = sweep(tmp_path, {"model.stages.0.q": [3]}, {"sweep.baselines": True})
    assert result.cheapest(0, "bytes") is result.points[0]
    assert result.cheapest(0, "bytes", baselines=True).baseline == "no exchange"


def test_a_trials_notes_reach_the_table(tmp_path):
    result = sweep(tmp_path, {"network.latency": ["1ms", "1s"], "protocol.timeout": ["50ms"]})
    assert [any("Most messages" in note for note in p.notes) for p in result.points] == [0, 1]
    assert ["Most messages" in row["notes"] for row in rows_of(tmp_path / "results.csv")] == [0, 1]


def test_the_baselines_share_the_gateway_and_plain_collect_is_not_merged(tmp_path):
    changes = {"sweep.baselines": ["collect", "merged collect"], "protocol.merge": True}
    changes |= {"graph": {"kind": "line", "nodes": 15}, "model.selection": "random"}
    result = sweep(tmp_path, {"model.sink": [0, 4]}, changes)
    assert [point.figures["messages"].mean for point in result.baselines] == [105, 10 + 55, 14, 14]


def of_arrays(out, scenario, vary=None, nodes=10, **given):
    return aggsim.sweep(scenario, vary, out=out, graph=nx.cycle_graph(nodes), workers=1, **given)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_saved_model_is_never_tested_on_its_training_samples(tmp_path, is_old):
    """Its labels are random, so it can be right only about what it has seen."""
    rng = np.random.default_rng(0)
    given = {"signals": rng.normal(size=(80, 20, 10)), "labels": rng.integers(2, size=80)}
    scenario = {"seed": 3, "model": {"kind": "ridge"}, "sweep": {"baselines": False}}
    first = aggsim.run(scenario, graph=nx.cycle_graph(20), **given)
    model = first.model
    if is_old:
        model = replace(
            model, provenance=model.provenance.model_copy(update={"seed": None}), seen=None
        )
    (point,) = of_arrays(tmp_path, scenario, nodes=20, seeds=3, model=model, **given).points
    scores = [(trial.test.accuracy, trial.test.overlap) for trial in point.trials]
    assert scores == [(first.summary.accuracy, 0)] * 3


def test_a_saved_model_keeps_its_held_out_sources_under_another_seed():
    impulses = {"task.steps": [0, 0], "task.train": 200, "graph.nodes": 25, "graph.seed": 0}
    impulses |= {"task.valid": 5, "task.test": 30, "training.epochs": 0}
    first = aggsim.run("sbm", impulses)
    again = aggsim.run("sbm", impulses | {"seed": 1}, model=first.model)
    trained, tested = (
        {*run.samples(part)[0][..., 0].argmax(axis=1).tolist()}
        for run, part in ((first, "train"), (again, "test"))
    )
    assert trained.isdisjoint(tested)
    assert not np.array_equal(first.samples()[0], again.samples()[0])


def test_the_baselines_get_the_memory_that_the_points_get(tmp_path):
    """A reading repeats that of 20 ticks before, and the neighbors tell nothing of it."""
    signals = np.random.default_rng(0).normal(size=(300, 10))
    for tick in range(20, 300):
        signals[tick] = 0.95 * signals[tick - 20] + 0.3 * signals[tick]
    scenario = {
        "task": {"kind": "forecast", "window": 21, "test": 30, "valid": 30},
        "training": {"epochs": 2, "batch_size": 16},
        "sweep": {"baselines": ["tuned no exchange", "central ridge"]},
    }
    result = of_arrays(tmp_path, scenario, {"model.history": [3, 20]}, signals=signals)
    assert len(result.baselines) == 4
    for point in result.baselines:
        assert (point.figures["score"].mean < 0.5) == (point.values == {"model.history": 20})


FIELD = {"graph.nodes": 12, "task.train": 30, "task.valid": 5, "task.test": 5, "training.epochs": 1}


def named(sweep):
    return [(point.baseline, *point.values.values()) for point in sweep.baselines]


def test_a_sink_that_collects_gets_each_points_model(tmp_path):
    """On perfect links it then has that point's very score, so no point can win by its q."""
    result = aggsim.sweep("field", {"model.q": [2, 5]}, out=tmp_path, overrides=FIELD, workers=1)
    plain = [("no exchange",), ("collect",), ("merged collect",), ("central ridge",)]
    assert named(result) == [*plain, ("tuned collect", 2), ("tuned collect", 5)]
    for point, tuned in zip(result.points, result.baselines[4:], strict=True):
        assert result.difference(point, tuned).mean == pytest.approx(0, abs=1e-6)
        assert tuned.figures["messages"].mean == 2 * 11  # up the tree, and down again
    assert not result.notes


def test_the_baselines_get_each_kind_of_model(tmp_path):
    models = {"filter": {"kind": "filter", "q": 2}, "stream": {"q": 2, "sink": 3}}
    result = aggsim.sweep("field", {"model": models}, out=tmp_path, overrides=FIELD, workers=1)
    records = {record.title: record.identity for record in Store(tmp_path).manifest().points}
    assert len(result.baselines) == 3 + 3 * 2
    alone = records["tuned no exchange, model=filter"]
    assert (alone["model.kind"], alone["model.q"]) == ("filter", 1)
    ridge = records["central ridge, model=stream"]
    assert (ridge["model.sink"], ridge["model.history"]) == (3, 11)


def test_a_ridge_that_is_the_same_for_every_model_is_listed_once(tmp_path):
    changes = FIELD | {"sweep.baselines": ["central ridge"]}
    vary = {"model": {"near": {"q": 2}, "far": {"q": 3}}, "network.loss": [0, 0.1]}
    result = aggsim.sweep("field", vary, out=tmp_path, overrides=changes, workers=1)
    assert named(result) == [("central ridge", 0), ("central ridge", 0.1)]


def test_a_figure_of_cost_has_the_tuned_model_that_validation_chose(tmp_path):
    changes = FIELD | {"sweep.baselines": ["tuned collect"]}
    result = aggsim.sweep(
        "field", {"model.q": [1, 2, 3]}, out=tmp_path, overrides=changes, workers=1
    )
    best = min(result.baselines, key=lambda point: point.validation["score"].mean)
    arrangement = Arrangement(result, Store(tmp_path).manifest())
    (by_cost,) = arrangement.panels("model.q", "bytes", by_cost=True)
    (by_q,) = arrangement.panels("model.q", "bytes")
    (curve,) = by_cost.baselines
    assert (curve.points, curve.label) == ([best], f"tuned collect (q = {best.values['model.q']})")
    assert by_q.baselines[0].points == result.baselines


def test_a_figure_chooses_the_tuned_model_in_each_condition(tmp_path):
    changes = FIELD | {"sweep.baselines": ["tuned collect"]}
    models = {"filter": {"kind": "filter", "q": 3}, "stream": {"q": 2}}
    vary = {"model": models, "task.noise": [0.0, 3.0]}
    result = aggsim.sweep("field", vary, out=tmp_path, overrides=changes, workers=1)
    for place, score in enumerate([0.1, 9.0, 0.2, 1.0]):  # by model, and then by noise
        result.baselines[place].validation["score"] = Estimate.of([score])
    (panel,) = Arrangement(result, Store(tmp_path).manifest()).panels("task.noise")
    (curve,) = panel.baselines
    assert (curve.points, curve.label) == (result.baselines[::3], "tuned collect")


def test_a_sweep_says_if_its_list_leaves_the_sink_untuned(tmp_path):
    changes = FIELD | {"sweep.baselines": ["collect"]}
    result = aggsim.sweep("field", {"model.q": [2]}, out=tmp_path, overrides=changes, workers=1)
    assert named(result) == [("collect",)]
    assert "own model.q." in result.notes[0] and "tuned collect" in result.notes[0]


def test_a_baseline_that_repeats_another_runs_once(tmp_path, monkeypatch):
    ran, job = [], Dispatcher._job
    monkeypatch.setattr(Dispatcher, "_job", lambda *args: ran.append(args) or job(*args))
    changes = FIELD | {"sweep.baselines": ["no exchange", "merged collect", "tuned collect"]}
    result = aggsim.sweep("field", {"model.q": [1, 3]}, out=tmp_path, overrides=changes, workers=1)
    alone, merged, _, tuned = result.baselines
    assert len(ran) == 4
    assert (alone.figures, tuned.figures) == (result.points[0].figures, merged.figures)
    assert alone.n == tuned.n == 1


def test_no_exchange_does_not_collect(tmp_path):
    signals = np.random.default_rng(0).normal(size=(40, 10))
    scenario = {"role": "collect", "model": {"kind": "filter"}, "training": {"epochs": 0}}
    scenario["sweep"] = {"baselines": ["no exchange"]}
    result = of_arrays(tmp_path, scenario, signals=signals, targets=signals)
    assert result.baselines[0].figures["messages"].mean == 0


def test_the_local_controller_is_tuned_for_the_loss_that_any_model_trains_for(tmp_path):
    changes = SMALL | {"model": {"kind": "filter", "q": 2}, "training.through_network": [0.3, 0.5]}
    changes["sweep.baselines"] = ["local controller"]
    aggsim.sweep("flocking", out=tmp_path, overrides=changes, workers=1)
    _, local = Store(tmp_path).manifest().points
    assert local.identity["training.through_network"] == [0.3, 0.5]
