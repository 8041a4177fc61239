"""Signals from arrays: those of an NPZ file, or those passed from Python."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from aggsim.scenarios.files.archives import AnyArray
from aggsim.scenarios.files.labels import brief, some
from aggsim.scenarios.files.times import is_date, moments_s
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.signals.matching import is_time, match_names, match_positions
from aggsim.scenarios.tasks.signals.readings import Readings, real_array, texts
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
    values = pick(arrays, origin, "of [samples, nodes, features]", "signals", "x", "X")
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
        return replace(readings, splits=texts(splits, f"{origin}, {keys.split!r}", len(values)))
    clock = keys.time or ("time" if "time" in arrays and keys.goes_by_time else None)
    if clock:
        times = pick(arrays, origin, "for task.time", str(clock))
        return _timed(readings, times, f"{origin}, array {clock!r}", keys)
    return readings


def adopt_arrays(signals: Any, graph: Graph, keys: SampleKeys) -> Readings:
    """`signals` is an array, or a mapping or data frame with a column for each node."""
    if not isinstance(signals, Mapping) and not hasattr(signals, "columns"):
        if keys.split_column or keys.time:
            raise InputError(
                f"task.{'time' if keys.time else 'split'} names a column, which an array does not "
                "have; pass the signals as a mapping from names to columns"
            )
        fix = "pass a mapping from each node's label to its column"
        return _readings("signals", _cube(signals, "signals"), None, graph, keys, fix)

    columns = [(str(key), signals[key]) for key in getattr(signals, "columns", signals)]
    named = dict(columns)
    for key, name in ("split", keys.split_column), ("time", keys.time):
        if name and name not in named:
            raise InputError(f"task.{key}: the signals have no column {name!r}")
    clocks = (name for name in named if is_time(name, graph) and name not in keys.ignore)
    clock = keys.time or (next(clocks, None) if keys.goes_by_time else None)
    others = {keys.split_column, clock}
    names = [name for name, _ in columns if name not in others]
    # Ignored columns keep their places, but may hold anything.
    wanted = {
        name: real_array(named[name], f"signals[{brief(name)}]")
        for name in names
        if name not in keys.ignore
    }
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
    readings = _readings("signals", values, names, graph, keys, "")
    if keys.split_column:
        return replace(readings, splits=texts(named[keys.split_column], "task.split", len(values)))
    if clock:
        return _timed(readings, named[str(clock)], "task.time", keys)
    if keys.goes_by_time and (index := index_of(signals)) is not None and is_date(str(index[0])):
        return _timed(readings, index, "the signals' index", keys)
    return readings


def index_of(source: Any) -> Any:
    """That of a data frame or series; None for anything else."""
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


def _timed(readings: Readings, source: Any, place: str, keys: SampleKeys) -> Readings:
    # `values` turns pandas' dates with a time zone into NumPy's.
    array, count = np.asarray(getattr(source, "values", source)), len(readings.values)
    if dated := array.dtype.kind == "M":
        array = (array - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif dated := array.ndim == 1 and len(array) > 0 and is_date(str(array[0])):
        array = moments_s([*map(str, array)], lambda k: f"{place}, entry {k}", keys.date_order)
    times = real_array(array, place)
    if times.shape != (count,) or not np.isfinite(times).all():
        raise InputError(f"{place}: expected a number or datetime64 for each of {count:,} samples")
    return replace(readings, times=times, dated=dated)
