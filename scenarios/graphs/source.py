"""What every kind of graph has in common."""

from abc import abstractmethod

from aggsim.scenarios.graphs import parts
from aggsim.scenarios.graphs.graph import Graph
from aggsim.simulator.base.settings import Settings


class GraphSource(Settings):
    # For a directed graph, the largest strongly connected one.
    largest_component: bool = False
    # Keep only links whose reverse exists, which acknowledgments need.
    two_way: bool = False

    def build(self, seed: int) -> Graph:
        return self._trimmed(self._whole(seed))

    @abstractmethod
    def _whole(self, seed: int) -> Graph: ...

    def _trimmed(self, graph: Graph) -> Graph:
        if self.two_way:
            graph = parts.two_way_links(graph)
        if self.largest_component:
            return parts.largest_component(graph)
        return parts.noting_components(graph)
