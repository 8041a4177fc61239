import networkx as nx
import numpy as np
import pytest
from rigs import TINY

import aggsim

DEADLINE, RELIABLE = {"protocol.name": "deadline"}, {"protocol.name": "reliable"}
TDMA = {"network.medium": "radio", "network.mac": "tdma", "role": "collect"} | DEADLINE
GRID = {"graph.kind": "grid", "task.kind": "random", "protocol.timeout": "32ms"}
THROUGH = {"training.through_network": True} | DEADLINE


@pytest.mark.parametrize(
    ("words", "changes", "cure"),
    [
        ("none for queues", TDMA | GRID | {"model.selection": [0, 1, 2]}, {"protocol.timeout": 1}),
        (
            "none for queues",
            TDMA | GRID | {"model.selection": [0, 1, 2], "network.loss": 0.02, "task.test": 1},
            {"protocol.timeout": 1},
        ),
        ("Most messages came after", DEADLINE | {"network.latency": 0.2}, {"protocol.timeout": 1}),
        ("Retries fired", RELIABLE | {"network.latency": 0.03}, {"protocol.timeout": 0.07}),
        (
            "Retries fired",
            RELIABLE | {"network.latency": 0.03, "network.loss": 0.1},
            {"protocol.timeout": 0.07},
        ),
        ("no loss to rehearse", THROUGH, {"network.loss": 0.1}),
    ],
)
def test_a_note_comes_with_its_cause_and_goes_with_it(words, changes, cure):
    for settings, expected in ((changes, True), (changes | cure, False)):
        notes = aggsim.run(overrides=TINY | settings).summary.notes
        assert any(words in note for note in notes) == expected


@pytest.mark.parametrize("engine", ["agents", "batch"])
def test_slow_features_are_told_from_lost_ones(engine):
    lossy = TINY | DEADLINE | {"network.loss": 0.3, "task.test": 20}
    for latency, expected in ((0.001, False), (1, True)):
        summary = aggsim.run(overrides=lossy | {"network.latency": latency}, engine=engine).summary
        assert summary.readout_complete < 1
        assert any("only slow" in note for note in summary.notes) == expected


def test_a_codec_that_rounds_the_signal_away_is_named():
    labels = np.arange(400) % 2
    signals = np.column_stack([np.zeros(400), 1e9 + labels])
    scenario = {"model": {"selection": [0], "stages": [{"q": 2}]}}
    for codec, expected in (("float32", True), ("float64", False)):
        given = {"graph": nx.path_graph(2), "signals": signals, "labels": labels}
        summary = aggsim.run(scenario, {"protocol.codec": codec}, **given).summary
        assert any("too coarse" in note for note in summary.notes) == expected


def test_a_model_with_the_floor_of_the_first_release_is_named(tmp_path):
    signals = 1e6 + np.random.default_rng(0).normal(size=(40, 2))
    given = {"graph": nx.path_graph(2), "signals": signals, "labels": np.arange(40) % 2}
    scenario = {"model": {"stages": [{"q": 2}]}, "training": {"epochs": 0}}
    fresh = aggsim.run(scenario, out=tmp_path, **given)
    trained = fresh.model
    trained.model.scale.copy_(1e-3 * (trained.model.center**2 + trained.model.scale**2).sqrt())
    (tmp_path / "old").write_bytes(trained.dump())
    old = aggsim.run(scenario, model=tmp_path / "old", **given)
    assert ["aggsim 0.1" in " ".join(run.summary.notes) for run in (fresh, old)] == [False, True]
