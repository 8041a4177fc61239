"""The `[graph]` table of a scenario."""

from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import Field

from aggsim.scenarios.datasets import ROADS, PublishedFile
from aggsim.scenarios.graphs.adoption import adopted_edges
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats.reading import read_graph
from aggsim.scenarios.graphs.generators import BlockModel, Geometric, Grid, Line, Ring, Star
from aggsim.scenarios.graphs.graph import Graph, GraphSource
from aggsim.scenarios.graphs.keys import EdgeKeys, FileKeys, Reach
from aggsim.scenarios.graphs.linking import graph_of
from aggsim.scenarios.graphs.moving import RecordedMotion, Swarm
from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Probability, Settings

# The paper's Facebook graph: two communities of SNAP's ego networks (McAuley and Leskovec).

FRIENDSHIPS = PublishedFile(
    "facebook/facebook_combined.txt",
    "https://snap.stanford.edu/data/facebook_combined.txt.gz",
    "f41c026ed8af3cc3359f1ca5573d0605fb09ae0eefa34544b820fd8c6e2ef296",
)

# For each community: its first and last id, and the least degree in the full graph.
_COMMUNITIES = ((1275, 1723, 44), (2475, 2521, 43))


class FacebookGraph(GraphSource):
    """The paper's Facebook graph."""

    kind: Literal["facebook"] = "facebook"
    # A data folder that has SNAP's file. None downloads it.
    path: str | None = None

    def files(self) -> list[Path]:
        return [FRIENDSHIPS.fetch() if self.path is None else FRIENDSHIPS.within(Path(self.path))]

    def _whole(self, seed: int) -> Graph:
        return two_communities(np.loadtxt(self.files()[0], dtype=np.int64))


def two_communities(friendships: Ints) -> Graph:
    """The subgraph on the communities' members, who are numbered from 0 in order of their ids.

    `friendships` [edges, 2] lists each edge once.
    """
    ids, degrees = np.unique(friendships, return_counts=True)
    groups = [
        ids[(first <= ids) & (ids <= last) & (degrees >= least)]
        for first, last, least in _COMMUNITIES
    ]
    members = np.concatenate(groups)
    ends = np.searchsorted(members, friendships[np.isin(friendships, members).all(axis=1)])
    return Edges(
        FRIENDSHIPS.name,
        tuple(range(len(members))),
        ends[:, 0],
        ends[:, 1],
        communities=np.repeat(np.arange(len(groups)), [len(group) for group in groups]),
    ).graph()


class WordAdjacencyGraph(Settings):
    """The authorship task's graph. The task builds it, because it depends on the split."""

    kind: Literal["word-adjacency"] = "word-adjacency"

    def build(self, seed: int) -> Graph:
        raise InputError(
            'graph.kind: "word-adjacency" is made from an author\'s training text, '
            'so it goes with task.kind = "authorship"'
        )


class FileGraph(FileKeys, GraphSource):
    """A graph in a file of any format."""

    kind: Literal["file"] = "file"
    path: str

    def read(self) -> tuple[str, Graph]:
        """The name of the file's format, and the graph that `build` gives."""
        name, graph = read_graph(Path(self.path), self)
        return name, self._trimmed(graph)

    def _whole(self, seed: int) -> Graph:
        return read_graph(Path(self.path), self)[1]


class MetrLaGraph(GraphSource):
    """The road sensors of METR-LA."""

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
