"""Signals from a table. If it is wide, it has a column for each node and a row for each sample."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from aggsim.scenarios.files.labels import numbered
from aggsim.scenarios.files.numbers import is_number, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.times import is_date
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.signals.long_form import ask_if_long, by_sample, read_long
from aggsim.scenarios.tasks.signals.matching import is_node, is_time, match_names, match_positions
from aggsim.scenarios.tasks.signals.readings import IF_A_WORD, Readings
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

# pandas and R write their row index under an empty name, and pandas renames that on reading.
_INDEX = ("", "Unnamed: 0")


def read_table(rows: Rows, graph: Graph, keys: SampleKeys) -> tuple[Readings, Sheet]:
    key, answers = keys.answer_columns
    table = find_table(rows, graph, [*answers, keys.node])
    taken = {table.chosen(name, key) for name in answers}
    taken |= {table.chosen(name, "task.ignore") for name in keys.ignore}
    node = None if keys.node is None else table.chosen(keys.node, "task.node")
    split = None
    if keys.split_column:
        split = table.chosen(
            keys.split_column, 'task.split ("random", "chronological" or a column)'
        )
        taken.add(split)
    clocks = [k for k in time_columns(table, graph) if k not in taken]
    if keys.time:
        # Where every column of numbers is a feature, another clock must not become one.
        taken.update(() if node is None else clocks)
        clocks = [table.chosen(keys.time, "task.time")]
    elif not clocks:
        clocks = [column for column in date_columns(table) if column not in {node, *taken}]
    has_index = table.header and table.header[0] in _INDEX and 0 not in {node, *taken, *clocks}
    others = taken.union(clocks, [0] if has_index else [])

    if node is None:
        readings = _read_wide(table, graph, keys, others)
        if clocks and keys.split in ("chronological", None):
            fix = "; to keep the order of the rows, list the column in task.ignore"
            readings = replace(readings, times=_times(table, clocks, fix))
        elif has_index and keys.split == "chronological":
            _ask_if_newest_first(table)
    else:
        readings = read_long(table, graph, keys, node, _samples(table, clocks, keys), others)
        if keys.split is None and _are_named(table, clocks):  # names put no order on the samples
            readings = replace(readings, times=None)
    notes = [*table.notes, *readings.notes]
    if has_index:
        notes.append("Ignored the unnamed first column.")
    if clocks and keys.split == "random":
        notes.append(
            f"The split is random, although the column {table.name(clocks[0])} suggests a time "
            'series, whose neighboring rows leak into tests: see task.split = "chronological".'
        )
    if split is not None:
        rows_of, fix = readings.rows, "a sample is in one part as a whole"
        parts = table if rows_of is None else by_sample(table, rows_of, [split], fix)
        readings = replace(readings, splits=parts.columns[split])
    dated = readings.times is not None and _holds_dates(table, clocks[0])
    return replace(readings, notes=tuple(notes), dated=dated), table


def _read_wide(table: Sheet, graph: Graph, keys: SampleKeys, others: Collection[int]) -> Readings:
    candidates = [column for column in range(len(table.columns)) if column not in others]
    ask_if_long(table, candidates, graph)
    names = [table.header[column] for column in candidates] if table.header else None
    if names is None:
        order, notes = match_positions(len(candidates), graph, table.origin, "add a header row")
    else:
        order, notes = match_names(names, graph, table.origin)
    columns = [candidates[place] for place in order]
    return Readings(
        table.origin,
        table.numbers(columns, keys.missing_value, IF_A_WORD)[:, :, None],
        names,
        len(candidates),
        order,
        lambda sample: f"{table.origin}, line {table.lines[sample]}",
        lambda sample, node: table.place(sample, columns[node]),
        notes=tuple(notes),
    )


def _ask_if_newest_first(table: Sheet) -> None:
    """Row numbers are small. Unix times and a spreadsheet's day numbers are not."""
    if len(table) > 2 and all(map(is_number, table.columns[0])):
        index = table.times(0)
        if index.min() > len(table) and (index[1:] < index[:-1]).all():
            raise InputError(
                f"{table.origin}: the unnamed first column may hold times, newest first; set "
                "task.time = 1 if so, or else remove the column"
            )


def _samples(table: Sheet, clocks: list[int], keys: SampleKeys) -> Floats:
    """What tells the samples of a long table apart: times or, if their order is free, any names."""
    if not clocks:
        raise InputError(
            f"{table.origin}: which column gives each row's time or sample? Set task.time"
        )
    if _are_named(table, clocks) and (keys.split is None or not keys.goes_by_time):
        return numbered(table.columns[clocks[0]])[1].astype(float)
    return _times(table, clocks, "")


def _are_named(table: Sheet, clocks: list[int]) -> bool:
    is_text = is_word(table.columns[clocks[0]][0]) and not _holds_dates(table, clocks[0])
    return is_text and len(clocks) == 1


def find_table(rows: Rows, graph: Graph, columns: Sequence[object] = ()) -> Sheet:
    """Its header has the first name in `columns`, or else is the first row if that has names."""
    if table := rows.naming(columns):
        return table
    first = rows.after_title()
    # Sensors are often numbered, but not with fractions, signs or the same number twice.
    cells = rows[first]
    as_names = len(set(cells)) == len(cells) and all(map(str.isdecimal, filter(None, cells)))
    as_names |= not all(map(is_number, filter(None, cells)))
    return rows.table(first, header=as_names or all(is_node(cell, graph) for cell in cells))


def time_columns(table: Sheet, graph: Graph) -> list[int]:
    names = enumerate(table.header or ())
    return [k for k, name in names if is_time(name, graph)]


def date_columns(table: Sheet) -> list[int]:
    """Whatever they are called."""
    return [column for column in range(len(table.columns)) if _holds_dates(table, column)]


def _holds_dates(table: Sheet, column: int) -> bool:
    return is_date(table.columns[column][0])


def _times(table: Sheet, clocks: list[int], fix: str) -> Floats:
    if len(clocks) > 1:
        names = ", ".join(map(table.name, clocks[:4]))
        raise InputError(
            f"{table.origin}: the columns {names} may each give the time; name one in task.time "
            "and list the others in task.ignore, or list them all to keep the order of the rows"
        )
    return table.times(clocks[0], fix)
