"""Units of time and length, in a column's name or in a key."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, Field

from aggsim.simulator.base.settings import quantity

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
    """A unit alone is one of it."""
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
