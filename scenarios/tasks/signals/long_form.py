"""Signals from a table with a row for each time and node, and a column for each feature."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from aggsim.scenarios.files.labels import brief, folded, numbered, some
from aggsim.scenarios.files.numbers import MISSING, is_number
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.formats.positions import IDS
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.signals.matching import are_nodes, is_node, match_names
from aggsim.scenarios.tasks.signals.readings import IF_A_WORD, Readings
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError

# A table with more columns is wide without doubt.
_MOST_FEATURES = 100


def ask_if_long(table: Sheet, columns: Sequence[int], graph: Graph) -> None:
    """Refuse to take as wide a table in which one of these `columns` holds the nodes."""
    if not table.header or len(columns) > _MOST_FEATURES:
        return
    for column in columns:
        name, cells = table.header[column], {*table.columns[column]}
        if graph.labeled:
            holds_nodes = are_nodes(cells, graph)
        else:
            holds_nodes = folded(name) in IDS and len(cells) == graph.nodes
        if holds_nodes and len(cells) < len(table) and not is_node(name, graph):
            raise InputError(
                f"{table.origin}: column {table.name(column)} seems to name a node in each row; "
                f'set task.node = "{name}" if so, or else list it in task.ignore'
            )


def read_long(
    table: Sheet,
    graph: Graph,
    keys: SampleKeys,
    node: int,
    times: Floats,
    others: Collection[int],
) -> Readings:
    """Rows with the same time are one sample. The `others` are columns that are no features."""
    names, nodes = numbered(table.names(node))
    order, notes = match_names(names, graph, table.origin, in_order=False)
    moments, firsts, samples = np.unique(times, return_index=True, return_inverse=True)
    if len(moments) * len(names) > 10 * len(table) or len(moments) == len(table):
        raise InputError(
            f"{table.origin}: the nodes share hardly any times ({len(moments):,} distinct ones in "
            f"{len(table):,} rows); round them to a common step, or set task.time to a column "
            "that numbers the samples"
        )
    rows = np.full((len(moments), len(names)), -1)
    rows[samples, nodes] = np.arange(len(table))
    for row in np.flatnonzero(rows[samples, nodes] != np.arange(len(table)))[:1].tolist():
        raise InputError(
            f"{table.place(row, node)}: the node {brief(names[nodes[row]])} has another row at "
            f"this time, on line {table.lines[rows[samples[row], nodes[row]]]}; each feature "
            "needs a column of its own"
        )
    rows = rows[:, order]

    spare = [column for column in range(len(table.columns)) if column not in {node, *others}]
    features = [column for column in spare if any(map(is_number, table.columns[column]))]
    if not features:
        raise InputError(f"{table.origin}: no column of numbers is left to be a feature")
    notes.append(f"Read {', '.join(map(table.name, features[:12]))} as each node's features.")
    if words := [table.name(column) for column in spare if column not in features]:
        notes.append(f"Ignored {', '.join(words[:8])}, in which there is no number.")
    numbers = table.numbers(features, keys.missing_value, IF_A_WORD)

    def reading_place(sample: int, place: int) -> str:
        row, label = rows[sample, place], brief(graph.labels[place])
        if row < 0:
            return f"{table.origin}, node {label} at the time of line {table.lines[firsts[sample]]}"
        return f"{table.origin}, line {table.lines[row]}"

    return Readings(
        table.origin,
        np.where(rows[:, :, None] < 0, np.nan, numbers[rows]),
        names,
        len(names),
        order,
        lambda sample: f"{table.origin}, line {table.lines[firsts[sample]]}",
        reading_place,
        times=moments,
        notes=tuple(notes),
        features=tuple(folded(table.name(column).strip("'")) for column in features),
        rows=rows,
    )


def by_sample(table: Sheet, rows: Ints, columns: Sequence[int], fix: str) -> Sheet:
    """The table with one cell a sample in these `columns`, on which its rows must agree."""
    merged: list[list[str]] = [[] for _ in table.columns]
    for column in columns:
        cells = table.columns[column]
        for own in rows.tolist():
            given = [
                *dict.fromkeys(cells[r] for r in own if r >= 0 and cells[r].lower() not in MISSING)
            ]
            if len(given) > 1:
                raise InputError(
                    f"{table.place(max(own), column)}: the rows of this time differ "
                    f"({some(given)}); {fix}"
                )
            merged[column].append(given[0] if given else cells[max(own)] * (max(own) >= 0))
    return replace(table, columns=merged, lines=table.lines[rows.max(axis=1)])
