"""The right answers for a user's samples: classes or numbers, at the sink or at every node."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aggsim.scenarios.files.archives import AnyArray, plain
from aggsim.scenarios.files.labels import (
    caseless,
    look_alikes,
    name_of,
    natural_order,
    numbered,
    some,
    typed,
)
from aggsim.scenarios.files.log import read_times
from aggsim.scenarios.files.numbers import is_number
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.arrays import pick
from aggsim.scenarios.tasks.signals.keys import SignalKeys
from aggsim.scenarios.tasks.signals.readings import (
    Readings,
    is_node,
    match_names,
    moved,
    real_array,
    texts,
)
from aggsim.scenarios.tasks.signals.table import by_sample, clocks_of
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError


class Written(NamedTuple):
    """Class labels as written: the distinct `names`, and each entry's index into them.

    `places` is [samples] or [samples, nodes].
    """

    names: list[str]
    places: Ints

    @classmethod
    def of(cls, cells: list[str], *shape: int) -> "Written":
        names, places = numbered(cells)
        return cls(names, places.reshape(-1, *shape))

    def arranged(self, arrange: Callable[[Floats], Floats]) -> "Written":
        """A copy with the samples moved as `arrange` moves numbers. Gaps get an empty name."""
        places = moved(self.places, arrange)
        if (places >= 0).all():
            return Written(self.names, places)
        names = self.names if "" in self.names else [*self.names, ""]
        return Written(names, np.where(places < 0, names.index(""), places))


# Numbers are [samples, outputs] or [samples, nodes, outputs].
Answers: TypeAlias = Written | Floats


def in_columns(table: Sheet, readings: Readings, keys: SignalKeys) -> Answers:
    key, names = keys.answer_columns
    columns, rows = [table.chosen(name, key) for name in names], readings.rows
    if keys.per_node and rows is not None:
        # A row that is not there is -1, so it finds what is put at the end.
        if keys.target is None:
            cells = [*table.columns[columns[0]], ""]
            return Written.of([cells[row] for row in rows.ravel().tolist()], rows.shape[1])
        numbers = table.numbers(columns, keys.markers)
        return np.vstack([numbers, np.full(len(columns), np.nan)])[rows]
    if rows is not None:
        table = by_sample(
            table, rows, columns, "if each node has its own, set task.per_node = true"
        )
    if keys.target is None:
        return Written.of(table.columns[columns[0]])
    return table.numbers(columns, keys.markers)


def in_table(
    table: Sheet, beside: Sheet, readings: Readings, graph: Graph, keys: SignalKeys
) -> Answers:
    """The answers from a second table, whose rows go with those of the signals' table `beside`."""
    if len(table) != len(beside):
        raise InputError(
            f"{table.origin}: there are {len(table):,} rows for the {len(beside):,} samples of "
            f"{beside.origin}"
        )
    free = keys.model_copy(update={"time": None})
    clocks = clocks_of(table, graph, free), clocks_of(beside, graph, free)
    if all(clocks):
        own, theirs = (
            read_times(*pair, keys) for pair in zip((table, beside), clocks, strict=True)
        )
        for row in np.flatnonzero(own.values != theirs.values)[:1].tolist():
            raise InputError(
                f"{own.place(row)}: the time is not that of {readings.sample_place(row)}"
            )
    if table.header is None:
        columns = _by_position(len(table.columns), readings, table.origin, "")
    else:
        columns = _by_name(table.header, readings, graph, table.origin)
    if keys.labels_path is None:
        return table.numbers(columns)[:, :, None]
    cells = [cell for row in zip(*(table.columns[k] for k in columns), strict=True) for cell in row]
    return Written.of(cells, len(columns))


def in_archive(
    arrays: Mapping[str, AnyArray], readings: Readings, graph: Graph, keys: SignalKeys
) -> Answers:
    origin = readings.origin
    usual = ("labels", "y") if keys.label == "label" else ()
    if isinstance(keys.target, list):
        raise InputError("task.target: an NPZ file holds the targets in one array, so name one")
    has_classes = any(name in arrays for name in (keys.label, *usual))
    if keys.target or (usual and "targets" in arrays and not has_classes):
        source = pick(arrays, origin, "for task.target", keys.target or "targets")
        return in_array(source, readings, graph, f"{origin}, the targets", numbers=True)
    source = pick(arrays, origin, "of classes, which task.label names", keys.label, *usual)
    return in_array(source, readings, graph, f"{origin}, the classes", numbers=False)


def in_array(source: Any, readings: Readings, graph: Graph, origin: str, numbers: bool) -> Answers:
    """The answers from an array in the signals' column order, or a mapping or frame by name."""
    samples, nodes, _ = readings.values.shape
    names = None
    source = plain(source, origin)
    keys = [*getattr(source, "columns", source if isinstance(source, Mapping) else ())]
    # One column is the sink's, unless it is named after a node.
    if len(keys) > 1 or (keys and nodes > 1 and is_node(str(keys[0]), graph)):
        names = [str(key) for key in keys]
        source = [source[keys[column]] for column in _by_name(names, readings, graph, origin)]
    array = real_array(source, origin) if numbers else _objects(source)
    if names is not None:
        array = array.swapaxes(0, 1) if array.ndim > 1 else array
    at_sink = array.ndim < 2 or array.shape[1] == 1
    if at_sink and not numbers:
        return Written.of(texts(source, origin, samples))
    everywhere = f"[{samples}, {nodes}]" + (f" or [{samples}, {nodes}, outputs]" if numbers else "")
    wrong = (
        f"the shape is {list(array.shape)}, but should be [{samples}] for the sink, or "
        f"{everywhere} for every node"
    )
    if array.shape[:1] != (samples,) or array.ndim > 2 + numbers or not array.size:
        raise InputError(f"{origin}: {wrong}")
    if at_sink:
        return array.reshape(samples, -1)
    if names is None:
        array = array[:, _by_position(array.shape[1], readings, origin, wrong)]
    if numbers:
        return array.reshape(samples, nodes, -1)
    return Written.of([name_of(entry) for entry in array.ravel().tolist()], nodes)


def _objects(source: Any) -> AnyArray:
    """The source as an array, with None for masked entries."""
    if np.ma.isMaskedArray(source):
        return np.array(source.tolist(), dtype=object)
    return np.asarray(source, dtype=object if isinstance(source, list | tuple) else None)


def _by_position(count: int, readings: Readings, origin: str, complaint: str) -> list[int]:
    """Each node's column of answers, laid out as the signals, with or without ignored columns."""
    if count == readings.width:
        return readings.columns
    if count == len(readings.columns):
        return np.argsort(np.argsort(readings.columns)).tolist()
    plain = f"there are {count:,} columns for {len(readings.columns):,} nodes"
    raise InputError(f"{origin}: {complaint or plain}")


def _by_name(names: list[str], readings: Readings, graph: Graph, origin: str) -> list[int]:
    """Each node's column of answers, by its name in the signals, or else in the graph."""
    if readings.names is None:
        return match_names(names, graph, origin)[0]
    wanted = [readings.names[k] for k in readings.columns]
    places = {n: k for k, n in enumerate(names)}
    folded = {caseless(name): place for name, place in places.items()}
    if len(folded) == len(places) and len({*map(caseless, wanted)}) == len(wanted):  # no doubt
        places = {name: folded[caseless(name)] for name in wanted if caseless(name) in folded}
    if lacking := [name for name in wanted if name not in places]:
        raise InputError(
            f"{origin}: there is no column {some(lacking)}; it needs one for each node, named as "
            "in the signals, and empty where nothing is known"
        )
    counts = Counter(names)
    if twice := [name for name in wanted if counts[name] > 1]:
        raise InputError(f"{origin}: there are two columns for {some(twice)}")
    return [places[name] for name in wanted]


# From classes as they were written to their positions.

MAX_CLASSES = 1000
# With more distinct fractional values than this, a label column holds measurements.
MAX_FRACTIONAL_CLASSES = 20

# "None" and "-" are left out: they are good names for the class in which nothing happened.
_NO_CLASS = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null"})
_WHOLE = re.compile(r"(-?\d+)[.,]0+")


def classless(written: Written, marker: float | str | None) -> Mask:
    """Where the class is missing. `marker` is one more way to write that."""
    markers = _NO_CLASS if marker is None else _NO_CLASS | {name_of(marker).lower()}
    return np.array([_plain(name).lower() in markers for name in written.names])[written.places]


def classes_of(
    written: Written, used: Mask, readings: Readings
) -> tuple[tuple[int | str, ...], Ints]:
    """The classes of the `used` entries, and each entry's position among them, or else -1."""
    plain = [_plain(name) for name in written.names]
    names = natural_order(plain[place] for place in np.unique(written.places[used]).tolist())
    if len(names) < 2:
        found = f"every sample has the class {some(names)}" if names else "no sample has a class"
        raise InputError(f"{readings.origin}: {found}")
    position = {name: label for label, name in enumerate(names)}
    labels = np.array([position.get(name, -1) for name in plain])[written.places]
    # Single letters are often classes in both cases.
    if alike := look_alikes([name for name in names if len(name) > 1]):
        rarer = min((np.argwhere(labels == position[name]) for name in alike), key=len)
        raise InputError(
            f"{readings.sample_place(rarer.item(0))}: the classes "
            f"{alike[0]!a} and {alike[1]!a} look alike; spell them the same, or more differently"
        )
    fractional = sum(is_number(name) and not name.lstrip("-").isdigit() for name in names)
    if len(names) > MAX_CLASSES or fractional > MAX_FRACTIONAL_CLASSES:
        raise InputError(
            f"{readings.origin}: the labels have {len(names):,} distinct values ({some(names)}), "
            "which look like measurements; group them into classes first, or give them as targets"
        )
    return typed(names), np.where(used, labels, -1)


def _plain(name: str) -> str:
    """A column of whole numbers turns into 0.0 and 1.0 on its way through a data frame."""
    return whole[1] if (whole := _WHOLE.fullmatch(name)) else name
