"""The agents against values from the authors' environment: every file in data/flocking."""

import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from swarms import experiment_of

import aggsim
from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.scenarios.runs.trained import Trained
from aggsim.scenarios.tasks.flocking import Flocking

FILES = sorted((Path(__file__).parent / "data" / "flocking").glob("*.json"))


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-8)


@pytest.fixture(params=FILES, ids=lambda file: file.stem)
def reference(request):
    return json.loads(request.param.read_text())


def settings_of(reference, states=None):
    """`states` gets the last state of each episode that is flown to its end."""
    given = reference["parameters"]

    class Placed(Flocking):
        def reset(self, rng):
            super().reset(rng)
            self.p, self.v = np.hsplit(np.array(reference["initial_state"]), 2)

        def measures(self):
            states.append(self.sense())
            return {}

    return {
        "graph.nodes": given["nodes"],
        "graph.radius": given["radius"],
        "task.environment": Placed,
        "task.period": given["dt"],
        "task.acceleration": given["accel_limit"],
        "task.test": 1,
        "task.train_ticks": 1,
        "training.epochs": 0,
        "protocol.codec": "float64",
        "protocol.timeout": given["dt"] / 2,
    }


def flown_by_the_expert(reference, weights=None, cnn=None):
    """For each tick of the reference: the episode as it stands, and what the agents made of it."""
    hidden = [len(reference["weights"][name]) for name in ("b1", "b2")]
    model = {"model.q": reference["parameters"]["K"], "model.hidden": hidden}
    experiment = experiment_of(settings_of(reference) | model | {"model.standardize": False})
    experiment = replace(experiment, problem=replace(experiment.problem, cnn=cnn))
    gnn = Trained.fresh(experiment).model
    with torch.no_grad():
        for number, layer in enumerate(gnn.local.layers if weights else (), 1):
            matrix = np.array(weights[f"W{number}"])
            matrix = matrix.swapaxes(1, 2).reshape(len(matrix), -1) if number == 1 else matrix
            layer.weight[0] = torch.from_numpy(matrix)
            layer.bias[0] = torch.from_numpy(np.array(weights[f"b{number}"]))
    episode = experiment.problem.task.loop.test.start(0)
    watched = MagicMock(observe=episode.observe, __len__=lambda _: len(episode))
    watched.link_signals_on = episode.link_signals_on
    ticks = AgentEngine(experiment.deployment, experiment.in_role(gnn), 0).each(watched)
    for expected, done in zip(reference["ticks"], ticks, strict=False):
        yield expected, episode, done
        episode.act(episode.targets)


def test_the_files_are_there():
    assert len(FILES) >= 2


def test_states_neighbors_and_the_actors_outputs(reference):
    for expected, episode, done in flown_by_the_expert(reference, reference["weights"]):
        close(episode.readings, expected["state"])
        close(episode.targets, expected["expert"])
        heard = [sorted(done.seen.heard[node]) for node in range(len(expected["state"]))]
        assert heard == [sorted(some) for some in expected["neighbors"]]
        assert done.outcome.ledger.messages == sum(map(len, heard))
        close(done.outcome.logits, expected["actor"])
        close(episode.costs[-1:], [expected["velocity_variance"]] * bool(expected["t"]))


def test_features_and_registers(reference):
    registers = []

    class Spy(torch.nn.Module):
        def forward(self, x):
            registers.append(x[0].numpy().T.copy())
            return x[:, :2, 0]

    for expected, _, _ in flown_by_the_expert(reference, cnn=lambda *sizes: Spy()):
        own = np.array(registers[-len(expected["state"]) :])
        if "register" in expected:  # the files leave it out of some ticks
            close(own, expected["register"])
        close(own[:, 0], expected["features"])
        close(Flocking().local(own[:, 0], 1.0), expected["local"])


@pytest.mark.parametrize("controller", ["expert", "local"])
def test_the_closed_loop(reference, controller):
    expected, states = reference["closed_loop"][controller], []
    changes = settings_of(reference, states) | {"task.controller": controller}
    changes |= {"task.gain": 1.0} if controller == "local" else {}
    for ticks in (10, 200):
        if cost := expected.get(f"cost_{ticks}_ticks"):
            close(aggsim.run("flocking", changes | {"task.ticks": ticks}).summary.score.value, cost)
    close(states[0], expected["state_after_10"])
