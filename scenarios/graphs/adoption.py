"""Graphs that are passed from Python: networkx graphs and adjacency matrices."""

from collections.abc import Iterable
from typing import Any

import networkx as nx
import numpy as np
from scipy.sparse import issparse

from aggsim.scenarios.graphs.attributes import Attributed, label_of
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import EdgeKeys
from aggsim.scenarios.graphs.matrices import matrix_edges
from aggsim.scenarios.graphs.pyg_data import data_edges, is_data
from aggsim.simulator.base.errors import InputError


def adopted_edges(source: Any, keys: EdgeKeys) -> Edges:
    """Nodes keep the order that they have in `source`."""
    if isinstance(source, nx.Graph):
        return _networkx_edges(source, keys)
    if is_data(source):
        return data_edges(source, keys)
    if issparse(source):
        return matrix_edges(source, "graph", keys)
    if hasattr(source, "columns"):
        raise InputError(
            "graph: a data frame may hold edges or a matrix; convert it with networkx's "
            "from_pandas_edgelist or from_pandas_adjacency, which keep its labels"
        )
    if not hasattr(source, "__array__"):
        raise InputError(
            "graph: expected a networkx graph, a PyG Data, or a NumPy or SciPy matrix, "
            f"not a {type(source).__name__}"
        )
    return matrix_edges(np.asarray(np.ma.filled(source, 0)), "graph", keys)


def _networkx_edges(source: "nx.Graph[Any]", keys: EdgeKeys) -> Edges:
    blocks = source.graph.get("partition")
    community = {}
    if isinstance(blocks, list | tuple) and all(isinstance(block, Iterable) for block in blocks):
        community = {node: number for number, block in enumerate(blocks) for node in block}
    nodes = [
        (node, {"community": community.get(node)} | attributes)
        for node, attributes in source.nodes(data=True)
    ]
    if keys.directed and not source.is_directed():
        source = source.to_directed(as_view=True)
    graph = Attributed("graph", nodes, list(source.edges(data=True)), source.is_directed())
    return graph.edges(tuple(map(label_of, source)), keys)
