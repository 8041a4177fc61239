"""Whether a table holds edges, a matrix or positions. In doubt, the user is asked."""

from dataclasses import replace

import numpy as np

from aggsim.scenarios.files.labels import brief, caseless, natural_order, repeated, some, typed
from aggsim.scenarios.files.numbers import has_fractions, is_number, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet, TableKeys
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats import edge_list, positions
from aggsim.scenarios.graphs.formats.edge_list import Declarations, read_edge_list
from aggsim.scenarios.graphs.keys import AXES, LIST_KEYS, MATRIX_KEYS, FileKeys
from aggsim.scenarios.graphs.linking import HOW_TO_LINK
from aggsim.scenarios.graphs.matrices import IF_MISSING, matrix_edges
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

# Adjacency matrices as text, with labels on the columns, the rows, both or neither.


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
    header = table.header or []
    first = table.columns[0]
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


_SHARED = (*TableKeys.model_fields.keys() - {"date_order"}, "format", "header", "directed")
_KEYS = {
    "edges": ("an edge list", (*_SHARED, *LIST_KEYS, "source", "target")),
    "matrix": ("a matrix", (*_SHARED, *MATRIX_KEYS)),
    "positions": ("positions", (*_SHARED, *AXES, "labels", "radius", "neighbors")),
}


def read_table(rows: Rows, keys: FileKeys) -> tuple[str, Edges]:
    """The name of the format, and the edges."""
    declared = Declarations.read(rows.preamble, rows.origin)
    layout, table = _layout(rows, keys, declared)
    keys.allow(rows.origin, *_KEYS[layout])
    if layout == "edges":
        return "edge list", read_edge_list(table, keys, declared)
    if layout == "matrix":
        return "adjacency matrix", read_matrix_table(table, keys)
    return "positions", positions.read_positions(table, keys)


def _layout(rows: Rows, keys: FileKeys, declared: Declarations) -> tuple[str, Sheet]:
    layout = keys.layout
    for name, reader in ("edges", edge_list), ("positions", positions):
        # A list under `distance = true` goes to its own reader, which says what to set instead.
        mistaken = name == "edges" and keys.entries and not keys.format
        if (layout in (None, name) or mistaken) and (table := reader.named_table(rows, keys)):
            # The nodes of a matrix can have any name, x and y included.
            is_matrix = layout != name and label_column(table) is not None
            return "matrix" if is_matrix else name, table

    first = rows.after_title()
    edge_list.about_sections(rows, first)
    if layout in (None, "matrix") and (table := _labeled_matrix(rows, first, keys)):
        return "matrix", table
    if keys.wants_positions:
        layout = "positions"
    elif layout is None and declared.lists_edges:
        layout = "edges"
    if rows.has_row_names(first + 1, rows[first]):
        headed = rows.table(first, header=True)
        return layout or _guess(headed, keys), headed
    bare = rows.table(first, header=False)
    layout = layout or _guess(bare, keys)
    if layout == "edges":
        edge_list.about_counts(bare, keys)
        header = edge_list.has_header(bare, keys, rows.gap_after(first))
    else:
        header = (has_header if layout == "matrix" else positions.has_header)(bare, keys)
    return layout, rows.table(first, header=True) if header else bare


def _labeled_matrix(rows: Rows, first: int, keys: FileKeys) -> Sheet | None:
    """The table, if it has the same labels across and down."""
    count = len(rows) - first - 1
    if keys.header is False or not 2 <= count < rows.width or len(rows[first]) < count:
        return None
    header = rows[first]
    could_be_entries = not keys.header and len(header) == rows.width
    could_be_entries = could_be_entries and not any(map(is_word, header))
    if could_be_entries and is_number(header[0]):
        return None
    try:
        table = rows.table(first, header=True)
    except InputError:
        return None  # ragged, and reported again without calling the first row a header
    if label_column(table) is None:
        return None
    # A symmetric matrix repeats its first row in its first column too.
    diagonal = (column[row] for row, column in enumerate(table.columns[1:]))
    if could_be_entries and not any(map(is_number, diagonal)):
        raise labels_or_entries(table.origin, rows.lines[first], header)
    return table


def _guess(table: Sheet, keys: FileKeys) -> str:
    """Decide by the cells alone. The first row may be a header."""
    count, width = len(table), len(table.columns)
    first = table.header or [column[0] for column in table.columns]
    body = [column[0 if table.header else 1 :] for column in table.columns]
    wordy = [any(map(is_word, column[:1000])) for column in body]
    headed = bool(keys.header or table.header) or any(map(is_word, first[2:]))
    if width == 1:
        raise InputError(f"{table.origin}: a graph has two columns or more, and this has one")
    if wordy[1] or (count == 1 and is_word(first[1]) and width <= 3):
        return "edges"
    fractions = any(map(has_fractions, body[:2]))
    if width == 2 and not fractions:
        return "edges"
    if not any(wordy[1:]):
        labeled = wordy[0] or not first[0] or (count < width and all(map(is_word, first)))
        if wordy[0] and count > 2 and len({*body[0]}) <= len(body[0]) / 2 and width > 3:
            raise edge_list.which_ends(table, "the first column says what kind of row it is")
        if width > 3 and (abs(count - width) <= 1 or labeled):
            return "matrix"
        if width == 3 and count == 4 and all(map(is_word, first)) and not wordy[0]:
            raise _ask(table, matrix=True, places=False)
    # A position file names each node once.
    repeats = repeated(table.columns[0]) is not None
    could_be_matrix = abs(count - width) <= (1 if keys.header else 0) or count < width > 3
    if not fractions and not could_be_matrix and (headed or (width == 3 and repeats)):
        return "edges"
    raise _ask(table, could_be_matrix, places=width <= 4 and (fractions or not repeats))


def _ask(table: Sheet, matrix: bool, places: bool) -> InputError:
    count, width = len(table), len(table.columns)
    ways = ['if they are edges, set graph.format = "edges"']
    if width > 2:
        ways[0] += " (and graph.source and graph.target, unless the ends come first)"
    if places:
        ways.append(f"if they are positions, {HOW_TO_LINK}")
    if matrix and count >= width:
        ways.append('if they are a matrix, set graph.format = "matrix"')
    elif width > 3:
        ways.append("if they are a matrix, it is not square and may be cut short")
    return InputError(
        f"{table.origin}: nothing in the file says what its {count:,} rows of {width:,} columns "
        f"are: {'; '.join(ways)}"
    )
