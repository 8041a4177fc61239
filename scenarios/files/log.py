"""A log: a table whose rows were recorded one after another. Its keys, header, times and units."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from aggsim.scenarios.files.labels import brief, folded, some
from aggsim.scenarios.files.numbers import has_fractions, is_number, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet, TableKeys
from aggsim.scenarios.files.times import is_clock, is_date, moments_s
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import quantity

# Units of time and length, in a column's name or in a key.

DAY_S = 86400.0


def _spelled(units: Mapping[str, float]) -> dict[str, float]:
    return {name: size for names, size in units.items() for name in names.split()}


SECONDS = _spelled(
    {
        "ns nsec nanos nanoseconds": 1e-9,
        "us µs μs usec micros microseconds": 1e-6,
        "ms msec millis milliseconds": 1e-3,
        "s sec secs seconds": 1.0,
        "min mins minutes": 60.0,
        "h hr hrs hours": 3600.0,
        "d days": DAY_S,
    }
)
METERS = _spelled(
    {
        "mm millimeters millimetres": 1e-3,
        "cm centimeters centimetres": 1e-2,
        "m meters metres": 1.0,
        "km kilometers kilometres": 1e3,
        "in inch inches": 0.0254,
        "ft feet": 0.3048,
        "yd yards": 0.9144,
        "mi miles": 1609.344,
    }
)

# The last word, as in "x_cm", "Time (ms)", "t/s", "time in s" and "timestampMs".
_LAST_WORD = re.compile(r"(.+?)(?:[\s_]+in)?(?:[\s_.(\[/]+|(?<=[a-z])(?=[A-Z]))([^\W\d_]+)[)\]]?")


def unit_in(name: str, units: Mapping[str, float]) -> tuple[str, float | None]:
    """A column's name without its unit, and that unit's size if it has one."""
    match = _LAST_WORD.fullmatch(name[:100])
    if match and match[2].lower() in units:
        return match[1], units[match[2].lower()]
    return name, units.get(name.lower()) if len(name) > 3 else None


def _size(units: Mapping[str, float], example: str, given: object) -> object:
    """Parse a quantity with a unit. A bare unit, such as "ms", means one of it."""
    return (
        units[given]
        if isinstance(given, str) and given in units
        else quantity(given, units, example)
    )


Seconds = Annotated[
    float,
    Field(ge=1e-12, le=1e12),
    BeforeValidator(partial(_size, SECONDS, 'seconds, or a duration such as "ms" or "0.4s"')),
]
Meters = Annotated[
    float,
    Field(ge=1e-12, le=1e12),
    BeforeValidator(partial(_size, METERS, 'meters, or a length such as "ft" or "2.5cm"')),
]


TIME_NAMES = ("time", "timestamp", "date", "datetime")
# The number of rows sampled to tell what kind of cell a column holds.
_SAMPLE = 200


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'there is no zone {name!r}; write one such as "Europe/Berlin"') from None
    return name


class LogKeys(TableKeys):
    """The keys of any table with times."""

    # Whether the first row names the columns.
    header: bool | None = None
    # The column of times, or several such as a date and a time of day; by name or number.
    time: str | int | Annotated[list[str | int], Field(min_length=1, max_length=6)] | None = None
    # What 1 stands for, where the times are numbers.
    time_unit: Seconds | Literal["spreadsheet"] | None = None
    # The zone of dates that have no offset.
    timezone: Annotated[str, AfterValidator(_zone)] | None = None
    # Whether a likely misreading is a question that stops the run, or only a note.
    ask: bool = True

    @property
    def time_columns(self) -> list[str | int]:
        if self.time is None:
            return []
        return self.time if isinstance(self.time, list) else [self.time]

    def doubt(self, question: str) -> list[str]:
        """Raise a question about the file. If the user has turned those off, it is a note."""
        if self.ask:
            raise InputError(question)
        return [f"Taken as written, though in doubt: {question}."]


def is_time_name(name: str, usual: Collection[str] = TIME_NAMES) -> bool:
    return folded(name) in usual or folded(unit_in(name, SECONDS)[0]) in usual


def has_index(table: Sheet) -> bool:
    """pandas and R write their row index under an empty name, which pandas renames on reading."""
    return bool(table.header and table.header[0] in ("", "Unnamed: 0"))


def find_table(
    rows: Rows,
    keys: LogKeys,
    named: Sequence[object] = (),
    is_known: Callable[[str], bool] = lambda cell: False,
    markers: Collection[object] = (),
    by_ids: bool = False,
) -> Sheet:
    """The table, with a header if it has one.

    `named` are columns that keys have chosen. `is_known` tells the names that a header is expected
    to have, and `markers` are words that stand for a missing reading. With `by_ids`, any whole
    number may be a column's name.
    """
    if keys.header is not False and (table := rows.naming(named)):
        return table
    first = rows.after_title()
    if keys.header is not None:
        return rows.table(first, keys.header)
    below = [rows[row] for row in range(first + 1, min(first + _SAMPLE, len(rows)))]
    has_header, is_sure = _is_header(rows[first], below, is_known, markers, by_ids)
    table = rows.table(first, has_header)
    if is_sure:
        return table
    return table.noting(
        keys.doubt(
            f"{rows.origin}, line {rows.lines[first]}: the first row ({some(rows[first])}) may "
            f"hold readings or the columns' names; set {keys.section}.header = false for "
            "readings, or true for names"
        )
    )


def _is_header(
    cells: list[str],
    below: list[list[str]],
    is_known: Callable[[str], bool],
    markers: Collection[object],
    by_ids: bool,
) -> tuple[bool, bool]:
    """Whether a row is unlike those below it, as a header is; and whether that is beyond doubt."""

    def is_text(cell: str) -> bool:
        return is_word(cell) and not (cell in markers or is_clock(cell) or is_date(cell))

    def is_name(column: int, cell: str) -> bool:
        under = [row[column] for row in below[:5] if column < len(row)]
        if not cell:  # pandas gives its index no name
            return column == 0 and any(map(is_date, under))
        return is_text(cell) and not (under and all(map(is_text, under)))

    given = [cell for cell in cells if cell]
    if all(map(is_text, given)) or (len({*given}) == len(given) > 1 and all(map(is_known, given))):
        return True, True
    names = [cell for column, cell in enumerate(cells) if is_name(column, cell)]
    # Sensors are often numbered, but not with fractions, signs or the same number twice.
    readings = [c for c in given if not (is_text(c) or c.isdecimal() or is_known(c))]
    if names:
        return True, not readings or any(map(is_time_name, names))
    if readings or not all(map(str.isdecimal, given)) or len({*given}) < len(given):
        return False, True
    others = [cell for row in below for cell in row]
    if by_ids and len(given) > 1:
        return True, _are_surely_ids(given, others)
    # pandas numbers nameless columns from 0.
    is_own = len(given) == 1 and is_known(given[0]) and has_fractions(others)
    return False, not (is_own or given == [*map(str, range(len(given)))])


def _are_surely_ids(cells: list[str], others: list[str]) -> bool:
    """Whether distinct whole numbers count up, or are unlike the `others` in the rows below."""
    numbers = np.array([*map(float, cells)])
    if sorted(numbers - numbers.min()) == [*range(len(cells))] and numbers.min() <= 1:
        return True
    sizes = [float(cell.replace(",", ".")) for cell in others if _is_plain_number(cell)] or [np.nan]
    margin = np.ptp(sizes) / 2
    is_alike = (numbers >= min(sizes) - margin) & (numbers <= max(sizes) + margin)
    return not is_alike.all()


def _is_plain_number(cell: str) -> bool:
    return is_number(cell) and cell.lstrip("+-").replace(",", ".").replace(".", "", 1).isdecimal()


# The times of a log's rows: which columns give them, and in what unit.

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
    """The times of a log's rows. `place(row)` names a time's cell, for an error message."""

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
        unit = " s" if self.in_seconds else ""
        return f"{length:,.10g}{unit}"


def clock_columns(
    table: Sheet, keys: LogKeys, taken: Collection[object] = (), usual: Collection[str] = TIME_NAMES
) -> list[int]:
    """The columns that hold the time, found by key, name or cells. A date comes first."""
    if keys.time is not None:
        return [table.chosen(choice, f"{keys.section}.time") for choice in keys.time_columns]
    free = table.columns_but(taken)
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
    """Read each row's time from `columns`.

    `nodes` has each row's node, if the table mixes several. `fix` is advice to end an error with.
    """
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
    """Whether the numbers look like a spreadsheet's day numbers.

    Seconds of a day are about as large. So the column must be named as a date, or its step must be
    an odd fraction of a day that divides an hour or is whole hours.
    """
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
    """Whether a column has dates with no time of day."""
    cells = table.columns[column]
    if is_number(cells[0]):
        return "date" in table.name(column).lower()
    return all(":" not in _MIDNIGHT.sub("", cell) for cell in {*cells}) and is_date(cells[0])


def _joined(table: Sheet, columns: Sequence[int], keys: LogKeys) -> list[str]:
    """Each row's time as one text, from columns such as date and clock, or year, month, day."""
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
    for row, clock in enumerate(clocks):
        if not clock.strip(":"):
            raise InputError(f"{table.place(row, columns[-1])}: the time of day is missing")
    if not is_clock(clocks[0]):
        for row, hour in enumerate(clocks):
            if "." in hour and ":" not in hour:
                raise InputError(f"{table.place(row, columns[-1])}: {brief(hour)} is no hour")
        clocks = [clock if ":" in clock else f"{clock}:00" for clock in clocks]
    return [f"{day} {clock}" for day, clock in zip(days, clocks, strict=True)]
