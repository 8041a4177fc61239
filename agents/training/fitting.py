"""The training loop, for any torch module."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import stream

# From the indices of some samples to their logits.
Forward = Callable[[Ints], Tensor]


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


def fit(
    module: nn.Module,
    train: tuple[Forward, Ints],
    valid: tuple[Forward, Ints],
    settings: TrainingSettings,
    seed: int,
    after_epoch: Callable[[], object] = lambda: None,
) -> None:
    """Adam on the cross-entropy. Leaves `module` at its best epoch on the validation samples.

    `train` and `valid` each pair a forward function with the labels.
    """
    module.eval()
    if not settings.epochs:  # making an optimizer takes seconds the first time
        return
    forward, labels = train
    optimizer = torch.optim.Adam(module.parameters(), settings.learning_rate, fused=True)
    shuffle = stream(seed, "batches")
    best_score, best_state = None, module.state_dict()
    for epoch in range(settings.epochs):
        module.train()
        order = shuffle.permutation(len(labels))
        for start in range(0, len(order), settings.batch_size):
            batch = order[start : start + settings.batch_size]
            loss = nn.functional.cross_entropy(forward(batch), torch.from_numpy(labels[batch]))
            if not loss.isfinite():
                raise InputError(
                    f"training diverged in epoch {epoch + 1}; try the default model.shift, "
                    "model.standardize = true, or a lower training.learning_rate"
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        module.eval()
        score = _score(*valid)
        if best_score is None or score > best_score:
            best_score, best_state = score, copy.deepcopy(module.state_dict())
        after_epoch()
    module.load_state_dict(best_state)


@torch.no_grad()
def _score(forward: Forward, labels: Ints) -> tuple[int, float]:
    """How many are right; among equals, the lower loss is better."""
    logits = torch.cat([forward(batch.numpy()) for batch in torch.arange(len(labels)).split(250)])
    targets = torch.from_numpy(labels)
    right = int((logits.argmax(dim=1) == targets).sum())
    return right, -float(nn.functional.cross_entropy(logits, targets))
