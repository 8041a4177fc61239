"""Fused Adam, by torch's own function. Its `Adam` class would first import torch's compiler."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Gives the very bits of `torch.optim.Adam(..., fused=True)`."""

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
