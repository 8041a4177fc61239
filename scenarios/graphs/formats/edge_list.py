"""Edge lists, as SNAP, KONECT, networkx and spreadsheets write them."""

import ast
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from aggsim.scenarios.files.labels import (
    brief,
    folded,
    look_alikes,
    natural_order,
    numbered,
    some,
    typed,
)
from aggsim.scenarios.files.numbers import flags, is_number, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.times import is_date
from aggsim.scenarios.graphs.attributes import Attributed
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.graph import check_size
from aggsim.scenarios.graphs.keys import LINK_VALUES, FileKeys, LinkField, link_fields
from aggsim.simulator.base.errors import InputError

_KONECT = re.compile(r"(sym|asym|bip)(?:\s+[a-z]+)?")
_KONECT_SIZES = re.compile(r"(\d{1,30})\s+(\d{1,30})\s+\d{1,30}")
_SNAP_SIZES = re.compile(r"nodes:\s*(\d{1,30})(?:\s+edges:\s*(\d{1,30}))?")
_UNDIRECTED = re.compile(r"\bundirected\b|\bdirected\s*[:=]\s*(?:false|no|0)\b")
_DIRECTED = re.compile(r"directed\b")


@dataclass(frozen=True)
class Declarations:
    """What the comments above a SNAP or KONECT edge list say about it."""

    origin: str
    comments: tuple[str, ...] = ()
    konect: str | None = None
    nodes: int | None = None
    rows: int | None = None

    @classmethod
    def read(cls, preamble: list[str], origin: str) -> "Declarations":
        comments = tuple(comment.lower() for comment in preamble)
        konect = _KONECT.fullmatch(comments[0]) if comments else None
        if konect and konect[1] == "bip":
            raise InputError(
                f"{origin}: this KONECT graph is bipartite, so the same number in its two columns "
                "is two different nodes; give them different names and remove the first line"
            )
        rows = nodes = None
        for comment in comments:
            if konect and (sizes := _KONECT_SIZES.fullmatch(comment)):
                rows, nodes = int(sizes[1]), int(sizes[2])
            elif sizes := _SNAP_SIZES.match(comment):
                rows, nodes = int(sizes[2] or 0), int(sizes[1])
        check_size(f"{origin}, in its header", nodes or 0, rows or 0)
        return cls(origin, comments, konect[1] if konect else None, nodes, rows)

    @property
    def lists_edges(self) -> bool:
        return bool(self.konect or self.rows)

    def directed(self) -> bool:
        if self.konect:
            return self.konect == "asym"
        # SNAP opens some files with "Directed" and goes on to say that the graph is not.
        if any(map(_UNDIRECTED.search, self.comments)):
            return False
        if any(map(_DIRECTED.match, self.comments)):
            return True
        for comment in filter(_DIRECTED.search, self.comments):
            raise InputError(
                f"{self.origin}: a comment speaks of direction ({brief(comment)}); "
                "set graph.directed to true or false"
            )
        return False

    def check(self, rows: int, nodes: int) -> list[str]:
        """Compare the declared sizes with those read. Returns notes; raises if edges are missing.

        Some files count both directions and list one, which is accepted.
        """
        if self.rows and rows < self.rows != 2 * rows:
            raise InputError(
                f"{self.origin}: the header declares {self.rows:,} edges, but there are {rows:,}; "
                "the file is cut short, or its header is out of date"
            )
        if self.nodes and self.nodes != nodes:
            return [f"The header declares {self.nodes:,} nodes, and the edges name {nodes:,}."]
        return []


# Whether an edge list has a header, and which of its columns are the ends and the weight.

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
    rest = bare.columns_but(ends)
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
    """The source column, the target column, and notes on how they were chosen."""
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


# Checks for likely misreadings of an edge list. Each raises an error that names the keys to set.


def about_sections(rows: Rows, first: int) -> None:
    """Refuse a line `N M` above N rows of nodes and M of edges, as in ns-3's Inet files."""
    for row in range(first + 1):
        counts = _counts(" ".join(rows[row]).split())
        if len(counts) == 2 < rows.width and all(counts) and sum(counts) == len(rows) - row - 1:
            raise InputError(
                f"{rows.origin}, line {rows.lines[row]}: this counts {counts[0]:,} rows of nodes "
                f"and then {counts[1]:,} of edges; to read the edges, set graph.skip_lines = "
                f'{rows.lines[row + counts[0]]} and graph.format = "edges"'
            )


def about_counts(bare: Sheet, keys: FileKeys) -> None:
    """Refuse a first line that may be the numbers of nodes and edges, and not an edge."""
    counts, below = _counts([column[0] for column in bare.columns]), len(bare) - 1
    if keys.header is not None or below < 3 or not counts or len(counts) > 3:
        return
    nodes, edges = counts[0], counts[-1]
    if below not in (nodes, edges, 2 * edges):
        return
    names = {name for column in bare.columns[:2] for name in column[1:]}
    numbers = _counts([*names])
    # Some nodes may have no edge, and some files list each edge both ways.
    beyond = bool(numbers) and max(numbers) <= nodes and str(nodes) not in names
    if len(counts) == 3 and counts[1] != nodes:
        suspect = False
    elif edges == below:
        suspect = nodes == len(names) or beyond
    elif nodes == below:
        suspect = edges == len(names) and str(nodes) not in names
    else:
        suspect = nodes == len(names) and beyond
    if suspect:
        raise InputError(
            f"{bare.origin}, line {bare.lines[0]}: this may count the nodes and edges; set "
            f"graph.skip_lines = {bare.lines[0]} if so, or graph.header = false if it is an edge"
        )


def about_ends(
    table: Sheet, keys: FileKeys, source: int, target: int, taken: Collection[int]
) -> None:
    """Refuse end columns that seem to hold times or keywords, and rows that are not edges."""
    if keys.source is not None:
        if not table.header and 0 not in (source, target):
            _about_kinds(table, table.columns[target])
        return
    if len(table.columns) < 3:
        return
    ends = table.columns[source], table.columns[target]
    if _are_times(ends[0]) != _are_times(ends[1]):
        column = source if _are_times(ends[0]) else target
        raise which_ends(table, f"column {table.name(column)} seems to hold times, not nodes")
    if table.header or 2 in taken or len(table) < 3:
        return
    # Contacts are listed in order of time, and nobody meets themselves.
    steps, third = _counts(ends[0]), table.columns[2]
    leads = len({*steps}) > 2 and steps == sorted(steps)
    # In a few rows, small weights can match the nodes by chance.
    leads = leads and (len(steps) >= 10 or steps[-1] > max(_counts(ends[1]), default=0))
    leads |= len({*ends[0]}) <= 2 and is_word(ends[0][0]) and not is_word(ends[1][0])
    leads = leads and all(map(str.__ne__, ends[1], third))
    if leads and _overlap(ends[1], third) > max(0.2, 2 * _overlap(*ends)):
        raise which_ends(table, "columns 2 and 3 share their nodes, and 1 and 2 hardly do")


def which_ends(table: Sheet, reason: str) -> InputError:
    return InputError(
        f"{table.origin}: {reason}. Which columns are the ends of an edge? Set graph.source and "
        "graph.target, such as graph.source = 2 and graph.target = 3"
    )


def about_weights(table: Sheet, column: int) -> None:
    if _are_times(table.columns[column]):
        raise InputError(
            f"{table.origin}: column {column + 1} seems to hold times; set graph.weight = false to "
            f"ignore it, or graph.weight = {column + 1} if they are weights"
        )


def about_all_pairs(table: Sheet, edges: Edges, unused: Sequence[int]) -> None:
    """Refuse a list of every pair if an unused column may say which pairs are linked."""
    nodes = len(edges.labels)
    if nodes < 3 or len(table) < nodes * (nodes - 1) // 2:
        return
    low, high = np.sort([edges.senders, edges.receivers], axis=0)
    if len(np.unique((low * nodes + high)[low < high])) < nodes * (nodes - 1) // 2:
        return
    for column in unused:
        if (linked := flags(table.columns[column])) is not None and 0 < linked.mean() < 1:
            name = f'"{table.header[column]}"' if table.header else column + 1
            raise InputError(
                f"{table.origin}: every pair of nodes is listed, and column {table.name(column)} "
                f"may say which are linked; set graph.weight = {name} if so, or graph.weight = "
                "false for the complete graph"
            )


def _about_kinds(table: Sheet, targets: list[str]) -> None:
    """Refuse a mix of edges and other rows, such as TOSSIM's `gain` and `noise` lines."""
    kinds = table.columns[0]
    if is_word(kinds[0]) and len({*kinds}) == 2:
        odd = [row for row, name in enumerate(targets) if not name.isdecimal()]
        if odd and len({kinds[row] for row in odd}) == 1 and kinds.count(kinds[odd[0]]) == len(odd):
            raise InputError(
                f"{table.origin}, line {table.lines[odd[0]]}: the rows that begin with "
                f"{brief(kinds[odd[0]])} are no edges, as {brief(targets[odd[0]])} is no node; "
                "remove them"
            )


def _counts(cells: Sequence[str]) -> list[int]:
    """The cells as integers, or an empty list unless all are whole numbers."""
    return [*map(int, cells)] if all(c.isdecimal() and len(c) < 19 for c in cells) else []


def _are_times(cells: list[str]) -> bool:
    """Whether the cells are dates, or Unix times (s or ms) in the years 1989 to 2039."""
    wholes = _counts([cell.partition(".")[0] for cell in cells[:1000]])
    if not wholes:
        return all(":" in cell or cell[:4].isdecimal() for cell in cells[:3]) and all(
            map(is_date, cells[:20])
        )
    # Round numbers of that size are rates.
    is_round = all(whole % 1_000_000 == 0 for whole in wholes)
    scaled = any(all(6e8 < whole / unit < 2.2e9 for whole in wholes) for unit in (1, 1000))
    return scaled and not is_round


def _overlap(one: list[str], other: list[str]) -> float:
    return len({*one} & {*other}) / len({*one} | {*other})


_RESPELLED = re.compile(r"\d+[.,]0+|\d(?:[.,]\d+)?[eE][-+]\d\d")


def read_edge_list(table: Sheet, keys: FileKeys, declared: Declarations) -> Edges:
    source, target, notes = end_columns(table, keys)
    fields = value_columns(table, keys, (source, target))
    taken = {field.column for field in fields}
    about_ends(table, keys, source, target, taken)
    names, ends = numbered(table.names(source) + table.names(target))
    senders, receivers = ends.reshape(2, -1)
    notes += _check_names(names, table.origin)
    labels = typed(names)
    notes += declared.check(len(table), len(names))

    weights = None
    if (weight := weight_column(table, keys, {source, target}, taken)) is not None:
        weights = flags(table.columns[weight])
        weights = table.finite([weight], "a weight")[:, 0] if weights is None else weights
        if not table.header and keys.weight is None:
            about_weights(table, weight)
            notes.append(
                f"Read column {weight + 1} as the weight; graph.weight = false ignores it."
            )
    used = {source, target, weight, *taken}
    values = {}
    for field in fields:
        place = partial(table.place, column=field.column)
        values[field.quantity], more = field.read(table.columns[field.column], place, keys.decimal)
        notes += more
    edges = Edges(
        table.origin,
        labels,
        senders,
        receivers,
        weights,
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
    if unused := table.columns_but(used):
        if keys.weight is None and not {"delivery", "distance"} & values.keys():
            about_all_pairs(table, edges, unused)
        hint = "; graph.weight can name one" if weight is None and keys.weight is None else ""
        listed = ", ".join(sorted(map(table.name, unused))[:8])
        noun = "columns" if len(unused) > 1 else "column"
        notes.append(f"Ignored the {noun} {listed}{hint}.")
    return replace(edges, notes=(*table.notes, *notes))


def _directed_by_row(edges: Edges, words: list[str], table: Sheet, column: int) -> Edges:
    for row, word in enumerate(words):
        if word not in ("directed", "undirected", "mutual"):
            raise InputError(
                f"{table.place(row, column)}: expected Directed or Undirected, not {brief(word)}"
            )
    arrows = np.array(words) == "directed"
    return edges.both_ways(~arrows) if arrows.any() else edges


def _check_names(names: list[str], origin: str) -> list[str]:
    """Return notes on odd node names. Raise for a respelled number or a missing value.

    A name that is typed in two ways would split its node in two.
    """
    odd = [name for name in names if not (name.isascii() and name.isdigit())]
    if not odd:
        return []
    plain = set(names).difference(odd)
    for name in odd:
        number = float(name.replace(",", ".")) if _RESPELLED.fullmatch(name) else 0.5
        if number.is_integer() and str(int(number)) in plain:
            raise InputError(f"{origin}: the node {int(number)} is also written as {name!r}")
    if alike := look_alikes(names):
        return [f"{brief(alike[0])} and {brief(alike[1])} look alike, but are different nodes."]
    if len(odd) < len(plain) and (words := [name for name in odd if not is_number(name)]):
        for name in words:
            if not is_word(name) or name.startswith("#"):
                raise InputError(f"{origin}: among numbered nodes, {name!r} is a missing value")
        return [f"Most nodes are numbered, but not {some(words)}."]
    return []


# The edge lists that networkx writes by default: `a b {'weight': 2}`.

OPENING = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+[^\n{]+[ \t,;]\{(?:\}|'.*\})[ \t]*(?:\n|$)")

_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
# A tuple, as the nodes of a grid are, or a run of anything but separators.
_NAME = re.compile(r"\([^()]*\)|[^\s,;]+")


def read_edge_dicts(text: str, origin: str, keys: FileKeys) -> Edges:
    links, lines = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        ends, brace, rest = line.partition("{")
        separator = ends[-1:] if ends[-1:] in ("\t", ",", ";") else None
        names = ends[:-1].split(separator) if separator else _NAME.findall(ends)
        attributes = _attributes(brace + rest.rstrip())
        if len(names) != 2 or attributes is None:
            raise InputError(
                f"{origin}, line {number}: expected two names without spaces and a dict of "
                f"finite values, as networkx writes them, not {brief(line)}"
            )
        links.append((names[0].strip(), names[1].strip(), attributes))
        lines.append(number)
    names = natural_order(name for link in links for name in link[:2])
    graph = Attributed(origin, [(name, {}) for name in names], links, directed=False)
    return replace(graph.edges(typed(names), keys), lines=np.array(lines))


@lru_cache(maxsize=1024)
def _attributes(text: str) -> dict[str, Any] | None:
    try:
        found = ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", text)) if len(text) < 10_000 else None
    except (SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
