"""What users stored with format 1 must keep opening. Never regenerate `data/stored`."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import aggsim


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / "data" / "stored", tmp_path / "stored"))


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
