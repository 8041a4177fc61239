"""What training minimizes, and by what it chooses the best epoch. Missing labels do not count."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from aggsim.agents.samples import Labels, are_numbers


class Objective(Protocol):
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    def figures(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """Those of an `Epoch` that come from the validation samples."""


class Classes:
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(
            outputs.flatten(0, -2), labels.flatten(), ignore_index=-1
        )

    def figures(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        right = int((outputs.argmax(dim=-1) == labels).sum()) / int((labels >= 0).sum())
        return {"valid_accuracy": right, "valid_loss": float(self.loss(outputs, labels))}


class Numbers:
    """The mean squared error, in a `unit` so that Adam's epsilon means the same for any targets."""

    def __init__(self, unit: float) -> None:
        self._unit = unit

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        given = ~labels.isnan()
        return torch.square((outputs[given] - labels[given]) / self._unit).mean()

    def figures(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        return {"valid_loss": float(self.loss(outputs, labels))}


def objective_for(labels: Labels) -> Objective:
    return Numbers(float(np.nanstd(labels)) or 1.0) if are_numbers(labels) else Classes()
