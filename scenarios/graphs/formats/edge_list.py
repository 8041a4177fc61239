"""Edge lists, as SNAP, KONECT, networkx and spreadsheets write them."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from aggsim.scenarios.files.labels import brief, look_alikes, numbered, some, typed
from aggsim.scenarios.files.numbers import flags, is_number, is_word
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats import doubts
from aggsim.scenarios.graphs.formats.declarations import Declarations
from aggsim.scenarios.graphs.formats.edge_columns import end_columns, value_columns, weight_column
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.simulator.base.errors import InputError

_RESPELLED = re.compile(r"\d+[.,]0+|\d(?:[.,]\d+)?[eE][-+]\d\d")


def read_edge_list(table: Sheet, keys: FileKeys, declared: Declarations) -> Edges:
    source, target, notes = end_columns(table, keys)
    fields = value_columns(table, keys, (source, target))
    taken = {field.column for field in fields}
    doubts.about_ends(table, keys, source, target, taken)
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
            doubts.about_weights(table, weight)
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
    if unused := [column for column in range(len(table.columns)) if column not in used]:
        if keys.weight is None and not {"delivery", "distance"} & values.keys():
            doubts.about_all_pairs(table, edges, unused)
        hint = "; graph.weight can name one" if weight is None and keys.weight is None else ""
        listed = ", ".join(sorted(map(table.name, unused))[:8])
        notes.append(f"Ignored the column{'s' * (len(unused) > 1)} {listed}{hint}.")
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
    """A name that is typed in two ways splits a node in two."""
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
