"""Adding a setting or a format must not cost users what they have stored."""

import shutil
from pathlib import Path
from typing import get_args

import pytest

import aggsim
from aggsim.protocols.settings import PROTOCOLS, _parameters
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.results import Summary
from aggsim.scenarios.runs.run_folder import read_record
from aggsim.simulator.base import formats
from aggsim.simulator.base.settings import LATER, Settings

STORED = Path(__file__).parent / "data" / "stored"


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "stored"))


def test_a_later_format_still_reads_this_one_and_refuses_what_is_later_yet(stored, monkeypatch):
    monkeypatch.setattr(formats, "FORMAT", 2)
    run = aggsim.run(stored / "run" / "scenario.toml", model=stored / "run")
    assert run.summary == read_record(Summary, stored / "run" / "summary.json").model_copy(
        update={
            key: getattr(run.summary, key)
            for key in ("max_logit_error", "worst_node_bytes", "widths")
        }
    )
    assert aggsim.run(stored / "scenario.toml", {"format": 2}, model=stored / "run")
    with pytest.raises(aggsim.InputError, match="its format is 3; upgrade aggsim"):
        aggsim.run(stored / "scenario.toml", {"format": 3})


def records_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for part in get_args(annotation):
        yield from records_in(part)


def unmarked_settings(record, place):
    fields = {key: f for key, f in record.model_fields.items() if LATER not in f.metadata}
    kind = [str(fields[key].default) for key in ("kind", "medium", "mac") if key in fields][-1:]
    place = ".".join([place, *kind])
    yield place, sorted(fields)
    for key, field in fields.items():
        for inner in records_in(field.annotation):
            yield from unmarked_settings(inner, f"{place}.{key}")


def test_a_setting_that_format_1_did_not_have_is_marked_as_later():
    now = dict(unmarked_settings(Scenario, "scenario"))
    for name, protocol in PROTOCOLS.items():
        now |= unmarked_settings(_parameters(protocol), f"protocol.{name}")
    lines = (line.partition(":") for line in (STORED / "settings.txt").read_text().splitlines())
    before = {place: keys.split() for place, _, keys in lines}
    assert {place: now[place] for place in before} == before


def test_a_later_setting_at_its_default_loses_no_trial_or_model(stored):
    folder, files = stored / "sweep", set(stored.glob("sweep/*/*"))
    for changes in ({"task.period": "1s"}, {"model.stages.0.shared": True}):
        with pytest.raises(
            aggsim.InputError, match=r"another sweep \((task\.period|model\.stages) was"
        ):
            aggsim.sweep(stored / "scenario.toml", out=folder, overrides=changes)
    next(folder.glob("trials/*")).unlink()
    as_stored = {"sweep.baselines": ["no exchange", "collect"]}
    result = aggsim.sweep(stored / "scenario.toml", out=folder, overrides=as_stored, workers=1)
    assert not result.failures
    assert {*folder.glob("models/*"), *folder.glob("trials/*")} == files
