"""A log: a table whose rows were recorded one after another. Its keys, and its header."""

from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from pydantic import AfterValidator, Field

from aggsim.scenarios.files.keys import TableKeys
from aggsim.scenarios.files.labels import folded, some
from aggsim.scenarios.files.numbers import has_fractions, is_number, is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.times import is_clock, is_date
from aggsim.scenarios.files.units import SECONDS, Seconds, unit_in
from aggsim.simulator.base.errors import InputError

TIME_NAMES = ("time", "timestamp", "date", "datetime")
# So many rows show what kind of cell a column holds.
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
