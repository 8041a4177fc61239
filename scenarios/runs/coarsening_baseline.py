"""The paper's graph-coarsening baseline. It sees the whole signal at once, and has no network."""

import numpy as np
import torch

from aggsim.agents.models.coarsening import CoarseningNetwork
from aggsim.agents.samples import Samples
from aggsim.agents.training.fitting import Forward, Lesson, fit
from aggsim.agents.training.settings import TrainingSettings
from aggsim.scenarios.runs.problem import Problem


def coarsening_accuracy(problem: Problem, settings: TrainingSettings, seed: int) -> float:
    """Train it as the Aggregation GNNs are trained, and return its accuracy on the test samples."""
    task = problem.task
    network = CoarseningNetwork(
        problem.graph.adjacency, task.train.features, len(task.classes), seed
    )

    def forward(samples: Samples) -> Forward:
        signals = samples.kept().signals
        return lambda batch: network(torch.from_numpy(signals(batch)).float())

    train, valid = (Lesson(forward(part), part.labels) for part in (task.train, task.valid))
    fit(network, train, valid, settings, seed)
    with torch.no_grad():
        decide = forward(task.test)
        decisions = np.concatenate([decide(i).argmax(dim=1) for i, _ in task.test.chunks(250)])
    return float(np.mean(decisions == task.test.labels))
