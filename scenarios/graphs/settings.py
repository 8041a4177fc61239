"""The `[graph]` table of a scenario."""

from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from aggsim.scenarios.datasets.metr_la import ROADS
from aggsim.scenarios.graphs.adoption import adopted_edges
from aggsim.scenarios.graphs.facebook import FacebookGraph
from aggsim.scenarios.graphs.formats.reading import read_graph
from aggsim.scenarios.graphs.generators import BlockModel, Geometric, Grid, Line, Ring, Star
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.keys import EdgeKeys, FileKeys, Reach
from aggsim.scenarios.graphs.linking import graph_of
from aggsim.scenarios.graphs.moving import RecordedMotion, Swarm
from aggsim.scenarios.graphs.source import GraphSource
from aggsim.scenarios.graphs.word_adjacency import WordAdjacencyGraph
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Probability


class FileGraph(FileKeys, GraphSource):
    kind: Literal["file"] = "file"
    path: str

    def read(self) -> tuple[str, Graph]:
        """The name of the file's format, and the graph that `build` gives."""
        name, graph = read_graph(Path(self.path), self)
        return name, self._trimmed(graph)

    def _whole(self, seed: int) -> Graph:
        return read_graph(Path(self.path), self)[1]


class MetrLaGraph(GraphSource):
    kind: Literal["metr-la"] = "metr-la"

    def _whole(self, seed: int) -> Graph:
        return read_graph(ROADS.fetch(), FileKeys())[1]


class PythonGraph(EdgeKeys, GraphSource):
    """Stands in a scenario for a graph that was passed from Python."""

    kind: Literal["python"] = "python"
    # Format 1 had these for files alone.
    format: Literal["edges", "matrix"] | None = None
    radius: Reach | None = None
    neighbors: Count | None = None
    min_delivery: Probability | None = None

    def adopt(self, source: object) -> Graph:
        """Take a networkx graph of any class, a PyG `Data`, a matrix or an `edge_index`."""
        return self._trimmed(graph_of(adopted_edges(source, self), self))

    def _whole(self, seed: int) -> Graph:
        raise InputError(
            'graph.kind = "python" stands for a graph that was passed from Python; '
            "pass that graph again, or choose another kind"
        )


GraphSettings: TypeAlias = Annotated[
    BlockModel
    | Ring
    | Line
    | Star
    | Grid
    | Geometric
    | FileGraph
    | PythonGraph
    | FacebookGraph
    | MetrLaGraph
    | WordAdjacencyGraph
    | Swarm
    | RecordedMotion,
    Field(discriminator="kind"),
]
