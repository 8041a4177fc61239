"""A user's samples in one form, whether they came from a table, an archive or Python."""

import difflib
import json
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from aggsim.scenarios.files.archives import AnyArray, plain
from aggsim.scenarios.files.grid import TimeGrid, gathered, on_repeats
from aggsim.scenarios.files.labels import brief, caseless, counted, folded, name_of, repeated, some
from aggsim.scenarios.files.log import Times
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.keys import (
    SampleKeys,
    blanked,
    by_feature,
    filled,
    means_of,
    on_filling,
    outages,
    without,
)
from aggsim.scenarios.tasks.task import Sensing
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label

FLOAT32_MAX = float(np.finfo(np.float32).max)
# The keys of training's table that a real node's table is read by too.
_FOR_NODES = {"missing", "missing_value", "decimal", "date_order", "timezone", "step", "repeats"}


@dataclass(frozen=True, eq=False)
class Readings:
    """A user's samples as one array, with where each stood in its source."""

    origin: str
    # [samples, nodes, features] in the order of the graph's labels; NaN where missing.
    values: Floats
    # The source's columns by name, if they have names, and how many there are; and each node's.
    names: list[str] | None
    width: int
    columns: list[int]
    # Where a sample is, and where its reading at a node is, to begin a message.
    sample_place: Callable[[int], str]
    reading_place: Callable[[int, int], str]
    # Each sample's split as written, if the source gives one. None is in no part.
    splits: list[str | None] | None = None
    # What puts the samples in order of time, if the source gives that.
    times: Times | None = None
    # The time between samples, once they are the ticks of a grid.
    step: float | None = None
    notes: tuple[str, ...] = ()
    # The features' names, if they have any.
    features: tuple[str, ...] = ()
    # Of a table in long form, by [samples, nodes]: its rows, or -1 for none.
    rows: Ints | None = None
    # The names of a table's columns that hold the time and the node, by their keys.
    roles: tuple[tuple[str, Any], ...] = ()

    @property
    def meaning(self) -> str:
        """The features' names as text, by which a saved model notices another order."""
        return json.dumps([*map(folded, self.features)]) if len(self.features) > 1 else ""

    @property
    def step_s(self) -> float | None:
        return self.step if self.times is not None and self.times.in_seconds else None

    def noting(self, notes: Sequence[str]) -> "Readings":
        return replace(self, notes=(*self.notes, *notes))

    def unfilled(self, parts: Sequence[Ints]) -> list[Callable[[Ints], Floats]]:
        """For each part, a function that gives some of its samples with their missing readings."""
        values = self.values

        def of_part(part: Ints) -> Callable[[Ints], Floats]:
            return lambda some: values[part[some]]

        return [*map(of_part, parts)]

    def in_time(self, parts: Sequence[Ints]) -> dict[str, Any]:
        """The `ticks` and `dates_s` of a task with these parts."""
        if self.times is None:
            return {"ticks": parts}
        moments, places = np.unique(self.times.values, return_inverse=True)
        return {
            "ticks": [places[part] for part in parts],
            "dates_s": moments if self.times.from_1970 else None,
        }

    def given_rows(
        self, arrange: Callable[[Floats], Floats], parts: Sequence[Ints]
    ) -> dict[str, Any]:
        """The `rows` and `rows_given` of a task. `arrange` is what `prepared` has returned."""
        count = len(self.values)
        try:
            rows = moved(np.arange(count), arrange)
        except InputError:  # two rows in one tick
            rows = np.full(max(part.max(initial=0) for part in parts) + 1, -1)
        return {"rows": [rows[part] for part in parts], "rows_given": count}

    def prepared(self, keys: SampleKeys) -> tuple["Readings", Callable[[Floats], Floats]]:
        """The readings with NaN for all that is missing and, in a series, a sample for each tick.

        It comes with a function that does the same to answers that have a row for each sample.
        """
        readings = replace(self, values=without(self.values, keys.missing_value, self.features))
        values = readings.values
        for sample, node, feature in np.argwhere(abs(values) > FLOAT32_MAX)[:1]:
            raise InputError(
                f"{self.reading_place(sample, node)}: the reading "
                f"{values[sample, node, feature]} is too large to compute with"
            )
        arrange: Callable[[Floats], Floats] = np.asarray
        if keys.is_series and self.times is not None and self.step is None:
            readings, arrange = readings._gathered(self.times, keys)
        readings._refuse_idle(keys)
        return readings.noting(readings._on_outages(keys)), arrange

    def _refuse_idle(self, keys: SampleKeys) -> None:
        is_grid = self.step is not None
        has_times = self.times is not None or self.rows is not None
        needs = {
            "step": is_grid,
            "repeats": is_grid or self.rows is not None,
            "timezone": has_times,
            "time_unit": has_times,
        }
        for key, is_met in needs.items():
            if not is_met and getattr(keys, key) != SampleKeys.model_fields[key].default:
                what = "rows that go by their times" if not has_times else "a stream"
                raise InputError(f"task.{key}: it has no effect without {what}; leave it out")

    def _gathered(
        self, times: Times, keys: SampleKeys
    ) -> tuple["Readings", Callable[[Floats], Floats]]:
        def clash(row: int, other: int) -> str:
            return (
                f"{self.sample_place(row)}: it differs from "
                f"{self.sample_place(other).removeprefix(self.origin + ', ')}, in the same tick; "
                + on_repeats(times, keys)
            )

        def arrange(answers: Floats) -> Floats:
            return gathered(answers, grid.ticks, len(grid.moments), keys.repeats, clash)[0]

        grid = TimeGrid.of(times, keys, self.values[0].size)
        values, rows = gathered(self.values, grid.ticks, len(grid.moments), keys.repeats, clash)
        sample_place = tick_places(self.sample_place, rows, times, keys)

        def reading_place(tick: int, node: int) -> str:
            return sample_place(tick) if rows[tick] < 0 else self.reading_place(rows[tick], node)

        on_grid = replace(
            self,
            values=values,
            sample_place=sample_place,
            reading_place=reading_place,
            splits=self.splits
            and splits_by_tick([self.splits[row] for row in rows.tolist()], rows),
            times=replace(times, values=grid.moments, place=sample_place),
            step=grid.step,
        )
        return on_grid.noting(grid.notes), arrange

    def _on_outages(self, keys: SampleKeys) -> list[str]:
        if keys.missing_value == []:
            return []
        found = [*outages(self.values)]
        for _, value, where in found[:1]:
            return keys.doubt(
                f"{self.reading_place(*where[0])}: the readings jump to {value:.8g} and back "
                f"({len(where):,} in all), as if that stood for an outage; set "
                f"task.missing_value = {self._markers_for(found, keys)} if so, or task.ask = false "
                "if they are real"
            )
        return []

    def _markers_for(self, outages: list[tuple[int, float, Ints]], keys: SampleKeys) -> str:
        """A `missing_value` in TOML for these outages: by feature, if one is real in another."""
        names = self.features or [str(n + 1) for n in range(self.values.shape[2])]
        own = by_feature(keys.missing_value, self.features, len(names))
        for feature, value in dict.fromkeys(outage[:2] for outage in outages):
            marker = float(f"{value:.8g}")
            own[feature].append(int(marker) if marker % 1 == 0 else marker)
        common = [*dict.fromkeys(marker for markers in own for marker in markers)]
        each = (np.isnan(blanked(self.values[..., n], m)) for n, m in enumerate(own))
        if sum(map(np.sum, each)) == np.isnan(blanked(self.values, common)).sum():
            return json.dumps(common)
        pairs = zip(names, own, strict=True)
        return "{" + ", ".join(f"{json.dumps(n)} = {json.dumps(m)}" for n, m in pairs if m) + "}"

    def away(self, graph: Graph, period_s: float | None) -> Mask:
        """[samples, nodes]: where a node that moves is not on the network, and needs no reading."""
        if graph.motion is None or period_s is None:
            return np.zeros(self.values.shape[:2], bool)
        ticks = np.arange(len(self.values))
        dates_s = self.times.values if self.times and self.times.from_1970 else None
        return graph.motion.away(graph.motion.times_of(ticks, period_s, dates_s))

    def filled(
        self, keys: SampleKeys, needed: Mask, train: Ints, choices: str
    ) -> tuple[Floats, list[str]]:
        """The values with none missing, and a note. Only those `needed` [samples, nodes] count."""
        absent = np.isnan(self.values) & needed[:, :, None]
        if keys.missing == "refuse":
            for sample, node, _ in np.argwhere(absent)[:1].tolist():
                raise InputError(
                    f"{self.reading_place(sample, node)}: the reading is missing "
                    f"({absent.sum():,} in all); set task.missing to {choices}"
                )
        if keys.missing in ("hold", "mean"):
            for node, _ in np.argwhere(absent[train].all(axis=0))[:1].tolist():
                raise InputError(
                    f"{self.reading_place(int(train.min()), node)}: this node has no reading in "
                    "any training sample, so task.missing has nothing to fill with"
                )
        values = filled(self.values, keys.missing, means_of(self.values[train]))
        if not absent.any():
            return values, []
        return values, [on_filling(int(absent.sum()), keys.missing)]

    def sensing(
        self, keys: SampleKeys, train: Ints, outputs: list[str]
    ) -> Callable[[int], Sensing]:
        """A function that gives each node's `Sensing`, with statistics of the `train` samples."""

        @cache
        def statistics() -> tuple[Floats, list[float], list[float]]:
            means = means_of(values := self.values[train])
            values = filled(values, "mean", means)
            return means, values.min(axis=(0, 1)).tolist(), values.max(axis=(0, 1)).tolist()

        def of(node: int) -> Sensing:
            means, low, high = statistics()
            return Sensing(
                features=[*self.features],
                outputs=outputs,
                name=self.names[self.columns[node]] if self.names else None,
                keys=keys.model_dump(include=_FOR_NODES, exclude_defaults=True) | dict(self.roles),
                step=self.step,
                in_seconds=self.step_s is not None,
                means=means[node].tolist(),
                low=low,
                high=high,
            )

        return of


def moved(indices: Ints, arrange: Callable[[Floats], Floats]) -> Ints:
    """Indices, moved as `arrange` moves numbers. A gap, or a mean of different ones, gives -1."""
    given = indices.astype(float)
    means = arrange(given)
    return np.where(arrange(given * given) == means**2, means, -1).astype(np.int64)


def tick_places(
    row_place: Callable[[int], str], rows: Ints, times: Times, keys: SampleKeys
) -> Callable[[int], str]:
    """Where each tick is in the source, given a row of its own or -1."""

    def place(tick: int) -> str:
        if rows[tick] >= 0:
            return row_place(rows[tick])
        zone = ""
        if times.dated and not keys.timezone:
            zone = "; if the clocks changed, set task.timezone"
        return f"{row_place(rows[:tick][rows[:tick] >= 0][-1])} (a gap in time follows it{zone})"

    return place


def splits_by_tick(words: Sequence[str | None], rows: Ints) -> list[str | None]:
    """Each tick's part. One with no row is in the part on both sides of it, or else in none."""
    filled = np.flatnonzero(rows >= 0)
    after = filled[np.searchsorted(filled, np.arange(len(rows)))]
    before = filled[np.searchsorted(filled, np.arange(len(rows)), side="right") - 1]
    sides = zip(before.tolist(), after.tolist(), strict=True)
    return [words[left] if words[left] == words[right] else None for left, right in sides]


def real_array(source: Any, place: str) -> Floats:
    """Numbers as float64, with NaN for masked ones."""
    source = plain(source, place)
    try:
        array = np.ma.asarray(source)
        if array.dtype.kind in "biufO":
            return np.asarray(np.ma.filled(array.astype(float), np.nan))
    except (TypeError, ValueError):
        raise InputError(f"{place}: this is not a rectangular array of numbers") from None
    raise InputError(f"{place}: the values should be real numbers, not {array.dtype.name}")


def texts(source: Any, place: str, count: int | None = None) -> list[str]:
    """A vector of names as text. `count` is the number of samples that it must match."""
    source = plain(source, place)
    array: AnyArray = np.asarray(source, dtype=object if isinstance(source, Sequence) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        found = f"the shape {array.shape}" if array.ndim else brief(source)
        raise InputError(f"{place}: expected a vector with one entry each, not {found}")
    if count is not None and len(array) != count:
        raise InputError(f"{place}: there are {len(array):,} entries for {count:,} samples")
    return [name_of(entry) for entry in array.tolist()]


# Which column of a user's signals belongs to which node.

_IGNORE = "list columns that are not nodes in task.ignore"


def match_names(
    names: Sequence[str], graph: Graph, origin: str, in_order: bool = True
) -> tuple[list[int], list[str]]:
    """For each node, the position of its name; and notes.

    Names that are not `in_order` were gathered from rows, and cannot be matched by position.
    """
    if (again := repeated(names)) is not None:
        raise InputError(
            f"{origin}: there are two columns for {brief(names[again])}; for several features, "
            "write a row for each time and node, and set task.node"
        )
    known = _known(graph)
    if graph.labeled:
        return _by_label(names, graph, origin, _IGNORE if in_order else "remove its rows")
    if set(names) in ({str(label) for label in known}, {str(label) for label in graph.labels}):
        return _by_label(names, graph, origin, _IGNORE)
    # Columns that are numbered keep their meaning when shuffled, whether they count from 0 or 1.
    for start in (0, 1):
        numbers = [str(start + node) for node in range(len(known))]
        if set(names) == set(numbers):
            position = {name: place for place, name in enumerate(names)}
            note = f"The graph has no labels, so column {start} was matched to its first node."
            return _kept([position[number] for number in numbers], graph), [note]
    if not in_order:
        raise InputError(
            f"{origin}: the graph has no labels, so its {len(known):,} nodes should be numbered "
            f"from 0 or from 1, not {some(names)}; or give the graph's file labels"
        )
    return match_positions(len(names), graph, origin, "")


def match_positions(count: int, graph: Graph, origin: str, fix: str) -> tuple[list[int], list[str]]:
    """For each node, its position among `count` unnamed columns; and notes.

    `fix` tells the user how to name them.
    """
    known = _known(graph)
    if graph.labeled and not graph.ordered and known != tuple(range(len(known))):
        raise InputError(
            f"{origin}: the graph's file names its nodes ({some(known)}), so the signals must "
            f"name them too; {fix}"
        )
    if count != len(known):
        hint = ", counting those that are dropped" if graph.nodes < len(known) else ""
        hint += "" if fix else "; list any other columns in task.ignore"
        raise InputError(
            f"{origin}: there are signals for {counted(count, 'node')}, "
            f"but the graph has {len(known):,}{hint}"
        )
    if graph.labeled:
        note = f"Signals were matched to nodes by position, in the order {some(known, 5)}"
    else:
        note = "The graph has no labels, so signals were matched to nodes by position"
    return _kept(list(range(count)), graph), [note if note.endswith(".") else f"{note}."]


def node_names(graph: Graph) -> set[str]:
    """The graph's labels as text, without their letter case."""
    return {caseless(str(label)) for label in _known(graph)}


def is_node(name: str, graph: Graph) -> bool:
    return caseless(name) in node_names(graph)


def are_nodes(names: Collection[str], graph: Graph) -> bool:
    """Whether most of the names are nodes, and they make up most of the graph."""
    known = node_names(graph)
    return 2 * len(known.intersection(map(caseless, names))) > max(len(known), len(names))


def _known(graph: Graph) -> tuple[Label, ...]:
    return graph.original_labels or graph.labels


def _kept(columns: list[int], graph: Graph) -> list[int]:
    column = dict(zip(_known(graph), columns, strict=True))
    return [column[label] for label in graph.labels]


def _by_label(
    names: Sequence[str], graph: Graph, origin: str, fix: str
) -> tuple[list[int], list[str]]:
    exact = {str(label): label for label in _known(graph)}
    spellings = Counter(map(caseless, exact))
    loose = {caseless(name): exact[name] for name in exact if spellings[caseless(name)] == 1}
    column: dict[Label, int] = {}
    unknown = []
    for place, name in enumerate(names):
        label = exact.get(name, loose.get(caseless(name)))
        if label is None:
            unknown.append(name)
        elif column.setdefault(label, place) != place:
            raise InputError(
                f"{origin}: the columns {brief(names[column[label]])} and {brief(name)} "
                f"both name the node {brief(label)}"
            )
    lacking = [label for label in graph.labels if label not in column]
    if unknown:
        close = difflib.get_close_matches(unknown[0], list(map(str, lacking[:5000])), n=1)
        hint = f"did you mean {brief(close[0])}?" if close else f"it has {some(graph.labels)}"
        raise InputError(f"{origin}: the graph has no node {some(unknown)} ({hint}); {fix}")
    if lacking:
        raise InputError(
            f"{origin}: there is no signal for {counted(len(lacking), 'node')} of the graph "
            f"({some(lacking)})"
        )
    notes = []
    if respelled := [name for name in names if name not in exact]:
        notes.append(f"Matched {some(respelled)} to nodes despite letter case or accent encoding.")
    if unused := len(column) - graph.nodes:
        notes.append(f"Left out the signals of {counted(unused, 'dropped node')}.")
    return [column[label] for label in graph.labels], notes
