"""What a task asks of a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    nodes: int
    features: int
    # One for each class, or else so many `numbers`; at the sink, or else `everywhere`.
    outputs: int
    numbers: bool = False
    everywhere: bool = False
