"""Edge lists, as SNAP, KONECT, networkx and spreadsheets write them."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from aggsim.scenarios.files.labels import brief, folded, look_alikes, natural_order, some, typed
from aggsim.scenarios.files.numbers import is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.table import Table
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats.declarations import Declarations
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.scenarios.graphs.link_values import link_fields
from aggsim.simulator.errors import InputError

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


def end_columns(header: list[str]) -> tuple[int, int] | None:
    """The columns that a header names as source and target."""
    whole = [folded(name) for name in header]
    for names in whole, [_SUFFIX.sub("", name) for name in whole]:
        for source, target in _ENDS:
            if source in names and target in names:
                return names.index(source), names.index(target)
    return None


def named_table(rows: Rows, keys: FileKeys) -> Table | None:
    """The table, if its header says that it lists edges."""
    if keys.header is False:
        return None
    if isinstance(keys.source, str):
        wanted = folded(keys.source)
        table = rows.headed(lambda cells: wanted in map(folded, cells))
        return table or rows.table(rows.after_title(), header=True)
    return rows.headed(lambda cells: end_columns(cells) is not None)


def has_header(bare: Table, keys: FileKeys, set_apart: bool) -> bool:
    """Whether the first row names the columns, in words that `end_columns` does not know."""
    if keys.header is not None or len(bare) == 1:
        return bool(keys.header)
    first = [column[0] for column in bare.columns]
    others = {name for column in bare.columns[:2] for name in column[1:]}
    strangers = [name for name in first[:2] if is_word(name) and name not in others]
    if not strangers:
        return False
    numbered = not any(map(is_word, others))
    if len(first) > 2 and not any(map(is_word, bare.columns[2][1:50])):
        return is_word(first[2])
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


def read_edge_list(table: Table, keys: FileKeys, declared: Declarations) -> Edges:
    source, target, notes = _ends(table, keys)
    sources, targets = table.names(source), table.names(target)
    names = natural_order(sources + targets)
    _refuse_respelled_numbers(names, table.origin)
    index = {name: node for node, name in enumerate(names)}
    senders, receivers = (
        np.fromiter(map(index.__getitem__, end), np.int64, len(table)) for end in (sources, targets)
    )
    labels = typed(names)
    notes += [*declared.check(len(table), len(names)), *look_alikes(labels, "nodes")]

    weight = _weight_column(table, keys, {source, target})
    if weight is not None and not table.header and keys.weight is None:
        notes.append(f"Read column {weight + 1} as the weight; graph.weight = false ignores it.")
    used = {source, target, weight}
    values = {}
    for field in link_fields(table.header or (), table.origin):
        column = table.chosen(field.name, "graph")
        place = partial(table.place, column=column)
        values[field.quantity], more = field.read(table.columns[column], place, keys.decimal)
        used.add(column)
        notes += more
    edges = Edges(
        table.origin,
        labels,
        senders,
        receivers,
        None if weight is None else table.finite([weight], "a weight")[:, 0],
        lines=table.lines,
        link_values=values,
    )

    # Gephi gives each edge's direction in a column.
    kind = table.find(["type"])
    words = [] if kind is None else [cell.lower() for cell in table.columns[kind]]
    if keys.directed is not None:
        edges = edges.oriented(keys.directed)
    elif kind is not None and not {"directed", "undirected"}.isdisjoint(words):
        edges = _directed_by_row(edges, words, table, kind)
        used.add(kind)
    else:
        edges = edges.oriented(declared.directed())
    if unused := [column for column in range(len(table.columns)) if column not in used]:
        hint = "; graph.weight can name one" if weight is None and keys.weight is None else ""
        listed = ", ".join(sorted(map(table.name, unused))[:8])
        notes.append(f"Ignored the column{'s' * (len(unused) > 1)} {listed}{hint}.")
    return replace(edges, notes=(*table.notes, *notes))


def _ends(table: Table, keys: FileKeys) -> tuple[int, int, list[str]]:
    if keys.source is not None and keys.target is not None:
        source = table.chosen(keys.source, "graph.source")
        target = table.chosen(keys.target, "graph.target")
        return source, target, []
    if len(table.columns) < 2:
        raise InputError(f"{table.origin}: an edge list has two columns or more, and this has one")
    if not table.header:
        return 0, 1, []
    if ends := end_columns(table.header):
        for end in ends:
            table.find([table.header[end]])  # refuses a name that is there twice
        return *ends, []
    names = list(map(folded, table.header))
    for first, second in _SHORT_ENDS:
        if first in names and second in names:
            return names.index(first), names.index(second), []
    # With unknown names in any order, only the other columns can tell which two are the ends.
    known = {field.name for field in link_fields(table.header, table.origin)}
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


def _weight_column(table: Table, keys: FileKeys, ends: set[int]) -> int | None:
    if keys.weight is False:
        return None
    if keys.weight is not None:
        return table.chosen(keys.weight, "graph.weight")
    if table.header:
        return table.find(["weight", "weights"])
    return 2 if len(table.columns) > 2 and ends == {0, 1} else None


def _directed_by_row(edges: Edges, words: list[str], table: Table, column: int) -> Edges:
    for row, word in enumerate(words):
        if word not in ("directed", "undirected", "mutual"):
            raise InputError(
                f"{table.place(row, column)}: expected Directed or Undirected, not {brief(word)}"
            )
    arrows = np.array(words) == "directed"
    return edges.both_ways(~arrows) if arrows.any() else edges


def _refuse_respelled_numbers(names: list[str], origin: str) -> None:
    dotted = [name for name in names if name.endswith((".0", ",0"))]
    if dotted and (twice := set(names).intersection(name[:-2] for name in dotted)):
        name = min(twice)
        raise InputError(f"{origin}: the node {name!r} is also written as {name}.0; use one form")
