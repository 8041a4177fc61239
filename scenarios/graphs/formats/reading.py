"""Pick a file's reader by its content, since names such as `out.lesmis` say nothing."""

import re
from dataclasses import replace
from pathlib import Path

from aggsim.scenarios.files.archives import is_numpy
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats import documents, edge_list, k7, variables
from aggsim.scenarios.graphs.formats.documents import read_graphml, read_node_link
from aggsim.scenarios.graphs.formats.tables import read_table
from aggsim.scenarios.graphs.formats.variables import read_matlab, read_numpy
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.keys import LIST_KEYS, MATRIX_KEYS, FileKeys
from aggsim.scenarios.graphs.linking import graph_of
from aggsim.simulator.base.errors import InputError

FORMATS = (
    "edge lists, adjacency matrices (CSV, NumPy, SciPy sparse, Matrix Market, MATLAB), GraphML, "
    "GML, node-link JSON, node positions and K7 traces, plain or gzipped"
)

_EDGE_KEYS = (*LIST_KEYS, "encoding")
_XML = re.compile(r"\s*<(?:[?!]|[\w:]*graphml|[\w:]+(?:\s+[\w:]+=|>\s*<))")
_XML_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"']((?!utf)[\w-]+)", re.IGNORECASE)
_JSON = re.compile(r"\s*(?:\{\s*(?:[\"'}/]|\w+:|$)|\[\s*[\[{\]])")
# Text formats that would otherwise pass for a table.
_OTHERS = {
    "Pajek": r"^\*(?:vertices|network)\b",
    "Graphviz DOT": r"^\s*(?:strict\s+)?(?:di)?graph\b[^\n\[{]*\n?\{",
    "UCINET DL": r"\A\s*dl[\s,]+n\s*=",
    "DIMACS": r"^p\s+[a-z]+\s+\d+\s+\d+\s*$",
    "GDF": r"\A\s*nodedef>",
    "LEDA": r"^LEDA\.GRAPH",
    "graph6": r"\A>>(?:graph|sparse)6<<",
}
# These have the shape of an edge list and another meaning, so only the name tells.
_OTHER_SUFFIXES = {".adjlist": "adjacency list", ".metis": "METIS", ".sif": "SIF", ".tgf": "TGF"}


def read_graph(path: Path, keys: FileKeys) -> tuple[str, Graph]:
    """The name of the file's format, and its graph."""
    name, edges = _read(path, keys)
    return name, replace(graph_of(edges, keys), ordered=not edges.labeled)


def _read(path: Path, keys: FileKeys) -> tuple[str, Edges]:
    data, origin = read_bytes(path), str(path)
    if is_numpy(data):
        return "NumPy", read_numpy(data, path, keys)
    if data.startswith(b"MATLAB ") and b"MAT-file" in data[:32]:
        return "MATLAB", read_matlab(data, origin, keys)
    declared = _XML_ENCODING.match(data)
    if declared and not keys.encoding:
        keys = keys.changed(encoding=declared[1].decode())
    text = keys.text(data, path, f". The formats are {FORMATS}")
    del data
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    head = text[:100_000]
    # A damaged file goes to the reader that its name promises, which can say what is wrong.
    suffix = "" if keys.format else Path(path.name.lower().removesuffix(".gz")).suffix

    if _XML.match(head) or suffix == ".graphml":
        keys.allow(origin, "GraphML", (*_EDGE_KEYS, "labels"))
        if edges := read_graphml(text, origin, keys):
            return "GraphML", edges
        raise _unknown(path, "XML other than GraphML")
    if k7.OPENING.match(head):
        keys.allow(origin, "a K7 trace", ("encoding", "decimal", "date_order", "min_delivery"))
        return "K7 trace", k7.read_k7(text, origin, keys)
    if _JSON.match(head) or suffix == ".json":
        keys.allow(origin, "node-link JSON", (*_EDGE_KEYS, "labels"))
        if edges := read_node_link(text, origin, keys):
            return "node-link JSON", edges
        raise _unknown(path, 'JSON with no list of "nodes"')
    if variables.OPENING.match(head) or suffix == ".mtx":
        keys.allow(origin, "Matrix Market", (*MATRIX_KEYS, "encoding", "decimal"))
        return "Matrix Market", variables.read_matrix_market(text, origin, keys)
    if variables.needs_own_reader(text, origin):
        keys.allow(origin, "a sparse matrix", (*MATRIX_KEYS, "encoding", "format"))
        return "Octave text", variables.read_sparse(text, origin, keys)
    if not keys.format:
        _refuse_others(path, suffix, head[:2000])
    if documents.OPENING.search(head) or suffix == ".gml":
        keys.allow(origin, "GML", (*_EDGE_KEYS, "labels"))
        return "GML", documents.read_gml(text, origin, keys)
    if edge_list.OPENING.match(head):
        keys.allow(origin, "a networkx edge list", (*_EDGE_KEYS, "format"))
        return "edge list", edge_list.read_edge_dicts(text, origin, keys)
    rows = Rows(text, origin, keys)
    if rows.width == 1:
        raise _unknown(path, "text with one column")
    return read_table(rows, keys)


def _refuse_others(path: Path, suffix: str, head: str) -> None:
    for name, opening in _OTHERS.items():
        if re.search(opening, head, re.IGNORECASE | re.MULTILINE):
            raise _unknown(path, name)
    if suffix in _OTHER_SUFFIXES:
        raise _unknown(path, f"the {_OTHER_SUFFIXES[suffix]} format")


def _unknown(path: Path, what: str) -> InputError:
    return InputError(f"{path}: {what} is not read as a graph. The formats are {FORMATS}")
