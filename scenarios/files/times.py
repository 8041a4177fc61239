"""Dates and times in any spelling that leaves no doubt."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Literal, TypeAlias, get_args

import numpy as np
from dateutil import parser

from aggsim.scenarios.files.labels import brief
from aggsim.scenarios.files.numbers import is_number
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

DateOrder: TypeAlias = Literal["ymd", "dmy", "mdy"]

_NUMBERED = re.compile(r"(?<![\d:.])(\d{1,4})([-/.]| ) ?(\d{1,2})\2 ?(\d{1,4})(?![\d:])\.?")
# dateutil takes GMT+1 for an hour behind, as POSIX does and people do not.
_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[-+]\d)")
# What a text leaves out is taken from these, so that it shows.
_DEFAULTS = datetime(4, 1, 1), datetime(8, 3, 1)


def is_date(text: str) -> bool:
    """Whether it gives at least a year and a month, in any order."""
    if is_number(text):
        return False
    if not _iso(text) and (match := _NUMBERED.search(text)):
        return any(_numbered(match, order, set()) for order in get_args(DateOrder))
    first, second = (_parsed(text, default, set()) for default in _DEFAULTS)
    return first is not None and first == second


def moments_s(
    cells: Sequence[str],
    place: Callable[[int], str],
    order: DateOrder | None = None,
    key: str = "task.date_order",
    fix: str = "",
) -> Floats:
    """Seconds since 1970. A time with no offset is in UTC.

    All cells share one `order`. Where they do not settle it, the user is asked for `key`.
    """
    moments: dict[str, float] = {}
    zones: set[str] = set()
    distinct = {cell: _iso(cell) for cell in dict.fromkeys(cells)}
    numbered = {c: m for c, iso in distinct.items() if not iso and (m := _NUMBERED.search(c))}
    order = order or _order(numbered, lambda cell: place(cells.index(cell)), key)
    for cell, moment in distinct.items():
        if match := numbered.get(cell):
            moment = _numbered(match, order, zones)
        elif moment is None and not is_number(cell):
            moment = _parsed(cell, _DEFAULTS[0], zones)
        if moment is None or moment.year == _DEFAULTS[0].year:
            raise InputError(
                f"{place(cells.index(cell))}: {brief(cell)} is not a date such as "
                f"2024-03-01 08:30{fix}"
            )
        if len(zones) > 1:
            raise InputError(
                f"{place(cells.index(cell))}: the time zones {' and '.join(sorted(zones))} have "
                "no fixed meaning; write offsets such as +01:00"
            )
        moments[cell] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return np.array([moments[cell] for cell in cells])


def _iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def _parsed(text: str, default: datetime, zones: set[str]) -> datetime | None:
    """`zones` collects the names of zones. Left to dateutil, their meaning varies by machine."""

    def offset_s(name: str | None, offset: int | None) -> int:
        if name and not offset:
            zones.add("UTC" if offset == 0 else name)
        return offset or 0

    if len(text) > 100:
        return None
    try:
        moment = _iso(text) or parser.parse(
            _BEFORE_OFFSET.sub("", text), default=default, tzinfos=offset_s
        )
        moment.utcoffset()  # refuses an offset of more than a day
    except (ValueError, ArithmeticError):
        return None
    return moment


def _numbered(match: re.Match[str], order: DateOrder, zones: set[str]) -> datetime | None:
    """dateutil would choose an order for each cell anew, so it is given the day as in ISO 8601."""
    before, after = match.string[: match.start()], match.string[match.end() :].lstrip("T_:")
    day = _day(match, order)
    return _parsed(f"{before}{day} {after}", _DEFAULTS[0], zones) if day else None


def _day(match: re.Match[str], order: DateOrder) -> str:
    """As in ISO 8601, or empty if the numbers are no date in this order."""
    part = dict(zip(order, match.group(1, 3, 4), strict=True))
    if len(part["y"]) not in (2, 4) or len(part["d"]) > 2 or len(part["m"]) > 2:
        return ""
    year = int(part["y"])
    if len(part["y"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    day = f"{year:04}-{int(part['m']):02}-{int(part['d']):02}"
    return day if _iso(day) else ""


def _order(numbered: dict[str, re.Match[str]], place: Callable[[str], str], key: str) -> DateOrder:
    days = {match[0]: match for match in numbered.values()}.values()
    readings = {order: [_day(match, order) for match in days] for order in get_args(DateOrder)}
    # If none fits all, the cell that is refused is one that most others disagree with.
    best: DateOrder = min(readings, key=lambda order: readings[order].count(""))
    fitting = [order for order, read in readings.items() if all(read)]
    for match, *read in zip(days, *(readings[order] for order in fitting), strict=True):
        if len(set(read)) > 1:
            choices = " or ".join(f'"{order}"' for order in fitting)
            raise InputError(
                f"{place(match.string)}: {match[0]!r} may be {' or '.join(dict.fromkeys(read))}; "
                f"set {key} to {choices}, the order of day, month and year"
            )
    return best
