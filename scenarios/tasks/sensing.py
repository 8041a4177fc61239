"""What a real node must know to read its sensor as training did. It is stored with an export."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from aggsim.agents.samples import Samples


class Sensing(BaseModel, frozen=True, allow_inf_nan=False):
    # The names of a reading's features and of the outputs, where training had any.
    features: list[str] = Field(default_factory=list)
    outputs: list[str] = Field(default_factory=list)
    # The node's own name in the table of training: as a column, or in the column of nodes.
    name: str | None = None
    # Keys of training's table, such as `missing`, as defaults for `[readings]` in the peers file.
    keys: dict[str, Any] = Field(default_factory=dict)
    # The time between that table's rows, if they were a stream; and whether that is in seconds.
    step: float | None = None
    in_seconds: bool = False
    # By feature: this node's mean in training, and the lowest and highest of all nodes.
    means: list[float] = Field(default_factory=list)
    low: list[float] = Field(default_factory=list)
    high: list[float] = Field(default_factory=list)


def sensing_of(training: Samples) -> Callable[[int], Sensing]:
    """By node, for samples that no table gave."""
    some, sums = training.spaced(1000), np.zeros((training.nodes, training.features))
    ends = []
    for _, signals in some.chunks():
        sums += signals.sum(axis=0)
        ends += [signals.min(axis=(0, 1)), signals.max(axis=(0, 1))]
    low, high = np.min(ends, axis=0).tolist(), np.max(ends, axis=0).tolist()
    return lambda node: Sensing(means=(sums[node] / len(some)).tolist(), low=low, high=high)
