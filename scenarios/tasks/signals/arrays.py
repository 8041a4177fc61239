"""Signals from arrays: those of an NPZ file, or those passed from Python."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from aggsim.scenarios.files.archives import AnyArray, plain
from aggsim.scenarios.files.labels import brief, caseless, some
from aggsim.scenarios.files.log import clock_columns, read_times
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.times import is_date
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.signals.readings import (
    Readings,
    are_nodes,
    match_names,
    match_positions,
    node_names,
    real_array,
    texts,
)
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError


def pick(arrays: Mapping[str, AnyArray], origin: str, purpose: str, *names: str) -> AnyArray:
    for name in names:
        if name in arrays:
            return arrays[name]
    raise InputError(
        f"{origin}: there is no array {names[0]!r} {purpose} (it has {some(list(arrays), 8)})"
    )


def read_archive(
    arrays: Mapping[str, AnyArray], origin: str, graph: Graph, keys: SampleKeys
) -> Readings:
    usual = [*arrays] if len(arrays) == 1 else ["signals", "x", "X", "data"]
    values = pick(arrays, origin, "of [samples, nodes, features]", *usual)
    values = _cube(values, origin)
    names = texts(arrays["nodes"], f"{origin}, array 'nodes'") if "nodes" in arrays else None
    if names is not None and len(names) != values.shape[1]:
        raise InputError(
            f"{origin}: 'nodes' has {len(names):,} names, but signals of shape {values.shape} "
            "are taken as [samples, nodes, features]"
        )
    fix = "add an array 'nodes' with their labels"
    readings = _readings(origin, values, names, graph, keys, fix)
    if keys.split_column:
        splits = pick(arrays, origin, "for task.split", keys.split_column)
        readings = replace(
            readings, splits=[*texts(splits, f"{origin}, {keys.split!r}", len(values))]
        )
    clocks = keys.time_columns or (["time"] if "time" in arrays and keys.goes_by_time else [])
    columns = {str(name): pick(arrays, origin, "for task.time", str(name)) for name in clocks}
    return _timed(readings, columns, keys)


def is_frame(signals: Any) -> bool:
    """Whether the signals have columns by name, as a mapping or a data frame has."""
    return isinstance(signals, Mapping) or hasattr(signals, "columns")


def frame_as_table(frame: Any, keys: SampleKeys, more: Mapping[str, Any]) -> Sheet:
    """A long-form data frame as a table, with `more` columns and its useful index levels."""
    columns = {str(key): frame[key] for key in getattr(frame, "columns", frame)}
    if (index := index_of(frame)) is not None:
        levels = {name or "time": index.get_level_values(n) for n, name in enumerate(index.names)}
        wanted = {*map(str, keys.time_columns), str(keys.node)}
        columns = {
            str(name): level
            for name, level in levels.items()
            if is_date(str(level[0]))
            or (name in index.names and (index.nlevels > 1 or name in wanted))
        } | columns
    return Sheet.of(columns | dict(more), "signals", keys)


def adopt_arrays(signals: Any, graph: Graph, keys: SampleKeys) -> Readings:
    """The readings in an array, or in a mapping or data frame with a column for each node."""
    if not is_frame(signals):
        if keys.split_column or keys.time:
            raise InputError(
                f"task.{'time' if keys.time else 'split'} names a column, which an array does not "
                "have; pass the signals as a mapping from names to columns"
            )
        fix = "pass a mapping from each node's label to its column"
        return _readings("signals", _cube(signals, "signals"), None, graph, keys, fix)

    columns, channels = _by_node(signals, graph)
    named = dict(columns)
    for key, name in ("split", keys.split_column), *(("time", n) for n in keys.time_columns):
        if name and name not in named:
            raise InputError(f"task.{key}: the signals have no column {name!r}")
    clocks = _clocks(named, graph, keys) if keys.goes_by_time else []
    names = [name for name, _ in columns if name not in {keys.split_column, *clocks}]
    # Ignored columns keep their places, but may hold anything.
    wanted = {name: _numbers(named[name], name, graph) for name in names if name not in keys.ignore}
    if not wanted:
        raise InputError("signals: there are no columns")
    first, example = next(iter(wanted.items()))
    for name, column in wanted.items():
        if column.shape != example.shape or not column.ndim:
            raise InputError(
                "signals: each column should be [samples] or [samples, features], but "
                f"{brief(first)} has the shape {example.shape} and {brief(name)} {column.shape}"
            )
    values = _cube(np.stack([wanted.get(name, example) for name in names], axis=1), "signals")
    readings = replace(_readings("signals", values, names, graph, keys, ""), features=channels)
    if keys.split_column:
        splits = texts(named[keys.split_column], "task.split", len(values))
        readings = replace(readings, splits=[*splits])
    times, index = {name: named[name] for name in clocks}, index_of(signals)
    if keys.goes_by_time and not clocks and index is not None and is_date(str(index[0])):
        times = {"index": index}
    return _timed(readings, times, keys)


def _by_node(signals: Any, graph: Graph) -> tuple[list[tuple[str, Any]], tuple[str, ...]]:
    """The columns with their names; and the features' names, if the columns have two levels."""
    keys = [*getattr(signals, "columns", signals)]
    if getattr(getattr(signals, "columns", None), "nlevels", 1) != 2:
        return [(str(key), signals[key]) for key in keys], ()
    pairs = {key: (str(key[0]), str(key[1])) for key in keys if key[1] != ""}
    if not are_nodes({node for node, _ in pairs.values()}, graph) and are_nodes(
        {node for _, node in pairs.values()}, graph
    ):
        pairs = {key: pair[::-1] for key, pair in pairs.items()}
    nodes, channels = (dict.fromkeys(pair[level] for pair in pairs.values()) for level in (0, 1))
    key_of = {pair: key for key, pair in pairs.items()}
    for pair in product(nodes, channels):
        if pair not in key_of:
            raise InputError(f"signals: there is no column {pair}; each node needs every channel")
    columns = [(str(key[0]), signals[key]) for key in keys if key not in pairs]
    for node in nodes:
        own = [_numbers(signals[key_of[node, channel]], node, graph) for channel in channels]
        columns.append((node, np.column_stack(own)))
    return columns, tuple(channels)


def _clocks(named: Mapping[str, Any], graph: Graph, keys: SampleKeys) -> list[str]:
    if keys.time:
        return [*map(str, keys.time_columns)]
    known = node_names(graph) if graph.labeled else ()
    free = {
        name: column
        for name, column in named.items()
        if caseless(name) not in known and name not in (*keys.ignore, keys.split_column)
    }
    vectors = {name: np.asarray(plain(column, name)) for name, column in free.items()}
    firsts = {name: vector[:100] for name, vector in vectors.items() if vector.ndim == 1}
    if not firsts:
        return []
    return [[*firsts][k] for k in clock_columns(Sheet.of(firsts, "signals", keys), keys)]


def _numbers(column: Any, name: str, graph: Graph) -> Floats:
    try:
        return real_array(column, f"signals[{brief(name)}]")
    except InputError:
        if getattr(column, "ndim", 0) == 1 and are_nodes({*map(str, column)}, graph):
            raise InputError(
                f'signals: column {brief(name)} names a node in each row; set task.node = "{name}"'
            ) from None
        raise


def index_of(source: Any) -> Any:
    """The index of a data frame or series, or None for anything else."""
    index = getattr(source, "index", None)
    return index if hasattr(index, "equals") else None


def _cube(source: Any, origin: str) -> Floats:
    values = real_array(source, origin)
    if values.ndim not in (2, 3) or not values.size:
        raise InputError(
            f"{origin}: signals should be [samples, nodes] or [samples, nodes, features], "
            f"not of shape {values.shape}"
        )
    return values if values.ndim == 3 else values[:, :, None]


def _readings(
    origin: str,
    values: Floats,
    names: list[str] | None,
    graph: Graph,
    keys: SampleKeys,
    fix: str,
) -> Readings:
    if absent := [name for name in keys.ignore if name not in (names or ())]:
        raise InputError(f"task.ignore: {origin} has no column {some(absent)}")
    if names is None:
        columns, notes = match_positions(values.shape[1], graph, origin, fix)
    else:
        places = [place for place, name in enumerate(names) if name not in keys.ignore]
        order, notes = match_names([names[place] for place in places], graph, origin)
        columns = [places[place] for place in order]
    return Readings(
        origin,
        values[:, columns],
        names,
        values.shape[1],
        columns,
        lambda sample: f"{origin}, sample {sample}",
        lambda sample, node: f"{origin}, sample {sample}, node {brief(graph.labels[node])}",
        notes=tuple(notes),
    )


def _timed(readings: Readings, columns: Mapping[str, Any], keys: SampleKeys) -> Readings:
    if not columns:
        return readings
    table, count = Sheet.of(columns, readings.origin, keys), len(readings.values)
    if len(table) != count:
        raise InputError(f"{readings.origin}: there are {len(table):,} times for {count:,} samples")
    return replace(readings, times=read_times(table, range(len(columns)), keys))
