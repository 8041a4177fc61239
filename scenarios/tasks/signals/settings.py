"""Classify the user's own measurements."""

import re
from pathlib import Path
from typing import Any, Literal

import numpy as np

from aggsim.agents.samples import Samples
from aggsim.scenarios.files.archives import is_numpy, read_arrays
from aggsim.scenarios.files.keys import TableKeys
from aggsim.scenarios.files.labels import counted, look_alikes, natural_order, some, typed
from aggsim.scenarios.files.numbers import is_number
from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.tasks.signals.arrays import adopt_arrays, read_archive
from aggsim.scenarios.tasks.signals.keys import SignalKeys
from aggsim.scenarios.tasks.signals.readings import Readings
from aggsim.scenarios.tasks.signals.splits import split
from aggsim.scenarios.tasks.signals.table import read_table
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError

MAX_CLASSES = 1000
# With more distinct fractional values than this, a label column holds measurements.
MAX_FRACTIONAL_CLASSES = 20

# "None" and "-" are left out: they are good names for the class in which nothing happened.
_NO_CLASS = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null"})
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class SignalsTask(SignalKeys):
    kind: Literal["signals"] = "signals"
    # None where the signals are passed from Python.
    path: str | None = None

    def build(self, graph: Graph, seed: int) -> Task:
        if self.path is None:
            raise InputError(
                "task.path: name a CSV or NPZ file of signals, or pass the signals from Python"
            )
        path = Path(self.path)
        data = read_bytes(path)
        if is_numpy(data):
            self._refuse_table_keys()
            return self._task(read_archive(read_arrays(data, path), self.path, graph, self), seed)
        rows = Rows(self.text(data, path, ". Signals are read from CSV or NPZ"), self.path, self)
        return self._task(read_table(rows, graph, self), seed)

    def adopt(self, graph: Graph, seed: int, signals: Any, labels: Any) -> Task:
        """A task from arrays, with one class in `labels` for each sample.

        `signals` maps each node's label to its column, [samples] or [samples, features]. Or it
        is an array [samples, nodes] or [samples, nodes, features] in the graph's own node order,
        including any nodes that `largest_component` dropped.
        """
        if self.path is not None:
            raise InputError("task.path cannot be set when the signals are passed from Python")
        self._refuse_table_keys()
        return self._task(adopt_arrays(signals, labels, graph, self), seed)

    def _refuse_table_keys(self) -> None:
        for key, field in TableKeys.model_fields.items():
            if getattr(self, key) != field.default:
                raise InputError(f"task.{key} applies only to signals in a text file")

    def _task(self, readings: Readings, seed: int) -> Task:
        values = readings.values
        absent = np.isnan(values)
        if self.missing_value is not None:
            # A file of float32 holds the nearest value to the one that the scenario writes.
            absent |= np.isclose(values, self.missing_value, rtol=1e-7, atol=0)
        for sample, node, feature in np.argwhere((abs(values) > _FLOAT32_MAX) & ~absent)[:1]:
            raise InputError(
                f"{readings.reading_place(sample, node)}: the reading "
                f"{values[sample, node, feature]} is too large to compute with"
            )
        usable = self._usable(readings, absent)
        parts, notes = split(readings, usable, self, seed)
        classes, labels = _classes(readings, np.concatenate(parts))

        if dropped := len(values) - len(usable):
            notes.append(f"Dropped {counted(dropped, 'sample')} with a missing reading or class.")
        if self.missing in ("mean", "zero") and absent.any():
            mean = self.missing == "mean"
            values = np.where(absent, _means(readings, absent, parts[0]) if mean else 0.0, values)
            filler = "the node's mean over the training samples" if mean else "zero"
            notes.append(f"Filled {counted(int(absent.sum()), 'missing reading')} with {filler}.")
        learned = set(labels[parts[0]].tolist())
        if unseen := [name for label, name in enumerate(classes) if label not in learned]:
            notes.append(f"No training sample has the class {some(unseen)}.")
        if len(set(labels[parts[2]].tolist())) == 1:
            notes.append("All test samples have the same class.")
        train, valid, test = (Samples.of(values[part], labels[part]) for part in parts)
        notes = [*readings.notes, *notes]
        return Task(classes, train, valid, test, tuple(notes))

    def _usable(self, readings: Readings, absent: Mask) -> Ints:
        classless = np.array([name.lower() in _NO_CLASS for name in readings.classes])
        if self.missing == "drop":
            usable = np.flatnonzero(~classless & ~absent.any(axis=(1, 2)))
            if not len(usable):
                raise InputError(f'{readings.origin}: task.missing = "drop" leaves no sample')
            return usable
        for sample in np.flatnonzero(classless)[:1].tolist():
            raise InputError(
                f"{readings.sample_place(sample)}: the class is missing; "
                'task.missing = "drop" leaves such samples out'
            )
        if self.missing == "refuse" and absent.any():
            sample, node, _ = np.argwhere(absent)[0].tolist()
            raise InputError(
                f"{readings.reading_place(sample, node)}: the reading is missing "
                f'({absent.sum():,} in all); set task.missing to "drop", "mean" or "zero"'
            )
        return np.arange(len(classless))


def _classes(readings: Readings, used: Ints) -> tuple[tuple[int | str, ...], Ints]:
    """The classes of the used samples, and each sample's position among them."""
    # A column of whole numbers turns into 0.0 and 1.0 on its way through a data frame.
    plain = {name: _WHOLE.fullmatch(name) for name in set(readings.classes)}
    written = [whole[1] if (whole := plain[name]) else name for name in readings.classes]
    names = natural_order(written[sample] for sample in used.tolist())
    if len(names) < 2:
        raise InputError(f"{readings.origin}: every sample has the class {some(names)}")
    # Single letters are often classes in both cases.
    if alike := look_alikes([name for name in names if len(name) > 1]):
        raise InputError(
            f"{readings.sample_place(written.index(min(alike, key=written.count)))}: the classes "
            f"{alike[0]!a} and {alike[1]!a} look alike; spell them the same, or more differently"
        )
    fractional = sum(is_number(name) and not name.lstrip("-").isdigit() for name in names)
    if len(names) > MAX_CLASSES or fractional > MAX_FRACTIONAL_CLASSES:
        raise InputError(
            f"{readings.origin}: the labels have {len(names):,} distinct values ({some(names)}), "
            "which look like measurements; group them into classes first"
        )
    position = {name: label for label, name in enumerate(names)}
    return typed(names), np.array([position.get(name, -1) for name in written])


def _means(readings: Readings, absent: Mask, train: Ints) -> Floats:
    counts = (~absent[train]).sum(axis=0)
    for node, _ in np.argwhere(counts == 0)[:1].tolist():
        raise InputError(
            f"{readings.reading_place(int(train.min()), node)}: this node has no reading in any "
            'training sample, so task.missing = "mean" has nothing to fill with'
        )
    return np.where(absent[train], 0.0, readings.values[train]).sum(axis=0) / counts
