"""`through_network = true`: training replays what a pilot on the agents has lost."""

import networkx as nx
import numpy as np
import pytest
import torch
from torch import nn

import aggsim
from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.samples import Samples
from aggsim.agents.training import losses
from aggsim.agents.training.training import Trainer
from aggsim.scenarios.runs.run import evaluation_of

SIGNALS = np.random.default_rng(0).normal(size=(20, 7))


class Signs(aggsim.Codec):
    """A bit a value and one scale a message, so that it cannot code many messages as one."""

    def encode(self, values, span):
        return np.float64(np.abs(values).mean()).tobytes() + np.packbits(values > 0).tobytes()

    def decode(self, data, count, span):
        bits = np.unpackbits(np.frombuffer(data[8:], np.uint8), count=count)
        return np.frombuffer(data[:8])[0] * (2.0 * bits - 1)


class Mixed(aggsim.Model):
    def build(self, features, outputs):
        self.first, self.last = nn.Linear(features, 2), nn.Linear(6, outputs)

    async def run(self, fabric, x):
        registers = await fabric.diffuse(await fabric.shift(self.first(x)), 3)
        return self.last(registers.flatten(2))


MODELS = {
    "aggregation": {"stages": [{"q": 3, "outputs": 2}, {"q": 2}]},
    "streaming": {"kind": "streaming", "hidden": [4]},
    "mixed": {"kind": Mixed},
    "pyg": {"module": "torch_geometric.nn:GraphSAGE", "hidden_channels": 3, "num_layers": 2},
}
LATE = {"network.jitter": "14ms", "protocol.timeout": "10ms", "protocol.use_late": True}
NETWORKS = {
    "collisions": {"network.medium": "radio", "protocol.timeout": "10ms", "protocol.spread": 0},
    "bursts held": {"network.loss": 0.3, "network.burst": 4, "protocol.fill": "hold"},
    "late": LATE,
    "gossip": {"protocol.name": "gossip", "protocol.fanout": 2},
    "own codec": {"network.loss": 0.2, "protocol.codec": Signs},
}


def piloted(model, changes):
    scenario = {
        "model": MODELS[model],
        "protocol": {"codec": "float64"},
        "task": {"period": "1s", "test": 1},
    }
    changes = changes | {"training.through_network": True, "training.epochs": 1}
    run = aggsim.run(
        scenario, changes, graph=nx.wheel_graph(7), signals=SIGNALS, targets=SIGNALS[:, ::-1]
    )
    experiment, gnn = evaluation_of(run).deployed, run.model.model
    trainer = Trainer(gnn, experiment.deployment, experiment.scenario.training, 0)
    trainer.run_pilot(samples := experiment.problem.task.train)
    return trainer, experiment.deployment, samples


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("model", MODELS)
def test_a_rehearsal_of_the_pilots_ticks_gives_the_outputs_that_the_agents_gave(model, network):
    trainer, deployment, samples = piloted(model, NETWORKS[network])
    outcomes = [*AgentEngine(deployment, trainer.gnn, 0).run(samples, losses._FIRST_PILOT)]
    program, carried = trainer.gnn.program(), {"places": np.array([-1])}
    central = trainer.gnn.outputs(trainer.central, samples)
    for tick, outcome in enumerate(outcomes):
        ticks = np.array([tick])
        with torch.no_grad():
            outputs = trainer.transports()(samples, ticks, carried).run(
                program, samples.signals(ticks)
            )
        np.testing.assert_allclose(outputs[0], outcome.logits, atol=1e-9)
    assert abs(central - [outcome.logits for outcome in outcomes]).max() > 1e-3


def test_a_pilot_meets_no_faults_and_not_the_tests_draws():
    crash = {"network.faults.crashes": [{"node": 0, "at": 0}], "network.loss": 0.25}
    trainer, deployment, _ = piloted("aggregation", crash | {"task.period": None})
    # Of 200 inferences, so that the tolerance is three standard errors.
    timely = trainer.rehearsal._losses.timely[:, 0]
    assert timely.shape == (200, 24) and timely.mean() == pytest.approx(0.75, abs=0.019)
    assert deployment.network.settings.faults.crashes and losses._FIRST_PILOT > 1 << 33


@pytest.mark.parametrize("model", ["streaming", "mixed"])
def test_in_a_swarm_it_rehearses_the_shares_that_came_in_time_and_late(model):
    scenario = {"graph": {"kind": "swarm", "nodes": 12}, "model": MODELS[model]}
    scenario["task"] = {"kind": "flocking", "period": "20ms", "ticks": 30, "train": 1, "test": 1}
    changes = LATE | {"network.loss": 0.2, "protocol.timeout": "5ms", "network.jitter": "8ms"}
    changes |= {"training": {"through_network": True, "epochs": 0}}
    experiment = evaluation_of(run := aggsim.run(scenario, changes)).deployed
    loop, gnn = experiment.problem.task.loop, run.model.model
    rollout = loop.train.start(0)
    for _ in rollout.observe():
        rollout.act(rollout.targets)
    flown = Samples.flown(rollout.states)
    recorded = losses.Recorded.of(experiment.deployment, gnn, flown, 0)
    # A delay of 1 to 9 ms misses the first round's deadline half of the time.
    assert recorded.timely[:, 0].mean() == pytest.approx(0.4, abs=0.03)
    assert recorded.late[1:, 0].mean() == pytest.approx(0.4, abs=0.05)


def test_format_1_keeps_what_true_meant_then():
    scenario = {"format": 1, "graph": {"nodes": 10}, "task": {"train": 20, "valid": 5, "test": 2}}
    run = aggsim.run(scenario, {"training": {"through_network": True, "epochs": 0}})
    assert run.scenario["training"]["through_network"] == "link-loss"
