"""Where a real node's readings come from: a file, standard input, or a function."""

import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np

from aggsim.protocols import plugins
from aggsim.scenarios.files.keys import TableKeys
from aggsim.scenarios.files.numbers import is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.text import read_text
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import USER_ERRORS, InputError

# From an inference's number to its reading, [features]; None once there are no more.
Sensor = Callable[[int], Floats | None]


def sensor(source: str, features: int) -> Sensor:
    if source == "-":
        return _from_lines(features)
    if ":" in source and not Path(source).exists():
        return _from_function(source, features)
    rows = _table(read_text(Path(source)), source, features, may_have_header=True)
    return lambda number: rows[number] if number < len(rows) else None


def _from_lines(features: int) -> Sensor:
    numbered = zip(count(1), sys.stdin)
    lines = ((n, line.lstrip("\N{BYTE ORDER MARK}")) for n, line in numbered if line.strip())
    rows = (_table(line, f"reading {n} on standard input", features)[0] for n, line in lines)
    return lambda number: next(rows, None)


def _from_function(reference: str, features: int) -> Sensor:
    function = plugins.function(reference, "--readings")

    def read(number: int) -> Floats | None:
        try:
            given = function(number)
            reading = None if given is None else np.array(given, float).ravel()
        except USER_ERRORS as error:
            raise InputError(f"{reference}({number}): {type(error).__name__}: {error}") from error
        if reading is not None and (len(reading) != features or not np.isfinite(reading).all()):
            raise InputError(
                f"{reference}({number}): {given!r:.60} is no reading of {features} finite numbers"
            )
        return reading

    return read


def _table(text: str, origin: str, features: int, may_have_header: bool = False) -> Floats:
    rows = Rows(text, origin, TableKeys(decimal="."))
    first = rows.after_title()
    table = rows.table(first, header=may_have_header and all(map(is_word, rows[first])))
    if len(table.columns) != features:
        raise InputError(
            f"{origin}: the model takes {features} numbers a reading, and a row here has "
            f"{len(table.columns)}; decimals take a point"
        )
    return table.finite(range(features), "a reading")
