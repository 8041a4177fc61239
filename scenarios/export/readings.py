"""Where a real node's readings come from: a file, standard input, or a function.

Whichever it is, features are matched, gaps found and missing readings filled as in training.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from aggsim.protocols import plugins
from aggsim.scenarios.export.node_folder import Exported
from aggsim.scenarios.files.grid import GridKeys, TimeGrid, gathered, nearest, on_repeats, steps_in
from aggsim.scenarios.files.labels import brief, caseless, counted, folded, numbered, some
from aggsim.scenarios.files.log import Times, clock_columns, find_table, has_index, read_times
from aggsim.scenarios.files.numbers import has_fractions, is_number, is_word
from aggsim.scenarios.files.rows import Rows, is_comment
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.files.times import is_clock, is_date, moments_s, second_time
from aggsim.scenarios.graphs.formats.positions import IDS
from aggsim.scenarios.tasks.signals.keys import (
    FILLERS,
    IF_A_WORD,
    Markers,
    Rule,
    filled,
    listed,
    on_filling,
    without,
)
from aggsim.scenarios.tasks.signals.readings import FLOAT32_MAX
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import USER_ERRORS, InputError
from aggsim.simulator.base.settings import validate

# A table of a real node's readings: which columns are its features, and which rows are its own.


def _as_text(given: object) -> object:
    """TOML has a type of its own for dates."""
    return given if isinstance(given, int | float | None) else str(given)


class ReadingKeys(GridKeys):
    """The `[readings]` table of the peers file. What it leaves out is as it was in training."""

    section: ClassVar[str] = "readings"

    # The features' columns in the order of training, where their names do not tell.
    columns: list[str | int] | None = None
    # In a table with rows of several nodes, the column that names the node.
    node: str | int | None = None
    missing: Rule = "refuse"
    missing_value: Markers = None
    # Columns that are neither features nor the time. A table need not have them.
    ignore: list[str] = Field(default_factory=list)
    # The time, as the rows give it, of the reading for inference 0. By default the earliest.
    first: Annotated[str | float | None, BeforeValidator(_as_text)] = None


class Logged(NamedTuple):
    """The rows of a node's table, as readings."""

    table: Sheet
    # [rows, features], with NaN where a reading is missing.
    values: Floats
    # Only a stream goes by times.
    times: Times | None
    # Each row's node by a number, and the rows that are this node's.
    nodes: Ints
    own: Ints


class NodeTable:
    """Finds a node's features, and its own rows, in a table of readings."""

    def __init__(self, part: Exported, given: ReadingKeys) -> None:
        self._given, self._trained, self._names = given, part.sensing.keys, part.sensing.features
        self.keys = validate(
            ReadingKeys, part.sensing.keys | given.model_dump(exclude_unset=True), "readings"
        )
        self.markers = listed(self.keys.missing_value)
        self._count = part.model.sizes.readings
        self._is_stream = part.plan.ticks is not None
        # A bare matrix's nodes count from 0, and the table of training may have counted from 1.
        self._own = caseless(part.sensing.name or str(part.label))
        self._others: set[str] = set()
        if self._own == caseless(str(part.label)):
            self._others = {caseless(str(neighbor.label)) for neighbor in part.neighbors}

    def find(self, rows: Rows) -> Sheet:
        # A row of readings that happen to be labels has no more cells than the model has features.
        may_name = rows.width > self._count or rows.width == 1

        def is_known(cell: str) -> bool:
            is_own = caseless(cell) == self._own
            return may_name and (is_own or (rows.width > 1 and caseless(cell) in self._others))

        named = [*(self.keys.columns or ()), self._given.node]
        first = rows[rows.after_title()]
        by_ids = may_name and self._own in map(caseless, first) and "columns" not in self._trained
        return find_table(rows, self.keys, named, is_known, self.markers, by_ids)

    def without_markers(self, values: Floats) -> Floats:
        return without(values, self.keys.missing_value, self._names)

    def read(self, table: Sheet) -> Logged:
        keys = self._keys_for(table)
        header = table.header or []
        node = self._node_column(table, keys)
        wanted = {folded(self._own), *map(folded, self._names)}
        features = [k for k, name in enumerate(header) if folded(name) in wanted]
        ignored = [k for k, name in enumerate(header) if name in keys.ignore]
        clocks = clock_columns(table, keys, {node, *features, *ignored})
        others = {node, *clocks, *ignored, 0 if has_index(table) else None}
        columns = self._columns(table, keys, others)
        if not clocks and node is None:
            table = table.with_empty_rows()
        nodes, own = np.zeros(len(table), np.int64), np.arange(len(table))
        if node is not None:
            nodes = numbered(table.columns[node])[1]
            own = np.flatnonzero([caseless(cell) == self._own for cell in table.columns[node]])
        values = table.numbers(columns, self.markers, IF_A_WORD.format("readings"))
        times = read_times(table, clocks, keys, nodes) if clocks and self._is_stream else None
        return Logged(table, self.without_markers(values), times, nodes, own)

    def _keys_for(self, table: Sheet) -> ReadingKeys:
        """The keys for this table, without training's keys for columns that it lacks."""
        keys, names = self.keys, {*map(folded, table.header or ())}

        def is_there(column: object) -> bool:
            if isinstance(column, int):  # then only a table in long form is like that of training
                return not table.header and len(table.columns) >= max(column, self._count + 2)
            return folded(str(column)) in names

        gone = [] if is_there(keys.node) else ["node", "columns"]
        if not all(map(is_there, keys.time_columns)):
            gone += ["time", "time_unit"]
        return keys.model_copy(update={key: getattr(self._given, key) for key in gone})

    def _node_column(self, table: Sheet, keys: ReadingKeys) -> int | None:
        if keys.node is not None:
            return table.chosen(keys.node, "readings.node")
        labels = {self._own, *self._others}
        for column, name in enumerate(table.header or ()):
            if folded(name) in IDS and not labels.isdisjoint(map(caseless, table.columns[column])):
                return column
        return None

    def _columns(
        self, table: Sheet, keys: ReadingKeys, others: Collection[int | None]
    ) -> list[int]:
        """The columns that hold the features, in the order of training."""
        columns = table.columns_but(others)
        if keys.columns:
            columns = [table.chosen(choice, "readings.columns") for choice in keys.columns]
        elif table.header:
            columns = self._by_name(table, table.header, columns)
        if len(columns) != self._count:
            raise InputError(
                f"{table.origin}: the model takes {counted(self._count, 'number')} a reading, and "
                f"a row here has {len(columns)} ({', '.join(map(table.name, columns[:8]))}); "
                "choose them by readings.columns in the peers file, or see readings.delimiter"
            )
        return columns

    def _by_name(self, table: Sheet, header: list[str], spare: list[int]) -> list[int]:
        own = [k for k in spare if caseless(header[k]) == self._own]
        if own and self._count == 1:
            return own
        if self._names:
            found = {name: table.find([name]) for name in self._names}
            if lacking := [name for name, column in found.items() if column is None]:
                raise InputError(
                    f"{table.origin}: there is no column {some(lacking)}, which the model was "
                    f"trained on (it has {some(header, 8)}); list the columns that stand for "
                    f"{some(self._names, 8)} in readings.columns of the peers file"
                )
            return [column for column in found.values() if column is not None]
        if len(spare) > self._count:
            spare = [k for k in spare if any(map(is_number, table.columns[k]))] or spare
        if len(spare) == 1 and caseless(header[spare[0]]) in self._others - {"0"}:
            raise InputError(
                f"{table.origin}: the column {table.name(spare[0])} is another node's; if it is "
                "this one's all the same, name it in readings.columns of the peers file"
            )
        return spare


# From an inference's number to its reading, [features]; None once there are no more. A NaN in it
# says that the inference is to be left out.
Sensor = Callable[[int], Floats | None]
Warn = Callable[[str], None]


@dataclass(frozen=True)
class Playback:
    """A sensor that plays back a file's readings, so its end is known in advance."""

    rows: Floats
    check: Callable[[int, Floats], Floats]

    def __call__(self, number: int) -> Floats | None:
        return self.check(number, self.rows[number]) if number < len(self.rows) else None


def sensor(source: str, part: Exported, keys: ReadingKeys, warn: Warn) -> Sensor:
    reader = _Reader(part, keys, warn)
    if source == "-":
        return reader.from_lines(sys.stdin)
    if ":" in source and not Path(source).exists():
        return reader.from_function(source)
    return reader.from_file(Path(source))


class _Line(NamedTuple):
    """A line of standard input."""

    times: Times | None
    # None if it is another node's.
    values: Floats | None
    place: str


class _Due(NamedTuple):
    """A line's reading, with the tick that it is for."""

    # None stands for the next tick.
    tick: int | None
    values: Floats
    place: str


class _Reader:
    """Turns a file, lines or a function into the readings that one node's model takes."""

    def __init__(self, part: Exported, keys: ReadingKeys, warn: Warn) -> None:
        self._sensing, self._warn = part.sensing, warn
        self._table = NodeTable(part, keys)
        self._keys = self._table.keys
        self._nothing = np.full(part.model.sizes.readings, np.nan)
        self._means = np.array(part.sensing.means) if part.sensing.means else self._nothing
        # The last value of each feature, and whether the last reading was far out of range.
        self._held, self._is_unusual = self._means, False

    def from_file(self, path: Path) -> Playback:
        rows = Rows(self._keys.text(read_bytes(path), path), str(path), self._keys)
        log = self._table.read(self._table.find(rows))
        for note in log.table.notes:
            self._warn(note)
        if not len(log.own):
            raise InputError(f"{path}: no row is this node's")
        values, sources = log.values[log.own], log.own
        if log.times is not None:
            values, sources = self._on_grid(log, log.times)

        def place(number: int) -> str:
            if sources[number] < 0:
                return f"{path}, which has no row for the time of inference {number}"
            return f"{path}, {log.table.line(sources[number])}"

        readings = self._filled(values, place)
        if self._keys.missing in FILLERS and (count := int(np.isnan(values).sum())):
            self._warn(on_filling(count, self._keys.missing))
        return Playback(readings, self._checked)

    def from_lines(self, lines: Iterable[str]) -> Sensor:
        """A sensor that reads lines. One with a time goes to that inference, others to the next."""
        coming = self._on_ticks(self._parsed(lines))
        early = list[_Due]()

        def read(number: int) -> Floats | None:
            own = list[_Due]()
            while line := (early.pop() if early else next(coming, None)):
                if line.tick is not None and line.tick > number:
                    early.append(line)
                    break
                if line.tick is not None and line.tick < number:
                    self._hold(line.values)
                    continue
                own.append(line)
                # Only a line of a later tick shows that this one has had all of its own.
                if line.tick is None or self._keys.repeats in ("refuse", "first"):
                    break
            if not own:
                place = early and f"{early[0].place}, after a gap in time"
                return self._live(number, self._nothing, place) if place else None
            rows, one_tick = np.array([line.values for line in own]), np.zeros(len(own), np.int64)
            merged = gathered(rows, one_tick, 1, self._keys.repeats, lambda *_: "")[0]
            return self._live(number, merged[0], own[0].place)

        return read

    def _on_ticks(self, lines: Iterable[_Line]) -> Iterator[_Due]:
        """This node's lines, each with the tick that `TimeGrid` would give it."""
        known_time = self._first()
        known_tick = 0
        last = -np.inf
        for times, values, place in lines:
            if times is None or not (step := self._step_of(times, place)):
                yield from [] if values is None else [_Due(None, values, place)]
                continue
            time = times.values.item()
            known_time = time if known_time is None else known_time
            if values is None:
                continue
            if self._keys.timezone and time <= last:
                time = second_time(time, self._keys.timezone)
            rounded = nearest if self._keys.step else steps_in
            tick, last = known_tick + int(rounded(time - known_time, step)), time
            if tick > known_tick and not self._keys.step:  # so that a clock may drift
                known_time, known_tick = time, tick
            yield _Due(tick, values, place)

    def _step_of(self, times: Times, place: str) -> float | None:
        """The time between ticks: `readings.step`, or else training's step if the units agree."""
        if self._keys.step or times.in_seconds == self._sensing.in_seconds:
            return self._keys.step or self._sensing.step
        if self._sensing.step is None:
            return None
        key = "step" if times.in_seconds else "time_unit"
        raise InputError(
            f"{place}: its time is written in another way than in training; set readings.{key} in "
            "the peers file"
        )

    def from_function(self, reference: str) -> Sensor:
        function = plugins.function(reference, "--readings")

        def read(number: int) -> Floats | None:
            place = f"{reference}({number})"
            try:
                if (given := function(number)) is None:
                    return None
                values = np.array(self._in_order(given), float).ravel()
            except USER_ERRORS as error:
                raise InputError(f"{place}: {type(error).__name__}: {error}") from error
            if values.shape != self._nothing.shape:
                wanted = counted(len(self._nothing), "number")
                raise InputError(f"{place}: {given!r:.60} is no reading of {wanted}")
            return self._live(number, self._table.without_markers(values), place)

        return read

    def _in_order(self, given: Any) -> Any:
        """A function's reading in the order of training, if it gave its features by name."""
        if not isinstance(given, Mapping):
            return given
        by_name = {folded(str(name)): value for name, value in given.items()}
        names = self._keys.columns or self._sensing.features or given
        return [by_name[folded(str(name))] for name in names]

    def _parsed(self, lines: Iterable[str]) -> Iterator[_Line]:
        """The lines, parsed one at a time.

        Decimals take a point by default, because one line cannot show what its commas mean.
        """
        keys = self._keys.changed(decimal=self._keys.decimal or ".", skip_lines=0)
        header: list[str] | None = None
        width = len(self._nothing)
        may_be_header = keys.header is not False
        for number, line in enumerate(lines, 1):
            place, text = f"standard input, line {number}", line.lstrip("\ufeff").strip(" \r\n")
            if number <= self._keys.skip_lines or is_comment(text, keys):
                continue
            if not text.strip('",;|\t '):
                # A blank line is an empty cell only where a line has one, and gaps are filled.
                if text or (width == 1 and keys.missing != "refuse"):
                    yield _Line(None, self._nothing, place)
                continue
            rows = Rows(text, place, keys)
            cells = rows[0]
            if text.endswith((",", ";", "|", "\t")):
                cells = cells + [""] * (width - len(cells))
            if may_be_header and (keys.header or self._are_names(cells)):
                header, keys = cells, keys.changed(delimiter=rows.delimiter)
            elif header and len(cells) != width:
                raise InputError(f"{place}: it has {len(cells)} cells, but the header has {width}")
            else:
                columns, at = [[cell] for cell in cells], np.array([number])
                log = self._table.read(
                    Sheet("standard input", keys, rows.delimiter, header, columns, at)
                )
                yield _Line(log.times, log.values[0] if len(log.own) else None, place)
            width = len(cells)
            may_be_header = False

    def _are_names(self, cells: list[str]) -> bool:
        if has_fractions(cells) or any(is_date(cell) or is_clock(cell) for cell in cells):
            return False
        return any(is_word(cell) and cell not in self._table.markers for cell in cells)

    def _first(self) -> float | None:
        keys, first = self._keys, self._keys.first
        if isinstance(first, str):
            how = keys.date_order, "readings.date_order", "", keys.timezone
            return float(moments_s([first], lambda _: "readings.first", *how)[0])
        return first and first * (keys.time_unit if isinstance(keys.time_unit, float) else 1)

    def _on_grid(self, log: Logged, times: Times) -> tuple[Floats, Ints]:
        """A reading for each inference, and its row or -1. All nodes' rows make up the grid."""
        first, nodes, row_place = self._first(), log.nodes, times.place
        if first is not None:  # as one more row, of a node of its own
            nodes = np.append(nodes, -1)
            times = replace(
                times,
                values=np.append(times.values, first),
                place=lambda row: row_place(row) if row < len(log.table) else "readings.first",
            )
        usual = self._sensing.step if times.in_seconds and self._sensing.in_seconds else None
        grid = TimeGrid.of(times, self._keys, len(self._nothing), nodes, usual, first)

        def clash(row: int, other: int) -> str:
            return (
                f"{row_place(log.own[row])}: the reading differs from that of "
                f"{log.table.line(log.own[other])}, in the same tick of {times.span(grid.step)}; "
                f"{on_repeats(times, self._keys)}, or set another readings.step"
            )

        own, count = log.values[log.own], len(grid.moments)
        values, places = gathered(own, grid.ticks[log.own], count, self._keys.repeats, clash)
        start = 0 if first is None else grid.ticks[-1]
        for earlier in values[:start]:
            self._hold(earlier)
        zero = grid.moments[start]
        when = datetime.fromtimestamp(zero, UTC).isoformat() if times.dated else times.span(zero)
        self._warn(f"Inference 0 takes the reading of {when}. It must do so on every node.")
        return values[start:], np.where(places < 0, -1, log.own[places])[start:]

    def _hold(self, values: Floats) -> None:
        self._held = np.where(np.isnan(values), self._held, values)

    def _live(self, number: int, values: Floats, place: str) -> Floats:
        reading = self._filled(values[None], lambda _: place)[0]
        self._hold(values)
        return self._checked(number, reading)

    def _filled(self, values: Floats, place: Callable[[int], str]) -> Floats:
        rule = self._keys.missing
        for number, feature in np.argwhere(abs(values) > FLOAT32_MAX)[:1].tolist():
            raise InputError(f"{place(number)}: the reading {values[number, feature]} is too large")
        if rule == "drop":
            return values
        if rule != "refuse":
            values = filled(values, rule, self._held if rule == "hold" else self._means)
        for number, _ in np.argwhere(np.isnan(values))[:1].tolist():
            # An old export has no means, which `hold` needs too before its first reading.
            choices = '"hold", "mean", "zero" or "drop"' if rule == "refuse" else '"zero" or "drop"'
            raise InputError(
                f"{place(number)}: the reading is missing; set readings.missing in the peers file "
                f"to {choices}"
            )
        return values

    def _checked(self, number: int, reading: Floats) -> Floats:
        """The reading, with a warning if it is outside training's range by more than its width."""
        if not self._sensing.low:
            return reading
        low, high = np.array(self._sensing.low), np.array(self._sensing.high)
        room = np.where(high > low, high - low, abs(high))
        is_filler = (reading == 0) & (self._keys.missing == "zero")
        far = np.flatnonzero(((reading < low - room) | (reading > high + room)) & ~is_filler)
        if len(far) and not self._is_unusual:
            k, names = far[0], self._sensing.features
            self._warn(
                f"Warning: in inference {number}, {brief(names[k]) if names else 'a reading'} is "
                f"{reading[k]:g}, far outside the range of training, {low[k]:g} to {high[k]:g}. "
                "Check its column and unit, or add the value to readings.missing_value."
            )
        self._is_unusual = bool(len(far))
        return reading
