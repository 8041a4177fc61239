"""Graphs that are passed from Python: networkx graphs, matrices and arrays of edges."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import issparse

from aggsim.scenarios.files.tensors import plain
from aggsim.scenarios.graphs.attributes import Attributed, label_of
from aggsim.scenarios.graphs.edge_index import index_edges, is_edge_index
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import LIST_KEYS, MATRIX_KEYS, EdgeKeys
from aggsim.scenarios.graphs.matrices import matrix_edges
from aggsim.scenarios.graphs.pyg_data import data_edges, is_data
from aggsim.simulator.base.errors import InputError

if TYPE_CHECKING:
    import networkx as nx


def adopted_edges(source: Any, keys: EdgeKeys) -> Edges:
    """Nodes keep the order that they have in `source`."""
    import networkx as nx  # most runs need none of it, and it would slow every start

    if isinstance(source, nx.Graph):
        keys.allow("graph", "a networkx graph", LIST_KEYS)
        return _networkx_edges(source, keys)
    if is_data(source):
        keys.allow("graph", "a Data", ("directed", "weight", "repeats"))
        return data_edges(source, keys)
    if hasattr(source, "columns"):
        raise InputError(
            "graph: a data frame may hold edges or a matrix; convert it with networkx's "
            "from_pandas_edgelist or from_pandas_adjacency, which keep its labels"
        )
    source = plain(source, "graph", keep_sparse=True)
    if not issparse(source):
        if not hasattr(source, "__array__"):
            raise InputError(
                "graph: expected a networkx graph, a PyG Data, a matrix or an edge_index, "
                f"not a {type(source).__name__}"
            )
        source = np.asarray(np.ma.filled(source, 0))
    # Floats may be positions, and a square is a matrix.
    listed = is_edge_index(source) and source.dtype.kind != "f" and source.shape != (2, 2)
    if keys.format == "edges" or (listed and not keys.format):
        keys.allow("graph", "an edge_index", ("format", "directed", "repeats"))
        return index_edges(source, "graph", keys)
    keys.allow("graph", "a matrix", ("format", *MATRIX_KEYS))
    return matrix_edges(source, "graph", keys)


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
