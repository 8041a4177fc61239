"""Power allocation under Rayleigh fading, learned from the sum rate alone.

Each node is a transmitter with its own receiver, and hears all the others as interference.
`python examples/power.py` compares it with full power and WMMSE. With a folder as its argument, it
sweeps over loss and bits there. docs/studies.md has the figures.
"""

import sys

import numpy as np
import torch
from torch import nn

import aggsim

PAIRS, NOISE, TEST = 20, 1e-4, 300


class SumRate(aggsim.Objective):
    """The sum of all pairs' data rates, in bit/s/Hz. Gains are given as their logarithms."""

    name, higher_is_better = "sum rate", True

    def score(self, outputs, samples):
        power, (senders, receivers) = outputs[..., 0].sigmoid() * samples.answered, samples.links
        crossing = samples.link_signals[..., 0].exp() * power[:, senders]
        interference = torch.zeros_like(power).index_add(1, receivers, crossing)
        wanted = samples.signals[..., 0].exp() * power
        return torch.log2(1 + wanted / (NOISE + interference)).sum(dim=1)


class Allocator(aggsim.Model):
    """A GNN in which a node sends a few numbers a round, and reads each with its link's gain."""

    rounds: int = 3
    floats: int = 2
    hidden: int = 24

    def build(self, features, outputs):
        h, heard = self.hidden, self.floats + self.link_features
        self.first, self.last = nn.Linear(features, h), nn.Linear(h, outputs)
        self.say = nn.ModuleList(nn.Linear(h, self.floats) for _ in range(self.rounds))
        self.listen = nn.ModuleList(mlp(heard, h) for _ in range(self.rounds))
        self.update = nn.ModuleList(mlp(2 * h, h) for _ in range(self.rounds))

    async def run(self, fabric, x):
        state = self.first(x)
        for say, listen, update in zip(self.say, self.listen, self.update, strict=True):
            heard = await fabric.gather(say(state).tanh())
            gains = heard.link_signals / 3 + 1  # from their logarithms, to about -2 to 2
            total = heard.sum(listen(torch.cat([heard.rows, gains], dim=2))) / 10
            state = state + update(torch.cat([state, total], dim=2))
        return self.last(state)


def mlp(inputs, width):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))


def channel_gains(samples, seed):
    """[samples, transmitter, receiver]: path loss on a new layout each time, and fading."""
    rng = np.random.default_rng(seed)
    transmitters = rng.uniform(0, PAIRS, (samples, PAIRS, 1, 2))
    receivers = transmitters + rng.uniform(-PAIRS / 8, PAIRS / 8, transmitters.shape)
    distances = np.linalg.norm(transmitters - receivers.swapaxes(1, 2), axis=3)
    return np.maximum(distances, 0.5) ** -2.2 * rng.exponential(size=distances.shape)


def sum_rate(gains, power):
    received = gains * power[:, :, None]
    wanted = received.diagonal(axis1=1, axis2=2)
    return np.log2(1 + wanted / (NOISE + received.sum(axis=1) - wanted)).sum(axis=1).mean()


def wmmse(gains, iterations):
    """The powers that WMMSE chooses (Shi, Razaviyayn, Luo and He, 2011). It needs every gain."""
    direct, v = np.sqrt(gains.diagonal(axis1=1, axis2=2)), np.ones(gains.shape[:2])
    for _ in range(iterations):
        u = direct * v / (NOISE + np.einsum("sji,sj->si", gains, v**2))
        w = 1 / (1 - u * direct * v)
        v = (w * u * direct / np.einsum("sij,sj->si", gains, w * u**2)).clip(0, 1)
    return v**2


def study(gains):
    """The scenario, and the arguments that go with it. The last samples are the test's."""
    edge_index = np.array(np.nonzero(1 - np.eye(PAIRS, dtype=int)))
    scenario = {
        "model": {"kind": Allocator},
        "task": {"split": "chronological", "valid": 200, "test": TEST},
        "training": {"epochs": 12, "batch_size": 32, "learning_rate": 0.005},
    }
    logs = np.log(gains)
    return scenario, {
        "graph": edge_index,
        "signals": logs.diagonal(axis1=1, axis2=2),
        "link_signals": logs[:, edge_index[0], edge_index[1], None],
        "objective": SumRate,
    }


if __name__ == "__main__":
    gains = channel_gains(3500, seed=0)
    scenario, given = study(gains)
    if len(sys.argv) > 1:
        vary = {"network.loss": [0, 0.1, 0.3], "protocol.codec": ["int2", "int4", "int8"]}
        changes = {"training.through_network": True, "sweep.baselines": False}
        aggsim.sweep(scenario, vary, overrides=changes, seeds=3, out=sys.argv[1], **given)
    else:
        for name, isolated in ("GNN, 3 rounds", False), ("no exchange", True):
            run = aggsim.run(scenario, {"model.isolated": isolated}, **given)
            print(f"{name:14} {run.summary.score.value:.1f}")
    test = gains[-TEST:]
    print(f"full power     {sum_rate(test, np.ones((TEST, PAIRS))):.1f}")
    for iterations in (3, 100):
        print(f"WMMSE, {iterations:<7} {sum_rate(test, wmmse(test, iterations)):.1f}")
