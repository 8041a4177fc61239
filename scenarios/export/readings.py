"""Where a real node's readings come from: a file, standard input, or a function.

Whichever it is, features are matched, gaps found and missing readings filled as in training.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aggsim.protocols import plugins
from aggsim.scenarios.export.node_folder import Exported
from aggsim.scenarios.export.node_table import Logged, NodeTable, ReadingKeys
from aggsim.scenarios.files.clock import Times
from aggsim.scenarios.files.grid import Grid, gathered, nearest, on_repeats, steps_in
from aggsim.scenarios.files.labels import brief, counted, folded
from aggsim.scenarios.files.numbers import has_fractions, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.files.times import is_clock, is_date, moments_s, second_time
from aggsim.scenarios.tasks.signals.missing import FILLERS, filled, on_filling
from aggsim.scenarios.tasks.signals.readings import FLOAT32_MAX
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import USER_ERRORS, InputError

# From an inference's number to its reading, [features]; None once there are no more. A NaN in it
# says that the inference is to be left out.
Sensor = Callable[[int], Floats | None]
Warn = Callable[[str], None]


@dataclass(frozen=True)
class Playback:
    """A file's readings: the only sensor whose end is known without taking a reading."""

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
    times: Times | None
    # None if it is another node's.
    values: Floats | None
    place: str


class _Due(NamedTuple):
    # None stands for the next one.
    tick: int | None
    values: Floats
    place: str


class _Reader:
    """One node's way from what its sensor gives to what its model takes."""

    def __init__(self, part: Exported, keys: ReadingKeys, warn: Warn) -> None:
        self._sensing, self._warn = part.sensing, warn
        self._table = NodeTable(part, keys)
        self._keys = self._table.keys
        self._nothing = np.full(part.model.sizes.features, np.nan)
        self._means = np.array(part.sensing.means) if part.sensing.means else self._nothing
        # The last reading of each feature, and whether the last of all was far out of range.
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
        """A line with a time is for the inference of that time, and any other for the next one."""
        coming, early = self._on_ticks(self._parsed(lines)), list[_Due]()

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
        """This node's lines, each with the tick that `Grid` would give it."""
        known_time, known_tick, last = self._first(), 0, -np.inf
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
        """One line cannot show its step, so it needs the unit of training, or a key."""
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
        """A function may give its features by name."""
        if not isinstance(given, Mapping):
            return given
        by_name = {folded(str(name)): value for name, value in given.items()}
        names = self._keys.columns or self._sensing.features or given
        return [by_name[folded(str(name))] for name in names]

    def _parsed(self, lines: Iterable[str]) -> Iterator[_Line]:
        """One line cannot show what its commas mean, so decimals take a point by default."""
        keys = self._keys.changed(decimal=self._keys.decimal or ".", skip_lines=0)
        header: list[str] | None = None
        width, may_be_header = len(self._nothing), keys.header is not False
        for number, line in enumerate(lines, 1):
            place, text = f"standard input, line {number}", line.lstrip("\ufeff").strip(" \r\n")
            is_comment = text.startswith(("#", "%")) and keys.comments is not False
            if number <= self._keys.skip_lines or (is_comment and not text.startswith("#N/A")):
                continue
            if not text.strip('",;|\t '):
                # A blank line is an empty cell only where a line has one, and gaps are filled.
                if text or (width == 1 and keys.missing != "refuse"):
                    yield _Line(None, self._nothing, place)
                continue
            rows = Rows(text, place, keys)
            cells = rows[0] + [""] * (width - len(rows[0])) * text.endswith((",", ";", "|", "\t"))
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
            width, may_be_header = len(cells), False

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
        grid = Grid.of(times, self._keys, len(self._nothing), nodes, usual, first)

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
        """Warn whenever the readings leave the range of training by more than its width."""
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
