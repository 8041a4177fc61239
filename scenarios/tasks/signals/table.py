"""Signals from a table: wide, with a column for each node, or long, with a row for each."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from aggsim.scenarios.files.grid import MOST_VALUES, TimeGrid, gathered, on_repeats
from aggsim.scenarios.files.labels import brief, caseless, folded, numbered, some
from aggsim.scenarios.files.log import (
    Times,
    clock_columns,
    find_table,
    has_index,
    read_times,
    seems_day_numbers,
)
from aggsim.scenarios.files.numbers import MISSING, is_number, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.times import is_date
from aggsim.scenarios.graphs.formats.positions import IDS
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.keys import IF_A_WORD, SampleKeys, without
from aggsim.scenarios.tasks.signals.readings import (
    Readings,
    are_nodes,
    is_node,
    match_names,
    match_positions,
    node_names,
    splits_by_tick,
    tick_places,
)
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError


def table_in(rows: Rows, graph: Graph, keys: SampleKeys, named: Sequence[object]) -> Sheet:
    """The table of signals among the rows. `named` are the columns that keys have chosen."""
    known = node_names(graph)
    return find_table(
        rows, keys, named, lambda cell: caseless(cell) in known, keys.markers, by_ids=True
    )


def clocks_of(
    table: Sheet, graph: Graph, keys: SampleKeys, taken: Collection[object] = ()
) -> list[int]:
    """The columns that hold the time. A column named after a node is never one."""
    known = node_names(graph)
    nodes = [k for k, name in enumerate(table.header or ()) if caseless(name) in known]
    return clock_columns(table, keys, {*taken, *nodes})


def read_table(table: Sheet, graph: Graph, keys: SampleKeys) -> tuple[Readings, Sheet]:
    """A table's readings, and the table whose rows they refer to."""
    key, answers = keys.answer_columns
    taken = {table.chosen(name, key) for name in answers}
    taken |= {table.chosen(name, "task.ignore") for name in keys.ignore}
    node = None if keys.node is None else table.chosen(keys.node, "task.node")
    split = None
    if keys.split_column:
        split = table.chosen(
            keys.split_column, 'task.split ("random", "chronological" or a column)'
        )
        taken.add(split)
    clocks = clocks_of(table, graph, keys, {node, *taken})
    if node is not None:
        # Where every column of numbers is a feature, another clock must not become one.
        taken.update(clocks_of(table, graph, keys.model_copy(update={"time": None}), {node}))
    is_indexed = has_index(table) and 0 not in {node, *taken, *clocks}
    others = taken.union(clocks, [0] if is_indexed else [])

    if node is None:
        if not clocks and keys.goes_by_place:
            table = table.with_empty_rows()
        readings = _read_wide(table, graph, keys, others)
        if clocks and keys.goes_by_time:
            fix = "; to keep the order of the rows, list the column in task.ignore"
            readings = replace(readings, times=read_times(table, clocks, keys, fix=fix))
        elif is_indexed and keys.split == "chronological":
            _ask_if_newest_first(table)
    else:
        rest = table.columns_but(others)
        if "" in table.columns[node]:  # a time at which no node had anything to say
            table = table.only(np.flatnonzero(~table.lacking(rest)))
        readings = read_long(table, graph, keys, node, clocks, others)
    notes = [*table.notes, *readings.notes]
    if is_indexed:
        notes.append("Ignored the unnamed first column.")
    if readings.times is not None and seems_day_numbers(table, clocks, keys):
        keys = keys.model_copy(update={"time_unit": "spreadsheet"})
        notes.append(
            f"Read column {table.name(clocks[0])} as a spreadsheet's day numbers; if they are "
            "none, set task.time_unit."
        )
    if clocks and keys.split == "random":
        notes.append(
            f"The split is random, although the column {table.name(clocks[0])} suggests a time "
            'series, whose neighboring rows leak into tests: see task.split = "chronological".'
        )
    if split is not None:
        readings = replace(readings, splits=_splits(table, split, readings))
    roles = _roles(table, keys, clocks, node, readings.features)
    return replace(readings, notes=tuple(notes), roles=tuple(roles.items())), table


def _read_wide(table: Sheet, graph: Graph, keys: SampleKeys, others: Collection[int]) -> Readings:
    candidates = table.columns_but(others)
    ask_if_long(table, candidates, graph)
    remarks = _remarks(table, candidates, graph)
    candidates = [column for column in candidates if column not in remarks]
    names = [table.header[column] for column in candidates] if table.header else None
    if names is None:
        order, notes = match_positions(len(candidates), graph, table.origin, "add a header row")
    else:
        order, notes = match_names(names, graph, table.origin)
    if remarks:
        notes = [*notes, on_wordy(table, remarks)]
    columns = [candidates[place] for place in order]
    return Readings(
        table.origin,
        table.numbers(columns, keys.markers, IF_A_WORD.format("task"))[:, :, None],
        names,
        len(candidates),
        order,
        lambda sample: f"{table.origin}, {table.line(sample)}",
        lambda sample, node: table.place(sample, columns[node]),
        notes=tuple(notes),
    )


def _remarks(table: Sheet, columns: Sequence[int], graph: Graph) -> list[int]:
    """The columns of remarks: those with no number, if each node has a column beside them."""
    header = table.header or []
    known = node_names(graph)
    unknown = [k for k in columns if header and caseless(header[k]) not in known]
    wordy = [k for k in unknown if not any(map(is_number, table.columns[k]))]
    return wordy if len(columns) - len(wordy) >= graph.nodes else []


def _splits(table: Sheet, column: int, readings: Readings) -> list[str | None]:
    if readings.rows is None:
        return [*table.columns[column]]
    parts = by_sample(table, readings.rows, [column], "a sample is in one part as a whole")
    return splits_by_tick(parts.columns[column], readings.rows.max(axis=1))


def _roles(
    table: Sheet, keys: SampleKeys, clocks: list[int], node: int | None, features: Sequence[str]
) -> dict[str, object]:
    """The keys that would find these columns in another table like it."""

    def key_of(column: int) -> str | int:
        return table.header[column] if table.header else column + 1

    roles: dict[str, object] = {"ignore": [name for name in keys.ignore if isinstance(name, str)]}
    if node is not None:
        roles["node"] = key_of(node)
    if node is not None and not table.header:
        roles["columns"] = [*map(int, features)]
    if clocks and (keys.time or keys.time_unit):
        roles |= {"time": [*map(key_of, clocks)], "time_unit": keys.time_unit}
    return roles


def _ask_if_newest_first(table: Sheet) -> None:
    """Refuse an unnamed first column that falls, and is too large for row numbers."""
    if len(table) > 2 and all(map(is_number, table.columns[0])):
        index = table.finite([0], "an index")[:, 0]
        if index.min() > len(table) and (index[1:] < index[:-1]).all():
            raise InputError(
                f"{table.origin}: the unnamed first column may hold times, newest first; set "
                "task.time = 1 if so, or else remove the column"
            )


# Signals from a table with a row for each time and node, and a column for each feature.

# A table with more columns is wide without doubt.
_MOST_FEATURES = 100
_ROW_ID = re.compile(r"(?i:(?<![a-z])(?:id|index|row|no|nr|seq|record)\b)|[a-z]I[Dd]\b")


def ask_if_long(table: Sheet, columns: Sequence[int], graph: Graph) -> None:
    """Refuse to take as wide a table in which one of these `columns` holds the nodes."""
    if len(columns) > _MOST_FEATURES or not (table.header or len(columns) != graph.nodes):
        return
    for column in columns:
        name = table.header[column] if table.header else ""
        cells = {*table.columns[column]}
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
    """The readings of a table in long form, in which rows with the same time are one sample.

    `others` are the columns that are not features.
    """
    names, nodes = numbered(table.names(node))
    order, notes = match_names(names, graph, table.origin, in_order=False)
    features, numbers, remarks = _features(table, {node, *others}, keys)
    times, are_named = _times(table, clocks, keys, nodes)
    step = None
    if keys.is_series:
        grid = TimeGrid.of(times, keys, len(names) * len(features), nodes)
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
    """The features' columns, their values as [rows, features], and notes."""
    spare = table.columns_but(taken)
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
    """Whether a column seems to number the rows: nearly all distinct, whole numbers.

    They must mostly be consecutive or, as sorting spoils that, be named like an id.
    """
    distinct = np.unique(numbers)
    if len(distinct) <= max(9, 0.9 * len(numbers)) or (distinct % 1).any():
        return False
    return bool((abs(np.diff(numbers)) == 1).mean() > 0.5 or _ROW_ID.search(name))


def _times(table: Sheet, clocks: list[int], keys: SampleKeys, nodes: Ints) -> tuple[Times, bool]:
    """Each row's time, and whether those are really sample names, which have no order."""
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
            last = cells[max(own)] if max(own) >= 0 else ""
            merged[column].append(given[0] if given else last)
    return replace(table, columns=merged, lines=table.lines[rows.max(axis=1)])
