"""The training loop, for any torch module."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from aggsim.agents.samples import Labels, with_label
from aggsim.agents.training.adam import Adam
from aggsim.agents.training.objectives import Objective, objective_for
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Settings
from aggsim.simulator.draws import digest, stream

# From the indices of some samples to their outputs.
Forward = Callable[[Ints], Tensor]


class Epoch(Settings):
    """One point of a learning curve. A loss of numbers is relative to the targets' variance."""

    epoch: int
    loss: float
    valid_loss: float | None = None
    valid_accuracy: float | None = None


AfterEpoch = Callable[[Epoch], object]


class Lesson(NamedTuple):
    """Samples to train or validate on. `renew` is called before each epoch of training."""

    forward: Forward
    labels: Labels
    renew: Callable[[], object] = lambda: None


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums then come out the same whatever the number of cores, and these sizes gain little."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """A user's module draws on torch's global generator, for its weights and for dropout."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(digest(seed, "torch"))
        yield


def fit(
    module: nn.Module,
    train: Lesson,
    valid: Lesson | None,
    settings: TrainingSettings,
    seed: int,
    after_epoch: AfterEpoch = lambda epoch: None,
) -> None:
    """Adam, which leaves `module` at its best epoch on the validation samples, or else its last."""
    module.eval()
    if not settings.epochs or next(module.parameters(), None) is None:
        return
    objective, labeled = objective_for(train.labels), with_label(train.labels)
    optimizer, rate = Adam(module.parameters(), settings.weight_decay), settings.learning_rate
    shuffle, starts = stream(seed, "batches"), range(0, len(labeled), settings.batch_size)
    best_score, best_state = None, module.state_dict()
    for epoch in range(settings.epochs):
        module.train()
        train.renew()
        total = 0.0
        order = labeled[shuffle.permutation(len(labeled))]
        for step, start in enumerate(starts, epoch * len(starts)):
            if settings.decay == "cosine":
                angle = math.pi * step / (settings.epochs * len(starts))
                rate = settings.learning_rate * (1 + math.cos(angle)) / 2
            batch = order[start : start + settings.batch_size]
            loss = objective.loss(train.forward(batch), torch.from_numpy(train.labels[batch]))
            if not loss.isfinite():
                raise InputError(
                    f"training diverged in epoch {epoch + 1}; try the default model.shift, "
                    "model.standardize = true, or a lower training.learning_rate"
                )
            total += loss.item() * len(batch)
            module.zero_grad()
            loss.backward()
            optimizer.step(rate)
        module.eval()
        figures = {} if valid is None else _figures(objective, valid)
        # The most right; among equals, the lowest loss.
        score = figures.get("valid_accuracy", 0), -figures.get("valid_loss", -epoch)
        if best_score is None or score > best_score:
            best_score, best_state = score, copy.deepcopy(module.state_dict())
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        after_epoch(Epoch(epoch=epoch + 1, loss=total / len(order), **finite))
    module.load_state_dict(best_state)


@torch.no_grad()
def _figures(objective: Objective, lesson: Lesson) -> dict[str, float]:
    labeled, size = with_label(lesson.labels), min(250, max(1, 100_000 // lesson.labels[0].size))
    batches = np.split(labeled, range(size, len(labeled), size))
    outputs = torch.cat([lesson.forward(batch) for batch in batches])
    return objective.figures(outputs, torch.from_numpy(lesson.labels[labeled]))
