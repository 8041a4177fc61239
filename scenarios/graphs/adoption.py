"""Graphs that are passed from Python: networkx graphs, matrices and arrays of edges."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from aggsim.agents.samples import GivenLinks
from aggsim.scenarios.files.archives import plain
from aggsim.scenarios.graphs.attributes import Attributed, label_of
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.keys import LIST_KEYS, MATRIX_KEYS, EdgeKeys
from aggsim.scenarios.graphs.matrices import index_edges, is_edge_index, matrix_edges
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError

if TYPE_CHECKING:
    import networkx as nx


def adopted_edges(source: Any, keys: EdgeKeys) -> Edges:
    """The edges of a networkx graph, a PyG `Data` or an array. Nodes keep their order."""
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
    if _is_listed(source, keys.format):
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


# A PyTorch Geometric `Data` as a graph. It goes by attributes, so PyG is not imported.


def is_data(source: object) -> bool:
    return any(cls.__name__ == "BaseData" for cls in type(source).__mro__)


def array_of(data: Any, name: str) -> Any:
    """An attribute of a `Data` as a NumPy array, or None if it has none."""
    value: Any = getattr(data, name, None)
    return None if value is None else np.asarray(plain(value, f"graph: the Data's {name}"))


def data_edges(data: Any, keys: EdgeKeys) -> Edges:
    """The edges of a `Data`. They are undirected if each is there both ways with one weight."""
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
    """The edges' weights, or None if the Data has none or the keys leave them out."""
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
        self._given = GivenLinks(ends, nodes)
        weights = _weights(data, keys, edges)
        self.is_weighted = weights is not None
        self.x_shape = None if data.x is None else tuple(data.x.shape[1:])
        self.edges: tuple[Ints, Floats] | None = None
        if graph.nodes == nodes:
            self.edges = ends, np.ones(edges) if weights is None else weights

    def of(self, senders: Ints, receivers: Ints) -> tuple[dict[str, Any], dict[str, Any]]:
        """The edge tensors for these edges, and the node tensors in the graph's order."""
        rows = self._given.places(self._labels[senders], self._labels[receivers])
        if self._by_edge and (rows < 0).any():
            raise InputError(
                f"graph: some links are not in the Data, and so have no {min(self._by_edge)}"
            )
        return {name: tensor[rows] for name, tensor in self._by_edge.items()}, self._by_node


class Snapshots(NamedTuple):
    """A list of `Data` on the same edges, as a graph and its samples."""

    graph: Any
    signals: Any
    # Each `y`, stacked, or None if the `Data` have no `y`.
    answers: Any
    link_signals: Any

    @classmethod
    def of(cls, series: Sequence[Any]) -> "Snapshots":
        first = series[0]
        for name in first.keys():  # noqa: SIM118
            if "mask" in name:
                raise InputError(
                    f"graph: a list of Data is split by sample, so its {name} would have no "
                    "effect. To leave a node out of training and scores, give it the y -1 or NaN"
                )
        for name in sorted({*first.keys()} - {"x", "y", "edge_attr"}):
            own = array_of(first, name)
            for number, data in enumerate(series):
                if not np.array_equal(array_of(data, name), own):
                    raise InputError(
                        f"graph: Data {number} has another {name} than the first. Only x, y and "
                        "edge_attr can change from sample to sample"
                    )
        x, y, attr = (_stacked(series, name) for name in ("x", "y", "edge_attr"))
        if x is None:
            raise InputError("graph: each Data of a list needs x, which is that sample's signal")
        if y is not None and y.shape[1:2] != x.shape[1:2]:  # the whole graph's, for the sink
            y = y.reshape(len(y), -1)
            y = y[:, 0] if y.shape[1] == 1 else y[:, None]
        elif y is not None:
            y = y.reshape(*y.shape[:2], -1)
            y = y[..., 0] if y.shape[2] == 1 else y
        by_link = None if attr is None else attr.reshape(*attr.shape[:2], -1)
        return cls(first, x.reshape(*x.shape[:2], -1), y, by_link)


def is_data_list(source: object) -> bool:
    return isinstance(source, list | tuple) and bool(source) and all(map(is_data, source))


def _stacked(series: Sequence[Any], name: str) -> Any:
    arrays = [array_of(data, name) for data in series]
    shapes = [None if array is None else array.shape for array in arrays]
    for number in (n for n, shape in enumerate(shapes) if shape != shapes[0]):
        raise InputError(
            f"graph: the {name} of Data {number} differs in shape from the first one's"
        )
    return None if shapes[0] is None else np.stack(arrays)


def given_links(source: Any, graph: Graph, format: str | None) -> GivenLinks:
    """The links, in the order of the `edge_index` that was passed, or else by sender."""
    own = GivenLinks(np.array(graph.adjacency.nonzero(), np.int64), graph.nodes)
    own = GivenLinks(own.ends[:, np.lexsort(own.ends[::-1])], graph.nodes)
    listed = array_of(source, "edge_index") if is_data(source) else None
    if listed is None and hasattr(source, "__array__"):
        listed = np.asarray(plain(source, "graph"))
        listed = listed if _is_listed(listed, format) else None
    if listed is None or graph.labels != tuple(range(graph.nodes)):
        return own
    given = GivenLinks((listed if len(listed) == 2 else listed.T).astype(np.int64), graph.nodes)
    has_all = given.ends.max(initial=0) < graph.nodes and (given.places(*own.ends) >= 0).all()
    return given if has_all else own


def _is_listed(source: Any, format: str | None) -> bool:
    """Whether an array is an edge_index. Without a `format`, floats and 2 x 2 arrays are not."""
    if format:
        return format == "edges"
    return is_edge_index(source) and source.dtype.kind != "f" and source.shape != (2, 2)
