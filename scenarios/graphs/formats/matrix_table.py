"""Adjacency matrices as text, with labels on the columns, the rows, both or neither."""

from dataclasses import replace

import numpy as np

from aggsim.scenarios.files.labels import brief, caseless, natural_order, repeated, some, typed
from aggsim.scenarios.files.numbers import is_word
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.scenarios.graphs.matrices import IF_MISSING, matrix_edges
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError


def label_column(table: Sheet) -> int | None:
    """The column that repeats the names of all the others, in any order."""
    header = [caseless(name) for name in table.header or ()]
    if len(header) != len(table) + 1:
        return None
    names = set(header)
    for column, cells in enumerate(table.columns):
        if caseless(cells[0]) in names:
            others = header[:column] + header[column + 1 :]
            if sorted(map(caseless, cells)) == sorted(others):
                return column
    return None


def has_header(bare: Sheet, keys: FileKeys) -> bool:
    if keys.header is not None:
        return keys.header
    first = [column[0] for column in bare.columns]
    if len(bare) == len(first) + 1 or not first[0] or any(map(is_word, first[1:])):
        return True
    if len(bare) != len(first):
        return False
    if is_word(first[0]):
        return True
    # Numbered labels over a matrix that lost a row, or around one, are square as well.
    rows = ([column[row] for column in bare.columns] for row in range(min(len(bare), 20)))
    distinct = [all(map(str.isdigit, row[1:])) and repeated(row[1:]) is None for row in rows]
    around = set(first[1:]) == set(bare.columns[0][1:])
    if (
        len(first) > 3
        and distinct[0]
        and (around or not (first[0] in first[1:] or any(distinct[1:])))
    ):
        raise labels_or_entries(bare.origin, bare.lines[0], first)
    return False


def labels_or_entries(origin: str, line: int, first: list[str]) -> InputError:
    return InputError(
        f"{origin}, line {line}: {some(first, 4)} may be labels or weights; "
        "set graph.header to true or false"
    )


def read_matrix_table(table: Sheet, keys: FileKeys) -> Edges:
    width = len(table.columns)
    side = label_column(table)
    if not table.header and width == len(table) + 1 and any(map(is_word, table.columns[0])):
        side = 0
    if side is None and table.header and all(map(is_word, table.columns[0])):
        raise InputError(f"{table.origin}: {_why_not_square(table)}")
    columns = [column for column in range(width) if column != side]
    if len(columns) != len(table):
        raise InputError(f"{table.origin}: {_why_not_square(table)}")
    matrix = entries(table, columns, keys)
    if side is None and not table.header:
        return _noting(matrix_edges(matrix, table.origin, keys), table)

    across = [table.header[column] for column in columns] if table.header else None
    down = across or [] if side is None else table.names(side)
    for names in filter(None, (across, down)):
        if "" in names:
            raise InputError(f"{table.origin}: a column has no label; is a row missing?")
        if (again := repeated(names)) is not None:
            raise InputError(f"{table.origin}: the label {brief(names[again])} is there twice")
    if across and set(across) != set(down):
        spelling = {caseless(name): name for name in down}
        if len(spelling) < len(down):
            raise InputError(f"{table.origin}: the rows and the columns spell labels differently")
        across = [spelling[caseless(name)] for name in across]
    order = natural_order(down)
    places = [{name: place for place, name in enumerate(names)} for names in (down, across or down)]
    rows, columns = ([place[name] for name in order] for place in places)
    if side is None or not across:
        _check_one_order(matrix, matrix[:, columns] if across else matrix[rows], table.origin)
    matrix = matrix[np.ix_(rows, columns)]
    edges = matrix_edges(matrix, table.origin, keys, typed(order))
    if side is None or not across:
        edges = edges.noting("Only one side is labeled, so rows and columns share its order.")
    return _noting(edges, table)


def entries(table: Sheet, columns: list[int], keys: FileKeys) -> Floats:
    if keys.missing == "zero" or keys.entries == "distance":
        return table.numbers(columns)
    return table.finite(columns, "a weight (0 for no edge)", IF_MISSING)


def _check_one_order(matrix: Floats, resorted: Floats, origin: str) -> None:
    """Refuse a matrix that makes more sense with its labeled side sorted and the other not."""
    matrix, resorted = np.nan_to_num(matrix), np.nan_to_num(resorted)
    loops = matrix.diagonal().any() and not matrix.diagonal().all()
    if (loops and not resorted.diagonal().any()) or (
        not np.array_equal(matrix, matrix.T) and np.array_equal(resorted, resorted.T)
    ):
        raise InputError(
            f"{origin}: only one side of the matrix is labeled, and the other seems to be in "
            "another order; label both the rows and the columns"
        )


def _noting(edges: Edges, table: Sheet) -> Edges:
    return replace(edges, notes=table.notes + edges.notes)


def _why_not_square(table: Sheet) -> str:
    header, first = table.header or [], table.columns[0]
    if header and (not header[0] or any(map(is_word, first))):
        if strangers := [name for name in first if name not in header[1:]]:
            return f"the matrix has a row {some(strangers)}, but no such column"
        if (again := repeated(first)) is not None:
            return f"the matrix has two rows {brief(first[again])}"
        lacking = [name for name in header[1:] if name not in first]
        if lacking:
            return f"the matrix has a column {some(lacking)}, but no such row; is it cut short?"
    return (
        f"a matrix is square, but this one has {len(table):,} rows of {len(table.columns):,} "
        "columns; is the file cut short? If the rows are edges, set graph.source and graph.target "
        "to the columns of their ends"
    )
