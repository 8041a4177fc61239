"""A user's samples in one form, whether they came from a table, an archive or Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aggsim.scenarios.files.archives import AnyArray
from aggsim.scenarios.files.labels import brief, name_of
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError


@dataclass(frozen=True, eq=False)
class Readings:
    origin: str
    # [samples, nodes, features] in the order of the graph's labels; NaN where missing.
    values: Floats
    # Each sample's class as written.
    classes: list[str]
    # Where a sample is, and where its reading at a node is, to begin a message.
    sample_place: Callable[[int], str]
    reading_place: Callable[[int, int], str]
    # Each sample's split as written, if the source gives one.
    splits: list[str] | None = None
    # Numbers that put the samples in order of time, if the source gives them.
    times: Floats | None = None
    notes: tuple[str, ...] = ()


def real_array(source: Any, place: str) -> Floats:
    """Numbers as float64, with NaN for masked ones."""
    if hasattr(source, "detach"):
        source = source.detach().cpu()
    try:
        array = np.ma.asarray(source)
        if array.dtype.kind in "biufO":
            return np.asarray(np.ma.filled(array.astype(float), np.nan))
    except (TypeError, ValueError):
        raise InputError(f"{place}: this is not a rectangular array of numbers") from None
    raise InputError(f"{place}: the values should be real numbers, not {array.dtype.name}")


def texts(source: Any, place: str, count: int | None = None) -> list[str]:
    """A vector of names as text. `count` is the number of samples that it must match."""
    array: AnyArray = np.asarray(source, dtype=object if isinstance(source, Sequence) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        found = f"the shape {array.shape}" if array.ndim else brief(source)
        raise InputError(f"{place}: expected a vector with one entry each, not {found}")
    if count is not None and len(array) != count:
        raise InputError(f"{place}: there are {len(array):,} entries for {count:,} samples")
    return [name_of(entry) for entry in array.tolist()]
