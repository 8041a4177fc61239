"""Whether a table holds edges, a matrix or positions. In doubt, the user is asked."""

from aggsim.scenarios.files.keys import TableKeys
from aggsim.scenarios.files.labels import repeated
from aggsim.scenarios.files.numbers import has_fractions, is_number, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats import doubts, edge_columns, matrix_table, positions
from aggsim.scenarios.graphs.formats.declarations import Declarations
from aggsim.scenarios.graphs.formats.edge_list import read_edge_list
from aggsim.scenarios.graphs.keys import AXES, LIST_KEYS, MATRIX_KEYS, FileKeys
from aggsim.scenarios.graphs.linking import HOW_TO_LINK
from aggsim.simulator.base.errors import InputError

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
        return "adjacency matrix", matrix_table.read_matrix_table(table, keys)
    return "positions", positions.read_positions(table, keys)


def _layout(rows: Rows, keys: FileKeys, declared: Declarations) -> tuple[str, Sheet]:
    layout = keys.layout
    for name, reader in ("edges", edge_columns), ("positions", positions):
        # A list under `distance = true` goes to its own reader, which says what to set instead.
        mistaken = name == "edges" and keys.entries and not keys.format
        if (layout in (None, name) or mistaken) and (table := reader.named_table(rows, keys)):
            # The nodes of a matrix can have any name, x and y included.
            is_matrix = layout != name and matrix_table.label_column(table) is not None
            return "matrix" if is_matrix else name, table

    first = rows.after_title()
    doubts.about_sections(rows, first)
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
        doubts.about_counts(bare, keys)
        header = edge_columns.has_header(bare, keys, rows.gap_after(first))
    else:
        header = (matrix_table if layout == "matrix" else positions).has_header(bare, keys)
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
    if matrix_table.label_column(table) is None:
        return None
    # A symmetric matrix repeats its first row in its first column too.
    diagonal = (column[row] for row, column in enumerate(table.columns[1:]))
    if could_be_entries and not any(map(is_number, diagonal)):
        raise matrix_table.labels_or_entries(table.origin, rows.lines[first], header)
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
            raise doubts.which_ends(table, "the first column says what kind of row it is")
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
