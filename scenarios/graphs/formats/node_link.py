"""Node-link JSON, as networkx and D3 write it."""

import json
from dataclasses import replace
from typing import Any

from aggsim.scenarios.files.labels import brief
from aggsim.scenarios.graphs.attributes import Attributed
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.simulator.base.errors import InputError


def read_node_link(text: str, origin: str, keys: FileKeys) -> Edges | None:
    """None if this is some other kind of JSON."""
    document = _parse(text, origin)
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


def _parse(text: str, origin: str) -> Any:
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
    """7, 7.0 and "7" are one node. networkx writes a tuple as a list."""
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
