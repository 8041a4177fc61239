"""Which pairs of nodes are links, where a source gives their distances or delivery ratios."""

from dataclasses import replace

import numpy as np

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.keys import EdgeKeys
from aggsim.simulator.base.arrays import Floats, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.leeway import LEEWAY

HOW_TO_LINK = "set graph.radius, or graph.neighbors to link each node to its nearest"
HOW_TO_MEASURE = (
    "for distances, set graph.distance to their column or attribute, or to true for a matrix"
)


def graph_of(edges: Edges, keys: EdgeKeys) -> Graph:
    given = edges.link_values
    if (keys.radius or keys.neighbors) and "distance" not in given and edges.meters is None:
        key = "radius" if keys.radius else "neighbors"
        raise InputError(
            f"{edges.origin}: graph.{key} does not apply to an edge list or matrix of weights; "
            f"{HOW_TO_MEASURE}"
        )
    if keys.min_delivery is not None and "delivery" not in given and edges.trace is None:
        raise InputError(
            f"{edges.origin}: graph.min_delivery does not apply to an edge list or matrix "
            "without delivery ratios; set graph.delivery to their column, or to true for a matrix"
        )
    if "distance" in given or "delivery" in given:
        # First, so that a ratio of 0 is compared with the other copies of its edge.
        edges = edges.merged(keys.repeats)
    if "delivery" in given:
        edges = _delivering(edges, keys.min_delivery)
    if "distance" in given:
        edges = _close(edges, keys)
    return edges.graph(keys.repeats)


def delivers(ratios: Floats, least: float | None, origin: str) -> tuple[Mask, list[str]]:
    """Which mean delivery ratios make a link, and notes. An unknown ratio does."""
    # The allowance lets a mean of exactly the minimum pass, however its sum rounds.
    weak = (ratios == 0) | (ratios < (least or 0) - 1e-12)
    if weak.all():
        raise InputError(
            f"{origin}: no link reaches graph.min_delivery; the best mean is {ratios.max():.3g}"
        )
    level = f"below {least}" if least else "of 0"
    note = f"Dropped {counted(int(weak.sum()), 'link')} with a mean delivery ratio {level}."
    return ~weak, [note] if weak.any() else []


def _delivering(edges: Edges, least: float | None) -> Edges:
    values = dict(edges.link_values)
    ratios = values.pop("delivery")
    kept, notes = delivers(ratios, least, edges.origin)
    if unknown := int(np.isnan(ratios).sum()):
        notes.append(
            f"No delivery ratio is given for {counted(unknown, 'link')}: network.loss applies."
        )
    values["loss"] = np.round(1 - ratios, 15)
    return replace(edges, link_values=values).only(kept).noting(*notes)


def _close(edges: Edges, keys: EdgeKeys) -> Edges:
    edges = edges.only(np.isfinite(edges.link_values["distance"]))
    edges = edges.only(edges.senders != edges.receivers)
    values = dict(edges.link_values)
    distances = values.pop("distance")
    if keys.neighbors:
        kept = _nearest(edges, distances, keys.neighbors)
    elif keys.radius:
        kept = distances <= keys.radius * LEEWAY
        if len(kept) and not kept.any():
            raise InputError(
                f"{edges.origin}: graph.radius links nothing; "
                f"the closest are {distances.min():g} apart"
            )
    else:
        raise InputError(f"{edges.origin}: these are distances; {HOW_TO_LINK}")
    note = f"Linked {kept.sum():,} of the {counted(len(kept), 'pair')} that have a distance."
    return replace(edges, link_values=values).only(kept).noting(note)


def _nearest(edges: Edges, distances: Floats, count: int) -> Mask:
    """An edge is kept if it is among the shortest of its sender; if undirected, of either end."""
    if count >= len(edges.labels):
        raise InputError(
            f"graph.neighbors: {edges.origin} has only {len(edges.labels)} nodes, "
            f"not {count} others"
        )
    owners = edges.senders if edges.directed else np.append(edges.senders, edges.receivers)
    edge = np.resize(np.arange(len(distances)), len(owners))
    order = np.lexsort((edge, distances[edge], owners))
    rank = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    return np.isin(np.arange(len(distances)), edge[order[rank < count]])
