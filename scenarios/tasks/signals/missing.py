"""Missing readings: how a source writes them, how they are noticed, and what fills them in."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from aggsim.scenarios.files.labels import counted, folded, some
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError

Rule = Literal["refuse", "drop", "hold", "mean", "zero"]
Marker = float | str
# The value of `missing_value`. A table has markers for single features, by name or number.
Markers = Marker | list[Marker] | dict[str, Marker | list[Marker]] | None
FILLERS = {
    "hold": "the node's last one",
    "mean": "the node's mean over the training samples",
    "zero": "zero",
}
IF_A_WORD = "; if it stands for a missing reading, add it to {}.missing_value"

# An outage's value lies so many usual steps from the readings before and after it.
_JUMP = 10
_NINES = re.compile(r"-?9{2,}(\.9+)?")


def listed(markers: Markers) -> list[Marker]:
    if isinstance(markers, dict):
        return [marker for own in markers.values() for marker in listed(own)]
    if markers is None:
        return []
    return markers if isinstance(markers, list) else [markers]


def by_feature(markers: Markers, names: Sequence[str], count: int) -> list[list[Marker]]:
    """The markers of each of so many features, which may have `names`."""
    if not isinstance(markers, dict):
        return [[*listed(markers)] for _ in range(count)]
    known = [*map(folded, names)] or [str(number + 1) for number in range(count)]
    own = {folded(name): given for name, given in markers.items()}
    for name in (name for name in markers if folded(name) not in known):
        raise InputError(f"missing_value: there is no feature {name!r} (they are {some(known, 8)})")
    return [[*listed(own.get(name))] for name in known]


def without(values: Floats, markers: Markers, names: Sequence[str]) -> Floats:
    """[..., features] with NaN for each feature's own markers."""
    if not isinstance(markers, dict):
        return blanked(values, listed(markers))
    own = by_feature(markers, names, values.shape[-1])
    return np.stack([blanked(values[..., n], marks) for n, marks in enumerate(own)], axis=-1)


def blanked(values: Floats, markers: Sequence[Marker]) -> Floats:
    """With NaN for each number among the `markers`."""
    for marker in markers:
        if not isinstance(marker, str):
            # A file of float32 holds the nearest value to the one that the scenario writes.
            values = np.where(np.isclose(values, marker, rtol=1e-7, atol=0), np.nan, values)
    return values


def means_of(values: Floats) -> Floats:
    """[nodes, features] from [samples, nodes, features]. A node with no reading gets all nodes'."""
    counts, sums = (~np.isnan(values)).sum(axis=0), np.nansum(values, axis=0)
    overall = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    return np.where(counts > 0, sums / np.maximum(counts, 1), overall)


def filled(values: Floats, rule: Rule, means: Floats) -> Floats:
    """Ticks in order, with no NaN left. Until a first reading, `hold` takes the mean too."""
    absent = np.isnan(values)
    if not absent.any():
        return values
    values = np.where(absent, 0.0 if rule == "zero" else means, values)
    if rule != "hold":
        return values
    ticks = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    return np.take_along_axis(values, np.maximum.accumulate(ticks * ~absent, axis=0), axis=0)


def on_filling(count: int, rule: Rule) -> str:
    return f"Filled {counted(count, 'missing reading')} with {FILLERS[rule]}."


def outages(values: Floats) -> Iterator[tuple[int, float, Ints]]:
    """Numbers in [samples, nodes, features] that very likely mark an outage: feature, value, where.

    Such a number is a feature's lowest or highest, or a whole row of zeros, and the readings jump
    to it and back. Night at a solar panel or a traffic counter comes gradually, and is none.
    """
    for feature, table in enumerate(np.moveaxis(values, 2, 0)):
        if not len(given := table[~np.isnan(table)]):
            continue
        suspects = [(end, table == end) for end in (given.min(), given.max())]
        if table.shape[1] > 1:
            suspects.append((0.0, (table == 0) & ~np.nan_to_num(table).any(axis=1)[:, None]))
        for value, where in suspects:
            if _may_mark(value, int(where.sum()), len(given)) and _jumps_to(table, where):
                yield feature, float(value), np.argwhere(where)


def _may_mark(value: float, count: int, total: int) -> bool:
    if value == 0:  # what is mostly zero, such as rain, is sparse and not broken
        return 1 < count < total / 3
    return count > 1 or (value < 0 and value % 1 == 0) or bool(_NINES.fullmatch(f"{value:g}"))


def _jumps_to(table: Floats, where: Mask) -> bool:
    steps = np.nan_to_num(np.abs(np.diff(table, axis=0)))
    ordinary = ~(where[1:] | where[:-1]) & (steps > 0)
    counts = ordinary.sum(axis=0)
    usual = (steps * ordinary).sum(axis=0) / np.maximum(counts, 1)
    # A node whose other readings hardly ever change, as a switch's, has no usual step.
    ticks, nodes = np.nonzero((where[1:] != where[:-1]) & (steps > 0) & (counts >= 5))
    return len(ticks) > 0 and bool(np.median(steps[ticks, nodes] / usual[nodes]) > _JUMP)
