"""Signals from a table. If it is wide, it has a column for each node and a row for each sample."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from aggsim.scenarios.files.clock import clock_columns, read_times, seems_day_numbers
from aggsim.scenarios.files.labels import caseless
from aggsim.scenarios.files.log import find_table, has_index
from aggsim.scenarios.files.numbers import is_number
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.signals.long_form import ask_if_long, by_sample, on_wordy, read_long
from aggsim.scenarios.tasks.signals.matching import match_names, match_positions, node_names
from aggsim.scenarios.tasks.signals.missing import IF_A_WORD
from aggsim.scenarios.tasks.signals.readings import Readings, splits_by_tick
from aggsim.simulator.base.errors import InputError


def table_in(rows: Rows, graph: Graph, keys: SampleKeys, named: Sequence[object]) -> Sheet:
    """`named` are columns that keys have chosen."""
    known = node_names(graph)
    return find_table(
        rows, keys, named, lambda cell: caseless(cell) in known, keys.markers, by_ids=True
    )


def clocks_of(
    table: Sheet, graph: Graph, keys: SampleKeys, taken: Collection[object] = ()
) -> list[int]:
    """The columns of the time, of which a node's own is none."""
    known = node_names(graph)
    nodes = [k for k, name in enumerate(table.header or ()) if caseless(name) in known]
    return clock_columns(table, keys, {*taken, *nodes})


def read_table(table: Sheet, graph: Graph, keys: SampleKeys) -> tuple[Readings, Sheet]:
    """With the table whose rows the readings refer to."""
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
        rest = [column for column in range(len(table.columns)) if column not in others]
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
    candidates = [column for column in range(len(table.columns)) if column not in others]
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
    """Those with no number in them, if each node has a column of its own beside them."""
    header, known = table.header or [], node_names(graph)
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
    """Row numbers are small. Unix times and a spreadsheet's day numbers are not."""
    if len(table) > 2 and all(map(is_number, table.columns[0])):
        index = table.finite([0], "an index")[:, 0]
        if index.min() > len(table) and (index[1:] < index[:-1]).all():
            raise InputError(
                f"{table.origin}: the unnamed first column may hold times, newest first; set "
                "task.time = 1 if so, or else remove the column"
            )
