"""A user's samples in one form, whether they came from a table, an archive or Python."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aggsim.scenarios.files.archives import AnyArray
from aggsim.scenarios.files.labels import brief, name_of
from aggsim.scenarios.files.tensors import plain
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError

IF_A_WORD = "; if it stands for a missing reading, set task.missing_value to it"
FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Readings:
    origin: str
    # [samples, nodes, features] in the order of the graph's labels; NaN where missing.
    values: Floats
    # The source's columns by name, if they have names, and how many there are; and each node's.
    names: list[str] | None
    width: int
    columns: list[int]
    # Where a sample is, and where its reading at a node is, to begin a message.
    sample_place: Callable[[int], str]
    reading_place: Callable[[int, int], str]
    # Each sample's split as written, if the source gives one.
    splits: list[str] | None = None
    # Numbers that put the samples in order of time, if the source gives them.
    times: Floats | None = None
    notes: tuple[str, ...] = ()
    # Whether the times were dates, and so are in seconds.
    dated: bool = False
    # Of a table in long form: its features, and by [samples, nodes] its rows, or -1 for none.
    features: tuple[str, ...] = ()
    rows: Ints | None = None

    @property
    def meaning(self) -> str:
        """So that a saved model is not given its features in another order."""
        return json.dumps(self.features) if len(self.features) > 1 else ""

    def in_time(self, parts: Sequence[Ints]) -> dict[str, Any]:
        """The `ticks` and `dates_s` of a task with these parts."""
        if self.times is None:
            return {"ticks": parts}
        moments, places = np.unique(self.times, return_inverse=True)
        return {
            "ticks": [places[part] for part in parts],
            "dates_s": moments if self.dated else None,
        }

    def absent(self, missing_value: float | str | None) -> Mask:
        """Which readings are missing. All others must be small enough to compute with."""
        values, absent = self.values, is_missing(self.values, missing_value)
        for sample, node, feature in np.argwhere((abs(values) > FLOAT32_MAX) & ~absent)[:1]:
            raise InputError(
                f"{self.reading_place(sample, node)}: the reading "
                f"{values[sample, node, feature]} is too large to compute with"
            )
        return absent

    def refuse_missing(self, absent: Mask, choices: str) -> None:
        for sample, node, _ in np.argwhere(absent)[:1].tolist():
            raise InputError(
                f"{self.reading_place(sample, node)}: the reading is missing "
                f"({absent.sum():,} in all); set task.missing to {choices}"
            )

    def means(self, absent: Mask, train: Ints) -> Floats:
        """[nodes, features], over the training samples."""
        counts = (~absent[train]).sum(axis=0)
        for node, _ in np.argwhere(counts == 0)[:1].tolist():
            raise InputError(
                f"{self.reading_place(int(train.min()), node)}: this node has no reading in any "
                "training sample, so task.missing has nothing to fill with"
            )
        return np.where(absent[train], 0.0, self.values[train]).sum(axis=0) / counts


def is_missing(values: Floats, missing_value: float | str | None) -> Mask:
    if missing_value is None or isinstance(missing_value, str):
        return np.isnan(values)
    # A file of float32 holds the nearest value to the one that the scenario writes.
    return np.isnan(values) | np.isclose(values, missing_value, rtol=1e-7, atol=0)


def real_array(source: Any, place: str) -> Floats:
    """Numbers as float64, with NaN for masked ones."""
    source = plain(source, place)
    try:
        array = np.ma.asarray(source)
        if array.dtype.kind in "biufO":
            return np.asarray(np.ma.filled(array.astype(float), np.nan))
    except (TypeError, ValueError):
        raise InputError(f"{place}: this is not a rectangular array of numbers") from None
    raise InputError(f"{place}: the values should be real numbers, not {array.dtype.name}")


def texts(source: Any, place: str, count: int | None = None) -> list[str]:
    """A vector of names as text. `count` is the number of samples that it must match."""
    source = plain(source, place)
    array: AnyArray = np.asarray(source, dtype=object if isinstance(source, Sequence) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        found = f"the shape {array.shape}" if array.ndim else brief(source)
        raise InputError(f"{place}: expected a vector with one entry each, not {found}")
    if count is not None and len(array) != count:
        raise InputError(f"{place}: there are {len(array):,} entries for {count:,} samples")
    return [name_of(entry) for entry in array.tolist()]
