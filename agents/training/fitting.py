"""The training loop, for any torch module."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.optim.adam import adam

from aggsim.agents.objective import Objective, loss_of, scores_of
from aggsim.agents.samples import Labels, Samples, are_numbers, with_label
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
    # Under a user's objective.
    valid_score: float | None = None


AfterEpoch = Callable[[Epoch], object]


class Lesson(NamedTuple):
    """Samples to train or validate on. `renew` is called before each epoch of training."""

    forward: Forward
    labels: Labels
    renew: Callable[[], object] = lambda: None
    # If None, the criterion that suits the training labels.
    criterion: "Criterion | None" = None


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute on one thread, so that sums do not depend on the number of cores.

    Models of these sizes gain little from more.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed torch's global generator for a while.

    A user's module draws on it, for its weights and for dropout.
    """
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
    """Train with Adam.

    `module` is left at its best epoch on the validation samples, or with none at its last.
    """
    module.eval()
    if not settings.epochs or next(module.parameters(), None) is None:
        return
    criterion = train.criterion or criterion_for(train.labels)
    labeled = with_label(train.labels)
    optimizer = Adam(module.parameters(), settings.weight_decay)
    rate = settings.learning_rate
    shuffle = stream(seed, "batches")
    starts = range(0, len(labeled), settings.batch_size)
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
            loss = criterion.loss(train.forward(batch), torch.from_numpy(train.labels[batch]))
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
        figures = {} if valid is None else _figures(valid.criterion or criterion, valid)
        # The best score; among equals, the lowest loss.
        ranks = criterion.merit(figures), -figures.get("valid_loss", -epoch)
        score = tuple(-math.inf if math.isnan(part) else part for part in ranks)
        if best_score is None or score > best_score:
            best_score, best_state = score, copy.deepcopy(module.state_dict())
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        after_epoch(Epoch(epoch=epoch + 1, loss=total / len(order), **finite))
    module.load_state_dict(best_state)


@torch.no_grad()
def _figures(criterion: "Criterion", lesson: Lesson) -> dict[str, float]:
    labeled = with_label(lesson.labels)
    size = min(250, max(1, 100_000 // lesson.labels[0].size))
    batches = np.split(labeled, range(size, len(labeled), size))
    outputs = torch.cat([lesson.forward(batch) for batch in batches])
    return criterion.figures(outputs, torch.from_numpy(lesson.labels[labeled]))


class Criterion(ABC):
    """What training minimizes, and how it ranks epochs. Missing labels are left out."""

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    def figures(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """The fields of an `Epoch` that come from the validation samples."""
        return {"valid_loss": float(self.loss(outputs, labels))}

    def merit(self, figures: dict[str, float]) -> float:
        """The number by which epochs are ranked. Higher is better."""
        return figures.get("valid_accuracy", 0)


class Classes(Criterion):
    """The cross-entropy."""

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(
            outputs.flatten(0, -2), labels.flatten(), ignore_index=-1
        )

    def figures(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        right = int((outputs.argmax(dim=-1) == labels).sum()) / int((labels >= 0).sum())
        return {"valid_accuracy": right, "valid_loss": float(self.loss(outputs, labels))}


class Numbers(Criterion):
    """The mean squared error, in a `unit` so that Adam's epsilon means the same for any targets."""

    def __init__(self, unit: float) -> None:
        self._unit = unit

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        given = ~labels.isnan()
        return torch.square((outputs[given] - labels[given]) / self._unit).mean()


class ByObjective(Criterion):
    """A user's objective. A label here is the number of one of the `samples`, or -1."""

    def __init__(self, objective: Objective, samples: Samples) -> None:
        self._objective, self._samples = objective, samples

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        some = labels[labels >= 0].numpy()
        return loss_of(self._objective, outputs[labels >= 0], self._samples, some)

    def figures(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        some = labels[labels >= 0].numpy()
        scores = scores_of(self._objective, outputs[labels >= 0], self._samples, some)
        return super().figures(outputs, labels) | {"valid_score": float(scores.mean())}

    def merit(self, figures: dict[str, float]) -> float:
        return figures.get("valid_score", 0) * (1 if self._objective.higher_is_better else -1)


def criterion_for(labels: Labels) -> Criterion:
    return Numbers(float(np.nanstd(labels)) or 1.0) if are_numbers(labels) else Classes()


class Adam:
    """Fused Adam, bit for bit as torch's class, which would first import torch's compiler."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        self._weight_decay = weight_decay
        self._weights = [*weights]
        # The two moments, and the count of steps. A lazy module's weight has no shape at first.
        self._states: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {}

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """A weight without a gradient stays as it is, and so does its state."""
        gradients = {weight: weight.grad for weight in self._weights if weight.grad is not None}
        if any(gradient.is_sparse for gradient in gradients.values()):
            raise RuntimeError("Adam does not support sparse gradients")
        for weight in gradients.keys() - self._states.keys():
            count = torch.zeros((), dtype=torch.float32)
            self._states[weight] = torch.zeros_like(weight), torch.zeros_like(weight), count
        means, squares, steps = ([self._states[w][part] for w in gradients] for part in range(3))
        adam(
            [*gradients],
            [*gradients.values()],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
