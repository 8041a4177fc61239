"""Where a real node's readings come from: a file, standard input, or a function."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from aggsim.protocols import plugins
from aggsim.scenarios.files.keys import TableKeys
from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.files.numbers import is_word
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.sheet import Sheet
from aggsim.scenarios.files.text import read_bytes
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import USER_ERRORS, InputError

# From an inference's number to its reading, [features]; None once there are no more.
Sensor = Callable[[int], Floats | None]


class ReadingKeys(TableKeys):
    section: ClassVar[str] = "readings"


@dataclass(frozen=True)
class Recording:
    """A file's rows: the only sensor whose end is known without taking a reading."""

    rows: Floats

    def __call__(self, number: int) -> Floats | None:
        return self.rows[number] if number < len(self.rows) else None


def sensor(source: str, features: int, keys: ReadingKeys) -> Sensor:
    if source == "-":
        return _from_lines(features, keys)
    if ":" in source and not Path(source).exists():
        return _from_function(source, features)
    table = Rows(keys.text(read_bytes(Path(source)), Path(source)), source, keys)
    first = table.after_title()
    return Recording(_numbers(table.table(first, header=all(map(is_word, table[first]))), features))


def _from_lines(features: int, keys: ReadingKeys) -> Sensor:
    """One line cannot show what its commas mean, so decimals take a point unless told otherwise."""
    keys = keys.changed(decimal=keys.decimal or ".", skip_lines=0)
    lines = (line for line in sys.stdin if line.strip())
    tables = (Rows(line, "standard input", keys).table(0, header=False) for line in lines)
    readings = (_numbers(table, features)[0] for table in tables)
    return lambda number: next(readings, None)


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


def _numbers(table: Sheet, features: int) -> Floats:
    if len(table.columns) != features:
        raise InputError(
            f"{table.origin}: the model takes {counted(features, 'number')} a reading, and a row "
            f"here has {len(table.columns)}; see readings.delimiter in the peers file"
        )
    return table.finite(range(features), "a reading")
