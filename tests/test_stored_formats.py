"""What users have stored must keep opening. Never regenerate `data/stored`."""

import csv
import gzip
import json
import re
import shutil
import subprocess
import tomllib
from base64 import b64decode
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from c_nodes import Node, cc, needs_cc
from real_nodes import free_ports, vectors_of
from safetensors import safe_open
from stored_cnn import perceptron

import aggsim
from aggsim.scenarios.report import reporting
from aggsim.scenarios.report.sweep_page import sweep_page

STORED = Path(__file__).parent / "data" / "stored"
FORMAT_2 = STORED / "format-2"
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
        for row in before:  # `auto` may choose another, which must give the same
            row.pop("engine", None)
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


# Format 2. Its folder `runs` is among the pinned runs above.


def load_replay(folder):
    return json.loads(gzip.decompress((folder / "replay.json.gz").read_bytes()))


def test_every_record_of_format_2_names_its_format():
    """A table or an array has the format of the record beside it."""

    def of_tensors(path):
        with safe_open(path, "np") as file:
            metadata = file.metadata()
        record = json.loads(metadata["aggsim"]) if "aggsim" in metadata else metadata
        return int(record["format"])

    readers = {
        ".toml": lambda path: tomllib.loads(path.read_text())["format"],
        ".json": lambda path: json.loads(path.read_text())["format"],
        ".gz": lambda path: load_replay(path.parent)["format"],
        ".safetensors": of_tensors,
        ".txt": lambda path: int(re.search(r"Format (\d+)", path.read_text())[1]),
        ".h": lambda path: int(re.search(r"format is (\d+)", path.read_text())[1]),
    }
    for suffix, format_in in readers.items():
        paths = FORMAT_2.rglob(f"*{suffix}")
        records = [path for path in paths if path.stem not in ("versions", "logits")]
        assert {format_in(path) for path in records} == {2}, suffix


def test_a_scenario_of_format_2_keeps_its_defaults(tmp_path):
    folder = RUNS["upkeep"]
    aggsim.run(FORMAT_2 / "radio.toml", model=folder, out=tmp_path)
    new, old = (
        tomllib.loads((place / "scenario.toml").read_text()) for place in (tmp_path, folder)
    )
    del old["format"], old["derived"]
    assert_holds(new, old, "scenario")


def test_a_model_of_format_2_keeps_its_seed_and_knows_its_samples(tmp_path):
    lone = shutil.copy(RUNS["held-out"] / "model.safetensors", tmp_path / "lone.safetensors")
    scenario = {"graph": {"kind": "ring", "nodes": 4}, "task": {"path": FORMAT_2 / "rooms.csv"}}
    assert aggsim.run(scenario, {"task.test": 8}, model=lone).summary.overlap == 0
    with pytest.raises(aggsim.InputError, match="on 12 of the test's 20 samples"):
        aggsim.run(scenario, {"task.test": 20}, model=lone)


def test_a_run_with_an_objective_and_link_signals_gives_its_stored_score():
    folder = FORMAT_2 / "objective"
    with np.load(FORMAT_2 / "levels.npz") as arrays:
        run = aggsim.run(folder / "scenario.toml", model=folder, **arrays)
    old = json.loads((folder / "summary.json").read_text())
    assert run.summary.by_objective
    assert_holds(run.summary.score.model_dump(mode="json"), old["score"])


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("runs/upkeep", "orchestra"),
        ("runs/channel", "rayleigh"),
        ("runs/lags", "task.lags"),
        ("objective", "levels.py:Rate"),
    ],
)
def test_a_stored_replay_goes_into_the_report(folder, words, tmp_path):
    folder = shutil.copytree(FORMAT_2 / folder, tmp_path / "run")
    page = aggsim.report(folder).read_text()
    packed = re.search(r'id="replay"[^>]* data-record="([^"]+)"', page)[1]
    played, old = json.loads(gzip.decompress(b64decode(packed))), load_replay(folder)
    assert words in page and old["scenes"]
    assert_holds(played["scenes"], old["scenes"], "scenes")


def changed(**keys):
    return lambda record: gzip.compress(json.dumps(record | keys).encode())


def with_message(*message):
    return lambda record: changed(scenes=[record["scenes"][0] | {"messages": [message]}])(record)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda record: b"", "damaged"),
        (lambda record: changed()(record)[:200], "cut short"),
        (changed(format=99), "upgrade aggsim"),
        (changed(shown="all"), "shown: Input should be a valid integer"),
        (changed(edges=[[0, 4]]), "not among its 4 labels"),
        (changed(positions=[[0, 0]]), "1 positions for 4 labels"),
        (changed(positions=[[0, float("nan")]] * 4), "Out of range float"),
        (with_message(0, 4, "delivered", 0, []), "not among its 4 labels"),
        (with_message(99, 0, "delivered", 0, []), "was never sent"),
    ],
)
def test_a_damaged_replay_is_named_with_its_fault_and_a_way_out(damage, complaint, tmp_path):
    folder = shutil.copytree(RUNS["upkeep"], tmp_path / "run")
    (folder / "replay.json.gz").write_bytes(damage(load_replay(folder)))
    with pytest.raises(aggsim.InputError, match=rf"replay\.json\.gz: .*{complaint}.* move that"):
        aggsim.report(folder)


def test_a_sweep_of_format_2_is_reported_and_extended_with_its_trials_kept(tmp_path, monkeypatch):
    folder = shutil.copytree(FORMAT_2 / "sweep", tmp_path / "sweep")
    page = replace(sweep_page(folder), charts=())  # figures take seconds
    assert b"cc2650" in page.files()["report.html"]
    monkeypatch.setattr(reporting, "report", lambda folder: None)
    old = rows(folder / "results.csv")
    kept = {path: path.stat().st_mtime_ns for path in folder.glob("*/*")}
    vary = {"network.energy.chip": ["6tisch"]}
    aggsim.sweep(FORMAT_2 / "radio.toml", vary, out=folder, workers=1)
    new = rows(folder / "results.csv")
    assert (len(old), len(new)) == (2, 3) and holds_all(new, old)
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert set(folder.glob("models/*")) <= set(kept)


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    """Today's export of the run from which the stored one was made."""
    return aggsim.export(RUNS["lags"], tmp_path_factory.mktemp("c") / "export", c=True)


def test_a_node_in_c_keeps_its_interface(in_c):
    def declarations(export):
        text = (export / "node-0" / "node.h").read_text()
        return set(re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL).splitlines())

    assert declarations(FORMAT_2 / "export") <= declarations(in_c)
    new, old = (rows(export / "footprints.csv") for export in (in_c, FORMAT_2 / "export"))
    assert old[0].keys() <= new[0].keys()


@needs_cc
def test_a_node_in_c_takes_the_stored_payloads_and_gives_the_stored_outputs(in_c):
    node = Node(in_c / "node-0")
    for vector in vectors_of(FORMAT_2 / "export" / "node-0"):
        node.begin(vector["reading"])
        for message in vector["received"]:
            node.receive(message["from"], bytes.fromhex(message["payload"]))
        while node.advance():
            pass
        assert node.output() == pytest.approx(vector["output"], abs=2e-5)


@needs_cc
@pytest.mark.skipif(not Path("/usr/include/openssl/hmac.h").exists(), reason="it needs OpenSSL")
def test_the_host_in_c_reads_the_stored_keys_and_peers(in_c, tmp_path):
    host, peers = tmp_path / "host", tmp_path / "peers.txt"
    cc(in_c / "node-0", "-I.", "-o", host, "../posix_host.c", "runtime.c", "model.c", "-lcrypto")
    (port,) = free_ports(1)
    peers.write_text((FORMAT_2 / "export" / "peers.txt").read_text().replace("20000", str(port)))
    folder = FORMAT_2 / "export" / "node-0"
    done = subprocess.run([host, peers, "1"], cwd=folder, input="", capture_output=True, text=True)
    assert "its readings ended" in done.stderr  # so all that comes before them was in order
