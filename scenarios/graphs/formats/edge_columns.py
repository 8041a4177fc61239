"""Whether an edge list has a header, and which of its columns are the ends and the weight."""

import re
from collections.abc import Collection

from aggsim.scenarios.files.labels import folded, some
from aggsim.scenarios.files.numbers import flags, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.keys import LINK_VALUES, FileKeys
from aggsim.scenarios.graphs.link_values import LinkField, link_fields
from aggsim.simulator.base.errors import InputError

# The names of the two ends, the surest first.
_ENDS = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("source", "destination"),
    ("source", "dest"),
    ("sender", "receiver"),
    ("origin", "destination"),
    ("tx", "rx"),
)
# These name the ends only if no row uses them, since nodes can have such names too.
_SHORT_ENDS = (("node1", "node2"), ("nodea", "nodeb"), ("id1", "id2"), ("u", "v"), ("i", "j"))
_SUFFIX = re.compile(r"(?<=..)(?:nodeid|nid|node|id|name)$")
_DIGITS = re.compile(r"\d+")


def _named_ends(header: list[str]) -> tuple[int, int] | None:
    """The columns that a header names as source and target."""
    whole = [folded(name) for name in header]
    for names in whole, [_SUFFIX.sub("", name) for name in whole]:
        for source, target in _ENDS:
            if source in names and target in names:
                return names.index(source), names.index(target)
    return None


def named_table(rows: Rows, keys: FileKeys) -> Sheet | None:
    """The table, if its header says that it lists edges."""
    if keys.header is False:
        return None
    if table := rows.naming([keys.source, *keys.columns(LINK_VALUES).values()]):
        return table
    table = rows.headed(lambda cells: _named_ends(cells) is not None)
    if table and table.header and (ends := _named_ends(table.header)) and keys.header is None:
        # Nodes can be called "source" and "target" too, and files are joined with their headers.
        names = set(table.columns[ends[0]]).union(table.columns[ends[1]])
        above = (rows[row] for row in range(len(rows) - len(table)))
        for cells in [table.header, *(row for row in above if len(row) == len(table.columns))]:
            if not names.isdisjoint(cells[end] for end in ends):
                raise InputError(
                    f"{table.origin}: the line {some(table.header)} may be a header or an edge, "
                    "as names on or above it occur below; remove any second header, or set "
                    "graph.header to true or false"
                )
    return table


def has_header(bare: Sheet, keys: FileKeys, set_apart: bool) -> bool:
    """Whether the first row names the columns, in words that `_named_ends` does not know."""
    if keys.header is not None or len(bare) == 1:
        return bool(keys.header)
    ends = end_columns(bare, keys)[:2]
    rest = [column for column in range(len(bare.columns)) if column not in ends]
    first = [bare.columns[column][0] for column in (*ends, *rest)]
    if not any(map(is_word, first[:2])):
        return False
    others = {name for end in ends for name in bare.columns[end][1:]}
    strangers = [name for name in first[:2] if is_word(name) and name not in others]
    if not strangers:
        return False
    numbered = not any(map(is_word, others))
    # A column of numbers beside the names settles it.
    numeric = [column for column in bare.columns[::-1] if not any(map(is_word, column[1:50]))]
    if len(first) > 2 and numeric:
        return is_word(numeric[0][0])
    if len(strangers) == 2 and (numbered or tuple(map(folded, first[:2])) in _SHORT_ENDS):
        return True
    shapes = {_DIGITS.sub("0", name) for name in others}
    alike = all(_DIGITS.sub("0", name) in shapes for name in strangers)
    if not alike and (others.isdisjoint(first[:2]) or (numbered and set_apart)):
        raise InputError(
            f"{bare.origin}, line {bare.lines[0]}: {some(first)} may be a header or an edge; "
            "set graph.header to true or false"
        )
    return False


def end_columns(table: Sheet, keys: FileKeys) -> tuple[int, int, list[str]]:
    """The source, the target, and notes."""
    if keys.source is not None and keys.target is not None:
        source = table.chosen(keys.source, "graph.source")
        target = table.chosen(keys.target, "graph.target")
        if source == target:
            raise InputError("graph.source and graph.target should be two different columns")
        return source, target, []
    if len(table.columns) < 2:
        raise InputError(f"{table.origin}: an edge list has two columns or more, and this has one")
    if not table.header:
        return 0, 1, []
    if ends := _named_ends(table.header):
        for end in ends:
            table.find([table.header[end]])  # refuses a name that is there twice
        return *ends, []
    names = list(map(folded, table.header))
    for first, second in _SHORT_ENDS:
        if first in names and second in names:
            return names.index(first), names.index(second), []
    # With unknown names in any order, only the other columns can tell which two are the ends.
    known = {field.name for field in value_columns(table, keys)}
    spare = {folded(name) for name in ("", "weight", str(keys.weight), *known)}
    rest = [column for column, name in enumerate(names) if name not in spare]
    if len(rest) > 2:
        rest = [column for column in rest if any(map(is_word, table.columns[column][:1000]))]
    if len(rest) != 2:
        raise InputError(
            f"{table.origin}: which of the columns {some(table.header, 8)} are the two ends of "
            "an edge? Set graph.source and graph.target"
        )
    source, target = rest
    return source, target, [f"Read edges from {table.name(source)} to {table.name(target)}."]


def value_columns(table: Sheet, keys: FileKeys, ends: Collection[int] = ()) -> list[LinkField]:
    names = table.header or [""] * len(table.columns)
    taken = [*ends, *(table.chosen(c, "graph.weight") for c in keys.columns(["weight"]).values())]
    fields = link_fields(names, table.origin, keys, table.chosen, table.columns.__getitem__, taken)
    for field in fields:
        if field.column in ends:
            raise InputError(
                f"{table.origin}: column {table.name(field.column)} cannot be the {field.quantity} "
                "and an end of the edge too; set graph.source and graph.target"
            )
    return fields


def weight_column(table: Sheet, keys: FileKeys, ends: set[int], taken: set[int]) -> int | None:
    if keys.weight is False:
        return None
    if keys.weight is not None:
        return table.chosen(keys.weight, "graph.weight")
    if table.header:
        column = table.find(["weight", "weights"])
        return None if column in taken else column
    if len(table.columns) == 2 or ends != {0, 1} or 2 in taken:
        return None
    if all(map(is_word, table.columns[2])) and flags(table.columns[2]) is None:
        raise InputError(
            f"{table.origin}: column 3 holds words, not weights; set graph.weight = false to "
            "ignore it, or graph.source and graph.target to the numbers of the end columns"
        )
    return 2
