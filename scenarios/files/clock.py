"""The times of a log's rows: which columns give them, and in what unit."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile

import numpy as np

from aggsim.scenarios.files.labels import brief, folded
from aggsim.scenarios.files.log import TIME_NAMES, LogKeys, is_time_name
from aggsim.scenarios.files.numbers import is_number
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.times import is_clock, is_date, moments_s
from aggsim.scenarios.files.units import DAY_S, SECONDS, unit_in
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError

_PARTS = "year", "month", "day", "hour", "minute", "second"
_COMPACT = re.compile(
    r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])([01]\d|2[0-4])?([0-5]\d)?([0-5]\d)?"
)
_MIDNIGHT = re.compile(r"[ T]0?0:00(?::00(?:\.0+)?)?$")
# A spreadsheet's number of 1970-01-01, and those of the days from 1954 to 2091.
_EPOCH_DAY, _USUAL_DAYS = 25569, (20_000, 70_000)
# Unix times from 2001 to 2096.
_UNIX_S = 1e9, 4e9


@dataclass(frozen=True, eq=False)
class Times:
    """A number for each row. `place` says where a row's time stands, to begin a message."""

    values: Floats
    place: Callable[[int], str]
    # Whether they are seconds, and not numbers with no unit; and whether they count from 1970.
    in_seconds: bool = False
    dated: bool = False

    @property
    def from_1970(self) -> bool:
        """Whether they are dates or Unix times, by which two logs can be matched."""
        return self.dated or _UNIX_S[0] < self.values.min() < _UNIX_S[1]

    def span(self, length: float) -> str:
        """A difference of two times, for a message."""
        if self.in_seconds and length >= 3 * DAY_S:
            return f"{length / DAY_S:,.0f} days"
        return f"{length:,.10g}{' s' * self.in_seconds}"


def clock_columns(
    table: Sheet, keys: LogKeys, taken: Collection[object] = (), usual: Collection[str] = TIME_NAMES
) -> list[int]:
    """Those that the keys, their names or their cells show to hold the time, with any day first."""
    if keys.time is not None:
        return [table.chosen(choice, f"{keys.section}.time") for choice in keys.time_columns]
    free = [column for column in range(len(table.columns)) if column not in taken]
    names = {k: table.header[k] for k in free if table.header}
    found = [k for k, name in names.items() if is_time_name(name, usual)]
    dates = [k for k in free if is_date(table.columns[k][0])]
    by_name = {folded(name): k for k, name in names.items()}
    parts = [*takewhile(by_name.__contains__, _PARTS[:3])]
    of_day = [k for k in free if is_clock(table.columns[k][0])]
    of_day = of_day or [by_name[name] for name in takewhile(by_name.__contains__, _PARTS[3:])]
    days = [k for k in dict.fromkeys([*found, *dates]) if k not in of_day]
    if not days and len(parts) == 3:
        return [*(by_name[name] for name in parts), *of_day]
    if len(days) == 1 and of_day and _holds_days(table, days[0]):
        return [*days, *of_day]
    return found or dates


def read_times(
    table: Sheet, columns: Sequence[int], keys: LogKeys, nodes: Ints | None = None, fix: str = ""
) -> Times:
    """`nodes` has each row's node, if the table mixes several. `fix` ends a refusal."""
    place = partial(table.place, column=columns[0])
    if len(columns) > 1:
        cells = _joined(table, columns, keys)
    elif (written := _dates_in(table, columns[0], keys)) is not None:
        cells = written
    else:
        if keys.timezone:
            raise InputError(f"{keys.section}.timezone: it needs dates, and the times are numbers")
        numbers, unit_s = table.finite(columns, "a time")[:, 0], _unit_s(table, columns[0], keys)
        return Times(numbers * (unit_s or 1), place, unit_s is not None)
    if isinstance(keys.time_unit, float):
        raise InputError(f"{keys.section}.time_unit: it needs numbers, and the times are dates")
    key = f"{keys.section}.date_order"
    return Times(
        moments_s(cells, place, keys.date_order, key, fix, keys.timezone, nodes), place, True, True
    )


def seems_day_numbers(table: Sheet, columns: Sequence[int], keys: LogKeys) -> bool:
    """Whether `read_times` takes numbers for a spreadsheet's days, with no key that says so."""
    column = columns[0]
    if len(columns) > 1 or keys.time_unit or not is_number(table.columns[column][0]):
        return False
    if _unit_s(table, column, keys) is not None:
        return False
    return _are_day_numbers(table.numbers([column])[:, 0], table.name(column))


def _unit_s(table: Sheet, column: int, keys: LogKeys) -> float | None:
    if isinstance(keys.time_unit, float):
        return keys.time_unit
    return unit_in(table.header[column], SECONDS)[1] if table.header else None


def _dates_in(table: Sheet, column: int, keys: LogKeys) -> list[str] | None:
    """The column's cells as the text of dates, unless they are plain numbers."""
    cells = table.columns[column]
    if not is_number(cells[0]):
        return cells
    if keys.time_unit != "spreadsheet":
        if _unit_s(table, column, keys) is not None:
            return None
        sample = cells[:: 1 + len(cells) // 50]
        if 2 * sum(_COMPACT.fullmatch(cell) is not None for cell in sample) > len(sample):
            return [*map(_spelled_out, cells)]
    days = table.finite([column], "a time")[:, 0]
    if keys.time_unit is None and not _are_day_numbers(days, table.name(column)):
        return None
    for row in np.flatnonzero((days < 61) | (days > 10**6))[:1].tolist():
        raise InputError(f"{table.place(row, column)}: this is no spreadsheet's day number")
    # A spreadsheet usually saves five decimals, which leave a second in doubt.
    digits = 3 if max(map(len, cells)) > 14 else 0
    seconds = np.round((days - _EPOCH_DAY) * DAY_S, digits).tolist()
    return [datetime.fromtimestamp(s, UTC).replace(tzinfo=None).isoformat() for s in seconds]


def _spelled_out(compact: str) -> str:
    if not (match := _COMPACT.fullmatch(compact)):
        return compact
    year, month, day, hour, minute, second = match.groups("00")
    return f"{year}-{month}-{day} {hour}:{minute}:{second}"


def _are_day_numbers(numbers: Floats, name: str) -> bool:
    """Seconds of a day are as large. But their step is no odd fraction that divides an hour."""
    if not _USUAL_DAYS[0] < np.median(numbers) < _USUAL_DAYS[1]:
        return False
    steps = np.diff(np.unique(numbers))
    if "date" in name.lower() or not len(steps):
        return "date" in name.lower()
    step = np.quantile(steps, 0.5, method="lower")
    is_odd = abs(step - round(step, 3)) > 1.5e-5 or step < 1e-3
    near_s = np.arange(max(1, np.ceil(step * DAY_S - 0.9)), step * DAY_S + 0.9)
    return bool(is_odd and step < 1 and ((3600 % near_s == 0) | (near_s % 3600 == 0)).any())


def _holds_days(table: Sheet, column: int) -> bool:
    """Whether it has dates with no time of day."""
    cells = table.columns[column]
    if is_number(cells[0]):
        return "date" in table.name(column).lower()
    return all(":" not in _MIDNIGHT.sub("", cell) for cell in {*cells}) and is_date(cells[0])


def _joined(table: Sheet, columns: Sequence[int], keys: LogKeys) -> list[str]:
    """From a date or a year, month and day; and then a time of day, or its hour and so on."""
    own = [table.columns[column] for column in columns]
    if len(own) > 2 and re.fullmatch(r"\d{4}", own[0][0]):
        days, rest = [f"{y}-{m:0>2}-{d:0>2}" for y, m, d in zip(*own[:3], strict=True)], own[3:]
    else:
        days, rest = _dates_in(table, columns[0], keys) or [], own[1:]
    is_of_day = (is_clock(cells[0]) or re.fullmatch(r"\d\d?(\.\d+)?", cells[0]) for cells in rest)
    days = [_MIDNIGHT.sub("", day) for day in days]
    if not (days and is_date(days[0]) and ":" not in days[0] and all(is_of_day)):
        names = ", ".join(map(table.name, columns[:4]))
        raise InputError(
            f"{table.origin}: the columns {names} do not make up one time, as a date and then a "
            f"time of day do; name one in {keys.section}.time"
        )
    if not rest:
        return days
    clocks = [":".join(parts) for parts in zip(*rest, strict=True)]
    for row in (row for row, clock in enumerate(clocks) if not clock.strip(":")):
        raise InputError(f"{table.place(row, columns[-1])}: the time of day is missing")
    if not is_clock(clocks[0]):
        for row in (row for row, hour in enumerate(clocks) if "." in hour and ":" not in hour):
            raise InputError(f"{table.place(row, columns[-1])}: {brief(clocks[row])} is no hour")
        clocks = [clock if ":" in clock else f"{clock}:00" for clock in clocks]
    return [f"{day} {clock}" for day, clock in zip(days, clocks, strict=True)]
