"""Which character separates the cells of a table."""

import re
from collections import Counter
from collections.abc import Sequence

from aggsim.scenarios.files.numbers import is_number

_QUOTED = re.compile(r'"[^"]*"')
_COMMA_OUTSIDE_NUMBER = re.compile(r"(?<!\d),|,(?!\d)")
_SPACED_NUMBERS = re.compile(r"[-+.\deE]*\d +[-+.]?\d[-+.\deE ]*")


def find_delimiter(sample: Sequence[str]) -> str:
    """The delimiter of some lines of a table; " " if they are split by white space.

    A delimiter must be on at least half of the lines, which leaves room for a title. The comma
    comes last, since it also occurs in numbers and names.
    """
    lines = [_QUOTED.sub("q", line) for line in sample]
    found = [mark for mark in "\t;|," if 2 * sum(mark in line for line in lines) >= len(lines)]
    if not found:
        return " "
    best = found[0]
    rows = [line for line in lines if best in line]
    if "," in found and any(map(_COMMA_OUTSIDE_NUMBER.search, rows)):
        padded = best == "\t" and all(",\t" in line for line in rows)
        if padded or _agreement(lines, ",") > _agreement(lines, best):
            best = ","
    if best == "," and all(map(_has_spaced_decimal_commas, rows)):
        return " "
    if best == "\t" and _mixes_tabs_and_spaces(lines):
        return " "
    return best


def _agreement(lines: Sequence[str], mark: str) -> int:
    """How many lines share the most common number of cells."""
    return max(Counter(line.count(mark) for line in lines if mark in line).values())


def _has_spaced_decimal_commas(line: str) -> bool:
    cells = line.split()
    return len(cells) > 2 and all(is_number(c) and c.strip(",") == c for c in cells if "," in c)


def _mixes_tabs_and_spaces(lines: Sequence[str]) -> bool:
    if len({len(line.split()) for line in lines}) > 1:
        return False
    cells = [cell.strip() for line in lines for cell in line.split("\t")]
    uneven = len({line.strip().count("\t") for line in lines}) > 1
    return uneven or any(map(_SPACED_NUMBERS.fullmatch, cells))
