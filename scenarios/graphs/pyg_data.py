"""A PyTorch Geometric `Data` as a graph. It goes by attributes, so PyG is not imported."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from aggsim.scenarios.files.tensors import plain
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.keys import EdgeKeys
from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import InputError


def is_data(source: object) -> bool:
    return any(cls.__name__ == "BaseData" for cls in type(source).__mro__)


def array_of(data: Any, name: str) -> Any:
    """None if it has no such attribute."""
    value: Any = getattr(data, name, None)
    return None if value is None else np.asarray(plain(value, f"graph: the Data's {name}"))


def data_edges(data: Any, keys: EdgeKeys) -> Edges:
    """It is undirected if each edge is there both ways, with one weight."""
    if hasattr(data, "edge_types") or (ends := array_of(data, "edge_index")) is None:
        raise InputError("graph: a Data needs one edge_index; a HeteroData has to be converted")
    nodes, ends = int(data.num_nodes), ends.astype(np.int64)
    if (
        ends.ndim != 2
        or len(ends) != 2
        or not 0 <= ends.min(initial=0) <= ends.max(initial=0) < nodes
    ):
        raise InputError(
            f"graph: edge_index should be [2, edges], with nodes from 0 to {nodes - 1}"
        )
    if len(np.unique(ends[0] * nodes + ends[1])) < ends.shape[1]:
        raise InputError("graph: edge_index repeats an edge, and a link is there once; coalesce it")
    name = keys.weight if isinstance(keys.weight, str) else "edge_weight"
    weights = None if keys.weight is False else array_of(data, name)
    if (weights is None and name == keys.weight) or (
        weights is not None and weights.size != ends.shape[1]
    ):
        raise InputError(f"graph: the Data's {name} should have one number for each edge")
    weights = np.ones(ends.shape[1]) if weights is None else weights.ravel().astype(np.float64)
    matrix = csr_array((weights, tuple(ends)), (nodes, nodes))
    directed = bool((matrix - matrix.T).count_nonzero()) if keys.directed is None else keys.directed
    places = array_of(data, "pos")
    is_flat = places is not None and places.ndim == 2 and places.shape[1] >= 2
    edges = Edges(
        "graph",
        tuple(range(nodes)),
        ends[0],
        ends[1],
        weights,
        directed,
        positions=places[:, :2].astype(float) if is_flat else None,
    )
    return edges if keys.directed is not None or directed else edges.only(ends[0] <= ends[1])


def other_tensors(data: Any, graph: Graph) -> Callable[[Ints, Ints], Any] | None:
    """From senders and receivers, by their places in `graph`, to the tensors that a model may read.

    Those are by name, for the edges and for the nodes. Labels and masks are not among them.
    """
    if not is_data(data):
        return None
    taken = ("x", "y", "edge_index", "edge_weight", "batch")
    tensors = {
        name: value.detach().cpu()
        for name, value in data
        if hasattr(value, "detach") and value.ndim and name not in taken and "mask" not in name
    }
    ends, labels, nodes = array_of(data, "edge_index"), np.array(graph.labels), data.num_nodes
    by_edge = {
        n: t
        for n, t in tensors.items()
        if len(t) == ends.shape[1] and (len(t) != nodes or "edge" in n)
    }
    by_node = {n: t[labels] for n, t in tensors.items() if len(t) == nodes and n not in by_edge}
    numbers = csr_array((np.arange(1, ends.shape[1] + 1), tuple(ends)), (nodes, nodes))

    def attributes(senders: Ints, receivers: Ints) -> Any:
        rows = numbers[labels[senders], labels[receivers]] - 1
        if by_edge and (rows < 0).any():
            raise InputError(
                f"graph: some links are not in the Data, and so have no {min(by_edge)}"
            )
        return {name: tensor[rows] for name, tensor in by_edge.items()}, by_node

    return attributes
