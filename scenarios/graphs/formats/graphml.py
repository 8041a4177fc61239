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
