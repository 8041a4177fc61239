"""Nodes and edges that carry attributes, as in GraphML, GML, node-link JSON and networkx."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from aggsim.scenarios.files.labels import brief, counted, natural_order, repeated, some, typed
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import check_size
from aggsim.scenarios.graphs.keys import EdgeKeys, link_fields
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label

Attributes: TypeAlias = Mapping[Any, Any]

_COORDINATES = (("x", "y"), ("longitude", "latitude"), ("lon", "lat"))
# Attributes that only identify an edge. No note says that they were ignored.
_BOOKKEEPING = frozenset({"id", "key", "source", "target"})


@dataclass(frozen=True)
class Attributed:
    """A graph whose nodes and edges have attributes, as a file lists them."""

    origin: str
    # Edges refer to nodes by these ids, which need not be their labels.
    nodes: Sequence[tuple[Hashable, Attributes]]
    links: Sequence[tuple[Hashable, Hashable, Attributes]]
    directed: bool

    def names(self, attribute: str) -> list[str] | None:
        """Each node's value of an attribute, if all have one and no two the same."""
        values = [attributes.get(attribute) for _, attributes in self.nodes]
        if any(value in (None, "") for value in values):
            return None
        names = list(map(str, values))
        return names if repeated(names) is None else None

    def labeled_edges(self, keys: EdgeKeys, chosen: str | int | None, usual: str | None) -> Edges:
        """The edges, with nodes labeled by the `chosen` attribute, else `usual`, else by id."""
        names, notes = None, []
        if chosen not in (None, "id"):
            if (names := self.names(str(chosen))) is None:
                raise InputError(
                    f"graph.labels: in {self.origin}, {chosen!r} is missing from some nodes or "
                    "the same for several"
                )
        elif chosen is None:
            names = self.names(usual) if usual else None
            if usual and not names and any(usual in found for _, found in self.nodes):
                notes.append(f"Nodes go by their ids, since a {usual} is repeated or missing.")
            elif not names and (other := next(filter(self.names, ("label", "name")), None)):
                notes.append(
                    f'Nodes go by their ids; graph.labels = "{other}" uses their {other}s.'
                )
        labels = typed(names or [str(node) for node, _ in self.nodes])
        return self.edges(labels, keys).noting(*notes)

    def edges(self, labels: tuple[Label, ...], keys: EdgeKeys) -> Edges:
        check_size(self.origin, len(self.nodes), len(self.links))
        if (again := repeated(map(str, labels))) is not None:
            raise InputError(f"{self.origin}: two nodes are called {brief(str(labels[again]))}")
        senders, receivers = self._ends()
        communities, notes = self._communities()
        edges = Edges(
            self.origin,
            labels,
            senders,
            receivers,
            directed=self.directed,
            positions=self._positions(),
            communities=communities,
            notes=tuple(notes),
        )
        return self._with_values(edges, keys).oriented(keys.directed)

    def _ends(self) -> Ints:
        ids = [node for node, _ in self.nodes]
        if (again := repeated(ids)) is not None:
            raise InputError(f"{self.origin}: two nodes have the id {brief(ids[again])}")
        index = {node: position for position, node in enumerate(ids)}
        try:
            ends = [index[end] for link in self.links for end in link[:2]]
        except KeyError as error:
            raise InputError(
                f"{self.origin}: an edge ends at {brief(error.args[0])}, which is not a node"
            ) from None
        return np.array(ends, dtype=np.int64).reshape(-1, 2).T

    def _with_values(self, edges: Edges, keys: EdgeKeys) -> Edges:
        present = [*{k: None for *_, found in self.links for k in found if isinstance(k, str)}]
        lowered = [name.lower() for name in present]

        def chosen(choice: str | int, key: str) -> int:
            if str(choice).lower() not in lowered:
                raise InputError(
                    f"{key}: no edge of {self.origin} has the attribute {str(choice)!r}"
                    + (f" (they have {some(present, 8)})" if present else "")
                )
            exact = choice in present
            return present.index(str(choice)) if exact else lowered.index(str(choice).lower())

        def given(column: int) -> list[object]:
            return [found.get(present[column]) for *_, found in self.links]

        column = None
        if keys.weight is not False and (keys.weight is not None or "weight" in lowered):
            column = chosen(keys.weight or "weight", "graph.weight")
        fields = link_fields(present, self.origin, keys, chosen, given, [column])
        if keys.weight is None and any(field.column == column for field in fields):
            column = None
        if (weight := None if column is None else present[column]) is not None:
            edges = self._weighted(edges, weight)
        values = {}
        for field in fields:
            values[field.quantity], notes = field.read(given(field.column), edges.place, ".")
            edges = edges.noting(*notes)
        used = _BOOKKEEPING | {weight, *(field.name for field in fields)}
        if (unused := [name for name in present if name not in used]) and keys.weight is None:
            hint = "" if weight else "; graph.weight can name one as the weight"
            edges = edges.noting(f"Ignored the edge attributes {some(sorted(unused), 5)}{hint}.")
        return replace(edges, link_values=values)

    def _weighted(self, edges: Edges, name: str) -> Edges:
        weights = np.ones(len(self.links))
        lacking = 0
        for edge, (*_, found) in enumerate(self.links):
            if name not in found:
                lacking += 1
                continue
            try:
                weights[edge] = float(found[name])
            except (TypeError, ValueError, OverflowError):
                raise InputError(
                    f"{edges.place(edge)} has {name} {brief(found[name])}, which is not a number; "
                    "graph.weight = false ignores weights"
                ) from None
        if lacking:
            edges = edges.noting(f"Gave weight 1 to {counted(lacking, 'edge')} with no {name!r}.")
        return replace(edges, weights=weights)

    def _positions(self) -> Floats | None:
        """The nodes' positions for drawing, or None if any node lacks a usable one."""
        points = []
        for _, found in self.nodes:
            known = {str(key).lower(): value for key, value in found.items()}
            if isinstance(known.get("graphics"), Mapping):
                known |= known["graphics"]
            pairs = ([known[x], known[y]] for x, y in _COORDINATES if x in known and y in known)
            point = known["pos"] if "pos" in known else next(pairs, None)
            if point is None:
                return None
            points.append(point)
        try:
            positions = np.array(points, dtype=float)
        except (TypeError, ValueError, OverflowError):
            return None
        usable = positions.ndim == 2 and positions.shape[1] >= 2 and np.isfinite(positions).all()
        return positions[:, :2] if usable else None

    def _communities(self) -> tuple[Ints | None, list[str]]:
        given = [found.get("community") for _, found in self.nodes]
        if lacking := sum(community is None for community in given):
            note = f"Ignored the attribute 'community', which {lacking:,} of the nodes lack."
            return None, [note] if lacking < len(given) else []
        # networkx's LFR generator gives each node the set of its community's members.
        keys = [frozenset(value) if isinstance(value, set) else str(value) for value in given]
        order: Sequence[Hashable] = list(dict.fromkeys(keys))
        if all(isinstance(key, str) for key in order):
            order = natural_order(map(str, order))
        number = {key: position for position, key in enumerate(order)}
        return np.array([number[key] for key in keys], dtype=np.int64), []


def label_of(node: object) -> Label:
    """The label of a node of a networkx graph."""
    return int(node) if isinstance(node, Integral) and not isinstance(node, bool) else str(node)
