"""The keys of the tasks made of the user's own signals, and the rules for missing readings."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from aggsim.scenarios.files.grid import GridKeys
from aggsim.scenarios.files.labels import counted, folded, some
from aggsim.scenarios.files.sheet import TableKeys
from aggsim.scenarios.tasks.task import TaskKeys
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError

# Missing readings: how a source writes them, how they are noticed, and what fills them in.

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

# A value may mark an outage if the jumps to and from it are over this many usual steps.
_JUMP = 10
_NINES = re.compile(r"-?9{2,}(\.9+)?")


def listed(markers: Markers) -> list[Marker]:
    if isinstance(markers, dict):
        return [marker for own in markers.values() for marker in listed(own)]
    if markers is None:
        return []
    return markers if isinstance(markers, list) else [markers]


def by_feature(markers: Markers, names: Sequence[str], count: int) -> list[list[Marker]]:
    """The missing-value markers of each of `count` features, which may have `names`."""
    if not isinstance(markers, dict):
        return [[*listed(markers)] for _ in range(count)]
    known = [*map(folded, names)] or [str(number + 1) for number in range(count)]
    own = {folded(name): given for name, given in markers.items()}
    for name in markers:
        if folded(name) not in known:
            raise InputError(
                f"missing_value: there is no feature {name!r} (they are {some(known, 8)})"
            )
    return [[*listed(own.get(name))] for name in known]


def without(values: Floats, markers: Markers, names: Sequence[str]) -> Floats:
    """The values, [..., features], with NaN in place of each feature's own markers."""
    if not isinstance(markers, dict):
        return blanked(values, listed(markers))
    own = by_feature(markers, names, values.shape[-1])
    return np.stack([blanked(values[..., n], marks) for n, marks in enumerate(own)], axis=-1)


def blanked(values: Floats, markers: Sequence[Marker]) -> Floats:
    """The values, with NaN for each number among the `markers`."""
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
    """The values with each NaN filled by the rule. `hold` takes the mean before any reading."""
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


def _count_or_share(size: object) -> object:
    if (type(size) is int and size > 0) or (isinstance(size, float) and 0 < size < 1):
        return size
    raise ValueError(f"should be a whole number of samples or a share below 1, not {size!r}")


Size = Annotated[int | float, BeforeValidator(_count_or_share)]


class SampleKeys(GridKeys, TaskKeys):
    """Where the readings are, and how they are split."""

    section: ClassVar[str] = "task"

    # None where the signals are passed from Python.
    path: str | None = None
    # Columns that are not nodes.
    ignore: list[str | int] = Field(default_factory=list)
    # "random", "chronological", or the name of a column that holds train, valid and test. By
    # default, chronological if the rows have times.
    split: str | None = None
    # In a table with a row for each time and node, the column that names the node.
    node: str | int | None = None
    # Training takes what is left, and the others 15% each, unless they are given.
    train: Size | None = None
    valid: Size | None = None
    test: Size | None = None
    # Samples left out between the parts of a chronological split.
    gap: Annotated[int, Field(ge=0)] = 0
    missing: Rule = "refuse"
    # Numbers or words that the source writes in place of a missing reading.
    missing_value: Markers = None

    @property
    def markers(self) -> list[Marker]:
        return listed(self.missing_value)

    @property
    def split_column(self) -> str | None:
        return None if self.split in ("random", "chronological") else self.split

    @property
    def is_series(self) -> bool:
        """Whether each sample comes one tick after the one before."""
        return self.period is not None and self.split != "random"

    @property
    def goes_by_time(self) -> bool:
        return self.is_series or self.split in ("chronological", None)

    @property
    def goes_by_place(self) -> bool:
        """Whether a row's place in a table with no times says which sample it is."""
        return self.is_series

    @property
    def answer_columns(self) -> tuple[str, list[str]]:
        """The key that names the columns of the answers, and those columns' names."""
        return "", []

    def refuse_table_keys(self, is_frame: bool = False) -> None:
        """Refuse keys that only text tables have. A data frame keeps those that choose columns."""
        keys = (TableKeys.model_fields.keys() - {"date_order"}) | {"header"}
        keys |= {key for key in type(self).model_fields if key.endswith("_path")}
        if not (is_frame and self.node):
            keys.add("node")
            if any(isinstance(marker, str) for marker in self.markers):
                keys.add("missing_value")
            if any(isinstance(column, int) for column in self.time_columns):
                keys.add("time")
        for key in sorted(keys):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise InputError(f"task.{key} applies only to signals in a text file")

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.split not in ("chronological", None) and (
            self.gap or (self.time and self.node is None and not self.is_series)
        ):
            raise ValueError(f'{"gap" if self.gap else "time"} needs split = "chronological"')
        if self.split_column and (self.train or self.test):
            raise ValueError(
                f"train and test cannot be set when split names a column ({self.split!r}); "
                'the other splits are "random" and "chronological"'
            )
        return self


class SignalKeys(SampleKeys):
    """Where the right answers are, beside the readings."""

    # The column, or the array of an NPZ file, that holds each sample's class.
    label: str = "label"
    # In place of `label`, the columns or the array that hold numbers.
    target: str | list[str] | None = None
    # In place of `label`, a second table with a class, or a number, for each node and sample.
    labels_path: str | None = None
    targets_path: str | None = None
    # With `node`: whether the label or the targets in a row are that node's own.
    per_node: bool = False
    # In a stream, how many ticks at the start of each part are run but not counted.
    warm_up: Annotated[int, Field(ge=0)] = 0
    # What the source writes in place of a missing target, or of a node's missing class.
    missing_label: int | float | str | None = None

    @property
    def goes_by_place(self) -> bool:
        return self.is_series or bool(self.labels_path or self.targets_path)

    @property
    def answer_columns(self) -> tuple[str, list[str]]:
        if self.target is not None:
            return "task.target", [self.target] if isinstance(self.target, str) else self.target
        is_elsewhere = self.labels_path or self.targets_path or not self.has_answers
        return ("", []) if is_elsewhere else ("task.label", [self.label])

    @property
    def has_answers(self) -> bool:
        """Whether the files hold answers. Under an objective they do only if a key names them."""
        is_named = self.target or self.labels_path or self.targets_path or self.label != "label"
        return self.objective is None or bool(is_named)

    @model_validator(mode="before")
    @classmethod
    def _ticks_are_in_order(cls, table: Any) -> Any:
        is_ordered = isinstance(table, dict) and (table.get("period") or table.get("gap"))
        return {"split": "chronological", **table} if is_ordered else table

    @model_validator(mode="after")
    def _one_kind_of_answer(self) -> Self:
        given = [key for key in ("target", "labels_path", "targets_path") if getattr(self, key)]
        if self.label != "label":
            given.append("label")
        if self.warm_up and self.period is None:
            raise ValueError("warm_up is for a stream, so it needs period")
        if self.missing == "hold" and not self.is_series:
            raise ValueError('missing = "hold" is for a stream in order, so it needs period')
        if self.per_node and self.node is None:
            raise ValueError("per_node is for a table in long form, so it needs node")
        if self.node is not None and (self.labels_path or self.targets_path):
            raise ValueError("with node, the answers are columns of that table; see per_node")
        if len(given) > 1 or self.target == []:
            raise ValueError("give one of label, target, labels_path and targets_path")
        return self
