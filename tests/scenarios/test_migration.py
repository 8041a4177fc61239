"""Changing a default or correcting a number must not cost users what they have stored."""

import json
import shutil
from pathlib import Path

import pytest

import aggsim
from aggsim.scenarios import migration
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.export.node_folder import NodeFolder
from aggsim.scenarios.migration import Implied
from aggsim.scenarios.report import reporting
from aggsim.scenarios.runs.storage import Stored

STORED = Path(__file__).parents[1] / "data" / "stored"
# What release 0.2 made of a table of each kind. Never regenerate it.
DEFAULTS = [*map(json.loads, (STORED / "defaults.jsonl").read_text().splitlines())]
AS_STORED = {"sweep.baselines": ["no exchange", "collect"]}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "report", lambda folder: None)  # figures take seconds
    return Path(shutil.copytree(STORED, tmp_path / "stored"))


def with_old_default(monkeypatch, where, values):
    """As if today's default for these keys had replaced another."""
    rules = [Implied(where, values), *migration.FORMAT_1_DEFAULTS]
    monkeypatch.setattr(migration, "FORMAT_1_DEFAULTS", rules)


@pytest.mark.parametrize("case", DEFAULTS, ids=lambda case: json.dumps(case["given"]))
def test_a_scenario_of_format_1_has_the_defaults_that_it_had(case):
    now = migration.flat(Scenario.of({"format": 1} | case["given"]).table())
    means = case["means"]
    if means.get("network.mac") == "tsch":  # these had no effect, and now change the slots' charges
        currents = {"transmit_ma": 11.6, "receive_ma": 4.6, "idle_ma": 2.9}
        means = means | migration.flat(currents, "network.energy.")
    assert {key: now.get(key) for key in means} == means


def test_only_a_scenario_that_says_format_1_gets_an_old_default(monkeypatch):
    with_old_default(monkeypatch, {"protocol.name": "deadline"}, {"protocol.timeout": 7.0})

    def timeout(protocol, **table):
        own = Scenario.of(table | {"protocol": protocol}).table()
        assert own["format"] == 2
        return own["protocol"]["timeout"]

    today = timeout({"name": "deadline"})
    assert timeout({"name": "deadline"}, format=1) == 7 != today
    assert timeout({"name": "deadline"}, format=2) == today
    assert timeout({"name": "deadline", "timeout": 3}, format=1) == 3
    assert timeout({"name": "gossip"}, format=1) == timeout({"name": "gossip"})


def test_a_model_and_an_export_of_format_1_get_the_old_defaults_too(monkeypatch):
    with_old_default(monkeypatch, {}, {"training.decay": "cosine", "protocol.retry_after": 7.0})
    assert (
        Stored.read(STORED / "run/model.safetensors").record.provenance.training.decay == "cosine"
    )
    assert NodeFolder.read(STORED / "export/sink").briefing.stack.options.retry_after == 7


def test_a_later_format_is_refused():
    with pytest.raises(aggsim.InputError, match="its format is 3; upgrade aggsim"):
        aggsim.run(STORED / "scenario.toml", {"format": 3})


def test_a_sweep_goes_on_with_its_own_defaults_though_its_file_names_no_format(stored, monkeypatch):
    with_old_default(monkeypatch, {}, {"protocol.queues": True})
    manifest, scenario = stored / "sweep" / "sweep.json", stored / "scenario.toml"
    scenario.write_text(scenario.read_text().replace("format = 1", ""))
    for _ in range(2):  # the second time, the folder itself has today's format
        result = aggsim.sweep(scenario, out=stored / "sweep", overrides=AS_STORED, workers=1)
        points = json.loads(manifest.read_text())["points"]
        assert all(point["identity"]["protocol.queues"] for point in points)
        assert not result.failures and "defaults of format 1" in " ".join(result.notes)


def test_a_setting_that_a_stored_sweep_lacks_cannot_change_unnoticed(stored):
    for changes in (
        {"task.period": "1s"},
        {"model.stages.0.shared": True},
        {"protocol.merge": True},
    ):
        with pytest.raises(
            aggsim.InputError,
            match=r"another sweep \((task\.period|model\.stages|protocol\.merge) was",
        ):
            aggsim.sweep(stored / "scenario.toml", out=stored / "sweep", overrides=changes)
    assert not (stored / "sweep" / "before-corrections").exists()


def test_stale_trials_run_again_once_and_the_old_ones_are_kept_aside(stored):
    folder, aside = stored / "sweep", stored / "sweep" / "before-corrections"
    trial = next(folder.glob("trials/*"))
    wrong = json.loads(trial.read_text())
    wrong["test"]["messages"] = 1e9
    trial.write_text(json.dumps(wrong))
    old = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}

    def resume():
        return aggsim.sweep(stored / "scenario.toml", out=folder, overrides=AS_STORED, workers=1)

    result = resume()
    assert max(p.figures["messages"].mean for p in result.points + result.baselines) < 1e3
    assert migration.STALE not in " ".join(result.notes)
    for name, content in old.items():
        assert ((folder if name.parts[0] == "models" else aside) / name).read_bytes() == content
    times = {path: path.stat().st_mtime_ns for path in folder.glob("*/*")}
    resume()
    assert {path: path.stat().st_mtime_ns for path in folder.glob("*/*")} == times


@pytest.mark.parametrize("name", ["run", "sweep"])
def test_the_report_of_stale_results_says_so(name, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / name)
    assert migration.STALE in aggsim.report(folder).read_text()


def test_a_sweep_of_a_built_in_scenario_goes_on_as_that_scenario_was(stored):
    manifest = stored / "sweep" / "sweep.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"name": "field"}))
    models = set(stored.glob("sweep/models/*"))
    vary = {"network.loss": [0.0]}
    result = aggsim.sweep("field", vary, out=stored / "sweep", overrides=AS_STORED, workers=1)
    assert not result.failures and set(stored.glob("sweep/models/*")) == models
