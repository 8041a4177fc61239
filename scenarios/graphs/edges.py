"""Edges as a source lists them, and the one set of rules that makes a graph of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from aggsim.scenarios.files.labels import brief, counted
from aggsim.scenarios.graphs.graph import Graph, check_size
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import LONGEST_S
from aggsim.simulator.links import DeliveryTrace
from aggsim.simulator.topology import Label

Repeats: TypeAlias = Literal["sum", "mean", "min", "max"]

_SHARE = 'a probability between 0 and 1 (for percentages, end the name of the column in "(%)")'
_RANGES = {
    "latency": (0.0, LONGEST_S, "between 0 and a week"),
    "loss": (0.0, 1.0, _SHARE),
    "delivery": (0.0, 1.0, _SHARE),
    "distance": (0.0, np.inf, "at least 0"),
    "bandwidth": (1.0, float(np.finfo(float).max), "at least 1 bit per second, and finite"),
}


@dataclass(frozen=True, eq=False)
class Edges:
    """A list of edges, which may repeat. Edge k runs from `senders[k]` to `receivers[k]`.

    The fields that `Graph` also has mean the same here, but values are aligned with the edges.
    """

    origin: str  # the file or key that messages name
    labels: tuple[Label, ...]
    senders: Ints
    receivers: Ints
    weights: Floats | None = None
    directed: bool = False
    lines: Ints | None = None
    labeled: bool = True
    positions: Floats | None = None
    communities: Ints | None = None
    link_values: Mapping[str, Floats] = field(default_factory=dict)
    trace: DeliveryTrace | None = None
    notes: tuple[str, ...] = ()
    meters: Floats | None = None

    def noting(self, *notes: str) -> "Edges":
        return replace(self, notes=self.notes + notes)

    def only(self, keep: Mask | Ints) -> "Edges":
        """The edges that a mask or a list of indices picks. All nodes are kept."""
        return replace(
            self,
            senders=self.senders[keep],
            receivers=self.receivers[keep],
            weights=None if self.weights is None else self.weights[keep],
            lines=None if self.lines is None else self.lines[keep],
            link_values={name: values[keep] for name, values in self.link_values.items()},
        )

    def both_ways(self, undirected: Mask) -> "Edges":
        """A directed graph, in which the `undirected` edges also run backward."""
        back = np.flatnonzero(undirected & (self.senders != self.receivers))
        return replace(
            self.only(np.append(np.arange(len(self.senders)), back)),
            senders=np.append(self.senders, self.receivers[back]),
            receivers=np.append(self.receivers, self.senders[back]),
            directed=True,
        )

    def oriented(self, directed: bool | None) -> "Edges":
        """The edges as directed or undirected, whatever the source said. None changes nothing.

        A directed edge runs as it was listed, from first to second.
        """
        return self if directed is None else replace(self, directed=directed)

    def place(self, edge: int) -> str:
        """An edge's file, line and ends, to begin an error message."""
        ends = (brief(self.labels[end[edge]]) for end in (self.senders, self.receivers))
        line = "" if self.lines is None else f", line {self.lines[edge]}"
        return f"{self.origin}{line}: the edge from {' to '.join(ends)}"

    def merged(self, repeats: Repeats | None) -> "Edges":
        """Each edge once, in order. If its copies disagree, `repeats` must say what to do."""
        nodes = len(self.labels)
        if not nodes:
            raise InputError(f"{self.origin}: the graph is empty")
        check_size(self.origin, nodes, len(self.senders) * (1 if self.directed else 2))
        self.check_values()
        copies = _Copies(self)
        senders, receivers = np.divmod(copies.pairs, nodes)
        listed = np.ones(len(self.senders)) if self.weights is None else self.weights
        weights = copies.merge("weight", listed, repeats)
        values = {
            name: copies.merge(name, column, repeats if name == "distance" else repeats and "mean")
            for name, column in self.link_values.items()
        }
        ends = replace(self, senders=senders, receivers=receivers, lines=None)
        return replace(ends, weights=weights, link_values=values).noting(*copies.notes(repeats))

    def graph(self, repeats: Repeats | None = None) -> Graph:
        edges, nodes = self.merged(repeats), len(self.labels)
        senders, receivers, weights = edges.senders, edges.receivers, np.asarray(edges.weights)
        notes = [*edges.notes, *_notes_on_weights(senders == receivers, weights)]
        kept = np.flatnonzero(weights)
        rows, columns = senders[kept], receivers[kept]
        if not (rows != columns).any():
            raise InputError(f"{self.origin}: the graph has {counted(nodes, 'node')} and no links")
        if not self.directed:
            back = rows != columns
            rows, columns = np.append(rows, columns[back]), np.append(columns, rows[back])
            order = np.argsort(rows * nodes + columns)
            rows, columns, kept = rows[order], columns[order], np.append(kept, kept[back])[order]
        starts = np.searchsorted(rows, np.arange(nodes + 1))
        return Graph(
            self.labels,
            csr_array((weights[kept], columns, starts), shape=(nodes, nodes)),
            directed=self.directed,
            labeled=self.labeled,
            positions=self.positions,
            meters=self.meters,
            communities=self.communities,
            link_values={name: column[kept] for name, column in edges.link_values.items()},
            trace=self.trace,
            notes=tuple(notes),
        )

    def check_values(self) -> None:
        if self.weights is not None:
            for edge in np.flatnonzero(~np.isfinite(self.weights))[:1].tolist():
                raise InputError(
                    f"{self.place(edge)} has weight {self.weights[edge]}; "
                    "a weight must be a finite number"
                )
        for name, values in self.link_values.items():
            low, high, wanted = _RANGES[name]
            for edge in np.flatnonzero((values < low) | (values > high))[:1].tolist():
                raise InputError(
                    f"{self.place(edge)} has {name} {values[edge]:g}, which must be {wanted}; "
                    f"graph.{name} = false ignores these values"
                )


class _Copies:
    """The edges, grouped by the pair of nodes that they join."""

    def __init__(self, edges: Edges) -> None:
        self._edges = edges
        first, second = edges.senders.astype(np.int64), edges.receivers.astype(np.int64)
        if not edges.directed:
            first, second = np.minimum(first, second), np.maximum(first, second)
        keys = first * len(edges.labels) + second
        self._order = np.argsort(keys, kind="stable")
        keys = keys[self._order]
        self._starts = np.flatnonzero(np.diff(keys, prepend=-1))
        self._sizes = np.diff(self._starts, append=len(keys))
        self.pairs: Ints = keys[self._starts]

    def merge(self, name: str, column: Floats, rule: Repeats | None) -> Floats:
        """One value for each pair. NaN stands for a value that was not given."""
        values = column[self._order]
        if len(self.pairs) == len(values):
            return values
        low, high = np.fmin.reduceat(values, self._starts), np.fmax.reduceat(values, self._starts)
        if rule is None:
            for pair in np.flatnonzero(low < high)[:1].tolist():
                self._refuse(name, pair, float(low[pair]), float(high[pair]))
        if rule in (None, "min", "max"):
            return high if rule == "max" else low
        # Added in order of size, so that the order of rows cannot change the last digit.
        values = values[np.lexsort((values, np.repeat(self.pairs, self._sizes)))]
        total = np.add.reduceat(np.nan_to_num(values), self._starts)
        if rule == "sum":
            return total
        given = np.add.reduceat(1.0 * ~np.isnan(values), self._starts)
        return np.where(low < high, total / np.maximum(given, 1), low)

    def notes(self, rule: Repeats | None) -> list[str]:
        edges = self._edges
        extra = len(self._order) - len(self.pairs)
        if not extra:
            return []
        notes = []
        if not edges.directed:
            upward = (edges.senders < edges.receivers)[self._order].astype(np.int64)
            count = np.add.reduceat(upward, self._starts)
            both = int(np.count_nonzero((count > 0) & (count < self._sizes)))
            extra -= both
            if both:
                notes.append(
                    f"Merged the two directions of {counted(both, 'edge')} listed both ways, "
                    "because the graph is undirected."
                )
        if extra:
            notes.append(f"Merged {counted(extra, 'repeated edge')}.")
        if rule:
            ruled = "weights and distances" if "distance" in edges.link_values else "weights"
            averaged = (
                ", and the mean of their link values" if {*edges.link_values} - {"distance"} else ""
            )
            notes.append(f"A merged edge has the {rule} of its copies' {ruled}{averaged}.")
        return notes

    def _refuse(self, name: str, pair: int, low: float, high: float) -> None:
        edges = self._edges
        members = self._order[self._starts[pair] :][: self._sizes[pair]]
        fix = 'set graph.repeats to "sum", "mean", "min" or "max" to merge them'
        if len(set(edges.senders[members].tolist())) > 1:
            fix = f"set graph.directed = true if each direction has its own {name}, or {fix}"
        raise InputError(
            f"{edges.place(members[-1])} is given more than once, "
            f"with {name} {low} and {high}; {fix}"
        )


def _notes_on_weights(loops: Mask, weights: Floats) -> list[str]:
    counts = {
        "Kept {}: a node applies its own without a message.": (loops & (weights != 0), "self-loop"),
        "Left out {} of weight 0.": (weights == 0, "edge"),
        "Kept {} of negative weight.": (weights < 0, "edge"),
    }
    return [
        note.format(counted(int(found.sum()), noun))
        for note, (found, noun) in counts.items()
        if found.any()
    ]
