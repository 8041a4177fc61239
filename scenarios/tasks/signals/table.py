"""Signals from a table with a column for each node and a row for each sample."""

from aggsim.scenarios.files.labels import folded, some
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.keys import SignalKeys
from aggsim.scenarios.tasks.signals.matching import is_node, match_names
from aggsim.scenarios.tasks.signals.readings import Readings
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

_TIME_NAMES = ("time", "timestamp", "date", "datetime")


def read_table(rows: Rows, graph: Graph, keys: SignalKeys) -> Readings:
    table = rows.headed(lambda cells: folded(keys.label) in map(folded, cells))
    table = table or rows.table(rows.after_title(), header=True)
    header = table.header or []
    label = table.chosen(keys.label, "task.label")
    split = None
    if keys.split_column:
        split = table.chosen(keys.split, 'task.split ("random", "chronological" or a column)')
    taken = {label, split, *(table.chosen(name, "task.ignore") for name in keys.ignore)}
    if keys.time:
        clocks = [table.chosen(keys.time, "task.time")]
    else:
        named = (column for column, name in enumerate(header) if folded(name) in _TIME_NAMES)
        clocks = [k for k in named if k not in taken and not is_node(header[k], graph)]
    # pandas and R write their row index under an empty name.
    index = [0] if not header[0] and 0 not in taken else []
    others = taken.union(clocks, index)
    candidates = [column for column in range(len(header)) if column not in others]
    order, notes = match_names([header[column] for column in candidates], graph, table.origin)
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
    return Readings(
        table.origin,
        table.numbers(columns)[:, :, None],
        table.columns[label],
        lambda sample: f"{table.origin}, line {table.lines[sample]}",
        lambda sample, node: table.place(sample, columns[node]),
        None if split is None else table.columns[split],
        times,
        (*table.notes, *notes),
    )


def _times(table: Sheet, clocks: list[int]) -> Floats:
    if len(clocks) > 1:
        names = some([(table.header or [])[column] for column in clocks])
        raise InputError(
            f"{table.origin}: the columns {names} may each give the time; name one in task.time "
            "and list the others in task.ignore, or list them all to keep the order of the rows"
        )
    fix = "; to keep the order of the rows, list the column in task.ignore"
    return table.times(clocks[0], fix)
