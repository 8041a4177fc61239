"""Numbers as people write them: with a decimal point or comma, and with thousands marks."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from aggsim.scenarios.files.labels import brief
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"})

_FLAGS = dict.fromkeys(["1", "1.0", "true", "yes"], 1.0)
_FLAGS |= dict.fromkeys(["0", "0.0", "false", "no"], 0.0)
_INFINITE = re.compile(r"[-+]?inf(?:inity)?", re.IGNORECASE | re.ASCII)
_MINUS = "\N{MINUS SIGN}"
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+|\d+)"
    return re.compile(
        rf"[-+{_MINUS}]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    )


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {
    ".": str.maketrans(_MINUS, "-", "," + _SPACES),
    ",": str.maketrans(_MINUS + ",", "-.", "." + _SPACES),
}
_MARK = {".": "point", ",": "comma"}


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether a cell is text: not a number, an infinity or a marker of a missing value."""
    return not is_number(cell) and cell.lower().lstrip("+-") not in MISSING | {"inf", "infinity"}


def flags(cells: Sequence[str]) -> Floats | None:
    """Ones and zeros, if all cells say yes or no in some way."""
    if not all(cell.lower() in _FLAGS for cell in cells):
        return None
    return np.array([_FLAGS[cell.lower()] for cell in cells])


def has_fractions(cells: Sequence[str]) -> bool:
    """Whether any cell is a number with a decimal mark, which a node's id seldom is."""
    return any(map(is_number, (cell for cell in cells if "." in cell or "," in cell)))


def parse_numbers(
    cells: Sequence[str],
    place: Callable[[int], str],
    decimal: str | None = None,
    key: str = "decimal",
    point_is_usual: bool = True,
    fix: str = "",
) -> Floats:
    """The cells as numbers, with NaN for missing ones. `place` says where a cell is.

    All cells share one decimal mark. Where none of them settles it, as with 1,234, the user is
    asked for `key`; 1.234 is in doubt too unless `point_is_usual`. `fix` ends a refusal.
    """
    joined = "".join(cells)
    if decimal is None:
        doubtful = "," in joined or not point_is_usual
        decimal = _decimal_mark(cells, place, key) if doubtful else "."
    # `float` would also take 1_000.
    if decimal == "." and "_" not in joined:
        try:
            return np.fromiter(map(float, cells), float, len(cells))
        except ValueError:
            pass
    values = np.empty(len(cells))
    is_valid, plain = _NUMBER[decimal].fullmatch, _PLAIN[decimal]
    for index, cell in enumerate(cells):
        if is_valid(cell):
            values[index] = float(cell.translate(plain))
        elif cell.lower() in MISSING:
            values[index] = np.nan
        elif _INFINITE.fullmatch(cell):
            values[index] = float(cell)
        else:
            mark = f" with a decimal {_MARK[decimal]}" if is_number(cell) else fix
            raise InputError(f"{place(index)}: {brief(cell)} is not a number{mark}")
    return values


def _decimal_mark(cells: Sequence[str], place: Callable[[int], str], key: str) -> str:
    doubt = None
    for index, cell in enumerate(cells):
        if "," in cell or "." in cell:
            fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            if len(fitting) == 1:
                return fitting[0]
            if fitting and doubt is None:
                doubt = index
    if doubt is None:
        return "."
    raise InputError(
        f"{place(doubt)}: the mark in {cells[doubt]!r} may set off decimals or thousands; "
        f'set {key} to "." or ","'
    )
