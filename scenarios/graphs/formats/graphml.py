"""GraphML.

networkx's reader is not used, because it silently merges nodes and edges that share an id,
invents the nodes that an edge names, and leaves a key's default value unapplied.
"""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from aggsim.scenarios.graphs.attributes import Attributed
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.simulator.base.errors import InputError


def read_graphml(text: str, origin: str, keys: FileKeys) -> Edges | None:
    """None if this is some other kind of XML."""
    root = _parse(text, origin)
    if root.tag != "graphml":
        return None
    graphs = root.findall("graph")
    if len(graphs) != 1:
        raise InputError(f"{origin}: the file holds {len(graphs)} graphs, and should hold one")
    if root.find(".//hyperedge") is not None:
        raise InputError(f"{origin}: hyperedges, which join more than two nodes, are not read")
    nodes = [(_required(node, "id", origin), found) for node, found in _read(root, "node")]
    links = [
        (_required(edge, "source", origin), _required(edge, "target", origin), found)
        for edge, found in _read(root, "edge")
    ]
    default = graphs[0].get("edgedefault", "undirected").strip().lower()
    if default not in ("directed", "undirected"):
        raise InputError(f"{origin}: edgedefault should be directed or undirected, not {default!r}")
    flags = (edge.get("directed", str(default == "directed")) for edge in root.iter("edge"))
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
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _required(element: Element, name: str, origin: str) -> str:
    if not (value := element.get(name)):
        raise InputError(f"{origin}: a <{element.tag}> element has no {name}")
    return value


def _read(root: Element, tag: str) -> Iterator[tuple[Element, dict[str, object]]]:
    """Each node or edge with its attributes, all as text."""
    declared = [key for key in root.findall("key") if key.get("for", "all") in (tag, "all")]
    names = {key.get("id"): key.get("attr.name") or key.get("id", "") for key in declared}
    defaults: dict[str, object] = {
        names[key.get("id")]: default
        for key in declared
        if (default := (key.findtext("default") or "").strip())
    }
    for element in root.iter(tag):
        found = dict(defaults)
        for data in element.findall("data"):
            if value := (data.text or "").strip():
                found[names.get(data.get("key"), data.get("key", ""))] = value
        # yEd keeps a node's visible name in its own markup.
        if label := (element.findtext("data//NodeLabel") or "").strip():
            found.setdefault("label", label)
        yield element, found
