"""What users stored with format 1 must keep opening. Never regenerate `data/stored`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from stored_cnn import perceptron

import aggsim

STORED = Path(__file__).parent / "data" / "stored"
RUNS = sorted(path.name for path in (STORED / "runs").iterdir())


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "stored"))


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def holds_all(new, old):
    """Whether every row of `old` is in `new`, which may have more rows and more columns."""
    return all(any(row.items() <= other.items() for other in new) for row in old)


@pytest.mark.parametrize("scenario", ["scenario.toml", "run/scenario.toml"])
def test_a_scenario_and_its_model_give_the_stored_result(stored, scenario):
    old = json.loads((stored / "run" / "summary.json").read_text())
    aggsim.run(stored / scenario, model=stored / "run" / "model.safetensors", out=stored / "new")
    new = json.loads((stored / "new" / "summary.json").read_text())
    assert new.pop("max_logit_error") == pytest.approx(old.pop("max_logit_error"))
    assert {key: new[key] for key in old} == old
    for column in ("label", "prediction", "latency_s"):
        before, after = (rows(stored / name / "inferences.csv") for name in ("run", "new"))
        assert [row[column] for row in after] == [row[column] for row in before]


@pytest.mark.parametrize(("folder", "figure"), [("run", "register"), ("sweep", "accuracy-bytes")])
def test_a_folder_gets_its_report(stored, folder, figure):
    assert "deadline" in aggsim.report(stored / folder).read_text()
    assert (stored / folder / "figures" / f"{figure}.svg").exists()


def test_a_sweep_is_extended_with_its_trials_and_models_kept(stored):
    folder = stored / "sweep"
    old = rows(folder / "results.csv")
    times = {path: path.stat().st_mtime_ns for path in folder.glob("*/*")}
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
    folder = STORED / "runs" / name
    cnn = perceptron if name == "own-cnn" else None
    run = aggsim.run(folder / "scenario.toml", model=folder, cnn=cnn, out=tmp_path)
    for file in ("summary.json", "details.json"):
        new, old = (json.loads((place / file).read_text()) for place in (tmp_path, folder))
        # A note may have been added, or made longer.
        for note in old.pop("notes", ()):
            assert any(now.startswith(note) for now in new["notes"])
        assert_holds(new, old, file)
        for tally in ("dropped", "counters", "stalls"):
            assert new.get(tally, {}).keys() == old.get(tally, {}).keys()
    new, old = (rows(place / "inferences.csv") for place in (tmp_path, folder))
    assert [{key: row[key] for key in old[0]} for row in new] == old
    logits = json.loads((folder / "logits.json").read_text())
    for inference, expected in zip(run.inferences, logits, strict=True):
        assert inference.logits == pytest.approx(expected, abs=1e-9)


def test_a_sweep_with_a_plug_in_is_recognized_elsewhere_and_its_trials_repeat(stored):
    study, folder = stored / "plug-in", stored / "plug-in" / "sweep"
    old = {name: rows(folder / name) for name in ("results.csv", "baselines.csv")}
    models = set(folder.glob("models/*"))
    for trial in folder.glob("trials/*"):
        trial.unlink()
    aggsim.sweep(study / "scenario.toml", out=folder, workers=1)
    assert set(folder.glob("models/*")) == models
    for name, before in old.items():
        after = [row for row in rows(folder / name) if row.get("baseline") != "merged collect"]
        for row in (*before, *after):
            if row.get("max_logit_error"):
                row["max_logit_error"] = f"{float(row['max_logit_error']):.6f}"
        assert len(after) == len(before) and holds_all(after, before)
