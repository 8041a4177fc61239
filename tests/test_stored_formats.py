"""What users stored with format 1 must keep opening. Never regenerate `data/stored`."""

import csv
import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from stored_cnn import perceptron

import aggsim
from aggsim.scenarios.report import reporting

STORED = Path(__file__).parent / "data" / "stored"
# `later` has what came after 0.1: other models, tasks and radios, streams and closed loops.
RUNS = {path.name: path for path in sorted(STORED.glob("**/runs/*"))}


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "stored"))


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def numbers_in(table):
    """So that a last digit may differ."""

    def read(cell):
        with suppress(ValueError):
            return float(cell)
        return cell

    return [{key: read(cell) for key, cell in row.items()} for row in table]


def holds_all(new, old):
    """Whether every row of `old` is in `new`, which may have more rows and more columns."""
    return all(any(row.items() <= other.items() for other in new) for row in old)


@pytest.mark.parametrize("scenario", ["scenario.toml", "run/scenario.toml"])
def test_a_scenario_and_its_model_give_the_stored_result(stored, scenario):
    old = json.loads((stored / "run" / "summary.json").read_text())
    aggsim.run(stored / scenario, model=stored / "run" / "model.safetensors", out=stored / "new")
    new = json.loads((stored / "new" / "summary.json").read_text())
    assert (old.pop("format"), new["format"]) == (1, 2)
    assert new.pop("max_logit_error") == pytest.approx(old.pop("max_logit_error"))
    assert {key: new[key] for key in old} == old
    for column in ("label", "prediction", "latency_s"):
        before, after = (rows(stored / name / "inferences.csv") for name in ("run", "new"))
        assert [row[column] for row in after] == [row[column] for row in before]


@pytest.mark.parametrize(
    ("folder", "figure"), [("run", "register"), ("sweep", "accuracy-by-network-loss")]
)
def test_a_folder_gets_its_report(stored, folder, figure):
    assert "deadline" in aggsim.report(stored / folder).read_text()
    assert (stored / folder / "figures" / f"{figure}.svg").exists()


def test_a_sweep_is_extended_with_its_models_kept_and_its_results_repeat(stored):
    folder = stored / "sweep"
    old = rows(folder / "results.csv")
    times = {path: path.stat().st_mtime_ns for path in folder.glob("models/*")}
    aggsim.sweep(stored / "scenario.toml", {"network.loss": [0.1]}, out=folder, workers=1)
    new = rows(folder / "results.csv")
    assert (len(old), len(new)) == (4, 6)
    assert holds_all(new, old)
    assert {path: path.stat().st_mtime_ns for path in times} == times
    assert set(folder.glob("models/*")) <= set(times)


def assert_holds(new, old, where="summary"):
    """`new` may have more keys. Counts are exact, and the rest may round another way."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value, f"{where}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    elif isinstance(old, float):
        assert new == pytest.approx(old, rel=1e-9, abs=1e-12), where
    else:
        assert new == old, where


@pytest.mark.parametrize("name", RUNS)
def test_a_pinned_run_gives_its_stored_results(name, tmp_path):
    folder = RUNS[name]
    cnn = perceptron if name == "own-cnn" else None
    run = aggsim.run(folder / "scenario.toml", model=folder, cnn=cnn, out=tmp_path)
    for file in ("summary.json", "details.json"):
        new, old = (json.loads((place / file).read_text()) for place in (tmp_path, folder))
        del old["format"]
        # A note may have been added, or made longer.
        for note in old.pop("notes", ()):
            assert any(now.startswith(note) for now in new["notes"])
        assert_holds(new, old, file)
        for tally in ("dropped", "counters", "stalls"):
            assert new.get(tally, {}).keys() == old.get(tally, {}).keys()
    new, old = (rows(place / "inferences.csv") for place in (tmp_path, folder))
    if (folder / "logits.json").exists():
        assert [{key: row[key] for key in old[0]} for row in new] == old
        logits = json.loads((folder / "logits.json").read_text())
        for inference, expected in zip(run.inferences, logits, strict=True):
            assert inference.logits == pytest.approx(expected, abs=1e-9)
    else:
        assert_holds(numbers_in(new), numbers_in(old), "inferences.csv")
        with np.load(tmp_path / "outputs.npz") as now, np.load(folder / "outputs.npz") as before:
            assert now["nodes"].tolist() == before["nodes"].tolist()
            for key in ("outputs", "targets"):
                np.testing.assert_allclose(now[key], before[key], rtol=0, atol=1e-9)


@pytest.mark.parametrize(("name", "score"), [("forecast", "RMSE"), ("flocking", "cost")])
def test_a_later_run_gets_its_report(name, score, tmp_path):
    folder = shutil.copytree(RUNS[name], tmp_path / name)
    assert score in aggsim.report(folder).read_text()


@pytest.mark.parametrize("name", ["forecast", "flocking", "radio"])
def test_a_later_sweep_finds_its_models_and_its_trials_repeat(name, stored, monkeypatch):
    monkeypatch.setattr(reporting, "report", lambda folder: None)  # figures take seconds
    folder = stored / "later" / "sweeps" / name
    old = {file: numbers_in(rows(folder / file)) for file in ("results.csv", "baselines.csv")}
    models = {path: path.stat().st_mtime_ns for path in folder.glob("models/*")}
    aggsim.sweep(stored / "later" / f"{name}.toml", out=folder, workers=1)
    assert {path: path.stat().st_mtime_ns for path in folder.glob("models/*")} == models
    for file, before in old.items():
        assert_holds(numbers_in(rows(folder / file)), before, file)


def test_a_sweep_with_a_plug_in_is_recognized_elsewhere_and_its_trials_repeat(stored):
    study, folder = stored / "plug-in", stored / "plug-in" / "sweep"
    old = {name: rows(folder / name) for name in ("results.csv", "baselines.csv")}
    models = set(folder.glob("models/*"))
    aggsim.sweep(study / "scenario.toml", out=folder, workers=1)
    assert set(folder.glob("models/*")) == models
    for name, before in old.items():
        after = [row for row in rows(folder / name) if row.get("baseline") != "merged collect"]
        for row in (*before, *after):
            if row.get("max_logit_error"):
                row["max_logit_error"] = f"{float(row['max_logit_error']):.6f}"
        assert len(after) == len(before) and holds_all(after, before)
