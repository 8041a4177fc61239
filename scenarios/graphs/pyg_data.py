"""A PyTorch Geometric `Data` as a graph. It goes by attributes, so PyG is not imported."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from aggsim.scenarios.files.tensors import plain
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.keys import EdgeKeys
from aggsim.simulator.base.arrays import Floats, Ints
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
    weights = _weights(data, keys, ends.shape[1])
    weights = np.ones(ends.shape[1]) if weights is None else weights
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


def _weights(data: Any, keys: EdgeKeys, edges: int) -> Floats | None:
    """None if it has none, or the keys leave them out."""
    name = keys.weight if isinstance(keys.weight, str) else "edge_weight"
    weights = None if keys.weight is False else array_of(data, name)
    if weights is None and name != keys.weight:
        return None
    if weights is None or weights.size != edges:
        raise InputError(f"graph: the Data's {name} should have one number for each edge")
    return weights.ravel().astype(np.float64)


class DataTensors:
    """The tensors of a Data that a module may read. Labels and masks are not among them."""

    def __init__(self, data: Any, graph: Graph, keys: EdgeKeys) -> None:
        taken = ("x", "y", "edge_index", "edge_weight", "batch")
        tensors = {
            name: value.detach().cpu()
            for name, value in data
            if hasattr(value, "detach") and value.ndim and name not in taken and "mask" not in name
        }
        ends, nodes = array_of(data, "edge_index").astype(np.int64), data.num_nodes
        edges, self._labels = ends.shape[1], np.array(graph.labels)
        self._by_edge = {
            n: t for n, t in tensors.items() if len(t) == edges and (edges != nodes or "edge" in n)
        }
        self._by_node = {
            n: t[self._labels]
            for n, t in tensors.items()
            if len(t) == nodes and n not in self._by_edge
        }
        self._numbers = csr_array((np.arange(1, edges + 1), tuple(ends)), (nodes, nodes))
        weights = _weights(data, keys, edges)
        self.is_weighted = weights is not None
        self.edges: tuple[Ints, Floats] | None = None
        if graph.nodes == nodes:
            self.edges = ends, np.ones(edges) if weights is None else weights

    def of(self, senders: Ints, receivers: Ints) -> tuple[dict[str, Any], dict[str, Any]]:
        """By name: those of these edges, and those of the nodes, by their places in the graph."""
        rows = self._numbers[self._labels[senders], self._labels[receivers]] - 1
        if self._by_edge and (rows < 0).any():
            raise InputError(
                f"graph: some links are not in the Data, and so have no {min(self._by_edge)}"
            )
        return {name: tensor[rows] for name, tensor in self._by_edge.items()}, self._by_node
