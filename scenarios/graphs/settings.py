"""The `[graph]` table of a scenario."""

from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import networkx as nx
import numpy as np
from pydantic import Field
from scipy.sparse import coo_array

from aggsim.scenarios.files.labels import natural_order, typed
from aggsim.scenarios.files.text import read_text
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.facebook import FacebookGraph
from aggsim.scenarios.graphs.generators import BlockModel, Geometric, Grid, Line, Ring
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.source import GraphSource
from aggsim.scenarios.graphs.word_adjacency import WordAdjacencyGraph
from aggsim.simulator.errors import InputError


class FileGraph(GraphSource):
    kind: Literal["file"] = "file"
    path: str
    directed: bool | None = None

    def _whole(self, seed: int) -> Graph:
        lines = read_text(Path(self.path)).split("\n")
        rows = [line.split() for line in lines if line.strip() and line[0] not in "#%"]
        if any(len(row) != 2 for row in rows):
            raise InputError(f"{self.path}: each line should name two nodes")
        names = natural_order(name for row in rows for name in row)
        index = {name: node for node, name in enumerate(names)}
        senders, receivers = (np.array([index[row[end]] for row in rows]) for end in (0, 1))
        return Edges(self.path, typed(names), senders, receivers, None, bool(self.directed)).graph()


class PythonGraph(GraphSource):
    """Stands in a scenario for a graph that was passed from Python."""

    kind: Literal["python"] = "python"

    def adopt(self, source: object) -> Graph:
        if isinstance(source, nx.Graph):
            labels = tuple(node if isinstance(node, int) else str(node) for node in source)
            matrix = coo_array(nx.to_scipy_sparse_array(source))
        else:
            matrix = coo_array(source)  # type: ignore[call-overload]
            labels = tuple(range(matrix.shape[0]))
        senders, receivers = (end.astype(np.int64) for end in matrix.coords)
        directed = bool((matrix != matrix.T).nnz)
        edges = Edges("graph", labels, senders, receivers, matrix.data * 1.0, directed, True)
        return self._trimmed(edges.graph())

    def _whole(self, seed: int) -> Graph:
        raise InputError(
            'graph.kind = "python" stands for a graph that was passed from Python; '
            "pass that graph again, or choose another kind"
        )


GraphSettings: TypeAlias = Annotated[
    BlockModel
    | Ring
    | Line
    | Grid
    | Geometric
    | FileGraph
    | PythonGraph
    | FacebookGraph
    | WordAdjacencyGraph,
    Field(discriminator="kind"),
]
