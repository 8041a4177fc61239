"""Readings of an edge list that are very likely wrong. Each is a question that names its keys."""

from collections.abc import Collection, Sequence

import numpy as np

from aggsim.scenarios.files.labels import brief
from aggsim.scenarios.files.numbers import flags, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.times import is_date
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.simulator.base.errors import InputError


def about_sections(rows: Rows, first: int) -> None:
    """A line `N M` above N rows of nodes and M rows of edges, as in ns-3's Inet files."""
    for row in range(first + 1):
        counts = _counts(" ".join(rows[row]).split())
        if len(counts) == 2 < rows.width and all(counts) and sum(counts) == len(rows) - row - 1:
            raise InputError(
                f"{rows.origin}, line {rows.lines[row]}: this counts {counts[0]:,} rows of nodes "
                f"and then {counts[1]:,} of edges; to read the edges, set graph.skip_lines = "
                f'{rows.lines[row + counts[0]]} and graph.format = "edges"'
            )


def about_counts(bare: Sheet, keys: FileKeys) -> None:
    """A first line with the numbers of nodes and edges."""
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
    """Times or keywords taken for nodes, and rows of another kind taken for edges."""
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
    """A list of every pair, with a column that says which of them are linked."""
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
    """TOSSIM lists `gain i j dB` and then `noise i dB variance`."""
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
    """Empty unless all are whole numbers."""
    return [*map(int, cells)] if all(c.isdecimal() and len(c) < 19 for c in cells) else []


def _are_times(cells: list[str]) -> bool:
    """Dates, or the seconds or milliseconds from 1970 to the years 1989 to 2039."""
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
