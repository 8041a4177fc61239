"""Matrix Market files, whose nodes count from 1.

They go through the table reader and not SciPy's, which takes "2,5" for 2 and, in a file that
declares integers, 2.5 for 2.
"""

import re
from dataclasses import replace

import numpy as np

from aggsim.scenarios.files.labels import brief
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats.matrix_table import entries
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.scenarios.graphs.matrices import as_entries, matrix_edges
from aggsim.simulator.base.errors import InputError

OPENING = re.compile(r"\s*%+\s*MatrixMarket", re.IGNORECASE)

_BANNER = re.compile(
    r"\s*%+\s*MatrixMarket\s+matrix\s+(coordinate|array)\s+"
    r"(?:real|double|(?:unsigned-)?integer|pattern)\s+(general|symmetric)[ \t]*\n"
    r"(?:[ \t]*(?:%.*)?\n)*+(.*)",
    re.IGNORECASE,
)


def read_matrix_market(text: str, origin: str, keys: FileKeys) -> Edges:
    banner = _BANNER.match(text)
    if not banner:
        opening = text.lstrip().partition("\n")[0]
        raise InputError(
            f"{origin}: expected the banner of a real, integer or pattern matrix that is general "
            f"or symmetric, and then its sizes, not {brief(opening)}"
        )
    dense, symmetric = banner[1].lower() == "array", banner[2].lower() == "symmetric"
    line = banner[0].count("\n") + 1
    sizes = [int(size) for size in banner[3].split() if size.isdecimal() and len(size) < 30]
    if len(sizes) != (2 if dense else 3) or len(sizes) != len(banner[3].split()):
        raise InputError(f"{origin}, line {line}: expected the sizes, not {brief(banner[3])}")
    nodes = sizes[0]
    triangle = nodes * (nodes + 1) // 2
    count = sizes[2] if not dense else triangle if symmetric else nodes * nodes
    check_size(f"{origin}, line {line}", max(sizes[:2]), 0 if dense else count)
    if sizes[1] != nodes:
        raise InputError(f"{origin}: an adjacency matrix is square, not {nodes} by {sizes[1]}")
    rows = Rows(text, origin, keys.changed(skip_lines=line, delimiter=" ", comments=True))
    table = rows.table(0, header=False)
    if len(table) != count:
        raise InputError(
            f"{origin}: line {line} declares {count:,} entries, but {len(table):,} follow"
            + ("; is the file cut short?" if len(table) < count else "")
        )
    if len(table.columns) not in ((1,) if dense else (2, 3)):
        raise InputError(f"{origin}, line {table.lines[0]}: an entry has too many or few numbers")
    if not dense:
        return coordinates(table, nodes, symmetric, keys)
    values = entries(table, [0], keys)[:, 0]
    if not symmetric:
        return matrix_edges(values.reshape(nodes, nodes).T, origin, keys, first=1)
    matrix = np.zeros((nodes, nodes))
    upper = np.triu_indices(nodes)
    matrix[upper] = matrix.T[upper] = values
    return matrix_edges(matrix, origin, keys, first=1)


def coordinates(table: Sheet, nodes: int, symmetric: bool, keys: FileKeys) -> Edges:
    """From rows `i j` or `i j value`."""
    ends = table.finite([0, 1], "an index")
    for row, column in np.argwhere((ends < 1) | (ends > nodes) | (ends % 1 != 0))[:1].tolist():
        raise InputError(
            f"{table.place(row, column)}: an index is a whole number from 1 to {nodes}, "
            f"not {table.columns[column][row]}"
        )
    senders, receivers = ends.astype(np.int64).T - 1
    weights = entries(table, [2], keys)[:, 0] if len(table.columns) == 3 else None
    labels = tuple(range(1, nodes + 1))
    edges = Edges(table.origin, labels, senders, receivers, weights, lines=table.lines)
    if symmetric:
        edges = edges.both_ways(np.ones(len(table), dtype=bool))
    return as_entries(replace(edges, labeled=False), keys)
