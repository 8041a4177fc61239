"""Dates and times in any spelling that leaves no doubt."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Literal, TypeAlias, get_args
from zoneinfo import ZoneInfo

import numpy as np
from dateutil import parser

from aggsim.scenarios.files.labels import brief
from aggsim.scenarios.files.numbers import is_number
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError

DateOrder: TypeAlias = Literal["ymd", "dmy", "mdy"]

_NUMBERED = re.compile(r"(?<![\d:.])(\d{1,4})([-/.]| ) ?(\d{1,2})\2 ?(\d{1,4})(?![\d:])\.?")
# dateutil takes GMT+1 for an hour behind, as POSIX does and people do not.
_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[-+]\d)")
_CLOCK = re.compile(
    r"\d\d?(?::\d\d?(?::\d\d?(?:[.,]\d+)?)?|\.\d\d\.\d\d|(?= ?[AaPp][Mm]))"
    r"(?: ?[AaPp]\.?[Mm]\.?)?(?: ?(?:Z|[A-Z]{3,4}|[-+]\d\d(?::?\d\d)?))?"
)
# As in 08.30, and in the 08-30-00 of file names. ISO 8601 would read a fraction, or an offset.
_ODD_CLOCK = re.compile(r"(?<=[ T_])(\d\d?)([.-])(\d\d)(?:\2(\d\d))?$")
_HOUR_24 = re.compile(r"(?<=[ T_])24(?=:00(?::00(?:\.0+)?)?(?![\d:.]))")
# Two defaults for dateutil: a text that lacks its year or month parses differently with each.
_DEFAULTS = datetime(4, 1, 1), datetime(8, 3, 1)


def is_date(text: str) -> bool:
    """Whether the text gives at least a year and a month, in any order."""
    if is_number(text) or is_clock(text):
        return False
    text = _standard(text)[0]
    if not _iso(text) and (match := _NUMBERED.search(text)):
        days = (_day(match, order) for order in get_args(DateOrder))
        return any(days) and _time_of_day(*_around(match), set()) is not None
    first, second = (_parsed(text, default, set()) for default in _DEFAULTS)
    return first is not None and first == second


def is_clock(text: str) -> bool:
    """Whether the text is a time of day alone. With dots, only if it cannot be a date."""
    if not _CLOCK.fullmatch(text):
        return False
    match = _NUMBERED.search(text)
    return not (match and any(_day(match, order) for order in get_args(DateOrder)))


def moments_s(
    cells: Sequence[str],
    place: Callable[[int], str],
    order: DateOrder | None = None,
    key: str = "task.date_order",
    fix: str = "",
    zone: str | None = None,
    nodes: Ints | None = None,
) -> Floats:
    """Parse dates into seconds since 1970. A time with no offset is in `zone`, or else in UTC.

    All cells share one `order` of day, month and year. If they do not settle it, the error names
    the setting `key`. The hour that is repeated when clocks go back is resolved by the order of the
    cells, for each of the `nodes` separately.
    """
    zones: set[str] = set()
    moments = _moments(cells, place, order, key, fix, zones)
    if len(zones) > 1 and zone is None:
        section = key.partition(".")[0]
        raise InputError(
            f"{place(0)}: the time zones {' and '.join(sorted(zones))} have no fixed meaning; "
            f'write offsets such as +01:00, or set {section}.timezone, such as "Europe/Berlin"'
        )

    def seconds(fold: int) -> Floats:
        local = ZoneInfo(zone) if zone else UTC
        of = {
            c: m.replace(tzinfo=m.tzinfo or local, fold=fold).timestamp()
            for c, m in moments.items()
        }
        return np.array([of[cell] for cell in cells])

    early = seconds(0)
    if zone is None:
        return early
    late = seconds(1)
    for row in np.flatnonzero(late < early)[:1].tolist():
        raise InputError(
            f"{place(row)}: {brief(cells[row])} does not exist in {zone}, whose clocks skip that "
            "hour; if this clock ignores summer time, name no zone"
        )
    return _unfolded(early, late, np.zeros(len(cells), np.int64) if nodes is None else nodes)


def second_time(time_s: float, zone: str) -> float:
    """The later instant that a zone's clock shows as this time, or `time_s` if there is none."""
    return datetime.fromtimestamp(time_s, ZoneInfo(zone)).replace(fold=1).timestamp()


def _unfolded(early: Floats, late: Floats, nodes: Ints) -> Floats:
    """Resolve the repeated hour: rows after the clock has gone back take the `late` time."""
    times, twice = early.copy(), np.flatnonzero(late > early)
    if early[0] > early[-1]:  # the newest row is first
        twice = twice[::-1]
    hours: dict[tuple[int, int], list[int]] = {}
    for row in twice.tolist():
        hours.setdefault((nodes[row], early[row] // 86400), []).append(row)
    for rows in hours.values():
        steps = np.diff(early[rows])
        # With a row an hour the clock only stands still, as it does for a row that is repeated.
        for turn in [*np.flatnonzero(steps < 0)[:1], *np.flatnonzero(steps == 0)[-1:]][:1]:
            times[rows[turn + 1 :]] = late[rows[turn + 1 :]]
    return times


def _moments(
    cells: Sequence[str],
    place: Callable[[int], str],
    order: DateOrder | None,
    key: str,
    fix: str,
    zones: set[str],
) -> dict[str, datetime]:
    """The date and time that each distinct cell stands for."""
    moments = {cell: _iso(cell) for cell in dict.fromkeys(cells)}
    others = {cell: _standard(cell) for cell, moment in moments.items() if moment is None}
    numbered = {c: m for c, (text, _) in others.items() if (m := _NUMBERED.search(text))}
    order = order or _order(numbered, lambda cell: place(cells.index(cell)), key)
    # A log has far fewer days and times of day than rows, and dateutil is slow.
    time_of_day = cache(partial(_time_of_day, zones=zones))
    days = dict[str, datetime | None]()
    for cell, (text, later) in others.items():
        moment = None
        if match := numbered.get(cell):
            if match[0] not in days:
                days[match[0]] = _iso(_day(match, order))
            if (day := days[match[0]]) and (clock := time_of_day(*_around(match))):
                moment = datetime.combine(day, clock.timetz())
        elif not is_number(cell):
            moment = _parsed(text, _DEFAULTS[0], zones)
        if moment is None or not _DEFAULTS[0].year < moment.year < 9999:
            raise InputError(
                f"{place(cells.index(cell))}: {brief(cell)} is not a date such as "
                f"2024-03-01 08:30{fix}"
            )
        moments[cell] = moment + later
    return {cell: moment for cell, moment in moments.items() if moment}


def _standard(text: str) -> tuple[str, timedelta]:
    """Text that dateutil reads, and how much later the time is: 24:00 is the next day's 00:00."""
    text, days = _HOUR_24.subn("00", text, 1)
    if len(_NUMBERED.findall(text)) > 1 or not _NUMBERED.search(text[-8:]):
        text = _ODD_CLOCK.sub(lambda match: ":".join(filter(None, match.group(1, 3, 4))), text)
    return text, timedelta(days)


def _iso(text: str) -> datetime | None:
    if text[13:14] in (".", "-"):  # after the hour
        return None
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def _parsed(text: str, default: datetime, zones: set[str]) -> datetime | None:
    """Parse a date, or return None. The names of its time zones are added to `zones`.

    Names are not left to dateutil, which reads them differently from machine to machine.
    """

    def offset_s(name: str | None, offset: int | None) -> int | None:
        if name and not offset:
            zones.add("UTC" if offset == 0 else name)
        return offset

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


def _around(match: re.Match[str]) -> tuple[str, str]:
    return match.string[: match.start()], match.string[match.end() :].lstrip("T_: ")


def _time_of_day(before: str, after: str, zones: set[str]) -> datetime | None:
    """Parse the text around a date, with a fixed ISO date in its place.

    Given the real date, dateutil would guess the order of day and month anew for each cell.
    """
    return _parsed(f"{before}2000-01-01 {after}".strip(), _DEFAULTS[0], zones)


def _day(match: re.Match[str], order: DateOrder) -> str:
    """The matched date in ISO 8601, or "" if its numbers are no date in this order."""
    part = dict(zip(order, match.group(1, 3, 4), strict=True))
    if len(part["y"]) not in (2, 4) or len(part["d"]) > 2 or len(part["m"]) > 2:
        return ""
    year = int(part["y"])
    if len(part["y"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    day = f"{year:04}-{int(part['m']):02}-{int(part['d']):02}"
    return day if _iso(day) else ""


def _order(numbered: dict[str, re.Match[str]], place: Callable[[str], str], key: str) -> DateOrder:
    """The order of day, month and year that fits the most dates. Raises if it is ambiguous."""
    cells = {match[0]: cell for cell, match in numbered.items()}
    days = [numbered[cell] for cell in cells.values()]
    readings = {order: [_day(match, order) for match in days] for order in get_args(DateOrder)}
    # If none fits all, the cell that is refused is one that most others disagree with.
    best: DateOrder = min(readings, key=lambda order: readings[order].count(""))
    fitting = [order for order, read in readings.items() if all(read)]
    for match, *read in zip(days, *(readings[order] for order in fitting), strict=True):
        if len(set(read)) > 1:
            choices = " or ".join(f'"{order}"' for order in fitting)
            raise InputError(
                f"{place(cells[match[0]])}: {match[0]!r} may be {' or '.join(dict.fromkeys(read))}"
                f"; set {key} to {choices}, the order of day, month and year"
            )
    return best
