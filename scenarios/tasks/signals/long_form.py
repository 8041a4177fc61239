"""Signals from a table with a row for each time and node, and a column for each feature."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from aggsim.scenarios.files.clock import Times, read_times
from aggsim.scenarios.files.grid import MOST_VALUES, Grid, gathered, on_repeats
from aggsim.scenarios.files.labels import brief, folded, numbered, some
from aggsim.scenarios.files.numbers import MISSING, is_number, is_word
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.times import is_date
from aggsim.scenarios.graphs.formats.positions import IDS
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.signals.matching import are_nodes, is_node, match_names
from aggsim.scenarios.tasks.signals.missing import IF_A_WORD, without
from aggsim.scenarios.tasks.signals.readings import Readings, tick_places
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError

# A table with more columns is wide without doubt.
_MOST_FEATURES = 100
_ROW_ID = re.compile(r"(?i:(?<![a-z])(?:id|index|row|no|nr|seq|record)\b)|[a-z]I[Dd]\b")


def ask_if_long(table: Sheet, columns: Sequence[int], graph: Graph) -> None:
    """Refuse to take as wide a table in which one of these `columns` holds the nodes."""
    if len(columns) > _MOST_FEATURES or not (table.header or len(columns) != graph.nodes):
        return
    for column in columns:
        name, cells = table.header[column] if table.header else "", {*table.columns[column]}
        if graph.labeled:
            holds_nodes = are_nodes(cells, graph)
        else:
            holds_nodes = folded(name) in IDS and len(cells) == graph.nodes
        if holds_nodes and len(cells) < len(table) and not is_node(name, graph):
            choice = f'"{name}"' if name else column + 1
            raise InputError(
                f"{table.origin}: column {table.name(column)} seems to name a node in each row; "
                f"set task.node = {choice} if so, or else list it in task.ignore"
            )


def read_long(
    table: Sheet,
    graph: Graph,
    keys: SampleKeys,
    node: int,
    clocks: list[int],
    others: Collection[int],
) -> Readings:
    """Rows with the same time are one sample. The `others` are columns that are no features."""
    names, nodes = numbered(table.names(node))
    order, notes = match_names(names, graph, table.origin, in_order=False)
    features, numbers, remarks = _features(table, {node, *others}, keys)
    times, are_named = _times(table, clocks, keys, nodes)
    step = None
    if keys.is_series:
        grid = Grid.of(times, keys, len(names) * len(features), nodes)
        samples, moments, step = grid.ticks, grid.moments, grid.step
        remarks += grid.notes
    else:
        moments, samples = np.unique(times.values, return_inverse=True)
    distinct, cells = len(np.unique(samples)), len(moments) * len(names)
    is_sparse = distinct * len(names) > 10 * len(table) and graph.motion is None
    if is_sparse or distinct == len(table) or cells > max(MOST_VALUES, len(table)):
        raise InputError(
            f"{table.origin}: the nodes share hardly any times ({distinct:,} distinct ones in "
            f"{len(table):,} rows); round them to a common step, as task.step does in a stream, or "
            "set task.time to a column that numbers the samples"
        )

    def clash(row: int, other: int) -> str:
        return (
            f"{table.place(row, node)}: the node {brief(names[nodes[row]])} has another row at "
            f"this time, on {table.line(other)}; each feature needs a column of its own, and "
            + on_repeats(times, keys).replace("set", "for repeated readings set", 1)
        )

    slots = samples * len(names) + nodes
    values, rows = gathered(numbers, slots, cells, keys.repeats, clash)
    if keys.repeats == "refuse" and (rows >= 0).sum() < len(table):
        for name in keys.answer_columns[1]:
            written = numbered(table.columns[table.chosen(name, keys.answer_columns[0])])[1]
            gathered(written.astype(float), slots, cells, "refuse", clash)
    rows = rows.reshape(len(moments), len(names))
    latest = rows.max(axis=1)
    rows = rows[:, order]
    sample_place = tick_places(
        lambda row: f"{table.origin}, {table.line(row)}", latest, times, keys
    )

    def reading_place(sample: int, place: int) -> str:
        if (row := rows[sample, place]) >= 0:
            return f"{table.origin}, {table.line(row)}"
        if latest[sample] < 0:
            return sample_place(sample)
        label = brief(graph.labels[place])
        return f"{table.origin}, node {label} at the time of {table.line(latest[sample])}"

    return Readings(
        table.origin,
        values.reshape(len(moments), len(names), -1)[:, order],
        names,
        len(names),
        order,
        sample_place,
        reading_place,
        # Names put no order on the samples.
        times=None if are_named else replace(times, values=moments, place=sample_place),
        step=step,
        notes=(*notes, *remarks),
        features=_names(table, features),
        rows=rows,
    )


def _features(
    table: Sheet, taken: Collection[int], keys: SampleKeys
) -> tuple[list[int], Floats, list[str]]:
    """Their columns, their values as [rows, features], and notes."""
    spare = [column for column in range(len(table.columns)) if column not in taken]
    features = [column for column in spare if any(map(is_number, table.columns[column]))]
    if not features:
        raise InputError(f"{table.origin}: no column of numbers is left to be a feature")
    notes = [f"Read {', '.join(map(table.name, features[:12]))} as each node's features."]
    if wordy := [column for column in spare if column not in features]:
        notes.append(on_wordy(table, wordy))
    numbers = table.numbers(features, keys.markers, IF_A_WORD.format("task"))
    for column, own in zip(features, numbers.T, strict=True):
        if len(features) > 1 and _counts_rows(own, table.name(column)):
            name = f'"{table.header[column]}"' if table.header else column + 1
            notes += keys.doubt(
                f"{table.origin}: column {table.name(column)} seems to count the rows; add {name} "
                "to task.ignore if so, or set task.ask = false if it is a feature"
            )
    return features, without(numbers, keys.missing_value, _names(table, features)), notes


def _names(table: Sheet, columns: Sequence[int]) -> tuple[str, ...]:
    return tuple(table.header[k] if table.header else str(k + 1) for k in columns)


def on_wordy(table: Sheet, columns: Sequence[int]) -> str:
    return f"Ignored {', '.join(map(table.name, columns[:8]))}, in which there is no number."


def _counts_rows(numbers: Floats, name: str) -> bool:
    """Whole numbers, one for each row, that mostly follow on. Sorting may have spoiled that."""
    distinct = np.unique(numbers)
    if len(distinct) <= max(9, 0.9 * len(numbers)) or (distinct % 1).any():
        return False
    return bool((abs(np.diff(numbers)) == 1).mean() > 0.5 or _ROW_ID.search(name))


def _times(table: Sheet, clocks: list[int], keys: SampleKeys, nodes: Ints) -> tuple[Times, bool]:
    """What tells the samples apart: times or, if their order is free, any names."""
    if not clocks:
        raise InputError(
            f"{table.origin}: which column gives each row's time or sample? Set task.time"
        )
    cells = table.columns[clocks[0]]
    are_names = len(clocks) == 1 and is_word(cells[0]) and not is_date(cells[0])
    if are_names and (keys.split is None or not keys.goes_by_time):
        places = numbered(cells)[1].astype(float)
        return Times(places, lambda row: table.place(row, clocks[0])), True
    return read_times(table, clocks, keys, nodes), False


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
