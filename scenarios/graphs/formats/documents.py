"""Graphs as structured documents with attributes: GraphML, GML and node-link JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from aggsim.scenarios.files.labels import brief
from aggsim.scenarios.graphs.attributes import Attributed
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.simulator.base.errors import InputError

# GraphML.
#
# networkx's reader is not used, because it silently merges nodes and edges that share an id,
# invents the nodes that an edge names, and leaves a key's default value unapplied.


def read_graphml(text: str, origin: str, keys: FileKeys) -> Edges | None:
    """The edges of a GraphML file, or None if it is some other kind of XML."""
    root = _parse(text, origin)
    if root.tag != "graphml":
        return None
    graphs = root.findall("graph")
    if len(graphs) != 1:
        raise InputError(f"{origin}: the file holds {len(graphs)} graphs, and should hold one")
    members = list(_members(graphs[0], origin))
    nodes = [(_required(node, "id", origin), found) for node, found in _read(root, members, "node")]
    links = [
        (_required(edge, "source", origin), _required(edge, "target", origin), found)
        for edge, found in _read(root, members, "edge")
    ]
    flags = (edge.get("directed", str(usual)) for edge, usual in members if edge.tag == "edge")
    arrows = np.array([flag.strip().lower() in ("true", "1") for flag in flags], dtype=bool)
    edges = Attributed(origin, nodes, links, bool(arrows.any())).labeled_edges(
        keys, keys.labels, usual=None
    )
    if keys.directed is None and arrows.any():
        edges = edges.both_ways(~arrows)
    return edges


def _parse(text: str, origin: str) -> Element:
    try:
        root = ElementTree.fromstring(text.lstrip())
    except DefusedXmlException:
        raise InputError(
            f"{origin}: the file declares XML entities, which can expand without limit and are "
            "not read; remove its DOCTYPE"
        ) from None
    except ParseError as error:
        raise InputError(f"{origin}: the XML is cut short or malformed ({error})") from None
    own = root.tag[: root.tag.rfind("}") + 1]
    for element in root.iter():
        element.tag = element.tag.removeprefix(own)
    return root


def _members(graph: Element, origin: str) -> Iterator[tuple[Element, bool]]:
    """The nodes and edges in the order of the file, and whether the graph around each is directed.

    What lies within <data> belongs to other programs, whatever it is called.
    """
    ahead = [(graph, False)]
    while ahead:
        element, directed = ahead.pop()
        if element.tag == "hyperedge":
            raise InputError(f"{origin}: hyperedges, which join more than two nodes, are not read")
        if element.tag in ("node", "edge"):
            yield element, directed
        elif element.tag != "graph":
            continue
        elif (default := element.get("edgedefault")) is not None:
            if (word := default.strip().lower()) not in ("directed", "undirected"):
                raise InputError(
                    f"{origin}: edgedefault should be directed or undirected, not {word!r}"
                )
            directed = word == "directed"
        ahead += [(child, directed) for child in reversed(element)]


def _required(element: Element, name: str, origin: str) -> str:
    if not (value := element.get(name)):
        raise InputError(f"{origin}: a <{element.tag}> element has no {name}")
    return value


def _read(
    root: Element, members: list[tuple[Element, bool]], tag: str
) -> Iterator[tuple[Element, dict[str, object]]]:
    """Each node or edge with its attributes, all as text."""
    declared = [key for key in root.findall("key") if key.get("for", "all") in (tag, "all")]
    names = {key.get("id"): key.get("attr.name") or key.get("id", "") for key in declared}
    defaults: dict[str, object] = {
        names[key.get("id")]: default
        for key in declared
        if (default := (key.findtext("default") or "").strip())
    }
    for element in (member for member, _ in members if member.tag == tag):
        found = dict(defaults)
        for data in element.findall("data"):
            if value := (data.text or "").strip():
                found[names.get(data.get("key"), data.get("key", ""))] = value
        # yEd keeps a node's visible name in its own markup.
        if label := (element.findtext("data//{*}NodeLabel") or "").strip():
            found.setdefault("label", label)
        yield element, found


# GML, through networkx, after mending what its parser trips on.

OPENING = re.compile(r"^[ \t]*graph\s*\[", re.MULTILINE)

_TROUBLE = re.compile(
    r"""(?P<string>"[^"]*")
    | (?P<comment>\#.*)
    | (?P<flag>\bmultigraph\s+\d+)
    | (?P<key>\bkey(?=\s+[-"\d]))
    | (?<![\w.])(?P<mantissa>[-+]?\d+)(?P<exponent>[eE][-+]?\d+)
    | (?P<special>\b(?:NaN|nan|Inf|inf)\b)
    """,
    re.VERBOSE,
)


def read_gml(text: str, origin: str, keys: FileKeys) -> Edges:
    import networkx as nx  # most runs need none of it, and it would slow every start

    # Without the flag, networkx refuses a repeated edge.
    mended = OPENING.sub(r"\g<0> multigraph 1 ", _TROUBLE.sub(_mend, text), count=1)
    try:
        graph = nx.parse_gml(mended, label="id")
    except (nx.NetworkXError, AttributeError, RecursionError, TypeError, ValueError) as error:
        cause = re.sub(r" at \((\d+), \d+\)", r" on line \1", str(error).partition("\n")[0])[:150]
        raise InputError(f"{origin}: the GML is cut short or malformed ({cause})") from None
    if keys.directed and not graph.is_directed():
        # networkx has forgotten which end was the source.
        raise InputError(
            f"{origin}: the file's graph is undirected; write `directed 1` in it to take each "
            "edge from its source to its target"
        )
    links = [
        (source, target, {key: found[key] for key in found if key != "edgekey"})
        for source, target, found in graph.edges(data=True)
    ]
    attributed = Attributed(origin, list(graph.nodes(data=True)), links, graph.is_directed())
    return attributed.labeled_edges(keys, keys.labels, usual="label")


def _mend(match: re.Match[str]) -> str:
    if string := match["string"]:
        # The line breaks move behind the string, so that later lines keep their numbers.
        return string.replace("\n", " ") + "\n" * string.count("\n")
    if match["mantissa"]:
        return f"{match['mantissa']}.0{match['exponent']}"  # networkx reads 1e-05 as 1
    if match["key"]:
        return "edgekey"  # two edges with one key are an error to networkx
    return (match["special"] or "").upper()


# Node-link JSON, as networkx and D3 write it.


def read_node_link(text: str, origin: str, keys: FileKeys) -> Edges | None:
    """The edges of a node-link JSON file, or None if it is some other kind of JSON."""
    document = _parse_json(text, origin)
    if not isinstance(document, dict) or not isinstance(document.get("nodes"), list):
        return None
    lists = [document[key] for key in ("edges", "links") if document.get(key)]
    if len(lists) != 1 or not isinstance(lists[0], list):
        raise InputError(f'{origin}: there should be one list of "edges" or "links"')
    directed = document.get("directed", False)
    if directed not in (True, False):
        raise InputError(f'{origin}: "directed" should be true or false, not {brief(directed)}')
    for number, link in enumerate(lists[0], 1):
        if not isinstance(link, dict) or not {"source", "target"} <= link.keys():
            raise InputError(f'{origin}: edge {number} has no "source" and "target": {brief(link)}')

    nodes = [node if isinstance(node, dict) else {"id": node} for node in document["nodes"]]
    ends = [link[end] for link in lists[0] for end in ("source", "target")]
    key = _referring_key(nodes, ends, origin)
    ids = [_id(node[key]) if key else str(place) for place, node in enumerate(nodes)]
    links = [(_id(link["source"]), _id(link["target"]), link) for link in lists[0]]
    graph = Attributed(origin, list(zip(ids, nodes, strict=True)), links, bool(directed))
    if key == "id":
        return graph.labeled_edges(keys, keys.labels, usual=None)
    usual = next((name for name in ("id", "name", "label") if graph.names(name)), None)
    edges = graph.labeled_edges(keys, keys.labels, usual)
    return replace(edges, labeled=bool(key or usual or keys.labels))


def _parse_json(text: str, origin: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(table := dict(pairs)) < len(pairs):
            raise InputError(f"{origin}: an object has the same key twice: {brief(pairs)}")
        return table

    try:
        return json.loads(text, object_pairs_hook=unique)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(
            f"{origin}, line {error.lineno}, column {error.colno}: "
            f"the JSON is cut short or malformed ({error.msg.removesuffix(' at')})"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{origin}: the JSON is nested too deeply, or has a huge number") from None


def _id(value: object) -> str:
    """A node's id as text, so 7, 7.0 and "7" are one node. A list is a networkx tuple."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(tuple(value) if isinstance(value, list) else value)


def _referring_key(nodes: list[dict[str, Any]], ends: list[Any], origin: str) -> str | None:
    """The node attribute that edges refer to; None if they refer to places in the list."""
    by_number = all(type(end) is int for end in ends)
    with_id = ["id" in node for node in nodes]
    if any(with_id):
        if not all(with_id):
            raise InputError(f'{origin}: node {with_id.index(False) + 1} has no "id"')
        # Old D3 files name their nodes, and still refer to them by place.
        wordy = not any(_id(node["id"]).lstrip("-").isdigit() for node in nodes)
        if not (by_number and wordy):
            return "id"
    candidates = ("index",) if by_number else ("name", "label")
    return next((key for key in candidates if all(key in node for node in nodes)), None)
