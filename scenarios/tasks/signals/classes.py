"""From classes as they were written to their positions."""

import re

import numpy as np

from aggsim.scenarios.files.labels import look_alikes, name_of, natural_order, some, typed
from aggsim.scenarios.files.numbers import is_number
from aggsim.scenarios.tasks.signals.answers import Written
from aggsim.scenarios.tasks.signals.readings import Readings
from aggsim.simulator.base.arrays import Ints, Mask
from aggsim.simulator.base.errors import InputError

MAX_CLASSES = 1000
# With more distinct fractional values than this, a label column holds measurements.
MAX_FRACTIONAL_CLASSES = 20

# "None" and "-" are left out: they are good names for the class in which nothing happened.
_NO_CLASS = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null"})
_WHOLE = re.compile(r"(-?\d+)[.,]0+")


def classless(written: Written, marker: float | str | None) -> Mask:
    """Where the class is missing. `marker` is one more way to write that."""
    markers = _NO_CLASS if marker is None else _NO_CLASS | {name_of(marker).lower()}
    return np.array([_plain(name).lower() in markers for name in written.names])[written.places]


def classes_of(
    written: Written, used: Mask, readings: Readings
) -> tuple[tuple[int | str, ...], Ints]:
    """The classes of the `used` entries, and each entry's position among them, or else -1."""
    plain = [_plain(name) for name in written.names]
    names = natural_order(plain[place] for place in np.unique(written.places[used]).tolist())
    if len(names) < 2:
        found = f"every sample has the class {some(names)}" if names else "no sample has a class"
        raise InputError(f"{readings.origin}: {found}")
    position = {name: label for label, name in enumerate(names)}
    labels = np.array([position.get(name, -1) for name in plain])[written.places]
    # Single letters are often classes in both cases.
    if alike := look_alikes([name for name in names if len(name) > 1]):
        rarer = min((np.argwhere(labels == position[name]) for name in alike), key=len)
        raise InputError(
            f"{readings.sample_place(rarer.item(0))}: the classes "
            f"{alike[0]!a} and {alike[1]!a} look alike; spell them the same, or more differently"
        )
    fractional = sum(is_number(name) and not name.lstrip("-").isdigit() for name in names)
    if len(names) > MAX_CLASSES or fractional > MAX_FRACTIONAL_CLASSES:
        raise InputError(
            f"{readings.origin}: the labels have {len(names):,} distinct values ({some(names)}), "
            "which look like measurements; group them into classes first, or give them as targets"
        )
    return typed(names), np.where(used, labels, -1)


def _plain(name: str) -> str:
    """A column of whole numbers turns into 0.0 and 1.0 on its way through a data frame."""
    return whole[1] if (whole := _WHOLE.fullmatch(name)) else name
