"""Signals with nothing to learn, for when only the communication matters."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from aggsim.agents.samples import Samples
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.task import Size, Task, TaskKeys
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.draws import stream


class RandomTask(TaskKeys):
    """Standard normal readings in two classes that have nothing to do with them."""

    kind: Literal["random"] = "random"
    features: Annotated[int, Field(ge=1, le=4096)] = 1
    train: Size = 20
    valid: Size = 10
    test: Size = 10

    def build(self, graph: Graph, seed: int) -> Task:
        shape = graph.nodes, self.features

        def samples(split: str) -> Samples:
            def signals(indices: Ints) -> Floats:
                streams = (stream(seed, "readings", split, index) for index in indices.tolist())
                return np.array([generator.normal(size=shape) for generator in streams])

            return Samples(np.arange(getattr(self, split)) % 2, signals, *shape)

        note = "The signals are random, so the accuracy means nothing."
        return Task((0, 1), samples("train"), samples("valid"), samples("test"), (note,))
