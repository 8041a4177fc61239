"""Signals from a table with a column for each node and a row for each sample."""

from collections.abc import Sequence

from aggsim.scenarios.files.labels import folded, some
from aggsim.scenarios.files.numbers import is_number
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.times import moment_s
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.signals.matching import is_node, is_time, match_names, match_positions
from aggsim.scenarios.tasks.signals.readings import Readings
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError


def read_table(rows: Rows, graph: Graph, keys: SampleKeys) -> tuple[Readings, Sheet]:
    key, answers = keys.answer_columns
    table = find_table(rows, graph, answers)
    header = table.header or []
    taken = {table.chosen(name, key) for name in answers}
    taken |= {table.chosen(name, "task.ignore") for name in keys.ignore}
    split = None
    if keys.split_column:
        split = table.chosen(keys.split, 'task.split ("random", "chronological" or a column)')
        taken.add(split)
    if keys.time:
        clocks = [table.chosen(keys.time, "task.time")]
    else:
        clocks = [column for column in time_columns(table, graph) if column not in taken]
    # pandas and R write their row index under an empty name.
    index = [0] if header and not header[0] and 0 not in taken else []
    if keys.is_series and not clocks:
        clocks = [column for column in date_columns(table) if column not in taken][:1]
        index = [column for column in index if column not in clocks]
    others = taken.union(clocks, index)
    candidates = [column for column in range(len(table.columns)) if column not in others]
    names = [header[column] for column in candidates] if header else None
    if names is None:
        order, notes = match_positions(len(candidates), graph, table.origin, "add a header row")
    else:
        order, notes = match_names(names, graph, table.origin)
    columns = [candidates[place] for place in order]

    times = None
    if index:
        notes.append("Ignored the unnamed first column.")
    if clocks and keys.split == "chronological":
        times = _times(table, clocks)
    elif clocks and keys.split == "random":
        notes.append(
            f"The split is random, although the column {table.name(clocks[0])} suggests a time "
            'series, whose neighboring rows leak into tests: see task.split = "chronological".'
        )
    readings = Readings(
        table.origin,
        table.numbers(columns)[:, :, None],
        names,
        len(candidates),
        order,
        lambda sample: f"{table.origin}, line {table.lines[sample]}",
        lambda sample, node: table.place(sample, columns[node]),
        None if split is None else table.columns[split],
        times,
        (*table.notes, *notes),
        dated=times is not None and _holds_dates(table, clocks[0]),
    )
    return readings, table


def find_table(rows: Rows, graph: Graph, columns: Sequence[str] = ()) -> Sheet:
    """Its header has the first of `columns`. With none, it is the first row if that has names."""
    if columns:
        table = rows.headed(lambda cells: folded(columns[0]) in map(folded, cells))
        return table or rows.table(rows.after_title(), header=True)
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
    cell = table.columns[column][0]
    return not is_number(cell) and moment_s(cell) is not None


def _times(table: Sheet, clocks: list[int]) -> Floats:
    if len(clocks) > 1:
        names = some([(table.header or [])[column] for column in clocks])
        raise InputError(
            f"{table.origin}: the columns {names} may each give the time; name one in task.time "
            "and list the others in task.ignore, or list them all to keep the order of the rows"
        )
    fix = "; to keep the order of the rows, list the column in task.ignore"
    return table.times(clocks[0], fix)
