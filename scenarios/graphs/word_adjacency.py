"""The place in a scenario for the graph that the authorship task makes."""

from typing import Literal

from aggsim.scenarios.graphs.graph import Graph
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Settings


class WordAdjacencyGraph(Settings):
    """It depends on the task's split, so `AuthorshipTask.build_with_graph` is what builds it."""

    kind: Literal["word-adjacency"] = "word-adjacency"

    def build(self, seed: int) -> Graph:
        raise InputError(
            'graph.kind: "word-adjacency" is made from an author\'s training text, '
            'so it goes with task.kind = "authorship"'
        )
