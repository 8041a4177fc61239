import networkx as nx
import numpy as np
import pytest
from rigs import TINY

import aggsim

# Set by hand, as aggsim would derive values that leave nothing to note.
HASTY = {"protocol.timeout": "50ms", "protocol.queues": False, "protocol.merge": False}
DEADLINE = {"protocol.name": "deadline", "protocol.retries": 0} | HASTY
RELIABLE = {"protocol.name": "reliable"} | HASTY
TDMA = {"network.medium": "radio", "network.mac": "tdma", "role": "collect"} | DEADLINE
GRID = {"graph.kind": "grid", "task.kind": "random", "protocol.timeout": "32ms"}
THROUGH = {"training.through_network": "link-loss"} | DEADLINE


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


@pytest.mark.parametrize("engine", ["agents", "batch"])
@pytest.mark.parametrize("loss", [0, 0.3])
@pytest.mark.parametrize(
    ("codec", "offset", "expected"),
    [
        ("float32", 1e9, True),
        ("float32", 0, False),
        ("float64", 1e9, False),
        ("int4", 1e3, True),
        ("int4", 0, False),
    ],
)
def test_a_codec_is_named_only_if_it_rounds_the_signal_away(codec, offset, expected, loss, engine):
    labels = np.arange(400) % 2
    signals = np.column_stack([np.zeros(400), offset + labels])
    scenario = {"model": {"selection": [0], "stages": [{"q": 2}]}}
    given = {"graph": nx.path_graph(2), "signals": signals, "labels": labels, "engine": engine}
    changes = DEADLINE | {"protocol.codec": codec, "network.loss": loss, "training.epochs": 15}
    summary = aggsim.run(scenario, changes | {"training.learning_rate": 0.02}, **given).summary
    assert summary.central_accuracy == 1 and (summary.accuracy < 0.95) == bool(expected or loss)
    assert any("too coarse" in note for note in summary.notes) == expected


def test_a_protocol_that_alters_values_is_not_taken_for_a_coarse_codec():
    class Negating(aggsim.Protocol):
        async def exchange(self, round, value):
            self.node.broadcast(round, -value)
            return await self.node.gather(round)

    changes = {"graph.nodes": 12, "task.train": 60, "task.test": 9, "training.batch_size": 10}
    notes = " ".join(aggsim.run("field", changes, protocol=Negating).summary.notes)
    assert "not for the codec" in notes and "too coarse" not in notes


@pytest.mark.parametrize("restart", [{}, {"restart": 100}])
def test_a_crash_is_not_blamed_on_the_timeout(restart):
    changes = {"role": "collect", "graph": {"kind": "line", "nodes": 2}, "task.kind": "random"}
    changes |= {"model": {"stages": [{"q": 2}], "sink": 0}, "training.epochs": 0, "task.test": 3}
    changes |= {"network.faults.crashes": [{"node": 1} | restart]}
    summary = aggsim.run(overrides=changes | DEADLINE).summary
    assert summary.readout_complete == 0 and "timeout" not in " ".join(summary.notes)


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
