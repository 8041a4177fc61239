"""A multinode training epoch on the paper's block model, against a loop over one module a node."""

import argparse
from statistics import median

import torch
from torch import nn
from workload import speeds

from aggsim.agents.samples import Samples
from aggsim.agents.training.fitting import one_thread
from aggsim.agents.training.training import Trainer
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.problem import Problem, Supplied

EPOCHS = 10


class PerNodeLoop(nn.Module):
    """The same architecture in float64, shifting every batch and calling each node's own module."""

    def __init__(self, experiment: Experiment, classes: int) -> None:
        super().__init__()
        self.shift = torch.from_numpy(experiment.deployment.weights.shift.toarray())
        self.selected = experiment.selected
        self.settings = experiment.scenario.model.stages
        self.stages, width = nn.ModuleList(), 1
        for stage in self.settings:
            (features,), (taps,) = stage.features, stage.taps
            modules = (
                nn.Sequential(
                    nn.ConstantPad1d((taps - 1, 0), 0),
                    nn.Conv1d(width, features, taps),
                    nn.ReLU(),
                    nn.MaxPool1d(2, ceil_mode=True),
                    nn.Flatten(),
                    nn.Linear(features * stage.pooled_length("causal"), features),
                )
                for _ in range(stage.nodes)
            )
            self.stages.append(nn.ModuleList(modules))
            width = features
        self.readout = nn.Linear(width * self.settings[-1].nodes, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:  # [samples, width, nodes]
        for stage, modules in zip(self.settings, self.stages, strict=True):
            shifted = [x]
            for _ in range(stage.q - 1):
                shifted.append(shifted[-1] @ self.shift.T)
            nodes = self.selected[: stage.nodes]
            registers = torch.stack([values[:, :, nodes] for values in shifted], dim=3)
            features = torch.stack([cnn(registers[:, :, p]) for p, cnn in enumerate(modules)], 2)
            x = features.new_zeros(*features.shape[:2], len(self.shift))
            x[:, :, nodes] = features
        return self.readout(features.flatten(1))


def looped_epoch(module: PerNodeLoop, training: Samples, validation: Samples) -> int:
    optimizer = torch.optim.Adam(module.parameters(), 0.001)
    for indices, signals in training.chunks(100):
        logits = module(torch.from_numpy(signals).mT)
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, torch.from_numpy(training.labels[indices])).backward()
        optimizer.step()
    with torch.no_grad():
        for _, signals in validation.chunks(250):
            module(torch.from_numpy(signals).mT)
    return 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    scenario = Scenario.of(load("sbm-multinode").changed({"training.epochs": EPOCHS}).table)
    problem = Problem.of(scenario, Supplied())
    experiment, classes = Experiment.of(scenario, problem), len(problem.task.classes)
    samples = problem.task.train.kept(), problem.task.valid.kept()
    module = PerNodeLoop(experiment, classes).double()

    def ours() -> int:
        gnn = experiment.untrained()
        Trainer(gnn, experiment.deployment, scenario.training, scenario.seed).train(*samples)
        return EPOCHS

    with one_thread():
        loop, found = speeds(lambda: looped_epoch(module, *samples), {"ours": ours}, repeats)
    rate, ratios = found["ours"]
    print(f"float64 loop over nodes {1 / loop:6.2f} s an epoch")
    print(f"aggsim, set-up included {1 / rate:6.2f} s an epoch")
    print(f"{median(ratios):.1f} times faster ({ratios[0]:.1f} to {ratios[-1]:.1f})")


if __name__ == "__main__":
    main()
