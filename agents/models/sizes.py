"""What a task asks of a model."""

from dataclasses import dataclass
from typing import Literal

Controller = Literal["learned", "expert", "local"]


@dataclass(frozen=True)
class Sizes:
    nodes: int
    features: int
    # One for each class, or else so many `numbers`; at the sink, or else `everywhere`.
    outputs: int
    numbers: bool = False
    everywhere: bool = False
    # In a closed loop: who steers, and how many features a node makes of what it hears.
    controller: Controller | None = None
    relations: int = 0
